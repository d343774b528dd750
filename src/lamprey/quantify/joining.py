"""Lines one model's summaries up by position. It sorts on disk, as they may not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lamprey.common.arrays import Array
from lamprey.common.tables import plain_name
from lamprey.corpus.columns import texts
from lamprey.predict.places import position_keys
from lamprey.predict.runs import RunWriter, few_runs, merged_blocks, open_runs
from lamprey.quantify.summaries import summary_batches
from lamprey.stats.differences import Replicates

COLUMNS = ("reference", "position", "strand", "coverage", "estimate", "estimate_se")


@dataclass(frozen=True, eq=False)
class Lineup:
    """Some positions, in the order of the references as they were first met."""

    keys: Array
    by_class: list[Replicates]


class JoinedSummaries:
    def __init__(
        self, classes: Sequence[str], tested: list[int], conditions: Array, scratch_file: Path
    ) -> None:
        """`tested` are the classes to keep, and `conditions` has an entry for each sample."""
        self._classes, self._tested, self._conditions = classes, tested, conditions
        self._writer = RunWriter(scratch_file, 1)
        self._references: dict[str, int] = {}
        values = [(name, "<f4", (len(tested),)) for name in ("estimate", "estimate_se")]
        self._dtype = np.dtype([("key", "<u8"), ("sample", "<u4"), ("reads", "<u4"), *values])
        self._sorted, self._rows = scratch_file, 0

    def read(self, paths: Sequence[Path]) -> None:
        """Takes in one summary for each sample."""
        for sample, path in enumerate(paths):
            for batch in summary_batches(path, self._classes, COLUMNS):
                rows = self._rows_of(batch, sample)
                self._writer.append(rows)
                self._rows += len(rows)
        self._writer.flush()
        if self._rows:
            self._sorted = few_runs(open_runs(self._sorted), 1, self._sorted)[0].path

    @property
    def references(self) -> pa.Array:
        """Returns their names, and last an empty one for the sites that are not aligned."""
        return texts([*self._references, ""])

    def lineups(self) -> Iterator[Lineup]:
        for _, (rows,) in merged_blocks([open_runs(self._sorted)]) if self._rows else ():
            if len(rows):
                yield self._lined_up(rows)

    def thinned(self, most_values: int) -> Lineup | None:
        """Returns evenly spaced positions, which hold no more than about so many estimates."""
        step = 1 + self._rows * len(self._tested) // most_values
        most_positions, kept = most_values // (len(self._conditions) * len(self._tested)) + 1, []
        for _, (rows,) in merged_blocks([open_runs(self._sorted)]) if self._rows else ():
            kept.append(rows[_numbered(rows["key"]) % step == 0])
        if not kept:
            return None
        rows = np.concatenate(kept)
        # Samples that share few positions leave most cells empty.
        numbers = _numbered(rows["key"])
        return self._lined_up(rows[numbers % (1 + numbers[-1] // most_positions) == 0])

    def _rows_of(self, batch: pa.Table, sample: int) -> Array:
        width = len(self._classes)
        places = batch.take(np.arange(0, len(batch), width))
        coded = places["reference"].combine_chunks().dictionary_encode()
        known, names = self._references, map(plain_name, coded.dictionary.to_pylist())
        codes = [known.setdefault(name, len(known)) if name else -1 for name in names]
        rows = np.empty(len(places), self._dtype)
        rows["key"] = position_keys(
            np.array(codes, np.int64)[coded.indices.to_numpy()],
            places["position"].fill_null(0).to_numpy(),
            pc.equal(places["strand"], "-").to_numpy(),
        )
        rows["sample"], rows["reads"] = sample, places["coverage"].to_numpy()
        for name in ("estimate", "estimate_se"):
            rows[name] = batch[name].to_numpy().reshape(-1, width)[:, self._tested]
        return rows[np.isfinite(rows["estimate"] + rows["estimate_se"]).all(axis=1)]

    def _lined_up(self, rows: Array) -> Lineup:
        numbers = _numbered(rows["key"])
        keys = np.zeros(numbers[-1] + 1, np.uint64)
        keys[numbers] = rows["key"]

        def spread_out(values: Array) -> Array:
            cells = np.zeros((len(keys), len(self._conditions)))
            cells[numbers, rows["sample"]] = values
            return cells

        reads, columns = spread_out(rows["reads"]), (rows["estimate"].T, rows["estimate_se"].T)
        by_class = [
            Replicates(spread_out(shares), spread_out(errors), reads, self._conditions)
            for shares, errors in zip(*columns, strict=True)
        ]
        return Lineup(keys, by_class)


def _numbered(keys: Array) -> Array:
    """Numbers the distinct values of sorted keys from 0."""
    return np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)
