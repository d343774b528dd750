"""Remembers, in the results folder, which settings made each result.

Snakemake's own memory can be deleted or switched off, and it then takes old results for current.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

from lamprey.pipeline.layout import Layout
from lamprey.settings.base import Settings
from lamprey.settings.document import Document

# Snakemake keeps the time of a folder in this file.
FOLDER_TIME = ".snakemake_timestamp"


@dataclass(frozen=True)
class Step:
    """One job: its recipe, which is a digest of all that decides its result, and its files."""

    recipe: str
    outputs: tuple[str, ...]
    # Its log and its benchmark.
    notes: tuple[str, ...] = ()


def recipe_of(*ingredients: object) -> str:
    return hashlib.sha256(json.dumps(ingredients, default=_as_json).encode()).hexdigest()[:16]


def _as_json(value: object) -> object:
    # A set's order differs from one process to the next.
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


class Promise(Settings):
    """A file that a run has set out to make."""

    recipe: str
    # The time of the file that was there before, in nanoseconds.
    replaces: int | None


class Recipes(Document):
    """Each file's recipe, by its path from the results folder."""

    FORMAT: ClassVar[str] = "lamprey recipes"

    made: dict[str, str] = Field({})
    # Not empty while a run goes on, or after it was killed.
    promised: dict[str, Promise] = Field({})


class Ledger:
    """The recipes of one results folder."""

    def __init__(self, out: Layout, made: dict[str, str]) -> None:
        self._out, self._made = out, made

    @classmethod
    def open(cls, out: Layout) -> Self:
        """Reads the recipes. A promise counts as kept once its file is a new one."""
        stored = Recipes.load(out.recipes) if out.recipes.exists() else Recipes()
        made = dict(stored.made)
        for name, promise in stored.promised.items():
            time = _time_of(out.root / name)
            if time not in (None, promise.replaces):
                made[name] = promise.recipe
            elif time is None and promise.replaces is None:
                # A temporary file may have been made and deleted since.
                made.pop(name, None)
        return cls(out, made)

    def is_stale(self, step: Step) -> bool:
        """Whether one of a job's results was made from another recipe, or from an unknown one."""
        for path in step.outputs:
            name = self._name(path)
            if self._made.get(name, step.recipe) != step.recipe:
                return True
            # Simulated reads lie outside the folder, and may be those of another one.
            if name not in self._made and _is_inside(name) and Path(path).exists():
                return True
        return False

    def paths(self) -> list[Path]:
        """Returns all that jobs have written in the results folder."""
        return [self._out.root / name for name in self._made if _is_inside(name)]

    def forget(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._made.pop(self._name(path), None)

    def promise(self, steps: Iterable[Step]) -> None:
        """Stores what a run is about to make, so that killing it loses no finished job."""
        promised = {
            name: Promise(recipe=recipe, replaces=_time_of(self._out.root / name))
            for name, recipe in self._entries(steps)
        }
        Recipes(made=self._made, promised=promised).save(self._out.recipes)

    def settle(self, finished: Iterable[Step]) -> None:
        """Stores what a run has made, with the temporary files that are gone again."""
        Recipes(made=self._made | dict(self._entries(finished))).save(self._out.recipes)

    def _entries(self, steps: Iterable[Step]) -> Iterator[tuple[str, str]]:
        for step in steps:
            yield from ((self._name(path), step.recipe) for path in (*step.outputs, *step.notes))

    def _name(self, path: str | Path) -> str:
        return os.path.relpath(path, self._out.root)


def _is_inside(name: str) -> bool:
    return not name.startswith("../")


def _time_of(path: Path) -> int | None:
    dated = (candidate for candidate in (path / FOLDER_TIME, path) if candidate.exists())
    return next((candidate.stat().st_mtime_ns for candidate in dated), None)
