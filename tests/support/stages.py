"""Training in this process, and the stages that follow it."""

import os

import pytest

from lamprey.arms.task import JobResources, TrainingTask
from lamprey.settings.flags import nest
from lamprey.settings.training import Arm, Hardware
from support.commands import lamprey


def task_of(corpus, classes=None, seed=1, **settings):
    return TrainingTask.of(corpus, classes or {}, Arm.model_validate(nest(Arm, settings)), seed)


def train_network(task, checkpoint, device="cpu", workers=None):
    """The network and its history, without the seconds that its ONNX graph takes."""
    from lamprey.arms.network.hardware import TrainingProcess, reserved_gpus
    from lamprey.arms.network.loop import train

    job = JobResources(Hardware(device=device, loader_workers=workers), 1, checkpoint)
    with reserved_gpus(job.hardware) as gpus:
        return train(task, job, TrainingProcess.first(job.hardware, job.threads, gpus))


def train_until_step(task, checkpoint, monkeypatch, steps, device="cpu"):
    from lamprey.arms.network.learner import Learner

    update, left = Learner.update, iter(range(steps))

    def update_or_stop(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "update", update_or_stop)
        train_network(task, checkpoint, device)


class DiesWhenUnpickled:
    """Stands for the work of a rank that is killed as it starts."""

    def __reduce__(self):
        return os._exit, (9,)


def train_and_save(task, job, process):
    """One process's work. It leaves its weights beside the checkpoint."""
    from safetensors.torch import save_file

    from lamprey.arms.network.loop import train

    network, history = train(task, job, process)
    save_file(network.state_dict(), job.checkpoint.with_name(f"rank{process.rank}"))
    return history


def train_trees(corpus, out, *flags):
    model = () if "kernel" in flags else ("--model", "trees", "--trees", 20)
    lamprey("train", corpus, *model, "--threads", 1, *flags, "--out", out)
    return out


def stage_flags(folder, corpus):
    """For calibrate, evaluate and export in turn."""
    calibrate = ["--selection", folder / "selection.json", "--corpus", corpus]
    evaluate = [*calibrate, "--calibration", folder / "calibration.json"]
    return calibrate, evaluate, [*evaluate, "--metrics", folder / "metrics.json"]


def finish(folder, corpus, *arms, calibration=()):
    """Runs select to export, and leaves their outputs in `folder`."""
    calibrate, evaluate, export = stage_flags(folder, corpus)
    scores = "--out-scores", folder / "scores.parquet"
    lamprey("select", *arms, "--corpus", corpus, "--out", folder / "selection.json")
    lamprey("calibrate", *calibrate, *calibration, "--out", folder / "calibration.json")
    lamprey("evaluate", *evaluate, "--threads", 1, "--out", folder / "metrics.json", *scores)
    lamprey("export", *export, "--out", folder / "model.onnx")
    return folder
