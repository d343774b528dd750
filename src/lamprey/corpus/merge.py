"""Joins corpora into one, and splits it. Tensors stream; only a few numbers a row are held."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from lamprey.common.arrays import Array, blocks, first_rows, offsets_of
from lamprey.common.columns import coded_text, numbers
from lamprey.common.messages import log, progress, warn, warnings_so_far
from lamprey.common.outputs import refuse_overwrite, remove, whole_folder
from lamprey.corpus import compatibility
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.cross_validation import cross_validation
from lamprey.corpus.fates import Fates
from lamprey.corpus.leech import LeechFile, leech_files
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.split import Rows, Splitter, units
from lamprey.corpus.store import ChunkWriter, TableWriter, TensorCorpus, write_batches
from lamprey.corpus.table import CV_FOLD, SCHEMA, SPLIT_SCHEMA, ChunkTable, CodedColumn, used_rows
from lamprey.errors import LampreyError
from lamprey.samples.checks import require_shared
from lamprey.samples.names import require_one_spelling
from lamprey.settings.base import Seed, UserPath
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.settings.split import SPLITS, Pins, SplitSettings, StoredSplit

BLOCK_BYTES = 64 << 20


class MergeCommand(Command):
    """lamprey merge prepared/wt prepared/mutant --out corpus"""

    corpora: Annotated[tuple[UserPath, ...], POSITIONAL] = Field(
        description="Folders written by prepare, or leech's .npz files."
    )
    split: SplitSettings
    pins: Pins
    split_like: UserPath | None = Field(None, description="A corpus whose split its reads keep.")
    apart_from: UserPath | None = Field(
        None, description="For control sites: refuse any that overlap this corpus's sites."
    )
    seed: Seed = 1
    out: UserPath = Field(description="The corpus folder to write.")

    def run(self) -> None:
        refuse_overwrite([self.out], [*self.corpora, self.split_like, self.apart_from])
        like = TensorCorpus.open(self.split_like) if self.split_like else None
        splitting = Splitter(self.split, self.pins, self.seed, like)
        with whole_folder(self.out, MANIFEST_FILE) as folder:
            merge(self.corpora, splitting, folder)
            if self.apart_from:
                control, real = map(TensorCorpus.open, (folder, self.apart_from))
                compatibility.require_apart(control, real)


@dataclass(frozen=True)
class MergeInput:
    """A corpus whose tensors are not mapped, so that it holds no file open."""

    name: str
    folder: Path
    table: ChunkTable
    manifest: Manifest


def merge(paths: Sequence[Path], splitter: Splitter, folder: Path) -> None:
    # Made only if needed: removing a folder can wait for all that was just written.
    scratch = folder / "converted"
    try:
        inputs = _open_inputs(paths, scratch)
        manifest = _joint_manifest(inputs)
        joined = JoinedRows(inputs, manifest, splitter)
        _write(inputs, joined, folder)
    finally:
        remove(scratch)
    all_warnings = dict.fromkeys([*manifest.warnings, *warnings_so_far()])
    fields = joined.manifest_fields() | {"warnings": tuple(all_warnings)}
    manifest.model_copy(update=fields).save(folder / MANIFEST_FILE)
    log.info("merged %s", joined.describe())


def _open_inputs(paths: Sequence[Path], scratch: Path) -> list[MergeInput]:
    """Refuses corpora that do not belong together. leech's are first converted, in `scratch`."""
    inputs: list[MergeInput] = []
    first = None
    for folder, corpus in _corpora(paths, scratch):
        compatibility.require_compatible(corpus if first is None else first, corpus)
        # An empty corpus is false: the first one with chunks sets the standard.
        first = first or corpus
        # A spec holds its level table, so all inputs share one.
        spec = inputs[0].manifest.spec if inputs else corpus.spec
        manifest = corpus.manifest.model_copy(update={"spec": spec})
        inputs.append(MergeInput(str(corpus), folder, corpus.table, manifest))
    return inputs


