"""Finds the POD5 files that a user's paths stand for, without opening one."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.tables import read_text

LIST_SUFFIXES = (".txt", ".list", ".lst", ".fofn")


def find_pod5(paths: Iterable[Path]) -> list[Path]:
    """Files in the order given, a folder's by name, and each only once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = list(_expand(path))
        if not files:
            raise LampreyError(f"{path}: holds no .pod5 file; check the path")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _expand(path: Path) -> Iterator[Path]:
    if path.suffix.lower() in LIST_SUFFIXES and not path.is_dir():
        for line in map(str.strip, read_text(path).splitlines()):
            if line and not line.startswith("#"):
                yield from _walk(path.parent / os.path.expanduser(line), set())  # noqa: PTH111
    else:
        yield from _walk(path, set())


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            is_wanted = entry.is_dir() or entry.name.lower().endswith(".pod5")
            if is_wanted and not entry.name.startswith("."):
                yield from _walk(Path(entry.path), visited)
