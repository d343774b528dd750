"""Writes outputs so that they appear whole or not at all, by one job at a time."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lamprey.common.locks import sole_writer
from lamprey.errors import LampreyError


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a path beside `path`, and renames it if the block succeeds."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or pipe"
        raise LampreyError(f"{path}: is {kind}; give a file name")
    path = path.resolve() if path.is_symlink() else path
    with _beside(path) as partial:
        yield partial
        partial.replace(path)


@contextmanager
def whole_folder(path: Path, marker: str) -> Iterator[Path]:
    """Yields a folder beside `path`, and renames it if the block succeeds.

    It replaces only an empty folder, or one that holds `marker`.
    """
    if path.exists():
        _require_replaceable(path, marker)
    path = path.resolve()
    with _beside(path) as partial:
        partial.mkdir()
        yield partial
        old = path.with_name(f".replaced.{path.name}")
        remove(old)
        if path.exists():
            path.rename(old)
        partial.rename(path)
        remove(old)


def _require_replaceable(folder: Path, marker: str) -> None:
    if not folder.is_dir() or (any(folder.iterdir()) and not (folder / marker).exists()):
        raise LampreyError(f"{folder}: exists and is not an earlier output; choose another name")
    # No output holds a folder, so this one is the user's.
    if inner := next((entry for entry in folder.iterdir() if entry.is_dir()), None):
        raise LampreyError(f"{folder}: replacing it would delete {inner}; move that out first")


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """Locks `path`, clears what a killed job left of it, and yields a new name beside it.

    No two jobs get the same name, so they mix nothing even on a file system without locks.
    """
    partial = path.with_name(f".partial.{os.urandom(4).hex()}.{path.name}")
    unfinished = re.compile(rf"\.partial\.([0-9a-f]{{8}}\.)?{re.escape(path.name)}")
    with sole_writer(path):
        for entry in path.parent.iterdir():
            if unfinished.fullmatch(entry.name):
                remove(entry)
        try:
            yield partial
        except OSError as error:
            error.filename = str(error.filename or path).replace(partial.name, path.name)
            raise
        finally:
            remove(partial)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields an empty folder next to an output that this job holds, and removes it afterwards."""
    # The name is fixed, so that a rerun clears what a killed job left.
    folder = beside.with_name(f".scratch.{beside.name}")
    remove(folder)
    folder.mkdir()
    try:
        yield folder
    finally:
        remove(folder)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuses an output that is an input, a folder that holds one, or another output."""
    taken = {path.resolve() for path in inputs if path}
    taken |= {parent for path in taken for parent in path.parents}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise LampreyError(f"{output}: would overwrite an input or output; choose another name")
        taken.add(output.resolve())


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")
