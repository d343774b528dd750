"""The table that describes a corpus's rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.arrays import Array
from lamprey.corpus.columns import to_numpy
from lamprey.errors import LampreyError

if TYPE_CHECKING:
    import pandas as pd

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


class ChunkTable:
    """One row a chunk. A stored table reads a column only when it is asked for."""

    def __init__(self, source: pa.Table | Path) -> None:
        self._source = source
        if isinstance(source, Path):
            try:
                stored = pq.read_metadata(source)
            except (pa.ArrowException, OSError) as error:
                raise LampreyError(f"{source}: damaged ({error}); make the corpus again") from None
            self._length, self._columns = stored.num_rows, tuple(stored.schema.names)
        else:
            self._length, self._columns = len(source), tuple(source.column_names)

    def __len__(self) -> int:
        return self._length

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas()

    def to_arrow(self) -> pa.Table:
        return pq.ParquetFile(self._source).read() if self._is_stored() else self._source

    def batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        names = list(columns or self.columns)
        if self._is_stored():
            return pq.ParquetFile(self._source).iter_batches(columns=names, use_threads=False)
        return iter(pa.Table.select(self._source, names).to_batches())

    def numbers(self, column: str) -> Array:
        parts = [to_numpy(batch[0]) for batch in self.batches(column)]
        return np.concatenate(
            parts or [np.zeros(0, SPLIT_SCHEMA.field(column).type.to_pandas_dtype())]
        )

    def codes(self, column: str) -> tuple[Array, list[str]]:
        """A text column as each row's place among the sorted names that occur, and those names."""
        places: dict[str, int] = {}
        codes, start = np.empty(len(self), np.int32), 0
        for batch in self.batches(column):
            own = to_numpy(batch[0].indices)
            used = np.flatnonzero(np.bincount(own))
            new = np.zeros(len(batch[0].dictionary), np.int32)
            names = (batch[0].dictionary[at].as_py() for at in used.tolist())
            new[used] = [places.setdefault(name, len(places)) for name in names]
            codes[start : start + len(own)] = new[own]
            start += len(own)
        ranks = np.argsort(np.argsort(list(places))).astype(np.int32)
        return ranks[codes], sorted(places)

    def _is_stored(self) -> bool:
        return isinstance(self._source, Path)
