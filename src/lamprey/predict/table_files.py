"""Writes a table block by block: as Parquet, gzipped text or text, by the file's name."""

import gzip
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lamprey.corpus.columns import texts

Columns = Mapping[str, pa.Array]
Append = Callable[[Columns], None]

# Level 4 is several times as fast as gzip's default, and about a twentieth larger.
GZIP_LEVEL = 4

# Python strings would be converted by way of pandas, which is slow to import.
NOTHING, TAB, NEWLINE, QUOTE = texts(["", "\t", "\n", '"'])


def table_file(path: Path) -> AbstractContextManager[Append]:
    """The first block, which may be empty, names the columns."""
    return _parquet_file(path) if path.suffix == ".parquet" else text_file(path, has_header=True)


@contextmanager
def text_file(path: Path, has_header: bool) -> Iterator[Append]:
    with ExitStack() as stack:
        file: io.BufferedIOBase = stack.enter_context(path.open("wb"))
        if path.suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0))
        awaits_header = has_header

        def append(columns: Columns) -> None:
            nonlocal awaits_header
            if awaits_header:
                file.write(_lines([texts([name]) for name in columns]))
                awaits_header = False
            file.write(_lines(list(columns.values())))

        yield append


@contextmanager
def _parquet_file(path: Path) -> Iterator[Append]:
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        file, writer = stack.enter_context(path.open("wb")), None

        def append(columns: Columns) -> None:
            nonlocal writer
            table = pa.table({name: _decoded(column) for name, column in columns.items()})
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)

        yield append


def _decoded(column: pa.Array) -> pa.Array:
    """A dictionary may name every transcript, and would be stored again with each block."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _lines(columns: Sequence[pa.Array]) -> memoryview:
    """pyarrow's CSV writer quotes either all text, which trips awk and cut, or none of it."""
    if not len(columns[0]):
        return memoryview(b"")
    fields = [_field(_decoded(column)) for column in columns]
    lines = pc.binary_join_element_wise(*fields, TAB, null_handling="replace")
    _, offsets, letters = pc.binary_join_element_wise(lines, NOTHING, NEWLINE).buffers()
    return memoryview(letters)[: np.frombuffer(offsets, np.int32)[len(lines)]]


def _field(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    needs_quotes = pc.match_substring_regex(column, '["\t\r\n]')
    if not needs_quotes.true_count:
        return column
    escaped = pc.replace_substring(column, '"', '""')
    return pc.if_else(needs_quotes, pc.binary_join_element_wise(QUOTE, QUOTE, escaped), column)
