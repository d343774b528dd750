"""Sums up predict's summary of one sample and model, a batch of its rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array
from lamprey.common.tables import plain_name
from lamprey.quantify.summaries import schema_of, summary_batches

# Reference, position and strand.
Place = tuple[str, int, str]

_PLACE = ("reference", "position", "strand", "coverage", "no_calls", "unfamiliar")
_COUNTED = ("fraction", "fraction_low", "fraction_high")
_ESTIMATED = ("estimate", "estimate_low", "estimate_high")
_COLUMNS = (*_PLACE, "class", "calls", "trained_on", *_COUNTED, *_ESTIMATED)


@dataclass(frozen=True)
class Site:
    reference: str
    position: int | None
    strand: str
    coverage: int
    no_calls: int
    # None where the model does not describe its training chunks.
    unfamiliar: int | None
    # By class: its share and that share's interval. None where the summary has none.
    fractions: tuple[tuple[float, float, float], ...] | None

    @property
    def place(self) -> Place:
        return self.reference, self.position or 0, self.strand

    @property
    def is_mostly_unfamiliar(self) -> bool:
        return (self.unfamiliar or 0) > self.coverage / 2

    @classmethod
    def of(cls, rows: pa.Table, shown: tuple[str, str, str]) -> Self:
        by_class = rows.to_pylist()
        fractions = tuple(itemgetter(*shown)(row) for row in by_class)
        place = {column: by_class[0][column] for column in _PLACE}
        place["reference"] = plain_name(place["reference"])
        return cls(**place, fractions=fractions if fractions[0][0] is not None else None)


@dataclass(frozen=True)
class Calls:
    by_class: dict[str, int]
    no_calls: int
    trained_on: int
    unfamiliar: int
    positions: int
    # Those of the highest coverage.
    sites: tuple[Site, ...]
    # Whether their shares are estimates. Without any, they are counts of calls.
    is_corrected: bool

    @property
    def called(self) -> int:
        return sum(self.by_class.values())

    @property
    def coverage(self) -> int:
        return self.called + self.no_calls

    @property
    def unfamiliar_share(self) -> float:
        return self.unfamiliar / max(self.coverage, 1)

    @classmethod
    def read(cls, path: Path, classes: Sequence[str], most_sites: int) -> Self:
        width = len(classes)
        calls, best = np.zeros(width, np.int64), schema_of(_COLUMNS).empty_table()
        no_calls = trained_on = unfamiliar = positions = 0
        is_corrected = False
        for rows in summary_batches(path, classes, _COLUMNS):
            calls += _counts(rows, "calls", width).sum(axis=0)
            no_calls += int(_counts(rows, "no_calls", width)[:, 0].sum())
            trained_on += int(_counts(rows, "trained_on", width)[:, 0].sum())
            unfamiliar += int(_counts(rows, "unfamiliar", width)[:, 0].sum())
            is_corrected |= rows["estimate"].null_count < len(rows)
            positions += len(rows) // width
            best = _best_covered(pa.concat_tables([best, rows]), width, most_sites)
        shown = _ESTIMATED if is_corrected else _COUNTED
        sites = tuple(Site.of(best.slice(at, width), shown) for at in range(0, len(best), width))
        by_class = dict(zip(classes, calls.tolist(), strict=True))
        return cls(by_class, no_calls, trained_on, unfamiliar, positions, sites, is_corrected)


def _counts(rows: pa.Table, column: str, width: int) -> Array:
    return rows[column].fill_null(0).to_numpy().reshape(-1, width)


def _best_covered(rows: pa.Table, width: int, most: int) -> pa.Table:
    kept = np.argsort(-_counts(rows, "coverage", width)[:, 0], kind="stable")[:most]
    return rows.take((kept[:, None] * width + np.arange(width)).ravel())
