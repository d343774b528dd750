"""Where a network trains: the GPUs that a job takes, and its process for each."""

import itertools
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnProcess
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist

from lamprey.arms.network.batches import batch_size
from lamprey.arms.task import JobResources, TrainingTask
from lamprey.common.arrays import Array
from lamprey.common.messages import warn
from lamprey.common.outputs import sole_writer
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware

# With less of a batch each, threads spend their time waiting for each other.
CHUNKS_PER_THREAD = 32
TIMEOUT = timedelta(minutes=10)
# The compute capability below which CUDA 13 builds no kernels.
OLDEST_IN_CUDA_13 = (7, 5)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    uuid: str
    capability: tuple[int, int]

    def runs(self, builds: Sequence[str]) -> bool:
        """Whether it runs kernels built for any of these targets, such as `sm_80`.

        `sm_` code serves later GPUs of the same major version, and `compute_` code all later ones.
        """
        targets = (re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", build) for build in builds)
        return any(
            (int(target[2]), int(target[3])) <= self.capability
            and (target[1] == "compute" or int(target[2]) == self.capability[0])
            for target in filter(None, targets)
        )

    def remedy(self) -> str:
        major, minor = self.capability
        backend = "cu126" if self.capability < OLDEST_IN_CUDA_13 else "auto"
        return (
            f"this torch has no kernels for the {self.name} (compute capability {major}.{minor}); "
            f"get one that does with: uv pip install --reinstall torch --torch-backend {backend}"
        )


def visible_gpus() -> list[Gpu]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    found = enumerate(map(torch.cuda.get_device_properties, range(count)))
    return [Gpu(at, gpu.name, str(gpu.uuid), (gpu.major, gpu.minor)) for at, gpu in found]


def usable_gpus(hardware: Hardware, gpus: Sequence[Gpu], builds: Sequence[str]) -> list[Gpu]:
    """Returns the GPUs that the job may take, or none if it is to train on the CPU."""
    usable = [gpu for gpu in gpus if gpu.runs(builds)]
    remedy = next((gpu.remedy() for gpu in gpus if gpu not in usable), None)
    if hardware.device == "auto" and not usable:
        if remedy:
            warn("no_gpu", f"training on the CPU, because {remedy}")
        return []
    if len(usable) < hardware.ranks:
        remedy = remedy or "install a CUDA build of torch and run where the GPUs are"
        raise LampreyError(
            f"training is to use {hardware.ranks} CUDA GPU(s), and torch finds {len(usable)}; "
            f"{remedy}, or train on the CPU"
        )
    return usable


@contextmanager
def least_busy(gpus: Sequence[Gpu], count: int) -> Iterator[tuple[Gpu, ...]]:
    """Reserves the GPUs on which the fewest of this user's jobs are training.

    A job locks one numbered file for each of its GPUs, and takes the lowest numbers that are free.
    """
    slots = ((slot, gpu) for slot in itertools.count() for gpu in gpus)
    taken: list[Gpu] = []
    with ExitStack() as locks:
        while len(taken) < count:
            slot, gpu = next(slots)
            lock = Path(tempfile.gettempdir()) / f"lamprey.{os.getuid()}.{gpu.uuid}.{slot}"
            if gpu not in taken:
                with suppress(LampreyError):
                    locks.enter_context(sole_writer(lock, "gpu"))
                    taken.append(gpu)
        yield tuple(taken)


@contextmanager
def reserved_gpus(hardware: Hardware) -> Iterator[tuple[int, ...]]:
    """Reserves a GPU for each process, and gives their indices; none on the CPU."""
    gpus = []
    if hardware.device != "cpu":
        gpus = usable_gpus(hardware, visible_gpus(), torch.cuda.get_arch_list())
    with least_busy(gpus, hardware.ranks if gpus else 0) as taken:
        yield tuple(gpu.index for gpu in taken)


@dataclass(frozen=True)
class TrainingProcess:
    """One of the processes that train together. That of rank 0 is the command's own."""

    rank: int
    ranks: int
    # The GPU of each rank, or none on the CPU.
    gpus: tuple[int, ...]
    threads: int

    @classmethod
    def first(cls, hardware: Hardware, all_threads: int, gpus: tuple[int, ...] = ()) -> Self:
        return cls(0, hardware.ranks, gpus, max(all_threads // hardware.ranks, 1))

    @property
    def on_cuda(self) -> bool:
        return bool(self.gpus)

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.gpus[self.rank]) if self.gpus else torch.device("cpu")

    def set_up_torch(self, task: TrainingTask) -> None:
        useful = batch_size(task) // self.ranks // CHUNKS_PER_THREAD
        torch.set_num_threads(int(np.clip(useful, 1, self.threads)))
        if self.on_cuda:
            torch.cuda.set_device(self.device)

    def share_of(self, rows: Array) -> Array:
        return np.array_split(rows, self.ranks)[self.rank]

    def average(self, tensor: torch.Tensor) -> None:
        """Sets the tensor to its mean over all processes."""
        if self.ranks > 1:
            dist.all_reduce(tensor.div_(self.ranks))

    def joined(self, part: Array) -> Array:
        """Returns the parts of all processes, in the order of their ranks."""
        parts: list[Any] = [part] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(parts, part)
        return np.concatenate(parts)


Work = Callable[[TrainingTask, JobResources, TrainingProcess], object]


@contextmanager
def other_processes(
    work: Work, task: TrainingTask, job: JobResources, first: TrainingProcess
) -> Iterator[None]:
    """Runs `work` in each process but the first, which runs the block meanwhile."""
    if first.ranks == 1:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        spawning = multiprocessing.get_context("spawn")
        children: list[SpawnProcess] = []
        try:
            pipes = []
            for rank in range(1, first.ranks):
                pipe, its_end = spawning.Pipe(duplex=False)
                given = work, task, job, replace(first, rank=rank), store, its_end
                child = spawning.Process(target=_run_child, args=given)
                child.start()
                its_end.close()
                children.append(child)
                pipes.append(pipe)
            _await_start(pipes, children)
            with _process_group(task, first, store):
                yield
            for child in children:
                child.join()
        finally:
            for child in filter(lambda child: child.is_alive(), children):
                child.kill()
                child.join()


def _await_start(pipes: Sequence[Connection], children: Sequence[SpawnProcess]) -> None:
    """Waits for each rank to start. torch's own wait notices neither a rank's death nor SIGTERM."""
    for rank, (pipe, child) in enumerate(zip(pipes, children, strict=True), 1):
        try:
            pipe.recv()
        except EOFError:
            child.join()
            raise LampreyError(
                f"training rank {rank} ended as it started, with status {child.exitcode}; "
                "its own message, if any, is above. A status of -9 often means too little memory"
            ) from None


def _run_child(
    work: Work,
    task: TrainingTask,
    job: JobResources,
    process: TrainingProcess,
    store: Path,
    ready: Connection,
) -> None:
    process.set_up_torch(task)
    ready.send(True)
    with _process_group(task, process, store), suppress(LampreyError):
        # The first process meets the same error, and reports it.
        work(task, job, process)


@contextmanager
def _process_group(task: TrainingTask, process: TrainingProcess, store: Path) -> Iterator[None]:
    # All ranks share one node, so nothing needs to listen beyond it.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(
            f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo"
        )
    process.set_up_torch(task)
    backend = "nccl" if process.on_cuda else "gloo"
    dist.init_process_group(backend, store.as_uri(), TIMEOUT, process.ranks, process.rank)
    try:
        yield
    finally:
        dist.destroy_process_group()
