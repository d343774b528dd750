"""Lets one job at a time write a path, on a local disk or across a cluster."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lamprey.errors import LampreyError

# What a file system that was mounted without locks answers.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def sole_writer(path: Path, purpose: str = "lock") -> Iterator[None]:
    """Holds a lock on `path` during the block, and refuses if another job holds it.

    The kernel, or the NFS server, frees the lock of a killed job, so none is ever stale. Locks for
    different purposes do not exclude each other.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{purpose}.{path.name}")
    try:
        descriptor = _acquire(lock, path)
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)
        os.close(descriptor)


def _acquire(lock: Path, path: Path) -> int:
    while True:
        # NFS gives an exclusive lock only on a file that is open for writing.
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock_or_refuse(descriptor, path)
            # The last holder may have removed the file after it was opened here.
            if _is_still_at(lock, descriptor):
                _sign(descriptor)
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _lock_or_refuse(descriptor: int, path: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.pread(descriptor, 200, 0).decode(errors="replace")
        raise LampreyError(
            f"{path}: another job is writing it{holder and f' ({holder})'}; "
            "wait for that job or stop it, or choose another output"
        ) from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise


def _is_still_at(lock: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(lock.stat(), os.fstat(descriptor))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return False


def _sign(descriptor: int) -> None:
    """Names this process in the lock file, for the other job's message."""
    # The lock holds on a full disk too.
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())
