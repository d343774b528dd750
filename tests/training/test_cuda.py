"""Training on a GPU. `make gpu` runs these."""

import gc

import numpy as np
import pytest
import torch
from support import planted
from support.commands import lamprey
from support.stages import finish, task_of, train_network, train_until_step

from lamprey.arms.network import gpu, loop
from lamprey.arms.network.learner import eagerly
from lamprey.arms.trained import History
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.runtime import ModelFile

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICE = "cuda"
NETWORKS = "feature_net", "cnn", "conv_lstm", "tcn"
FLAGS = "--width", 8, "--epochs", 6, "--learning-rate", 0.01, "--threads", 3


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return TensorCorpus.open(planted.saved(planted.planted(), tmp_path_factory.mktemp("g") / "c"))


def trained(corpus, out, *flags):
    lamprey("train", corpus.path, *FLAGS, *flags, "--out", out)
    return History.load(out / "history.json")


@pytest.mark.parametrize("model", NETWORKS)
def test_each_network_learns_in_mixed_precision(corpus, tmp_path, model):
    history = trained(corpus, tmp_path / "arm", "--model", model, "--device", DEVICE)
    assert history.device == DEVICE and history.epochs[-1].val_auroc > 0.9


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_learn_together(corpus, tmp_path):
    flags = "--device", DEVICE, "--ranks", 2, "--loader-workers", 1
    assert trained(corpus, tmp_path / "arm", *flags).epochs[-1].val_auroc > 0.9


def losses(task, checkpoint):
    return [epoch.train_loss for epoch in train_network(task, checkpoint, DEVICE)[1].epochs]


@pytest.mark.parametrize("model", [*NETWORKS, "dorado"])
def test_replayed_steps_are_the_plain_ones(corpus, tmp_path, monkeypatch, model):
    """The batches are of two sizes, so two graphs take turns."""
    task = task_of(corpus, model=model, width=8, epochs=3, batch_size=36, mixed_precision=False)
    replayed = losses(task, tmp_path / "replayed")
    monkeypatch.setattr(loop, "as_cuda_graph", eagerly)
    np.testing.assert_allclose(replayed, losses(task, tmp_path / "plain"), atol=1e-3)


def test_a_card_that_replays_nothing_stops_training(corpus, tmp_path, monkeypatch):
    replay, replayed = torch.cuda.CUDAGraph.replay, set()

    def replay_once(graph):
        if graph not in replayed:
            replayed.add(graph)
            replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", replay_once)
    with pytest.raises(LampreyError, match="training there would be wrong"):
        losses(task_of(corpus, width=8), tmp_path / "checkpoint")


def test_chunks_that_do_not_fit_train_alike(corpus, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "lamprey")
    flags = "--device", DEVICE, "--no-mixed-precision"
    runs = [trained(corpus, tmp_path / "held", *flags)]
    monkeypatch.setattr(gpu, "SHARE_OF_FREE_MEMORY", 0)
    runs.append(trained(corpus, tmp_path / "loaded", *flags))
    assert caplog.text.count("copying the chunks to the GPU") == 1
    np.testing.assert_allclose(*([e.train_loss for e in run.epochs] for run in runs), atol=1e-3)


def test_a_finished_fit_holds_no_chunks(corpus, tmp_path):
    """Each fold of a cross-validation is a fit, and must find the card's memory free."""
    gc.collect()
    gc.disable()
    try:
        losses(task_of(corpus, width=8, epochs=2), tmp_path / "checkpoint")
        assert not any(type(each) is gpu.GpuLoader for each in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_stopped_run_resumes_to_the_same_loss(corpus, tmp_path, monkeypatch, has_bfloat16):
    """A GPU adds in no fixed order, so the weights are close and not equal."""
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_CHECKS", 2)
    task = task_of(corpus, width=8, epochs=4, batch_size=40)
    _, unbroken = train_network(task, tmp_path / "unbroken", DEVICE)
    train_until_step(task, tmp_path / "resumed", monkeypatch, 9, DEVICE)
    _, resumed = train_network(task, tmp_path / "resumed", DEVICE)
    assert resumed.resumed
    courses = [[epoch.train_loss for epoch in run.epochs] for run in (unbroken, resumed)]
    np.testing.assert_allclose(*courses, atol=0.02)


def test_a_gpu_and_the_cpu_export_the_same_model(corpus, tmp_path):
    """Dropout is off, because the two draw it differently."""
    probabilities = []
    for folder, device in ((tmp_path / "ours", DEVICE), (tmp_path / "plain", "cpu")):
        flags = "--dropout", 0, "--no-mixed-precision", "--device", device
        trained(corpus, folder / "arm", *flags)
        finish(folder, corpus.path, folder / "arm")
        probabilities.append(ModelFile.open(folder / "model.onnx").probabilities(corpus.chunks))
    assert np.abs(probabilities[0] - probabilities[1]).mean() < 0.02
