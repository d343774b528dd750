"""Chooses control sites beside a corpus's own, and stores their chunks as a corpus."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from lamprey.common.arrays import Array, Groups, rank_within, scramble, spread_out
from lamprey.common.columns import numbers
from lamprey.common.messages import counted
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.compatibility import SitePlaces
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.merge import merge
from lamprey.corpus.split import Assignment, Rows, Splitter
from lamprey.corpus.store import TensorCorpus, write_batches
from lamprey.corpus.table import ChunkTable
from lamprey.corpus.trnas import baseline_label, molecule_codes
from lamprey.errors import LampreyError
from lamprey.reads.barcodes import demultiplexed
from lamprey.reads.files import OpenReads
from lamprey.reads.options import Labelling, PrepareOptions, StartedSample
from lamprey.reads.preparation import Preparation
from lamprey.reads.request import ChunkRecipe, ReadSelection, Request
from lamprey.samples.sheet import Sample, read_sheet
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.chunks import KMER_FLANK
from lamprey.settings.classes import one_class_a_label
from lamprey.settings.flags import POSITIONAL
from lamprey.settings.reads import Demuxed, Filter, ReferencePath, Sites, SkipBadFiles
from lamprey.settings.split import Pins
from lamprey.settings.training import Sampling
from lamprey.settings.view import ViewSettings

SITES_FILE = "sites.bed"
# The pore and its motor feel a base from about this far away.
REACH_BASES = 15
# This many give the AUROC an interval of about ±0.02.
READS_PER_LABEL, CHUNKS_PER_LABEL = 1_000, 2_000
# Where each tRNA's own signal is taken off, this many of its uncharged reads are drawn.
UNCHARGED_PER_TRNA = 100
# A label with fewer reads could not be split, and would cost the other labels their control.
FEWEST_READS = 5
# A gap is a position that lacks the site's base for this many bases on each side.
GAP_FLANK = 4
ANY_BUT = dict(zip("ACGT", "BDHV", strict=True))


class ControlOptions(Settings):
    corpus: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey merge`.")
    samples: UserPath = Field(description="The sample sheet, which names the corpus's samples.")
    reference: ReferencePath = None
    skip_bad_files: SkipBadFiles = False
    only_cut: bool = Field(False, description="Score nothing. `lamprey train` needs no more.")
    chunks: UserPath | None = Field(None, description="An earlier output, whose chunks are scored.")
    pins: Pins
    view: ViewSettings
    sampling: Sampling
    demuxed: Demuxed = ()
    threads: Threads = 0
    out: UserPath = Field(description="The folder to write: the sites, their chunks and scores.")


class NoControlError(Exception):
    """No control site can be used. The message completes "It was not checked, as ..."."""


class ControlSplitter(Splitter):
    """Takes a failed split for a lack of reads, since the same split worked at the real sites."""

    def assign(self, rows: Rows, unit: Array) -> Assignment:
        try:
            return super().assign(rows, unit)
        except LampreyError as error:
            raise NoControlError(f"their reads could not be split ({error})") from None


class ControlCutter:
    """Cuts control chunks from a bounded number of a corpus's reads, and splits them likewise."""

    def __init__(self, corpus: TensorCorpus, options: ControlOptions, scratch: Path) -> None:
        split, seed = corpus.manifest.split, corpus.manifest.seed
        if split is None or seed is None or corpus.spec.cut_by != "lamprey":
            raise LampreyError(f"{corpus}: give the merged output of `lamprey prepare`")
        # The control has fewer chunks, which may not fill the folds that the corpus demanded.
        if split.cross_validate == "always":
            split = split.model_copy(update={"cross_validate": "auto"})
        self.corpus, self._options, self._scratch = corpus, options, scratch
        self.splitter = ControlSplitter(split, options.pins, seed, corpus)

    def write_like_bases(self, folder: Path) -> str:
        """Writes a corpus of the bases that equal the site's base but are far from every site.

        Returns a description of these control sites, or raises `NoControlError`.
        """
        spec, places = self.corpus.spec, SitePlaces(self.corpus.table)
        if spec.anchor == "basecall":
            raise NoControlError(
                "a basecall can miss a site, so no base is known to be far from all"
            )
        distance, anchors = REACH_BASES + max(spec.feature_bases), self._scratch / "anchors.tsv"
        lines = (f"{row['read_id']}\t{row['position']}\n" for row in self._rows)
        anchors.write_text("read_id\tposition\n" + "".join(lines), encoding="utf-8")
        choice = {"distance": distance, "most_per_read": self._most_per_read}
        recipe = ChunkRecipe(spec, Sites(anchors=anchors), control_choice=choice)
        # Another read may have a site that this one lacks.
        cut = self._cut(recipe, lambda table: ~places.are_near(table, distance - 1))
        if not len(cut):
            raise NoControlError(
                f"no like base lies {distance} bases from every site and from its read's ends"
            )
        control = self._store(cut, folder)
        positions = counted(_write_bed(control.table, folder / SITES_FILE), "position")
        return f"{positions} with the site's base, at least {distance} bases from every site"

    @cached_property
    def gaps(self) -> TensorCorpus | None:
        """Returns a corpus of the stretches that lack the site's base, if reads have enough."""
        if not (base := _site_base(self.corpus)):
            return None
        # Only their features are scored, so next to no signal is kept.
        spec = self.corpus.spec.model_copy(update={"window": (1, 1), "window_bases": None})
        sites = Sites(motif=ANY_BUT[base] * (2 * GAP_FLANK + 1), offset=GAP_FLANK)

        def is_drawn(table: ChunkTable) -> Array:
            order = scramble(table.numbers("position"), 0)
            return rank_within(table.numbers("read_key"), order) < self._most_per_read

        try:
            cut = self._cut(ChunkRecipe(spec, sites), is_drawn)
            return self._store(cut, Path(tempfile.mkdtemp(dir=self._scratch)))
        except NoControlError:
            return None

    @cached_property
    def _rows(self) -> list[dict[str, str]]:
        """Returns the sample, label, read and position of each site of the drawn reads."""
        table, rows, start = self.corpus.table, [], 0
        each_label = ComparisonRows.of(self.corpus, one_class_a_label(table.codes("label")[1]))
        drawn = _drawn_reads(table, baseline_label(each_label))
        is_drawn = np.isin(table.numbers("read_key"), drawn)
        for batch in table.batches("sample", "label", "read_id", "position"):
            rows += batch.filter(numbers(is_drawn[start : start + len(batch)])).to_pylist()
            start += len(batch)
        return rows

    @cached_property
    def _most_per_read(self) -> int:
        """Returns one limit for all labels, so that their reads keep the same positions."""
        labels, reads = ({row[key] for row in self._rows} for key in ("label", "read_id"))
        return -(-CHUNKS_PER_LABEL * len(labels) // len(reads))

    def _cut(self, recipe: ChunkRecipe, keeps: Callable[[ChunkTable], Array]) -> TensorCorpus:
        parts = []
        with self._samples() as samples:
            for chunks, rows in (b for sample in samples for b in self._batches(sample, recipe)):
                is_kept = keeps(ChunkTable(rows))
                parts.append((chunks.take(np.flatnonzero(is_kept)), rows.filter(numbers(is_kept))))
        manifest = Manifest(spec=recipe.spec, origin=self.corpus.manifest.origin)
        return TensorCorpus.from_chunks(parts, manifest)

    def _samples(self) -> AbstractContextManager[list[Sample]]:
        """Returns the drawn reads' samples from the sheet, with barcoded runs demultiplexed."""
        options, names = self._options, sorted({row["sample"] for row in self._rows})
        sheet = {sample.name: sample for sample in read_sheet(options.samples)}
        if absent := [name for name in names if name not in sheet]:
            raise LampreyError(
                f"{options.samples}: it lacks the corpus's sample {absent[0]}; add it"
            )
        used = [sheet[name] for name in names]
        fasta, skips_bad = options.reference, options.skip_bad_files
        return demultiplexed(used, fasta, options.out, skips_bad, options.threads, options.demuxed)

    def _batches(self, sample: Sample, recipe: ChunkRecipe) -> Iterator[tuple[Chunks, pa.Table]]:
        options, name = self._options, sample.name
        files = sample.files(options.skip_bad_files)
        reference = sample.reference or options.reference
        labels = {row["read_id"]: row["label"] for row in self._rows if row["sample"] == name}
        request = Request(
            OpenReads(files, self._scratch, options.threads, reference),
            [recipe],
            ReadSelection(Filter(), reference, labels),
        )
        assert recipe.sites is not None
        cutting = PrepareOptions(files=files, sites=recipe.sites)
        started = StartedSample(cutting, Labelling(sample=name, run=sample.run), labels, request)
        return (batch for batch in Preparation(started).batches() if len(batch[1]))

    def _store(self, cut: TensorCorpus, folder: Path) -> TensorCorpus:
        """Splits the chunks and writes them as a corpus, or raises `NoControlError`."""
        is_kept, unsplit = _has_enough_reads(cut.table), Path(tempfile.mkdtemp(dir=self._scratch))
        rows = cut.table.to_arrow().filter(numbers(is_kept))
        write_batches(unsplit, cut.spec, [(cut.chunks.take(np.flatnonzero(is_kept)), rows)])
        cut.manifest.save(unsplit / MANIFEST_FILE)
        samples = ChunkTable(rows).codes("sample")[1]
        pins = {key: [n for n in names if n in samples] for key, names in self._options.pins}
        merge([unsplit], replace(self.splitter, pins=Pins.model_validate(pins)), folder)
        return TensorCorpus.open(folder)


def _site_base(corpus: TensorCorpus) -> str | None:
    """Returns the base at the sites, if they all have the same one."""
    rows = spread_out(np.arange(len(corpus)), CHUNKS_PER_LABEL)
    codes = np.unique(corpus.chunks.kmer[rows, KMER_FLANK]).tolist()
    return dict(enumerate("ACGT")).get(codes[0]) if len(codes) == 1 else None


def _drawn_reads(table: ChunkTable, uncharged: str) -> Array:
    """Returns the keys of some reads of each label, drawn evenly from its samples and splits."""
    keys = table.numbers("read_key")
    first = Groups(keys).first_rows()
    labels, groups = table.codes("label")[0][first], np.zeros(len(first), np.int64)
    for column in ("label", "sample", "split"):
        codes, names = table.codes(column)
        groups = groups * len(names) + codes[first]
    turns = rank_within(groups, scramble(keys[first], 0))
    is_drawn = rank_within(labels, turns) < READS_PER_LABEL
    if uncharged:
        by_trna = rank_within(molecule_codes(table)[0][first] * (labels.max() + 1) + labels, turns)
        is_baseline = labels == table.codes("label")[1].index(uncharged)
        is_drawn |= is_baseline & (by_trna < UNCHARGED_PER_TRNA)
    return keys[first][is_drawn]


def _write_bed(table: ChunkTable, path: Path) -> int:
    """Writes the chunks' positions as BED, and returns how many there are."""
    columns = table.to_arrow().select(["reference", "position", "strand"]).to_pydict()
    places = sorted(set(zip(*columns.values(), strict=True)))
    lines = (f"{name}\t{at}\t{at + 1}\tcontrol\t0\t{strand}\n" for name, at, strand in places)
    path.write_text("".join(lines), encoding="utf-8")
    return len(places)


def _has_enough_reads(table: ChunkTable) -> Array:
    """Marks the rows whose label has enough reads. At least two labels must."""
    labels = table.codes("label")[0]
    first = np.unique(table.numbers("parent_key"), return_index=True)[1]
    is_deep = np.bincount(labels[first], minlength=labels.max(initial=0) + 1) >= FEWEST_READS
    if is_deep.sum() < 2:
        raise NoControlError("too few reads reach one")
    return is_deep[labels]
