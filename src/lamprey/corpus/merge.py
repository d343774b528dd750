"""Joins corpora into one, and splits it. Tensors stream; only a few numbers a row are held."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.arrays import Array, first_rows, offsets_of
from lamprey.corpus import compatibility
from lamprey.corpus.columns import coded_text, numbers
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.split import Coded, Rows, assign, units
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import SCHEMA, SPLIT_SCHEMA
from lamprey.corpus.writer import ChunkWriter, TableWriter
from lamprey.errors import LampreyError
from lamprey.progress import log, progress, warn
from lamprey.settings.split import SPLITS, Pins, SplitSettings

BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Splitting:
    settings: SplitSettings
    pins: Pins
    seed: int
    like: TensorCorpus | None = None


def open_input(path: Path) -> TensorCorpus:
    """A corpus folder, leech's `.npz`, or the folder that holds its `all.npz`."""
    if path.suffix == ".npz" and path.is_file():
        return TensorCorpus.from_npz(path)
    if (path / "all.npz").exists() and not (path / MANIFEST_FILE).exists():
        return TensorCorpus.from_npz(path / "all.npz")
    return TensorCorpus.open(path)


def merge(corpora: Sequence[TensorCorpus], splitting: Splitting, folder: Path) -> None:
    compatibility.require_compatible(corpora)
    manifest = _manifest(corpora, splitting)
    starts = offsets_of(np.array([len(corpus) for corpus in corpora]))
    if not starts[-1]:
        raise LampreyError(f"{corpora[0]}: holds no chunks; prepare it again")
    label = _coded(corpora, "label")
    if "" in label.names:
        source = corpora[np.searchsorted(starts, np.argmax(label.codes == 0), "right") - 1]
        raise LampreyError(f"{source}: its chunks have no label; prepare it with --label")
    keep, repeated = _first_copies(corpora, starts, label)
    with ThreadPoolExecutor(1) as background:
        copying = background.submit(_write_chunks, corpora, np.split(keep, starts[1:-1]), folder)
        split, fold = _split(corpora, label, keep, splitting)
        _write_table(corpora, keep, split, fold, folder)
        copying.result()
    manifest.model_copy(update={"repeated_reads": repeated}).save(folder / MANIFEST_FILE)
    counts = ", ".join(f"{n:,} {name}" for name, n in zip(SPLITS, np.bincount(split), strict=True))
    log.info(
        "merged %s chunks (%s); %d repeated reads kept once", f"{len(split):,}", counts, repeated
    )


def _manifest(corpora: Sequence[TensorCorpus], splitting: Splitting) -> Manifest:
    first = corpora[0].manifest
    sources = compatibility.join_shards([s for c in corpora for s in c.manifest.sources])
    origin = compatibility.joint_origin([corpus.manifest.origin for corpus in corpora])
    sites = " or ".join(motif for motif, _ in first.motifs) or "as listed"
    warnings = []
    for source in sources:
        fates = compatibility.total_fates([source])
        warnings += fates.judge(f"sample {source.sample}", sites, source.max_failure_fraction)
    warnings += compatibility.origin_warnings(origin) + compatibility.selective_fates(sources)
    inherited = [warning for corpus in corpora for warning in corpus.manifest.warnings]
    return Manifest(
        spec=first.spec,
        motifs=first.motifs,
        listed_sites=any(corpus.manifest.listed_sites for corpus in corpora),
        origin=origin,
        sources=tuple(sources),
        warnings=tuple(dict.fromkeys([*inherited, *warn(warnings)])),
        split=splitting.settings,
        seed=splitting.seed,
    )


def _coded(corpora: Sequence[TensorCorpus], column: str) -> Coded:
    parts = [corpus.table.codes(column) for corpus in corpora]
    names = sorted({name for _, own in parts for name in own})
    recoded = [np.array([names.index(n) for n in own], np.int32)[codes] for codes, own in parts]
    return Coded(np.concatenate(recoded), names)


def _first_copies(
    corpora: Sequence[TensorCorpus], starts: Array, label: Coded
) -> tuple[Array, int]:
    """The rows to keep: each read's from the first input that has it. Also counts the others."""
    keys = np.concatenate([corpus.table.numbers("read_key") for corpus in corpora])
    first = first_rows(keys)
    source = np.repeat(np.arange(len(corpora), dtype=np.int32), np.diff(starts))
    clashes = np.flatnonzero(label.codes != label.codes[first])
    if len(clashes):
        row, earlier = clashes[0], first[clashes[0]]
        corpus = corpora[source[row]]
        name = corpus.table.to_arrow()["read_id"][int(row - starts[source[row]])].as_py()
        raise LampreyError(
            f"read {name} has two labels: {label.names[label.codes[earlier]]} in "
            f"{corpora[source[earlier]]} and {label.names[label.codes[row]]} in {corpus} "
            f"({len(np.unique(keys[clashes])):,} reads in all); give each read one label"
        )
    keep = source == source[first]
    return keep, len(np.unique(keys[~keep]))


def _split(
    corpora: Sequence[TensorCorpus], label: Coded, keep: Array, splitting: Splitting
) -> tuple[Array, Array]:
    settings, like = splitting.settings, splitting.like
    unit = np.concatenate(
        [units(corpus.table, settings, corpus) for corpus in corpora if len(corpus)]
    )
    columns = _coded(corpora, "sample"), label, _coded(corpora, "run")
    rows = Rows(unit[keep], *(Coded(column.codes[keep], column.names) for column in columns))
    return assign(rows, settings, splitting.pins, splitting.seed, like.table if like else None)


def _write_chunks(corpora: Sequence[TensorCorpus], keeps: Sequence[Array], folder: Path) -> None:
    spec, done = corpora[0].spec, 0
    step = 1 + BLOCK_BYTES // int(2 * np.prod(spec.signal_shape) + 4 * np.prod(spec.feature_shape))
    with ChunkWriter(folder, spec) as writer, progress("merging", sum(map(len, keeps))) as report:
        for corpus, keep in zip(corpora, keeps, strict=True):
            for start in range(0, len(corpus), step):
                kept = keep[start : start + step]
                rows = slice(start, start + step) if kept.all() else start + np.flatnonzero(kept)
                writer.append(corpus.chunks.take(rows))
                done += len(kept)
                report(done)


def _write_table(
    corpora: Sequence[TensorCorpus], keep: Array, split: Array, fold: Array, folder: Path
) -> None:
    read = written = 0
    with TableWriter(folder, SPLIT_SCHEMA) as writer:
        for batch in (batch for corpus in corpora for batch in corpus.table.batches(*SCHEMA.names)):
            kept = keep[read : read + len(batch)]
            read += len(batch)
            rows = batch if kept.all() else batch.filter(numbers(kept))
            span = slice(written, written + len(rows))
            written += len(rows)
            columns = [*rows.columns, coded_text(split[span], SPLITS), numbers(fold[span])]
            writer.append(pa.Table.from_arrays(columns, schema=SPLIT_SCHEMA))
