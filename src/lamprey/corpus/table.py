"""The table that describes a corpus's rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.common.arrays import Array
from lamprey.common.columns import to_numpy
from lamprey.errors import LampreyError
from lamprey.settings.split import SPLITS

if TYPE_CHECKING:
    import pandas as pd


from lamprey.common.arrays import scramble
from lamprey.corpus.manifest import Manifest

TABLE_FILE = "chunks.parquet"

_CATEGORY = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        "sample": _CATEGORY,
        "label": _CATEGORY,
        "run": _CATEGORY,
        "read_id": pa.string(),
        "read_key": pa.uint64(),
        "parent_key": pa.uint64(),
        "reference": _CATEGORY,
        "position": pa.int64(),
        "strand": _CATEGORY,
    }
)
SPLIT_SCHEMA = SCHEMA.append(pa.field("split", _CATEGORY)).append(pa.field("fold", pa.int8()))
# A further column of a corpus that is cross-validated.
CV_FOLD = "cv_fold"


@dataclass(frozen=True)
class CodedColumn:
    """A text column, as each row's place among the sorted names."""

    codes: Array
    names: list[str]

    @classmethod
    def concat(cls, parts: Sequence[tuple[Array, list[str]]]) -> Self:
        names = sorted({name for _, part_names in parts for name in part_names})
        places = {name: place for place, name in enumerate(names)}
        kind = np.int16 if len(names) < 2**15 else np.int32
        recoded = [
            np.array([places[name] for name in part_names], kind)[codes]
            for codes, part_names in parts
        ]
        return cls(np.concatenate(recoded), names)

    def take(self, rows: Array) -> Self:
        return type(self)(self.codes[rows], self.names)

    def among(self, wanted: Collection[str], kind: str) -> Array:
        """Marks the rows that have one of these names. An unknown name is an error."""
        if unknown := sorted(set(wanted) - set(self.names)):
            known = ", ".join(self.names)
            raise LampreyError(f"no chunk is of the {kind} {unknown[0]}; choose from {known}")
        return np.array([name in wanted for name in self.names])[self.codes]


class ChunkTable:
    """One row a chunk. A stored table reads a column only when it is asked for."""

    def __init__(self, source: pa.Table | Path) -> None:
        self._source = _StoredTable(source) if isinstance(source, Path) else source

    def __len__(self) -> int:
        return self._source.num_rows

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._source.schema.names)

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas()

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), self._source.schema)

    def batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        names = list(columns or self.columns)
        if isinstance(self._source, _StoredTable):
            return self._source.batches(names)
        return iter(self._source.select(names).to_batches())

    def numbers(self, column: str) -> Array:
        parts = [to_numpy(batch[0]) for batch in self.batches(column)]
        return np.concatenate(parts or [to_numpy(self._source.schema.empty_table()[column])])

    def codes(self, column: str) -> tuple[Array, list[str]]:
        """Returns a text column as codes, and the sorted names that the codes stand for."""
        places: dict[str, int] = {}
        codes, start = np.empty(len(self), np.int32), 0
        for batch in self.batches(column):
            indices, dictionary = to_numpy(batch[0].indices), batch[0].dictionary
            used = np.flatnonzero(np.bincount(indices))
            new = np.zeros(len(dictionary), np.int32)
            names = (dictionary[at].as_py() for at in used.tolist())
            new[used] = [places.setdefault(name, len(places)) for name in names]
            codes[start : start + len(indices)] = new[indices]
            start += len(indices)
        ranks = np.argsort([places[name] for name in sorted(places)]).astype(np.int32)
        return ranks[codes], sorted(places)


class _StoredTable:
    """A table on disk. It keeps no file open, because a merge may have thousands of inputs."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with self._opened() as file:
            self.num_rows, self.schema = file.metadata.num_rows, file.schema_arrow
        self._identity = self._identify()
        required = SPLIT_SCHEMA if "split" in self.schema.names else SCHEMA
        if lacking := [field.name for field in required if field not in list(self.schema)]:
            raise LampreyError(
                f"{path}: damaged (its column {lacking[0]} is missing, or of another type); "
                "make the corpus again"
            )

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if self._identify() != self._identity:
            raise LampreyError(f"{self._path}: replaced while in use; run this step again")
        with self._opened() as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, columns, use_threads=False).to_batches()

    def _identify(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self._path) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise LampreyError(f"{self._path}: damaged ({cause}); make the corpus again") from None


def split_codes(table: ChunkTable, source: object) -> Array:
    """Returns each row's place in `SPLITS`."""
    if "split" not in table.columns:
        raise LampreyError(f"{source}: not split yet; give the output of `lamprey merge`")
    codes, names = table.codes("split")
    return np.array([SPLITS.index(name) for name in names], np.int8)[codes]


def count_chunks(table: ChunkTable, *columns: str) -> Counter[tuple[str, ...]]:
    """Counts the chunks of each combination of values that occurs in some text columns."""
    counts: Counter[tuple[str, ...]] = Counter()
    for batch in table.batches(*columns):
        groups = pa.table(batch).group_by(columns).aggregate([([], "count_all")]).to_pydict()
        values = zip(*(groups[column] for column in columns), strict=True)
        counts.update(dict(sorted(zip(values, groups["count_all"], strict=True))))
    return counts


def used_rows(table: ChunkTable, manifest: Manifest) -> Array:
    """Marks the rows whose reads the manifest counts as used."""
    is_used = np.zeros(len(table), bool)
    if not manifest.used_reads:
        return is_used
    keys, (samples, names), (runs, run_names) = (
        table.numbers("parent_key"),
        table.codes("sample"),
        table.codes("run"),
    )
    ids: dict[str, set[str]] = {name: set() for name in names}
    for source in manifest.sources:
        ids.setdefault(source.sample, set()).update(source.acquisitions)
    for used in manifest.used_reads:
        of_sample = np.array([used.covers(name, ids[name]) for name in names], bool)
        of_run = np.array([name not in used.spared_runs for name in run_names], bool)
        is_used |= of_sample[samples] & of_run[runs] & (scramble(keys, used.seed) >= used.lowest)
    return is_used
