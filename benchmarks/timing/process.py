"""Runs a command as a whole process on given cores, and measures it. Linux only."""

import itertools
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SECONDS_BETWEEN_SAMPLES = 0.02
SAMPLES_BETWEEN_LISTINGS = 12
# These would slow or starve either tool for a reason that is not its own.
UNSET = ("PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    # Anonymous memory of the process and its children, with pages that they share counted once.
    private_bytes: int
    disk_bytes_read: int
    # Each line of output, with the time at which it came.
    lines: tuple[tuple[float, str], ...]


def run(command: Sequence[object], cores: Sequence[int]) -> Run:
    words = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    print(shlex.join(words), file=sys.stderr)
    environment = {key: value for key, value in os.environ.items() if key not in UNSET}
    start = time.perf_counter()
    with subprocess.Popen(
        words,
        env=environment | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        memory = _MemoryWatch(process.pid)
        lines = tuple((time.perf_counter() - start, line) for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
    peak = memory.stop()
    if process.returncode:
        sys.exit(f"failed: {shlex.join(words)}\n" + "".join(line for _, line in lines[-20:]))
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak, 512 * usage.ru_inblock, lines)


class _MemoryWatch(threading.Thread):
    """Shares the command's cores, so it must cost next to nothing."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._process, self._peak, self._ended = psutil.Process(pid), 0, threading.Event()
        self._listed: list[int] = []
        self._children: list[psutil.Process] = []
        self.start()

    def run(self) -> None:
        samples = 0
        while not self._ended.wait(SECONDS_BETWEEN_SAMPLES):
            samples += 1
            # Sharing out pages walks the page tables, so it is done seldom.
            if samples % SAMPLES_BETWEEN_LISTINGS == 0 and (children := self._find_children()):
                family = (self._process, *children)
                total = sum(_field(member.pid, "smaps_rollup", b"Pss_Anon:") for member in family)
                self._peak = max(self._peak, total)
            self._peak = max(self._peak, _field(self._process.pid, "status", b"RssAnon:"))

    def _find_children(self) -> list[psutil.Process]:
        """psutil reads the parent of every process, so it is asked only when they have changed."""
        if (listed := psutil.pids()) != self._listed:
            with suppress(psutil.Error):
                self._listed, self._children = listed, self._process.children(recursive=True)
        return self._children

    def stop(self) -> int:
        self._ended.set()
        self.join()
        return self._peak


def _field(pid: int, file: str, key: bytes) -> int:
    """In bytes; 0 once the process has ended."""
    with suppress(OSError):
        if rest := Path(f"/proc/{pid}/{file}").read_bytes().partition(key)[2]:
            return 1024 * int(rest.split(maxsplit=1)[0])
    return 0


def files_in(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.iterdir())]


def warm(*folders: Path) -> None:
    """Brings the folders' files into the page cache."""
    subprocess.run(["cat", *files_in(*folders)], stdout=subprocess.DEVNULL, check=True)


def chill(*folders: Path) -> None:
    """Drops the folders' files, and no others, from the page cache."""
    for path in files_in(*folders):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class Traffic:
    reads: int
    bytes_read: int
    forward_seeks: int
    backward_seeks: int


def traffic(command: Sequence[object], file: Path, log: Path, cores: Sequence[int]) -> Traffic:
    """The command's positioned reads of one file, as the kernel saw them."""
    trace = ["strace", "-f", "-qq", "-s0", "-e", "trace=pread64", "-P", file.resolve(), "-o", log]
    run([*trace, *command], cores)
    found = re.findall(r", (\d+)\) += (\d+)$", log.read_text(), re.MULTILINE)
    spans = [(int(start), int(start) + int(size)) for start, size in found]
    if not spans:
        sys.exit(f"strace saw no pread64 of {file}, so its reads cannot be counted")
    jumps = [start - end for (_, end), (start, _) in itertools.pairwise(spans)]
    return Traffic(
        reads=len(spans),
        bytes_read=sum(end - start for start, end in spans),
        forward_seeks=sum(jump > 0 for jump in jumps),
        backward_seeks=sum(jump < 0 for jump in jumps),
    )
