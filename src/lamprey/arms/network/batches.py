"""Divides each epoch into batches, and loads them."""

import multiprocessing
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lamprey.arms.task import TrainingTask
from lamprey.common.arrays import Array
from lamprey.corpus.dataset import ChunkDataset

Tensors = dict[str, Tensor]

# A small corpus still gets this many steps an epoch.
STEPS_WANTED = 32
BATCH_LIMITS = 32, 512


def batch_size(task: TrainingTask) -> int:
    fitting = 2 ** int(np.log2(max(len(task.train_rows) / STEPS_WANTED, 1)))
    return task.config.arm.network.batch_size or int(np.clip(fitting, *BATCH_LIMITS))


def steps_per_epoch(task: TrainingTask) -> int:
    return -(-len(task.train_rows) // batch_size(task))


def epoch_rows(task: TrainingTask, epoch: int) -> Array:
    """Shuffles the training rows. The order depends only on the seed and the epoch."""
    random, rows = np.random.default_rng([task.config.seed, epoch]), task.train_rows
    if task.config.arm.sampling.balance == "sampling":
        classes = len(task.config.classes)
        rows_by_class = (rows[task.targets[rows] == target] for target in range(classes))
        share = -(-len(rows) // classes)
        rows = np.concatenate(
            [np.resize(random.permutation(class_rows), share) for class_rows in rows_by_class]
        )
    return random.permutation(rows)[: len(task.train_rows)]


def epoch_batches(
    task: TrainingTask, epoch: int, first_step: int, rank: int, ranks: int
) -> Iterator[Array]:
    """Yields one process's part of each batch.

    Batch normalisation needs two rows, so fewer are repeated.
    """
    rows, steps = epoch_rows(task, epoch), steps_per_epoch(task)
    for step in range(first_step, steps):
        batch = rows[step * len(rows) // steps : (step + 1) * len(rows) // steps]
        yield np.sort(np.resize(batch, max(len(batch), 2 * ranks))[rank::ranks])


class BatchSource(Protocol):
    def __call__(self, batches: Iterable[Array], epoch: int | None = None) -> Iterator[Tensors]:
        """Yields each batch on the device, augmented if for an epoch. `row` stays on the CPU."""


class _Request(NamedTuple):
    rows: Array
    # The epoch whose augmentations apply, or None for rows as they are.
    epoch: int | None


class _BatchMaker:
    """Makes the batch for a request. Each worker has its own copy."""

    def __init__(self, task: TrainingTask) -> None:
        self._task = task
        self._latest: tuple[int | None, ChunkDataset] | None = None

    def __getitem__(self, request: _Request) -> Tensors:
        if self._latest is None or self._latest[0] != request.epoch:
            augment = None if request.epoch is None else self._task.config.arm.augment
            self._latest = request.epoch, self._task.dataset(augment, request.epoch or 0)
        arrays = self._latest[1].__getitems__(request.rows)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


class _RequestSampler:
    """What torch's loader is to fetch on its next pass."""

    pending: Iterable[_Request] = ()

    def __iter__(self) -> Iterator[_Request]:
        yield from self.pending


class Loader:
    """Loads batches from the corpus. The same worker processes serve every epoch."""

    def __init__(self, task: TrainingTask, device: torch.device, workers: int) -> None:
        self._device, self._requests = device, _RequestSampler()
        # A fork of a process that uses NCCL can deadlock. The server imports torch only once.
        starting = multiprocessing.get_context("forkserver")
        starting.set_forkserver_preload([__name__])
        source: Any = _BatchMaker(task)
        # The job's threads decide the number of workers, whatever torch would advise.
        warnings.filterwarnings("ignore", "This DataLoader will create")
        self._loader = DataLoader(
            source,
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            multiprocessing_context=starting if workers else None,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
        )

    def __call__(self, batches: Iterable[Array], epoch: int | None = None) -> Iterator[Tensors]:
        self._requests.pending = (_Request(rows, epoch) for rows in batches)
        for batch in self._loader:
            rows = batch.pop("row")
            moved = {
                name: tensor.to(self._device, non_blocking=True) for name, tensor in batch.items()
            }
            yield moved | {"row": rows}