def _corpora(paths: Sequence[Path], scratch: Path) -> Iterator[tuple[Path, TensorCorpus]]:
    for number, path in enumerate(paths):
        if not (files := leech_files(path)):
            yield path, TensorCorpus.open(path)
        for file in files:
            folder = scratch / f"{number}.{file.stem}"
            folder.mkdir(parents=True)
            with LeechFile(file) as leech:
                write_batches(folder, leech.manifest.spec, leech.batches())
            leech.manifest.save(folder / MANIFEST_FILE)
            yield folder, replace(TensorCorpus.open(folder), path=file)


class JoinedRows:
    """The inputs' rows end to end: which of them to keep, and in which split."""

    def __init__(self, inputs: Sequence[MergeInput], joint: Manifest, splitter: Splitter) -> None:
        self._inputs, self._splitter = [part for part in inputs if len(part.table)], splitter
        if not self._inputs:
            raise LampreyError(f"{inputs[0].name}: holds no chunks; prepare it again")
        self._starts = offsets_of(np.array([len(part.table) for part in self._inputs]))
        run = self._coded("run")
        flow_cell = CodedColumn.concat(
            [(run.codes, [joint.flow_cells.get(n, n) for n in run.names])]
        )
        is_used = np.concatenate([used_rows(part.table, joint) for part in self._inputs])
        self.rows = Rows(self._coded("sample"), self._coded("label"), run, flow_cell, is_used)
        if "" in self.rows.label.names:
            source = self._inputs[self._input_of(np.argmin(self.rows.label.codes))]
            raise LampreyError(f"{source.name}: its chunks have no label; prepare it with --label")
        require_one_spelling(self.rows.label.names, Path(self._inputs[0].name))
        self._require_alike_origins()
        self.keep, self.repeated_reads = self._one_copy_of_each_read()
        kept, unit = self.rows.take(self.keep), self._units()[self.keep]
        self._plain = splitter.assign(kept, unit)
        self._cv = cross_validation(splitter, kept, unit, self._plain, joint.has_scanned_sites)
        self._final = self._cv or self._plain
        if count := self.repeated_reads:
            warn("repeats", f"reads that are in several inputs, and were kept once: {count:,}")
        has_replicates = (self.rows.by_run_and_label() > 0).sum(axis=0).min() > 1
        if self._splitter.chooses_runs and has_replicates and not self._final.leaves_runs_out:
            warn(
                "no_run_left_out",
                "a label's further runs have too few reads to be left out, so the scores are of "
                "reads from the training runs, as with one run a label",
            )

    def manifest_fields(self) -> dict[str, object]:
        """Returns what the manifest records of the split."""
        splitter, cv = self._splitter, self._cv
        by = "run" if self._final.leaves_runs_out else splitter.by.replace("auto", "read")
        return {
            "split": StoredSplit.model_validate(dict(splitter.settings) | {"by": by}),
            "leaves_runs_out": self._final.leaves_runs_out,
            "seed": splitter.seed,
            "repeated_reads": self.repeated_reads,
            "cv_folds": cv.count if cv else 0,
            "is_pooled": bool(cv and cv.is_pooled),
        }

    def describe(self) -> str:
        counts = np.bincount(self._final.split, minlength=len(SPLITS))
        shares = ", ".join(f"{n:,} {split}" for n, split in zip(counts, SPLITS, strict=True) if n)
        shares += f"; cross-validated in {self._cv.count} folds" if self._cv else ""
        shares += "; whole runs are left out" if self._final.leaves_runs_out else ""
        return f"{counts.sum():,} chunks ({shares}) labelled {', '.join(self.rows.label.names)}"

    def write_table(self, folder: Path) -> None:
        split, folds = self._final.split, {"fold": self._plain.fold}
        if self._cv:
            folds[CV_FOLD] = self._cv.folds
        further, read, written = self._further_fields(), 0, 0
        fold_fields = [pa.field(name, pa.int8()) for name in folds]
        schema = pa.schema([*SCHEMA, SPLIT_SCHEMA.field("split"), *fold_fields, *further])
        with TableWriter(folder, schema) as writer:
            for batch in (batch for part in self._inputs for batch in part.table.batches()):
                kept = self.keep[read : read + len(batch)]
                rows = batch if kept.all() else batch.filter(numbers(kept))
                span = slice(written, written + len(rows))
                columns = [
                    *rows.select(SCHEMA.names).columns,
                    coded_text(split[span], SPLITS),
                    *(numbers(fold[span]) for fold in folds.values()),
                    *(_column_or_nulls(rows, field) for field in further),
                ]
                writer.append(pa.Table.from_arrays(columns, schema=schema))
                read, written = read + len(batch), span.stop

    def _further_fields(self) -> list[pa.Field]:
        """Returns the columns that some input has beyond the known ones, to be carried through."""
        types: dict[str, pa.DataType] = {}
        for part in self._inputs:
            for field in next(part.table.batches()).schema:
                kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                if types.setdefault(field.name, kind) != kind:
                    raise LampreyError(
                        f"{part.name}: its column {field.name} holds {kind}, and another input's "
                        f"holds {types[field.name]}; rename one"
                    )
        known = (*SPLIT_SCHEMA.names, CV_FOLD)
        return [pa.field(name, kind) for name, kind in types.items() if name not in known]

    def _require_alike_origins(self) -> None:
        """Stops if a model could tell two labels apart by how their files were made."""
        origins = [
            (label, part.manifest.origin)
            for part in self._inputs
            for label in part.table.codes("label")[1]
        ]
        basecallers = ((label, origin.basecallers) for label, origin in origins)
        require_shared(basecallers, "basecaller", "basecall all with one model")
        joint = compatibility.joint_origin([origin for _, origin in origins])
        if (
            len(joint.reference_from) > 1
            and self._inputs[0].manifest.spec.anchor == "reference"
            and any(compatibility.has_site_near(p.table, joint.ambiguities) for p in self._inputs)
        ):
            sources = ((label, origin.reference_from) for label, origin in origins)
            remedy = "MD tags show other bases where the FASTA has an N, so give all the FASTA"
            require_shared(sources, "source of reference bases", remedy)

    def _coded(self, column: str) -> CodedColumn:
        return CodedColumn.concat([part.table.codes(column) for part in self._inputs])

    def _units(self) -> Array:
        by = self._splitter.settings.by
        return np.concatenate([units(p.table, p.manifest, by, p.name) for p in self._inputs])

    def _input_of(self, rows: Array | np.intp) -> Array:
        return np.searchsorted(self._starts, rows, "right") - 1

    def _one_copy_of_each_read(self) -> tuple[Array, int]:
        """Keeps one copy of a repeated read: pinned to test, else val, else train, else the first.

        Returns which rows to keep, and the number of repeated reads.
        """
        keys = np.concatenate([part.table.numbers("read_key") for part in self._inputs])
        # This recognises the usual case in a fifth of the memory that grouping the rows takes.
        if self._is_each_read_in_one_place(keys):
            return np.ones(len(keys), bool), 0
        first = first_rows(keys)
        self._require_one_label(first)
        keep = first >= np.repeat(self._starts[:-1], np.diff(self._starts))
        if keep.all():
            return keep, 0
        repeated = np.unique(first[~keep])
        rows = np.flatnonzero(np.isin(first, repeated))
        rows = rows[np.argsort(-self._splitter.pinned(self.rows.take(rows)), kind="stable")]
        keep[rows] = self._input_of(rows) == self._input_of(rows[first_rows(keys[rows])])
        return keep, len(repeated)

    def _is_each_read_in_one_place(self, keys: Array) -> bool:
        """Whether a read's rows always lie together, in one input and under one label."""
        labels = self.rows.label.codes
        is_first = np.r_[True, (keys[1:] != keys[:-1]) | (labels[1:] != labels[:-1])]
        is_first[self._starts[:-1]] = True
        firsts = keys[is_first]
        firsts.sort()
        return bool((firsts[1:] != firsts[:-1]).all())

    def _require_one_label(self, first: Array) -> None:
        label = self.rows.label
        if not len(clashes := np.flatnonzero(label.codes != label.codes[first])):
            return
        rows = np.array([first[clashes[0]], clashes[0]])
        places = self._input_of(rows)
        found = " and ".join(
            f"{label.names[label.codes[row]]} in {self._inputs[place].name}"
            for row, place in zip(rows, places, strict=True)
        )
        ids = pa.Table.from_batches(self._inputs[places[0]].table.batches("read_id"))[0]
        raise LampreyError(
            f"read {ids[int(rows[0] - self._starts[places[0]])]} has two labels: {found} "
            f"(such reads: {len(np.unique(first[clashes])):,}); give each read one label"
        )


