"""Cuts one sample's chunks, with the table that describes them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, find
from lamprey.common.columns import coded_text, numbers, packed_text, repeated_text, texts
from lamprey.common.extension import native
from lamprey.common.messages import log, warnings_so_far
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.fates import FATES_FILE, Fates
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest, PreparedSample
from lamprey.corpus.store import write_batches
from lamprey.reads.extraction import Batch, Extraction
from lamprey.reads.level_tables import used_by_table
from lamprey.reads.options import StartedSample
from lamprey.reads.sparing import used_by_scan


class ReadLabels:
    """One label for a whole sample, or one for each of the reads that a table lists."""

    def __init__(self, label: str, by_read: Mapping[str, str]) -> None:
        self.names, self.is_by_read = sorted(set(by_read.values())) or [label], bool(by_read)
        places, keys = {n: at for at, n in enumerate(self.names)}, native.read_keys(list(by_read))
        codes, order = np.array([places[name] for name in by_read.values()]), np.argsort(keys)
        self._keys, self._codes = keys[order], codes[order]

    def codes(self, read_keys: Array, parent_keys: Array) -> Array:
        """Returns places among the names, or -1. A piece of a split read may take its parent's."""
        if not self.is_by_read:
            return np.zeros(len(read_keys), np.int32)
        (own, is_listed), (parent, has_parent) = (
            find(self._keys, k) for k in (read_keys, parent_keys)
        )
        return np.where(is_listed | has_parent, self._codes[np.where(is_listed, own, parent)], -1)


class Preparation:
    def __init__(self, sample: StartedSample) -> None:
        labelling, labels, request = sample.labelling, sample.labels, sample.request
        self._options, self._labelling = sample.options, labelling
        self._spec, self._adapters = request.recipes[0].spec, sample.adapters
        self._labels = ReadLabels(labelling.label, labels)
        self._runs = [labelling.run or run["acquisition_id"] for run in request.reads.runs]
        self._extraction = Extraction(request)

    def write(self, folder: Path, stores_maps: bool, is_shard: bool) -> None:
        batches = self.batches()
        if not stores_maps:
            batches = ((chunks.without_maps(), rows) for chunks, rows in batches)
        write_batches(folder, self._spec, batches)
        manifest, fates = self.finish(is_shard)
        fates.save(folder / FATES_FILE)
        manifest.save(folder / MANIFEST_FILE)

    def batches(self) -> Iterator[tuple[Chunks, pa.Table]]:
        references = texts([*self._extraction.references, ""])
        for (batch,) in self._extraction.batches():
            yield batch.chunks, self._table(batch, references)

    def finish(self, is_shard: bool) -> tuple[Manifest, Fates]:
        """Returns the manifest and fates. A shard's yield is judged later, by merge."""
        options, fates = self._options, self._extraction.fates()[0]
        limit = options.accounting.max_failure_fraction
        # Without any chunk, the error below holds the counts.
        if fates.chunks or is_shard:
            log.info("%s", self._extraction.traffic())
            log.info("%s", fates.yield_line())
        if not is_shard:
            fates.judge(options.files.bam[0], options.sites.describe(), limit)
        source = PreparedSample(
            **dict(fates),
            sample=self._labelling.sample,
            label=self._labelling.label,
            max_failure_fraction=limit,
            acquisitions=self._extraction.reads.acquisitions,
            adapters=self._adapters,
        )
        manifest = Manifest(
            spec=self._spec,
            motifs=options.sites.motifs,
            listed_sites=bool(options.sites.bed or options.sites.anchors),
            origin=self._extraction.origin(),
            sources=(source,),
            used_reads=(*used_by_table(options.levels), *used_by_scan(options.sites.bed)),
            flow_cells={} if self._labelling.run else self._extraction.reads.flow_cells,
            warnings=warnings_so_far(),
        )
        return manifest, fates

    def _table(self, batch: Batch, references: pa.Array) -> pa.Table:
        columns = batch.columns
        labels = self._labels.codes(columns["read_key"], columns["parent_key"])
        return pa.table(
            {
                "sample": repeated_text(self._labelling.sample, len(labels)),
                "label": coded_text(labels, self._labels.names),
                "run": coded_text(columns["run"], self._runs),
                "read_id": packed_text(columns["names"], columns["name_lengths"]),
                "read_key": numbers(columns["read_key"]),
                "parent_key": numbers(columns["parent_key"]),
                "reference": coded_text(columns["reference"] % len(references), references),
                "position": numbers(columns["position"]),
                "strand": coded_text(columns["reverse"], ["+", "-"]),
            }
        )
