"""Cuts chunks at control sites that are chosen beside a corpus's own sites, on its own reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, Groups, rank_within, scramble
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.columns import numbers
from lamprey.corpus.manifest import Manifest
from lamprey.corpus.nearness import SitePlaces
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import ChunkTable
from lamprey.reads.cutting import Cutting, Labelling, StartedSample
from lamprey.reads.files import OpenReads
from lamprey.reads.prepare import Preparation
from lamprey.reads.request import Recipe, Request, Scope
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.reads import Filter, ReadFiles, Sites

# The pore and its motor feel a base from about this far away.
REACH_BASES = 15
# They give an AUROC's interval of about ±0.02.
READS_PER_LABEL, CHUNKS_PER_LABEL = 1_000, 2_000


@dataclass(frozen=True)
class SampleReads:
    files: ReadFiles
    reference: Path | None
    run: str


def control_distance(spec: ChunkSpec) -> int:
    """Returns the bases between site and control that put all its features out of reach."""
    return REACH_BASES + max(spec.feature_bases)


class ControlCutter:
    """Cuts control chunks from a bounded share of a corpus's reads."""

    def __init__(self, corpus: TensorCorpus, scratch: Path, threads: int) -> None:
        self._spec, self._scratch, self._threads = corpus.spec, scratch, threads
        self._manifest = Manifest(spec=corpus.spec, origin=corpus.manifest.origin)
        self._distance, self._sites = control_distance(corpus.spec), SitePlaces(corpus.table)
        self._rows = _site_rows(corpus.table, _drawn_reads(corpus.table))
        reads = {row["read_id"] for row in self._rows}
        labels = {row["label"] for row in self._rows}
        # One number for all labels, so that their reads keep the same positions.
        self._most_per_read = -(-CHUNKS_PER_LABEL * len(labels) // len(reads))

    def cut(self, samples: Mapping[str, SampleReads]) -> TensorCorpus:
        parts = []
        for name in sorted({row["sample"] for row in self._rows}):
            for chunks, rows in self._batches(name, samples[name]):
                # Another read may have a site that this one lacks.
                is_far = ~self._sites.are_near(ChunkTable(rows), self._distance - 1)
                parts.append((chunks.take(np.flatnonzero(is_far)), rows.filter(numbers(is_far))))
        return TensorCorpus.from_chunks(parts, self._manifest)

    def _batches(self, name: str, sample: SampleReads) -> Iterator[tuple[Chunks, pa.Table]]:
        rows = [row for row in self._rows if row["sample"] == name]
        labels = {row["read_id"]: row["label"] for row in rows}
        sites = Sites(anchors=self._scratch / "anchors.tsv")
        assert sites.anchors is not None
        lines = (f"{row['read_id']}\t{row['position']}\n" for row in rows)
        sites.anchors.write_text("read_id\tposition\n" + "".join(lines), encoding="utf-8")
        choice = {"distance": self._distance, "most_per_read": self._most_per_read}
        request = Request(
            OpenReads(sample.files, self._scratch, self._threads, sample.reference),
            [Recipe(self._spec, sites, control_choice=choice)],
            Scope(Filter(), sample.reference, list(labels)),
        )
        cutting = Cutting(files=sample.files, sites=sites)
        started = StartedSample(cutting, Labelling(sample=name, run=sample.run), labels, request)
        return (batch for batch in Preparation(started).batches() if len(batch[1]))


def _drawn_reads(table: ChunkTable) -> Array:
    """Returns the keys of some reads of each label, drawn evenly from its samples and splits."""
    keys = table.numbers("read_key")
    first = Groups(keys).first_rows()
    labels, groups = table.codes("label")[0][first], np.zeros(len(first), np.int64)
    for column in ("label", "sample", "split"):
        codes, names = table.codes(column)
        groups = groups * len(names) + codes[first]
    turns = rank_within(groups, scramble(keys[first], 0))
    return keys[first][rank_within(labels, turns) < READS_PER_LABEL]


def _site_rows(table: ChunkTable, read_keys: Array) -> list[dict[str, str]]:
    """Returns the sample, label, read and position of each chunk of these reads."""
    is_wanted, rows, start = np.isin(table.numbers("read_key"), read_keys), [], 0
    for batch in table.batches("sample", "label", "read_id", "position"):
        rows += batch.filter(numbers(is_wanted[start : start + len(batch)])).to_pylist()
        start += len(batch)
    return rows