def _column_or_nulls(rows: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name in rows.schema.names:
        return rows[field.name].cast(field.type)
    return pa.nulls(len(rows), field.type)


def _write(inputs: Sequence[MergeInput], joined: JoinedRows, folder: Path) -> None:
    """Writes the table on one thread, while the others copy the tensors."""
    ends = np.cumsum([len(part.table) for part in inputs])
    # The writer closes its files first, which stops the copying.
    with (
        ThreadPoolExecutor(3) as pool,
        ChunkWriter(folder, inputs[0].manifest.spec) as writer,
        progress("merging", int(joined.keep.sum())) as report,
    ):
        table = pool.submit(joined.write_table, folder)
        for part, kept in zip(inputs, np.split(joined.keep, ends[:-1]), strict=True):
            if kept.all():
                rows_written = writer.append_stored(part.folder, pool)
            else:
                rows_written = _append_rows(part, np.flatnonzero(kept), writer)
            for count in rows_written:
                report(count)
        table.result()


def _append_rows(part: MergeInput, rows: Array, writer: ChunkWriter) -> Iterator[int]:
    """Copies some rows of an input. Each block is mapped anew, which bounds resident memory."""
    spec = part.manifest.spec
    step = 1 + BLOCK_BYTES // (2 * prod(spec.signal_shape) + 4 * prod(spec.feature_shape))
    for block in blocks(rows, step):
        writer.append(Chunks.mapped(part.folder).take(block))
        yield writer.rows


def _joint_manifest(inputs: Sequence[MergeInput]) -> Manifest:
    """Returns the joint manifest, which holds the inputs' warnings. Stops on a poor yield."""
    manifests = [part.manifest for part in inputs]
    sources = compatibility.join_shards([source for m in manifests for source in m.sources])
    origin = compatibility.joint_origin([manifest.origin for manifest in manifests])
    # A shard without chunks may have seen no adapter to lengthen its motif by.
    motifs = next((part.manifest for part in inputs if len(part.table)), manifests[0]).motifs
    sites = " or ".join(motif for motif, _ in motifs) or "as listed"
    for source in sources:
        fates = Fates.total([source])
        fates.judge(f"sample {source.sample}", sites, source.max_failure_fraction)
    compatibility.warn_of_origin(origin)
    joint = {
        "motifs": motifs,
        "listed_sites": any(manifest.listed_sites for manifest in manifests),
        "origin": origin,
        "used_reads": tuple(dict.fromkeys(used for m in manifests for used in m.used_reads)),
        "flow_cells": {run: cell for m in manifests for run, cell in m.flow_cells.items()},
        "sources": tuple(sources),
        "warnings": tuple(warning for manifest in manifests for warning in manifest.warnings),
    }
    return manifests[0].model_copy(update=joint)
