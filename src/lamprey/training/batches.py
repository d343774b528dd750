"""The batches of each epoch, and their way to the device."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lamprey.arrays import Array
from lamprey.training.task import Task
from lamprey.views.dataset import ChunkDataset
from lamprey.views.encode import Inputs

Batch = dict[str, Tensor]

# A small corpus still gets this many steps an epoch.
STEPS_WANTED = 32
BATCH_LIMITS = 32, 512


def batch_size(task: Task) -> int:
    fitting = 2 ** int(np.log2(max(len(task.train_rows) / STEPS_WANTED, 1)))
    return task.config.arm.network.batch_size or int(np.clip(fitting, *BATCH_LIMITS))


def steps_per_epoch(task: Task) -> int:
    return -(-len(task.train_rows) // batch_size(task))


def epoch_rows(task: Task, epoch: int) -> Array:
    """The training rows in this epoch's order, which depends on the seed and the epoch alone."""
    random, rows = np.random.default_rng([task.config.seed, epoch]), task.train_rows
    if task.config.arm.sampling.balance == "sampling":
        classes = len(task.config.classes)
        own_rows = (rows[task.targets[rows] == target] for target in range(classes))
        share = -(-len(rows) // classes)
        rows = np.concatenate([np.resize(random.permutation(own), share) for own in own_rows])
    return random.permutation(rows)[: len(task.train_rows)]


def epoch_batches(
    task: Task, epoch: int, first_step: int, rank: int, ranks: int
) -> Iterator[Array]:
    """One rank's part of each batch. Batch normalisation needs two rows, so fewer are repeated."""
    rows, steps = epoch_rows(task, epoch), steps_per_epoch(task)
    for step in range(first_step, steps):
        batch = rows[step * len(rows) // steps : (step + 1) * len(rows) // steps]
        yield np.sort(np.resize(batch, max(len(batch), 2 * ranks))[rank::ranks])


@dataclass(frozen=True)
class Loader:
    device: torch.device
    workers: int

    def __call__(self, dataset: ChunkDataset, batches: Iterable[Array]) -> Iterator[Batch]:
        """`row` stays on the CPU."""
        source: Any = dataset
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loaded = iter(
                DataLoader(
                    source,
                    batch_sampler=batches,  # type: ignore[arg-type]
                    collate_fn=_tensors,  # type: ignore[arg-type]
                    num_workers=self.workers,
                    # A spawned rank would spawn its workers too, and each would import torch anew.
                    multiprocessing_context="fork" if self.workers else None,
                    pin_memory=self.device.type == "cuda",
                )
            )
        for batch in loaded:
            rows = batch.pop("row")
            moved = {name: own.to(self.device, non_blocking=True) for name, own in batch.items()}
            yield moved | {"row": rows}


def _tensors(arrays: Inputs) -> Batch:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
