"""Trains a network epoch by epoch, and picks up where a killed run stopped."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from lamprey.arms.network.batches import (
    BatchSource,
    Loader,
    Tensors,
    batch_size,
    epoch_batches,
    steps_per_epoch,
)
from lamprey.arms.network.gpu import as_cuda_graph, check_shortcuts, choose_loader
from lamprey.arms.network.hardware import TrainingProcess, other_processes, reserved_gpus
from lamprey.arms.network.learner import Learner
from lamprey.arms.network.networks import Network, initial_network
from lamprey.arms.network.to_onnx import network_graph
from lamprey.arms.task import FittedModel, JobResources, TrainingTask
from lamprey.arms.trained import Epoch, History
from lamprey.common.arrays import Array, blocks
from lamprey.common.checksum import BLANK, CHECKSUM_KEY, require_intact, sealed
from lamprey.common.messages import log, progress, warn
from lamprey.common.outputs import whole_file
from lamprey.errors import LampreyError
from lamprey.settings.document import Document
from lamprey.settings.training import SizedNetwork

KEY = "lamprey"
REMEDY = "remove it to train anew"

# Under the plateau schedule the rate halves after this many epochs with no gain.
PLATEAU_EPOCHS = 3

SECONDS_BETWEEN_CHECKPOINTS = 60
# On few reads, a checkpoint takes a good part of an epoch's time.
SECONDS_BETWEEN_EPOCH_CHECKPOINTS = 5
# Reading the loss makes a GPU wait, so it is read only this often.
STEPS_BETWEEN_CHECKS = 50
SCORING_BATCH = {"cpu": 256, "cuda": 4096}


class Progress(Document):
    """How far training has come."""

    FORMAT: ClassVar[str] = "lamprey checkpoint"

    fingerprint: str
    epochs: tuple[Epoch, ...] = ()
    # Steps done in the current epoch, and the sum of their losses.
    steps: int = 0
    loss_sum: float = 0.0


@dataclass(frozen=True, eq=False)
class Checkpoint:
    position: Progress
    parts: dict[str, Tensors]

    def save(self, path: Path) -> None:
        flat = {
            f"{part}/{name}": tensor.detach().cpu().contiguous()
            for part, tensors in self.parts.items()
            for name, tensor in tensors.items()
        }
        data = save(flat, {KEY: self.position.to_json(), CHECKSUM_KEY: BLANK})
        with whole_file(path) as partial:
            partial.write_bytes(sealed(data))

    @classmethod
    def load(cls, path: Path) -> Self:
        require_intact(path.read_bytes(), path, REMEDY)
        parts: dict[str, Tensors] = {}
        with safe_open(path, "pt") as stored:
            position = Progress.from_json((stored.metadata() or {}).get(KEY, ""), path)
            for key in stored.keys():  # noqa: SIM118 (not a dict)
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = stored.get_tensor(key).clone()
        return cls(position, parts)


def resumable(path: Path, fingerprint: str) -> Checkpoint | None:
    """Returns the checkpoint at the path, if it is of the same settings and data."""
    if not path.is_file():
        return None
    try:
        checkpoint = Checkpoint.load(path)
    except SafetensorError as error:
        raise LampreyError(f"{path}: not a checkpoint ({error}); {REMEDY}") from None
    if checkpoint.position.fingerprint != fingerprint:
        warn("restart", f"{path}: made with other settings or data, so training starts anew")
        return None
    return checkpoint


def best_epoch(epochs: Sequence[Epoch], watched: str) -> Epoch:
    """Returns the epoch with the best value of this field. A tie goes to the lower log loss."""
    if watched.endswith("loss"):
        return min(epochs, key=lambda epoch: getattr(epoch, watched))
    return min(epochs, key=lambda epoch: (-getattr(epoch, watched), epoch.val_log_loss))


def learning_rate(
    time: float, epochs: Sequence[Epoch], settings: SizedNetwork, watched: str
) -> float:
    """Returns the rate at `time`, which counts in epochs. `epochs` are the finished ones."""
    warmup = min(settings.warmup_epochs, settings.epochs / 2)
    if time < warmup:
        return settings.learning_rate * time / warmup
    if settings.schedule == "cosine":
        angle = math.pi * (time - warmup) / (settings.epochs - warmup)
        return settings.learning_rate * (1 + math.cos(angle)) / 2
    waits = [epoch.epoch - best_epoch(epochs[: epoch.epoch], watched).epoch for epoch in epochs]
    halvings = [wait for wait in waits if wait > 0 and wait % PLATEAU_EPOCHS == 0]
    return settings.learning_rate / 2 ** len(halvings)


def fit(task: TrainingTask, job: JobResources) -> FittedModel:
    with reserved_gpus(job.hardware) as gpus:
        first = TrainingProcess.first(job.hardware, job.threads, gpus)
        with other_processes(train, task, job, first):
            network, history = train(task, job, first)
    # Stored logits come from the CPU, in full precision, as ONNX's do.
    network, loader = network.cpu().eval(), Loader(task, torch.device("cpu"), 0)
    return FittedModel(
        make_graph=lambda: network_graph(network, task),
        history=history,
        val_logits=network_logits(network, task, task.val_rows, loader),
        weights={key: tensor.contiguous().numpy() for key, tensor in network.state_dict().items()},
    )


def train(
    task: TrainingTask, job: JobResources, process: TrainingProcess
) -> tuple[Network, History]:
    """Does one process's training, and returns the network with the weights of its best epoch."""
    process.set_up_torch(task)
    return TrainingLoop(task, job, process).run()


