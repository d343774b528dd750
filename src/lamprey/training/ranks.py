"""The processes that train together. The first is the command's own."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist

from lamprey.arrays import Array
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware
from lamprey.training.batches import Loader, batch_size
from lamprey.training.task import Job, Task

# With less of a batch each, threads spend their time waiting for each other.
CHUNKS_PER_THREAD = 32
PATIENCE = timedelta(minutes=10)


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    on_cuda: bool
    threads: int
    loader_workers: int

    @classmethod
    def first(cls, hardware: Hardware, all_threads: int) -> Self:
        gpus = torch.cuda.device_count() * torch.cuda.is_available()
        on_cuda = hardware.device == "cuda" or (hardware.device == "auto" and gpus > 0)
        if on_cuda and gpus < hardware.ranks:
            raise LampreyError(
                f"training is to use {hardware.ranks} CUDA GPU(s), and torch finds {gpus}; install "
                "a CUDA build of torch and run where the GPUs are, or train on the CPU"
            )
        threads = max(all_threads // hardware.ranks, 1)
        workers = hardware.loader_workers
        return cls(
            0,
            hardware.ranks,
            on_cuda,
            threads,
            on_cuda * (threads - 1) if workers is None else workers,
        )

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.number) if self.on_cuda else torch.device("cpu")

    @property
    def loader(self) -> Loader:
        return Loader(self.device, self.loader_workers)

    def claim_hardware(self, task: Task) -> None:
        useful = batch_size(task) // self.count // CHUNKS_PER_THREAD
        torch.set_num_threads(int(np.clip(useful, 1, self.threads)))
        if self.on_cuda:
            torch.cuda.set_device(self.device)

    def own_part(self, rows: Array) -> Array:
        return np.array_split(rows, self.count)[self.number]

    def joined(self, part: Array) -> Array:
        """Every rank's part, in order."""
        parts: list[Any] = [part] * self.count
        if self.count > 1:
            dist.all_gather_object(parts, part)
        return np.concatenate(parts)


Work = Callable[[Task, Job, Rank], object]


@contextmanager
def other_ranks(work: Work, task: Task, job: Job, first: Rank) -> Iterator[None]:
    """Runs `work` in each of them, while the block does the first rank's."""
    if first.count == 1:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        spawn = multiprocessing.get_context("spawn").Process
        others = [
            spawn(target=_follow, args=(work, task, job, replace(first, number=number), store))
            for number in range(1, first.count)
        ]
        try:
            for process in others:
                process.start()
            with _group(task, first, store):
                yield
            for process in others:
                process.join()
        finally:
            for process in filter(lambda process: process.is_alive(), others):
                process.kill()
                process.join()


def _follow(work: Work, task: Task, job: Job, rank: Rank, store: Path) -> None:
    with _group(task, rank, store), suppress(LampreyError):
        # The first rank meets the same error, and reports it.
        work(task, job, rank)


@contextmanager
def _group(task: Task, rank: Rank, store: Path) -> Iterator[None]:
    # All ranks share one node, so nothing needs to listen beyond it.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(
            f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo"
        )
    rank.claim_hardware(task)
    backend = "nccl" if rank.on_cuda else "gloo"
    dist.init_process_group(backend, store.as_uri(), PATIENCE, rank.count, rank.number)
    try:
        yield
    finally:
        dist.destroy_process_group()
