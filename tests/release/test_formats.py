"""Files that earlier versions wrote, from simulated reads, still open and predict the same."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from support import interface, simulated
from support.commands import lamprey
from support.stages import train_network

from lamprey.arms.graph import verify_arm
from lamprey.arms.network.batches import Loader
from lamprey.arms.network.hardware import TrainingProcess
from lamprey.arms.network.learner import Learner
from lamprey.arms.network.loop import Checkpoint, network_logits
from lamprey.arms.network.networks import load_network
from lamprey.arms.task import TrainingTask
from lamprey.arms.trained import History, TrainedArm
from lamprey.corpus.store import TensorCorpus
from lamprey.quantify.record import SitesRecord
from lamprey.settings.training import Hardware

# Processors round differently.
TOLERANCE = 1e-3
MODELS = ["cnn", "kernel", "trees"]


@pytest.fixture(params=sorted(interface.FORMATS.iterdir()), ids=lambda folder: folder.name)
def kept(request):
    return request.param


def reopen(kept, model):
    corpus = TensorCorpus.open(kept / "corpus")
    arm = TrainedArm.open(kept / model, corpus)
    return arm, TrainingTask.of(corpus, arm.config.classes, arm.config.arm, arm.config.seed)


@pytest.mark.parametrize("evidence", sorted(interface.RECORDS.glob("*/new/ala/evidence.parquet")))
def test_stored_evidence_gives_the_same_sites(evidence, tmp_path):
    record = tmp_path / "sites.json"
    lamprey("sites", evidence, "--out-sites", tmp_path / "sites.tsv", "--out-record", record)
    now, then = (SitesRecord.load(path) for path in (record, evidence.parents[2] / "sites.json"))
    assert now.samples == then.samples and now.top == then.top and then.top


def test_the_current_versions_have_small_files_of_their_own():
    folder = interface.current_formats_folder()
    assert folder.is_dir(), "run `python tests/release/renew.py --formats`"
    assert max(path.stat().st_size for path in folder.rglob("*")) < 100_000


def test_the_corpus_is_split_again_as_it_was(kept, tmp_path):
    lamprey("merge", kept / "corpus", "--cross-validate=never", "--out", tmp_path / "again")
    old, new = TensorCorpus.open(kept / "corpus"), TensorCorpus.open(tmp_path / "again")
    pd.testing.assert_frame_equal(new.table.to_pandas(), old.table.to_pandas())
    assert new.digest == old.digest


@pytest.mark.parametrize("model", MODELS)
def test_an_arm_scores_its_corpus_as_it_did(kept, model):
    arm, task = reopen(kept, model)
    assert arm.val_logits.std(axis=0).max() > 10 * TOLERANCE
    verify_arm(arm, task.corpus, task.val_rows)


def test_a_network_is_rebuilt_from_its_config_and_weights(kept):
    arm, task = reopen(kept, "cnn")
    logits = network_logits(
        load_network(arm.folder), task, task.val_rows, Loader(task, torch.device("cpu"), 0)
    )
    np.testing.assert_allclose(logits, arm.val_logits, atol=TOLERANCE)


def test_the_checkpoint_restores_a_network_and_its_optimiser(kept):
    arm, task = reopen(kept, "cnn")
    parts = Checkpoint.load(kept / "cnn.checkpoint").parts
    learner = Learner(
        load_network(arm.folder), task, TrainingProcess.first(Hardware(device="cpu"), 1)
    )
    learner.restore(parts | {"network": parts["best"]})
    logits = network_logits(
        learner.network, task, task.val_rows, Loader(task, torch.device("cpu"), 0)
    )
    np.testing.assert_allclose(logits, arm.val_logits, atol=TOLERANCE)
    torch.testing.assert_close(learner.state()["optimiser"], parts["optimiser"])


def test_an_interrupted_network_resumes_from_its_checkpoint(kept, tmp_path):
    arm, task = reopen(kept, "cnn")
    checkpoint = shutil.copy(kept / "cnn.interrupted.checkpoint", tmp_path / "checkpoint")
    position = Checkpoint.load(checkpoint).position
    assert position.fingerprint == task.fingerprint(ranks=1)
    _, history = train_network(task, checkpoint)
    assert history.resumed and history.epochs[: len(position.epochs)] == position.epochs
    unbroken = History.load(arm.folder / "history.json").epochs
    losses = [[epoch.val_log_loss for epoch in epochs] for epochs in (history.epochs, unbroken)]
    assert len(position.epochs) < len(unbroken)
    np.testing.assert_allclose(*losses, atol=10 * TOLERANCE)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_calls_reads_as_it_did(kept, model, tmp_path):
    reads, table = simulated.inputs("mixed", kept), tmp_path / "calls.tsv"
    lamprey("predict", "--model", kept / f"{model}.onnx", *reads, "--out-table", table)
    then, now = (pd.read_csv(path, sep="\t") for path in (kept / f"{model}.tsv", table))
    assert then.p_ala.std() > 10 * TOLERANCE
    pd.testing.assert_frame_equal(now[then.columns], then, atol=TOLERANCE)