class TrainingLoop:
    def __init__(self, task: TrainingTask, job: JobResources, process: TrainingProcess) -> None:
        self._task, self._job, self._process = task, job, process
        self._settings, self._steps = task.config.arm.network, steps_per_epoch(task)
        self._learner = Learner(initial_network(task), task, process, as_cuda_graph)
        self._loader = choose_loader(task, process, job.hardware.loader_workers)
        self._watched = task.watched_score
        self._progress = Progress(fingerprint=task.fingerprint(process.ranks))
        self._best: Tensors = {}
        self._saved_at = time.monotonic()

    def run(self) -> tuple[Network, History]:
        if self._process.on_cuda:
            check_shortcuts(self._learner.network, self._task, self._process, self._loader)
        resumed, chunks = self._resume(), f"{len(self._task.train_rows):,}"
        device, size = self._process.device.type, batch_size(self._task)
        log.info("training on %s chunks, %d a step, on %s", chunks, size, device)
        with progress("training steps", self._settings.epochs * self._steps) as report:
            while not self._is_finished():
                self._train_epoch(report)
                self._finish_epoch()
        epochs = self._progress.epochs
        kept = best_epoch(epochs, self._watched).epoch
        self._learner.network.load_state_dict(self._best)
        history = History(epochs=epochs, kept_epoch=kept, device=device, resumed=resumed)
        return self._learner.network, history

    def _resume(self) -> bool:
        path = self._job.checkpoint
        if not (checkpoint := resumable(path, self._progress.fingerprint)):
            return False
        self._progress, self._best = checkpoint.position, checkpoint.parts.get("best", {})
        try:
            # Loading the best epoch's weights checks them now, and not at the end of training.
            if self._progress.epochs:
                self._learner.network.load_state_dict(self._best)
            self._learner.restore(checkpoint.parts)
        except RuntimeError:
            fault = "its tensors do not fit the network"
            raise LampreyError(f"{path}: damaged ({fault}); {REMEDY}") from None
        epoch, step = len(self._progress.epochs) + 1, self._progress.steps
        log.info("resuming from %s at epoch %d, step %d", path, epoch, step)
        return True

    def _is_finished(self) -> bool:
        epochs = self._progress.epochs
        waited = len(epochs) - best_epoch(epochs, self._watched).epoch if epochs else 0
        return len(epochs) == self._settings.epochs or waited >= self._settings.patience

    def _train_epoch(self, report: Callable[[int], None]) -> None:
        learner, process, start = self._learner, self._process, self._progress
        epoch = len(start.epochs)
        loss_sum = torch.tensor(start.loss_sum, dtype=torch.float64, device=process.device)
        rows = epoch_batches(self._task, epoch, start.steps, process.rank, process.ranks)
        for done, batch in enumerate(self._loader(rows, epoch), start.steps + 1):
            learner.seed_dropout(epoch * self._steps + done)
            gradient, loss = learner.find_gradient(learner.labelled(batch))
            now = epoch + (done - 0.5) / self._steps
            rate = learning_rate(now, start.epochs, self._settings, self._watched)
            learner.update(gradient, rate)
            loss_sum += loss
            report(epoch * self._steps + done)
            if done % STEPS_BETWEEN_CHECKS == 0 or done == self._steps:
                self._note_steps(done, loss_sum.item())

    def _note_steps(self, done: int, loss_sum: float) -> None:
        self._require_finite(float(self._process.joined(np.array([loss_sum])).sum()))
        self._progress = self._progress.model_copy(update={"steps": done, "loss_sum": loss_sum})
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            self._save()

    def _finish_epoch(self) -> None:
        logits, done = self._val_logits(), self._progress.epochs
        self._require_finite(float(logits.sum()))
        epoch = self._task.score_epoch(len(done) + 1, self._progress.loss_sum / self._steps, logits)
        self._progress = Progress(fingerprint=self._progress.fingerprint, epochs=(*done, epoch))
        if best_epoch(self._progress.epochs, self._watched) is epoch:
            self._best = self._learner.weights()
        is_due = time.monotonic() - self._saved_at > SECONDS_BETWEEN_EPOCH_CHECKPOINTS
        if is_due or not done or self._is_finished():
            self._save()
        said = "epoch %d: training loss %.3f; validation loss %.3f, AUROC %.3f"
        log.info(said, epoch.epoch, epoch.train_loss, epoch.val_log_loss, epoch.val_auroc)

    def _val_logits(self) -> Array:
        """Scores the validation rows, a part in each process, with rank 0's batch statistics."""
        network = self._learner.network
        if self._process.ranks > 1:
            for buffer in network.buffers():
                torch.distributed.broadcast(buffer, 0)
        rows = self._process.share_of(self._task.val_rows)
        logits = network_logits(network, self._task, rows, self._loader)
        network.train()
        return self._process.joined(logits)

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise LampreyError(
                f"{self._task.corpus}: the loss is not finite in epoch "
                f"{len(self._progress.epochs) + 1}; lower learning_rate, and check that the "
                "corpus's values are finite"
            )

    def _save(self) -> None:
        if self._process.rank == 0:
            parts = self._learner.state() | {"best": self._best}
            Checkpoint(self._progress, parts).save(self._job.checkpoint)
        self._saved_at = time.monotonic()


@torch.no_grad()
def network_logits(network: Network, task: TrainingTask, rows: Array, loader: BatchSource) -> Array:
    """Scores the rows, and leaves the network in evaluation mode."""
    network.eval()
    size = SCORING_BATCH[next(network.parameters()).device.type]
    logits, done = np.empty((len(rows), len(task.config.classes)), np.float32), 0
    for batch in loader(blocks(rows, size)):
        count = len(batch.pop("row"))
        logits[done : done + count] = network(batch).cpu().numpy()
        done += count
    return logits
