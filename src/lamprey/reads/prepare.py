"""Cuts one sample's chunks, with the table that describes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from lamprey.arrays import find
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.columns import coded_text, numbers, packed_text, texts
from lamprey.corpus.manifest import Manifest, Source
from lamprey.extension import native
from lamprey.progress import log, warn
from lamprey.reads.extraction import Batch, Extraction, Recipe, Scope
from lamprey.reads.fates import READ_FATES_FILE, Fates
from lamprey.reads.files import OpenReads
from lamprey.reads.level_tables import is_settled, load_table
from lamprey.reads.per_read import read_labels
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.chunks import ChunkSettings
from lamprey.settings.reads import Accounting, Filter, ReadFiles, ReferencePath, Sites


class Cutting(Settings):
    """All that decides a sample's chunks."""

    files: ReadFiles
    reference: ReferencePath = None
    sites: Sites
    levels: UserPath | None = Field(
        None, description="A k-mer level table, or the output of `lamprey levels`."
    )
    chunks: ChunkSettings = ChunkSettings()
    filter: Filter = Filter()
    accounting: Accounting = Accounting()
    threads: Threads = 0

    @property
    def inputs(self) -> list[Path | None]:
        files, sites = self.files, self.sites
        tables = [self.levels, sites.bed, sites.anchors, self.filter.region_bed]
        return [*files.pod5, *files.bam, *files.moves_bam, self.reference, *tables]

    def open(self, scratch: Path, fate_listing: Path | None = None) -> tuple[OpenReads, Recipe]:
        self.chunks.check_inputs(self.levels is not None)
        reads = OpenReads(self.files, scratch, self.threads)
        table = load_table(self.levels) if self.levels else None
        spec = self.chunks.resolve(reads.chemistry(self.chunks.molecule).molecule, table)
        is_untried = self.levels is not None and not is_settled(self.levels)
        return reads, Recipe(spec, self.sites, {}, fate_listing, is_untried)


class Labelling(Settings):
    label: str = Field("", description="The label of every read.")
    read_labels: UserPath | None = Field(
        None, description="Table of read_id and label, in its place; other reads are filtered."
    )
    sample: str = Field("", description="The sample's name. Default: the output folder's.")
    run: str = Field("", description="The sequencing run's name. Default: the POD5's own id.")

    @model_validator(mode="after")
    def _has_one_kind_of_label(self) -> Self:
        if self.label and self.read_labels:
            raise ValueError("give a label or read_labels, not both")
        return self


class Preparation:
    def __init__(self, cutting: Cutting, labelling: Labelling, folder: Path) -> None:
        """Temporary files, and any listing of fates, go in `folder`."""
        self._cutting, self._labelling = cutting, labelling
        listing = folder / READ_FATES_FILE if cutting.accounting.read_fates else None
        reads, recipe = cutting.open(folder, listing)
        self.spec = recipe.spec
        labels = read_labels(labelling.read_labels) if labelling.read_labels else {}
        self._labels = sorted(set(labels.values())) or [labelling.label]
        keys = native.read_keys(list(labels))
        self._label_keys = np.sort(keys)
        codes = {label: code for code, label in enumerate(self._labels)}
        self._label_codes = np.array([codes[label] for label in labels.values()])[np.argsort(keys)]
        self._runs = [labelling.run or run["acquisition_id"] for run in reads.runs]
        scope = Scope(cutting.filter, cutting.reference, list(labels) or None)
        self._extraction = Extraction(reads, [recipe], scope)

    def batches(self) -> Iterator[tuple[Chunks, pa.Table]]:
        references = texts([*self._extraction.references, ""])
        for (batch,) in self._extraction.batches():
            yield batch.chunks, self._table(batch, references)

    def finish(self, is_shard: bool) -> tuple[Manifest, Fates]:
        """A shard's yield is judged later, with those of the sample's other shards."""
        cutting, fates = self._cutting, self._extraction.fates()[0]
        limit = cutting.accounting.max_failure_fraction
        log.info("%s", self._extraction.traffic())
        log.info("%s", fates.yield_line())
        if not is_shard:
            warn(fates.judge(cutting.files.bam[0], cutting.sites.describe(), limit))
        source = Source(
            sample=self._labelling.sample,
            label=self._labelling.label,
            records=fates.records,
            chunks=fates.chunks,
            fates=fates.fates,
            max_failure_fraction=limit,
        )
        manifest = Manifest(
            spec=self.spec,
            motifs=cutting.sites.motifs,
            listed_sites=bool(cutting.sites.bed or cutting.sites.anchors),
            origin=self._extraction.origin(),
            sources=(source,),
            warnings=tuple(self._extraction.warnings),
        )
        return manifest, fates

    def _table(self, batch: Batch, references: pa.Array) -> pa.Table:
        columns = batch.columns
        same = np.zeros(len(batch.chunks), np.int32)
        labels = same
        if len(self._label_keys):
            own, has_own = find(self._label_keys, columns["read_key"])
            parent, _ = find(self._label_keys, columns["parent_key"])
            labels = self._label_codes[np.where(has_own, own, parent)]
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
