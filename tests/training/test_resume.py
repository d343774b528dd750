import multiprocessing
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file
from support import planted
from support.commands import command_line
from support.stages import (
    DiesWhenUnpickled,
    task_of,
    train_and_save,
    train_network,
    train_until_step,
)

from lamprey.arms.network import loop
from lamprey.arms.network.hardware import TrainingProcess, other_processes
from lamprey.arms.network.loop import Checkpoint
from lamprey.arms.task import JobResources
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware

SETTINGS = {
    "width": 4,
    "epochs": 4,
    "jitter": 0.2,
    "time_mask": 2,
    "dropout": 0.3,
    "batch_size": 40,
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return TensorCorpus.open(planted.saved(planted.planted(), tmp_path_factory.mktemp("r") / "c"))


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    return train_network(task_of(corpus, **SETTINGS), tmp_path_factory.mktemp("u") / "checkpoint")


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("stops", [[3], [6], [9, 7], [23]])
def test_a_run_stopped_at_any_step_ends_with_the_same_weights(
    corpus, unbroken, tmp_path, monkeypatch, stops
):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_CHECKS", 2)
    task = task_of(corpus, **SETTINGS)
    for steps in stops:
        train_until_step(task, tmp_path / "checkpoint", monkeypatch, steps)
    network, history = train_network(task, tmp_path / "checkpoint")
    assert history.resumed and history.epochs == unbroken[1].epochs
    assert_same_weights(network, unbroken[0])


@pytest.mark.parametrize("change", ["setting", "seed", "data"])
def test_another_run_s_checkpoint_is_never_resumed(corpus, unbroken, tmp_path, monkeypatch, change):
    other = {
        "setting": task_of(corpus, **SETTINGS | {"dropout": 0.2}),
        "seed": task_of(corpus, seed=2, **SETTINGS),
        "data": task_of(planted.planted(effect=1), **SETTINGS),
    }
    train_until_step(other[change], tmp_path / "checkpoint", monkeypatch, 8)
    assert (tmp_path / "checkpoint").exists()
    network, history = train_network(task_of(corpus, **SETTINGS), tmp_path / "checkpoint")
    assert not history.resumed
    assert_same_weights(network, unbroken[0])


def test_a_file_that_is_no_checkpoint_is_not_overwritten(corpus, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(LampreyError, match="not a checkpoint"):
        train_network(task_of(corpus, **SETTINGS), tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.slow
def test_a_killed_process_resumes(corpus, tmp_path):
    flags = "--width", 4, "--epochs", 25, "--patience", 25, "--threads", 1, "--device", "cpu"
    process = subprocess.Popen(
        command_line("train", corpus.path, *flags, "--out", tmp_path / "arm")
    )
    while not (tmp_path / "arm.checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert not (tmp_path / "arm").exists()
    assert len(Checkpoint.load(tmp_path / "arm.checkpoint").position.epochs) < 25
    task = task_of(corpus, width=4, epochs=25, patience=25)
    network, history = train_network(task, tmp_path / "arm.checkpoint")
    assert history.resumed
    assert_same_weights(network, train_network(task, tmp_path / "fresh")[0])


@pytest.mark.slow
def test_two_ranks_learn_one_set_of_weights(corpus, tmp_path):
    task = task_of(corpus, width=8, epochs=6, learning_rate=0.01)
    job = JobResources(Hardware(device="cpu", ranks=2), 2, tmp_path / "checkpoint")
    first = TrainingProcess.first(job.hardware, job.threads)
    with other_processes(train_and_save, task, job, first):
        history = train_and_save(task, job, first)
    assert history.epochs[-1].val_auroc > 0.9
    weights = [load_file(tmp_path / f"rank{number}") for number in (0, 1)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_rank_that_dies_as_it_starts_is_named(corpus, tmp_path):
    job = JobResources(Hardware(device="cpu", ranks=2), 2, tmp_path / "checkpoint")
    ranks = other_processes(
        DiesWhenUnpickled(), task_of(corpus), job, TrainingProcess.first(job.hardware, 2)
    )
    with pytest.raises(LampreyError, match="rank 1 ended as it started, with status 9"), ranks:
        pytest.fail("the first rank went on alone")


@pytest.mark.slow
def test_one_worker_serves_every_epoch_and_changes_no_weight(
    corpus, unbroken, tmp_path, monkeypatch
):
    workers, save = set(), Checkpoint.save

    def note_workers(*arguments):
        workers.update((type(child), child.pid) for child in multiprocessing.active_children())
        save(*arguments)

    monkeypatch.setattr(Checkpoint, "save", note_workers)
    network, _ = train_network(task_of(corpus, **SETTINGS), tmp_path / "checkpoint", workers=1)
    assert [kind for kind, _ in workers] == [multiprocessing.context.ForkServerProcess]
    assert not multiprocessing.active_children()
    assert_same_weights(network, unbroken[0])
