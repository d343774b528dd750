"""Sums up predict's summary of one sample and model, a batch of its rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lamprey.arrays import Array
from lamprey.errors import LampreyError

# Reference, position and strand.
Place = tuple[str, int, str]

_TEXT = ("reference", "position", "strand", "class")
_COUNTS = ("coverage", "no_calls", "calls", "trained_on")
_FRACTIONS = ("fraction", "fraction_low", "fraction_high")
_TYPES = (
    dict.fromkeys(_TEXT, pa.string())
    | dict.fromkeys(_COUNTS, pa.int64())
    | dict.fromkeys(_FRACTIONS, pa.float64())
)


@dataclass(frozen=True)
class Site:
    reference: str
    position: str
    strand: str
    coverage: int
    no_calls: int
    # By class: its share of the calls, and that share's interval. None without a call.
    fractions: tuple[tuple[float, float, float], ...] | None

    @property
    def place(self) -> Place:
        return self.reference, int(self.position or 0), self.strand

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        own = rows.to_pylist()
        fractions = tuple((r["fraction"], r["fraction_low"], r["fraction_high"]) for r in own)
        place = {column: own[0][column] for column in (*_TEXT[:3], "coverage", "no_calls")}
        return cls(**place, fractions=fractions if own[0]["fraction"] is not None else None)


@dataclass(frozen=True)
class Calls:
    by_class: dict[str, int]
    no_calls: int
    trained_on: int
    positions: int
    # Those of the highest coverage.
    sites: tuple[Site, ...]

    @property
    def called(self) -> int:
        return sum(self.by_class.values())

    @property
    def coverage(self) -> int:
        return self.called + self.no_calls

    @classmethod
    def read(cls, path: Path, classes: Sequence[str], most_sites: int) -> Self:
        width = len(classes)
        calls, best = np.zeros(width, np.int64), pa.schema(_TYPES).empty_table()
        no_calls = trained_on = positions = 0
        for rows in _whole_positions(path, classes):
            calls += _counts(rows, "calls", width).sum(axis=0)
            no_calls += int(_counts(rows, "no_calls", width)[:, 0].sum())
            trained_on += int(_counts(rows, "trained_on", width)[:, 0].sum())
            positions += len(rows) // width
            best = _best_covered(pa.concat_tables([best, rows]), width, most_sites)
        sites = tuple(Site.of(best.slice(start, width)) for start in range(0, len(best), width))
        by_class = dict(zip(classes, calls.tolist(), strict=True))
        return cls(by_class, no_calls, trained_on, positions, sites)


def _counts(rows: pa.Table, column: str, width: int) -> Array:
    return rows[column].fill_null(0).to_numpy().reshape(-1, width)


def _best_covered(rows: pa.Table, width: int, most: int) -> pa.Table:
    kept = np.argsort(-_counts(rows, "coverage", width)[:, 0], kind="stable")[:most]
    return rows.take((kept[:, None] * width + np.arange(width)).ravel())


def _whole_positions(path: Path, classes: Sequence[str]) -> Iterator[pa.Table]:
    """A position has one row for each class, in the model's order."""
    rest = pa.schema(_TYPES).empty_table()
    try:
        for batch in _batches(path):
            rows = pa.concat_tables([rest, pa.Table.from_batches([batch])])
            whole = len(rows) - len(rows) % len(classes)
            rows, rest = rows.slice(0, whole), rows.slice(whole)
            if whole and rows["class"][: len(classes)].to_pylist() != list(classes):
                raise LampreyError(f"{path}: made with another model; run predict again")
            yield rows
    except pa.ArrowInvalid as error:
        raise LampreyError(f"{path}: damaged ({error}); run predict again") from None


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    converting = pyarrow.csv.ConvertOptions(
        column_types=_TYPES, include_columns=list(_TYPES), include_missing_columns=True
    )
    with path.open("rb") as file:
        yield from pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            converting,
        )
