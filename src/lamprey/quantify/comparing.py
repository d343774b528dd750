"""Tests one model's positions between the conditions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array
from lamprey.model.contract import Contract
from lamprey.quantify.joining import JoinedSummaries, Lineup
from lamprey.quantify.study import Study
from lamprey.stats.differences import Contrast, Spread, contrasts, q_values
from lamprey.stats.error_rates import ErrorRates

# The replicates' spread is fitted to at most so many estimates.
MOST_FITTED = 1_000_000
ROWS_AT_ONCE = 50_000


def tested_dtype(classes: int) -> np.dtype[np.void]:
    """Returns the row type of a position that both conditions have."""
    values = [(name, "<f8", (classes,)) for name in ("baseline", "difference", "reach", "p_value")]
    return np.dtype([("key", "<u8"), ("replicates", "<i4", (2,)), *values])


@dataclass(frozen=True)
class Tested:
    """One condition against the baseline, for the model's free classes. Its rows are on disk."""

    condition: str
    references: pa.Array
    path: Path
    dtype: np.dtype[np.void]

    def with_q_values(self) -> Iterator[tuple[Array, Array]]:
        """Yields blocks of rows, each with its q values, which are among all the rows."""
        if p_values := [rows["p_value"].copy() for rows in self._blocks()]:
            found = q_values(np.concatenate(p_values))
            for number, rows in enumerate(self._blocks()):
                yield rows, found[number * ROWS_AT_ONCE :][: len(rows)]

    def _blocks(self) -> Iterator[Array]:
        with self.path.open("rb") as file:
            while len(rows := np.fromfile(file, self.dtype, ROWS_AT_ONCE)):
                yield rows


def compare(study: Study, model: Contract, rates: ErrorRates, scratch: Path) -> list[Tested]:
    """Tests each condition after the baseline. The results last until `scratch` is used again."""
    classes, samples = rates.free_classes, study.compared
    conditions = np.array([study.conditions.index(sample.condition) for sample in samples])
    joined = JoinedSummaries(model.classes, classes, conditions, scratch / "summaries")
    joined.read([sample.summaries[model.name] for sample in samples])
    fitted = joined.thinned(MOST_FITTED)
    spreads = [Spread.fit(replicates) for replicates in fitted.by_class] if fitted else []
    results = [
        Tested(name, joined.references, scratch / f"tested{number}", tested_dtype(len(classes)))
        for number, name in enumerate(study.conditions[1:])
    ]
    for tested in results:
        tested.path.write_bytes(b"")
    for lineup in joined.lineups():
        by_class = map(contrasts, lineup.by_class, spreads, rates.scale_errors()[classes])
        for condition, found in enumerate(zip(*by_class, strict=True), 1):
            with results[condition - 1].path.open("ab") as file:
                file.write(_rows(lineup, condition, found).view(np.uint8).data)
    return results


def _rows(lineup: Lineup, condition: int, by_class: tuple[Contrast, ...]) -> Array:
    rows, given = np.empty(len(lineup.keys), tested_dtype(len(by_class))), lineup.by_class[0]
    rows["key"] = lineup.keys
    rows["replicates"] = (given.reads > 0) @ given.membership[:, [0, condition]]
    for name in vars(by_class[0]):
        rows[name] = np.stack([getattr(contrast, name) for contrast in by_class], axis=1)
    return rows[rows["replicates"].all(axis=1)]
