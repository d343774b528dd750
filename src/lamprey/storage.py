"""Outputs that appear whole or not at all, and JSON documents that carry a version."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationError, model_serializer

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, explain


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
    """Likewise for a folder. It replaces only an empty one, or one that holds `marker`."""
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
    # The name is fixed, so that a rerun clears what a killed job left.
    partial = path.with_name(f".partial.{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
    except OSError as error:
        error.filename = str(error.filename or path).replace(partial.name, path.name)
        raise
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """No output may be an input, a folder that holds one, or another output."""
    taken = {path.resolve() for path in inputs if path}
    taken |= {parent for path in taken for parent in path.parents}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise LampreyError(f"{output}: would overwrite an input or output; choose another name")
        taken.add(output.resolve())


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


class Document(Settings):
    """A stored JSON file. A newer version than this code knows is refused by name."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @model_serializer(mode="wrap")
    def _with_header(self, serialise: Any) -> Any:
        return {"format": self.FORMAT, "version": self.VERSION, **serialise(self)}

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def save(self, path: Path) -> None:
        write_text(path, self.to_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise LampreyError(f"{path}: not found; give the path of a {cls.FORMAT}")
        return cls.from_json(path.read_bytes(), path)

    @classmethod
    def from_json(cls, text: str | bytes, source: Path) -> Self:
        try:
            fields = dict(json.loads(text))
        except (ValueError, TypeError):
            fields = {}
        version = fields.pop("version", None)
        if fields.pop("format", None) != cls.FORMAT or not isinstance(version, int):
            raise LampreyError(f"{source}: not a {cls.FORMAT}; check the path")
        if version > cls.VERSION:
            raise LampreyError(
                f"{source}: {cls.FORMAT} version {version} is newer than the version "
                f"{cls.VERSION} that this lamprey reads; upgrade lamprey"
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problem = explain(error, cls)
            raise LampreyError(f"{source}: damaged ({problem}); make it again") from None
