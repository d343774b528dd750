"""Opens a corpus, in memory or memory-mapped, and writes one batch by batch."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.common.arrays import Array
from lamprey.common.columns import coded_text
from lamprey.common.messages import warn
from lamprey.corpus.chunks import RAGGED, Chunks, map_field
from lamprey.corpus.leech import LeechFile, leech_files
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.table import CV_FOLD, SCHEMA, TABLE_FILE, ChunkTable, split_codes, used_rows
from lamprey.errors import LampreyError
from lamprey.settings.base import nearest
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.split import SPLITS
from lamprey.settings.view import Encoding

DIGEST_ROWS = 1024

ROWS_PER_GROUP = 1 << 16
# Small enough to stay in a core's cache between the read and the write.
COPY_BYTES = 256 << 10
SECONDS_BETWEEN_REPORTS = 0.2


def describe_unmapped(mapped: int, total: int) -> str:
    lacking = total - mapped
    share = 100 * lacking / total
    verb = "has" if lacking == 1 else "have"
    return f"{lacking:,} of {total:,} chunks ({share:.3g}%) {verb} no base-to-signal map"


def choose_encoding(
    mapped: int,
    total: int,
    asked: Encoding | Literal["auto"],
    fallback: bool | None,
    source: object,
) -> Encoding:
    """Returns the sequence encoding that a corpus with this many mapped rows allows.

    With `fallback` unset, only `auto` may fall back.
    """
    if asked == "base_onehot":
        return "base_onehot"
    if mapped == total:
        return "signal_kmer"
    problem = f"{source}: {describe_unmapped(mapped, total)}"
    if mapped:
        raise LampreyError(f"{problem}, which is damage; prepare again, or ask for base_onehot")
    if not (asked == "auto" if fallback is None else fallback):
        remedy = "prepare with maps, or train with the encoding base_onehot"
        raise LampreyError(f"{problem}, which signal_kmer needs; {remedy}")
    warn("no_maps", f"{problem}; falling back from signal_kmer to base_onehot")
    return "base_onehot"


@dataclass(frozen=True, eq=False, repr=False)
class TensorCorpus:
    """Chunks and the table that describes them. Nothing in it can be changed."""

    chunks: Chunks
    table: ChunkTable
    manifest: Manifest
    path: Path | None = None

    def __post_init__(self) -> None:
        if problem := _inconsistency(self.chunks, len(self.table), self.spec):
            raise LampreyError(f"{self}: damaged ({problem}); make the corpus again")
        for _, array in self.chunks.arrays():
            array.flags.writeable = False

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Maps a corpus folder into memory. Its pages are read on use, and shared."""
        folder = Path(path)
        manifest = Manifest.load(folder / MANIFEST_FILE)
        return cls(Chunks.mapped(folder), ChunkTable(folder / TABLE_FILE), manifest, folder)

    @classmethod
    def from_chunks(cls, parts: Sequence[tuple[Chunks, pa.Table]], manifest: Manifest) -> Self:
        """Copies batches of chunks, each with its rows of the table, into one corpus."""
        chunks = Chunks.concat([Chunks.empty(manifest.spec), *(chunks for chunks, _ in parts)])
        tables = [table for _, table in parts] or [SCHEMA.empty_table()]
        return cls(chunks, ChunkTable(pa.concat_tables(tables)), manifest)

    @classmethod
    def from_npz(cls, path: str | PathLike[str]) -> Self:
        """Reads an `.npz` file of leech's, whose `prepare_config.json` lies beside it."""
        with LeechFile(Path(path)) as file:
            return replace(cls.from_chunks(list(file.batches()), file.manifest), path=Path(path))

    def __len__(self) -> int:
        return len(self.chunks)

    def __repr__(self) -> str:
        return str(self.path or "the corpus in memory")

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps the same files instead of receiving a copy.
        if self.path and self.path.is_dir():
            return type(self).open, (self.path,)
        return type(self), (self.chunks, self.table, self.manifest, self.path)

    @property
    def spec(self) -> ChunkSpec:
        return self.manifest.spec

    def rows(self, split: str) -> Array:
        """Returns the rows of `train`, `val` or `test`. No test read shaped the table or sites."""
        if split not in SPLITS:
            raise LampreyError(f"split is {split!r}; {nearest(split, SPLITS)}")
        is_kept = split_codes(self.table, self) == SPLITS.index(split)
        if not is_kept.any():
            raise LampreyError(
                f"{self}: it is cross-validated, so it has no {split} rows; take its scores from "
                "scores.parquet, or set split: {cross_validate: never} (for `lamprey merge`, "
                "--cross-validate never)"
            )
        if split == "test":
            is_kept &= ~used_rows(self.table, self.manifest)
        return np.flatnonzero(is_kept)

    @property
    def is_contiguous(self) -> bool:
        return all(array.flags.c_contiguous for _, array in self.chunks.arrays())

    @cached_property
    def mapped_count(self) -> int:
        return self.chunks.count_mapped()

    @cached_property
    def effective_seq_encoding(self) -> Encoding:
        """Returns the encoding that `auto` chooses. It refuses a corpus that is partly mapped."""
        return choose_encoding(self.mapped_count, len(self), "auto", None, self)

    @cached_property
    def digest(self) -> str:
        """Tells corpora apart by settings, by every row's description, and by some rows' data."""
        digest = hashlib.sha256(self.spec.model_dump_json().encode())
        for column in ("parent_key", "position"):
            digest.update(self.table.numbers(column).data)
        for column in sorted({"label", "split"} & set(self.table.columns)):
            codes, names = self.table.codes(column)
            digest.update(codes.data)
            digest.update(repr(names).encode())
        if self.manifest.cv_folds:
            digest.update(self.table.numbers(CV_FOLD).data)
        rows = np.arange(0, len(self), 1 + len(self) // DIGEST_ROWS)
        for _, array in self.chunks.take(rows).arrays():
            digest.update(array.data)
        return digest.hexdigest()[:32]


def open_corpus(path: Path) -> TensorCorpus:
    """Opens a corpus folder, or one file of leech's."""
    files = leech_files(path)
    if len(files) > 1:
        raise LampreyError(f"{path}: holds several of leech's files; name one, such as {files[0]}")
    return TensorCorpus.from_npz(files[0]) if files else TensorCorpus.open(path)


def _inconsistency(chunks: Chunks, rows: int, spec: ChunkSpec) -> str | None:
    for (name, array), (_, model) in zip(chunks.arrays(), Chunks.empty(spec).arrays(), strict=True):
        length = rows + 1 if name in RAGGED else rows
        if name in RAGGED.values():
            length = array.size
        if array.shape != (length, *model.shape[1:]) or array.dtype != model.dtype:
            return f"{name} is {array.dtype} {array.shape}, for {rows:,} rows"
    for offsets, values in RAGGED.items():
        bounds = getattr(chunks, offsets)
        if bounds[[0, -1]].tolist() != [0, len(getattr(chunks, values))]:
            return f"{offsets} does not fit {values}"
        if (bounds[1:] < bounds[:-1]).any():
            return f"{offsets} is out of order"
    return None


def write_batches(
    folder: Path, spec: ChunkSpec, batches: Iterable[tuple[Chunks, pa.Table]]
) -> None:
    """Writes chunks with their rows of the table: all of an unsplit corpus but its manifest."""
    with ChunkWriter(folder, spec) as tensors, TableWriter(folder, SCHEMA) as table:
        for chunks, rows in batches:
            tensors.append(chunks)
            table.append(rows)


class ChunkWriter(ExitStack):
    """Writes one `.npy` file for each field."""

    def __init__(self, folder: Path, spec: ChunkSpec) -> None:
        super().__init__()
        self._empty = dict(Chunks.empty(spec).arrays())
        self._lengths = {name: len(array) for name, array in self._empty.items()}
        self._files = {
            name: self.enter_context((folder / f"{name}.npy").open("wb")) for name in self._empty
        }
        self._write_headers()
        for name, array in self._empty.items():
            self._files[name].write(array.tobytes())
        self.callback(self._write_headers)

    @property
    def rows(self) -> int:
        return self._lengths["signal"]

    def append(self, chunks: Chunks) -> None:
        before = dict(self._lengths)
        for name, array in chunks.arrays():
            self._write(name, array, before)

    def append_stored(self, folder: Path, pool: Executor) -> Iterator[int]:
        """Copies a corpus's fields side by side on the pool, and yields `rows` as it waits."""
        before = dict(self._lengths)
        # Mapped on this thread: numpy parses a header with `ast`, which is not thread-safe in 3.11.
        fields = {name: map_field(folder, name) for name in self._empty}

        def append_field(name: str) -> None:
            if name in RAGGED or not fields[name].flags.c_contiguous:
                self._write(name, fields[name], before)
            else:
                self._copy(name, fields[name])

        running = {pool.submit(append_field, name) for name in fields}
        while running:
            done, running = wait(running, SECONDS_BETWEEN_REPORTS)
            for copy in done:
                copy.result()
            yield self.rows

    def _write(self, name: str, array: Array, before: dict[str, int]) -> None:
        data = array[1:] + before[RAGGED[name]] if name in RAGGED else array
        self._files[name].write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        self._lengths[name] += len(data)

    def _copy(self, name: str, stored: np.memmap) -> None:
        """Appends a stored array. Reading its file takes half the time of writing from its map."""
        buffer, before = memoryview(bytearray(COPY_BYTES)), self._lengths[name]
        with Path(str(stored.filename)).open("rb") as source:
            source.seek(stored.offset)
            for start in range(0, stored.nbytes, len(buffer)):
                block = buffer[: stored.nbytes - start]
                if source.readinto(block) != len(block):
                    raise LampreyError(f"{source.name}: changed while in use; run this step again")
                self._files[name].write(block)
                self._lengths[name] = before + len(stored) * start // stored.nbytes
        self._lengths[name] = before + len(stored)

    def _write_headers(self) -> None:
        """Writes the headers in place. numpy pads each, so that its first dimension can grow."""
        for name, array in self._empty.items():
            shape = (self._lengths[name], *array.shape[1:])
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            self._files[name].seek(0)
            np.lib.format.write_array_header_1_0(self._files[name], header)


class TableWriter:
    """Writes the table in row groups of one size, however the rows arrive."""

    def __init__(self, folder: Path, schema: pa.Schema) -> None:
        repetitive = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        self._writer = pq.ParquetWriter(
            folder / TABLE_FILE,
            schema,
            use_dictionary=repetitive,
            write_statistics=False,
            # Ids and keys are random, so they do not compress.
            compression={"position": "snappy"} | dict.fromkeys(repetitive, "snappy"),
        )
        self._pending: list[pa.Table] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._writer:
            if not failure and any(len(table) for table in self._pending):
                self._write_group(pa.concat_tables(self._pending))

    def append(self, table: pa.Table) -> None:
        self._pending.append(table)
        while sum(map(len, self._pending)) >= ROWS_PER_GROUP:
            rows = pa.concat_tables(self._pending)
            self._write_group(rows.slice(0, ROWS_PER_GROUP))
            self._pending = [rows.slice(ROWS_PER_GROUP)]

    def _write_group(self, rows: pa.Table) -> None:
        """Writes a row group, in which each dictionary holds only the names that the group uses."""
        columns = [
            coded_text(*ChunkTable(rows).codes(name))
            if pa.types.is_dictionary(column.type)
            else column.combine_chunks()
            for name, column in zip(rows.column_names, rows.columns, strict=True)
        ]
        self._writer.write_table(pa.Table.from_arrays(columns, schema=rows.schema))
