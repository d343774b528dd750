"""Training on a GPU. `make gpu` runs these."""

import numpy as np
import pytest
import torch
from support import planted
from support.commands import lamprey
from support.stages import finish, task_of, train_network, train_until_step

from lamprey.arms.records import History
from lamprey.corpus.store import TensorCorpus
from lamprey.model.runtime import ModelFile
from lamprey.training import loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICE = "cuda"
FLAGS = "--width", 8, "--epochs", 6, "--learning-rate", 0.01, "--threads", 3


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return TensorCorpus.open(planted.saved(planted.planted(), tmp_path_factory.mktemp("g") / "c"))


def trained(corpus, out, *flags):
    lamprey("train", corpus.path, *FLAGS, *flags, "--out", out)
    return History.load(out / "history.json")


@pytest.mark.parametrize("model", ["feature_net", "cnn", "conv_lstm", "tcn"])
def test_each_network_learns_in_mixed_precision(corpus, tmp_path, model):
    history = trained(corpus, tmp_path / "arm", "--model", model, "--device", DEVICE)
    assert history.device == DEVICE and history.epochs[-1].val_auroc > 0.9


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_learn_together(corpus, tmp_path):
    flags = "--device", DEVICE, "--ranks", 2, "--loader-workers", 1
    assert trained(corpus, tmp_path / "arm", *flags).epochs[-1].val_auroc > 0.9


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
    losses = [[epoch.train_loss for epoch in run.epochs] for run in (unbroken, resumed)]
    np.testing.assert_allclose(*losses, atol=0.02)


def test_a_gpu_and_the_cpu_export_the_same_model(corpus, tmp_path):
    """Dropout is off, because the two draw it differently."""
    probabilities = []
    for folder, device in ((tmp_path / "ours", DEVICE), (tmp_path / "plain", "cpu")):
        flags = "--dropout", 0, "--no-mixed-precision", "--device", device
        trained(corpus, folder / "arm", *flags)
        finish(folder, corpus.path, folder / "arm")
        probabilities.append(ModelFile.open(folder / "model.onnx").probabilities(corpus.chunks))
    assert np.abs(probabilities[0] - probabilities[1]).mean() < 0.02
