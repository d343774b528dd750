"""Joins corpora into one, and splits it. Tensors stream; only a few numbers a row are held."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from lamprey.arrays import Array, first_rows, offsets_of
from lamprey.corpus import compatibility
from lamprey.corpus.columns import coded_text, numbers
from lamprey.corpus.inputs import Input, open_inputs
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.split import Assignment, Rows, Splitting, units
from lamprey.corpus.store import map_chunks
from lamprey.corpus.table import SCHEMA, SPLIT_SCHEMA, Coded
from lamprey.corpus.writer import ChunkWriter, TableWriter
from lamprey.errors import LampreyError
from lamprey.progress import log, progress, warn
from lamprey.settings.split import SPLITS

BLOCK_BYTES = 64 << 20


def merge(paths: Sequence[Path], splitting: Splitting, folder: Path) -> None:
    with TemporaryDirectory(dir=folder) as scratch:
        inputs = open_inputs(paths, Path(scratch))
        manifest, warnings = _joint_manifest(inputs)
        joined = _Joined(inputs, splitting)
        with ThreadPoolExecutor(1) as background, progress("merging", len(joined.keep)) as report:
            table = background.submit(joined.write_table, folder)
            for done in joined.write_chunks(folder):
                report(done)
                if table.done():
                    # A split that cannot be made stops the copying.
                    table.result()
            assignment = table.result()
    warnings += [*joined.warnings(), *assignment.warnings]
    settled = {
        "warnings": tuple(dict.fromkeys([*manifest.warnings, *warn(warnings)])),
        "split": splitting.settings,
        "seed": splitting.seed,
        "repeated_reads": joined.repeated_reads,
    }
    manifest.model_copy(update=settled).save(folder / MANIFEST_FILE)
    counts = zip(np.bincount(assignment.split), SPLITS, strict=True)
    shares = ", ".join(f"{count:,} {split}" for count, split in counts)
    labels = ", ".join(joined.rows.label.names)
    log.info("merged %s chunks (%s) labelled %s", f"{len(assignment.split):,}", shares, labels)


def _joint_manifest(inputs: Sequence[Input]) -> tuple[Manifest, list[str]]:
    """With the inputs' own warnings; new ones come beside it. Stops on a sample's poor yield."""
    manifests = [part.manifest for part in inputs]
    sources = compatibility.join_shards([source for m in manifests for source in m.sources])
    origin = compatibility.joint_origin([manifest.origin for manifest in manifests])
    sites = " or ".join(motif for motif, _ in manifests[0].motifs) or "as listed"
    warnings = []
    for source in sources:
        fates = compatibility.total_fates([source])
        warnings += fates.judge(f"sample {source.sample}", sites, source.max_failure_fraction)
    warnings += compatibility.origin_warnings(origin) + compatibility.selective_fates(sources)
    joint = {
        "listed_sites": any(manifest.listed_sites for manifest in manifests),
        "origin": origin,
        "sources": tuple(sources),
        "warnings": tuple(warning for manifest in manifests for warning in manifest.warnings),
    }
    return manifests[0].model_copy(update=joint), warnings


class _Joined:
    """The inputs' rows end to end, and which of them to keep."""

    def __init__(self, inputs: Sequence[Input], splitting: Splitting) -> None:
        self._inputs, self._splitting = [part for part in inputs if len(part.table)], splitting
        if not self._inputs:
            raise LampreyError(f"{inputs[0].name}: holds no chunks; prepare it again")
        self._starts = offsets_of(np.array([len(part.table) for part in self._inputs]))
        self.rows = Rows(self._coded("sample"), self._coded("label"), self._coded("run"))
        if "" in self.rows.label.names:
            source = self._inputs[self._input_of(np.argmin(self.rows.label.codes))]
            raise LampreyError(f"{source.name}: its chunks have no label; prepare it with --label")
        self.keep, self.repeated_reads = self._one_copy_of_each_read()

    def warnings(self) -> list[str]:
        warnings = compatibility.label_warnings(self.rows.label.names)
        if self.repeated_reads:
            repeated = f"{self.repeated_reads:,}"
            warnings.append(f"reads that are in several inputs, and were kept once: {repeated}")
        return warnings

    def write_chunks(self, folder: Path) -> Iterator[int]:
        """Yields the rows passed so far. Mapping each block anew bounds resident memory."""
        spec = self._inputs[0].manifest.spec
        step = 1 + BLOCK_BYTES // (2 * prod(spec.signal_shape) + 4 * prod(spec.feature_shape))
        keeps = np.split(self.keep, self._starts[1:-1])
        with ChunkWriter(folder, spec) as writer:
            for part, keep, before in zip(self._inputs, keeps, self._starts, strict=False):
                for start in range(0, len(keep), step):
                    kept = keep[start : start + step]
                    rows = slice(start, start + step) if kept.all() else start + kept.nonzero()[0]
                    writer.append(map_chunks(part.folder).take(rows))
                    yield int(before) + start + len(kept)

    def write_table(self, folder: Path) -> Assignment:
        assignment = self._splitting.assign(self.rows.take(self.keep), self._units()[self.keep])
        read = written = 0
        with TableWriter(folder, SPLIT_SCHEMA) as writer:
            for batch in (b for part in self._inputs for b in part.table.batches(*SCHEMA.names)):
                kept = self.keep[read : read + len(batch)]
                rows = batch if kept.all() else batch.filter(numbers(kept))
                span = slice(written, written + len(rows))
                added = coded_text(assignment.split[span], SPLITS), numbers(assignment.fold[span])
                writer.append(pa.Table.from_arrays([*rows.columns, *added], schema=SPLIT_SCHEMA))
                read, written = read + len(batch), span.stop
        return assignment

    def _coded(self, column: str) -> Coded:
        return Coded.concat([part.table.codes(column) for part in self._inputs])

    def _units(self) -> Array:
        by = self._splitting.settings.by
        return np.concatenate([units(p.table, p.manifest, by, p.name) for p in self._inputs])

    def _input_of(self, rows: Array | np.intp) -> Array:
        return np.searchsorted(self._starts, rows, "right") - 1

    def _one_copy_of_each_read(self) -> tuple[Array, int]:
        """A read comes from the input that holds it out furthest, and else from the first."""
        keys = np.concatenate([part.table.numbers("read_key") for part in self._inputs])
        first = first_rows(keys)
        self._require_one_label(first)
        keep = first >= np.repeat(self._starts[:-1], np.diff(self._starts))
        repeated = np.unique(first[~keep])
        if len(repeated):
            rows = np.flatnonzero(np.isin(first, repeated))
            pinned = self._splitting.pinned(self.rows.take(rows))
            rows = rows[np.argsort(-pinned, kind="stable")]
            keep[rows] = self._input_of(rows) == self._input_of(rows[first_rows(keys[rows])])
        return keep, len(repeated)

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
