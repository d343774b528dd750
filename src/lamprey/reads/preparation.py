"""Cuts one sample's chunks, with the table that describes them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import find
from lamprey.common.columns import coded_text, numbers, packed_text, texts
from lamprey.common.extension import native
from lamprey.common.messages import log
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.fates import FATES_FILE, Fates
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest, PreparedSample
from lamprey.corpus.store import write_batches
from lamprey.reads.extraction import Batch, Extraction
from lamprey.reads.level_tables import used_by_table
from lamprey.reads.options import StartedSample
from lamprey.reads.sparing import used_by_scan


class Preparation:
    def __init__(self, sample: StartedSample) -> None:
        labelling, labels, request = sample.labelling, sample.labels, sample.request
        self._options, self._labelling = sample.options, labelling
        self._spec, self._adapters = request.recipes[0].spec, sample.adapters
        self._labels = sorted(set(labels.values())) or [labelling.label]
        keys = native.read_keys(list(labels))
        self._label_keys = np.sort(keys)
        codes = {label: code for code, label in enumerate(self._labels)}
        self._label_codes = np.array([codes[label] for label in labels.values()])[np.argsort(keys)]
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
            warnings=tuple(self._extraction.warnings),
        )
        return manifest, fates

    def _table(self, batch: Batch, references: pa.Array) -> pa.Table:
        columns = batch.columns
        same = np.zeros(len(batch.chunks), np.int32)
        labels = same
        if len(self._label_keys):
            by_read, has_label = find(self._label_keys, columns["read_key"])
            parent, _ = find(self._label_keys, columns["parent_key"])
            labels = self._label_codes[np.where(has_label, by_read, parent)]
        return pa.table(
            {
                "sample": coded_text(same, [self._labelling.sample]),
                "label": coded_text(labels, self._labels),
                "run": coded_text(columns["run"], self._runs),
                "read_id": packed_text(columns["names"], columns["name_lengths"]),
                "read_key": numbers(columns["read_key"]),
                "parent_key": numbers(columns["parent_key"]),
                "reference": coded_text(columns["reference"] % len(references), references),
                "position": numbers(columns["position"]),
                "strand": coded_text(columns["reverse"], ["+", "-"]),
            }
        )
