"""The `levels` stage: draws reads from the training samples, and makes the run's level table."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from lamprey.common.messages import log
from lamprey.common.outputs import refuse_overwrite
from lamprey.errors import LampreyError
from lamprey.reads.barcodes import demultiplexed
from lamprey.reads.chemistry import require_one_chemistry
from lamprey.reads.extraction import Extraction
from lamprey.reads.files import OpenReads
from lamprey.reads.learn_levels import K, is_usable, learn_table
from lamprey.reads.level_tables import LevelsFile, kmer_numbers, load_table, used_by_table
from lamprey.reads.options import chemistry_of
from lamprey.reads.pairing import Profiles, ReadExcerpt
from lamprey.reads.request import ChunkRecipe, ReadSelection, Request
from lamprey.reads.sparing import spare
from lamprey.samples.per_read import read_labels
from lamprey.samples.sheet import Sample, read_sheet
from lamprey.settings.base import Seed, Threads, UserPath
from lamprey.settings.chunks import Anchoring, ChunkSettings
from lamprey.settings.flags import Command
from lamprey.settings.reads import Demuxed, Filter, ReferencePath, SiteMotifs, SkipBadFiles
from lamprey.settings.split import SparedReads, SplitSettings, UsedReads

# The table is learned from about this many bases, in equal shares from a few samples.
BASES, MOST_SAMPLES = 300_000, 8
MIN_BASES = 200
# Reads as short as a tRNA still fill a sample's share of the bases.
SHORT_READ = 100
# The start of a BAM will do if it gives a distinct 9-mer for every so many bases of that share.
BASES_PER_KMER = 8
RECORDS_PER_READ = 4
# The table's own reads are never scored, so it leaves this share of the reads unused.
SPARED_SHARE = 0.8
# If that leaves the table fewer bases than this, it spares less.
FEW_BASES, LEAST_SPARED = 3_000, 0.5


class LevelsCommand(Command):
    """lamprey levels --samples samples.tsv --reference ref.fa --out levels.json"""

    samples: UserPath = Field(description="The sample sheet.")
    table: UserPath | None = Field(None, description="A published table. Default: learn one.")
    reference: ReferencePath = None
    anchoring: Anchoring
    sites: SiteMotifs = SiteMotifs()
    filter: Filter = Filter()
    skip_bad_files: SkipBadFiles = False
    demuxed: Demuxed = ()
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file to write, for `prepare --levels`.")
    split: SplitSettings
    seed: Seed = 1

    def run(self) -> None:
        refuse_overwrite([self.out], [self.samples, self.table, self.reference])
        labelled = [sample for sample in read_sheet(self.samples) if sample.is_labelled]
        spared = spare(labelled, self.split, self.seed, SPARED_SHARE, self.skip_bad_files)
        write_levels(labelled, spared, self)


def write_levels(labelled: Sequence[Sample], spared: SparedReads, options: LevelsCommand) -> None:
    """Makes the table from those reads of the labelled samples that are not `spared`."""
    samples = [s for s in labelled if s.split != "test" and s.name not in spared.spared_samples]
    if not samples:
        raise LampreyError(f"{options.samples}: no sample to train on; label some, not as test")
    if options.table:
        # A published table is kept when the pins change, and few reads place its centre.
        spared = spared.model_copy(update={"spared_share": SPARED_SHARE})
    reading = options.skip_bad_files, options.threads, options.demuxed
    with demultiplexed(samples, options.reference, options.out, *reading) as demuxed:
        excerpts, used = _draw_reads(demuxed, spared, options)
    made = _make_table([read for read in excerpts if is_usable(read)], options)
    made.model_copy(update={"used_reads": (*used_by_table(options.table), used)}).save(options.out)
    log.info(
        "%d-mers, %s: centre %d, r = %.2f", made.table.k, made.origin, made.table.centre, made.fit
    )
    if made.learned_fit is not None:
        log.info("a table learned from these reads has r = %.2f", made.learned_fit)


def _make_table(excerpts: Sequence[ReadExcerpt], options: LevelsCommand) -> LevelsFile:
    """Learns a level table, or imports one and says how it compares with a learned one."""
    profiles, published = Profiles.of(excerpts), options.table
    if len(profiles) < MIN_BASES:
        raise LampreyError(f"only {len(profiles)} bases to fit levels on; set levels to none")
    imported = load_table(published) if published else None
    profiles.judge(imported, published or "the samples", is_published=True)
    # On more threads the sums would round differently, and the table with them.
    with threadpool_limits(1):
        learned = learn_table(excerpts, options.sites.motifs)
    _, learned_fit = profiles.table_fit(learned)
    if not (imported and published):
        origin = f"learned from {len(profiles):,} bases"
        return LevelsFile(origin=origin, fit=learned_fit, table=learned)
    centre, fit = profiles.table_fit(imported)
    table = imported.model_copy(update={"centre": centre})
    return LevelsFile(origin=published.name, fit=fit, table=table, learned_fit=learned_fit)


def _draw_reads(
    samples: Sequence[Sample], spared: SparedReads, options: LevelsCommand
) -> tuple[list[ReadExcerpt], UsedReads]:
    """Returns an equal share of bases from each of a few samples, and which reads may be in it."""
    acquisitions: set[str] = set()
    excerpts: list[ReadExcerpt] = []
    chemistries, share = {}, BASES // min(len(samples), MOST_SAMPLES)
    for sample in sorted(samples, key=_drawing_rank)[:MOST_SAMPLES]:
        files, reference = (
            sample.files(options.skip_bad_files),
            sample.reference or options.reference,
        )
        reads = OpenReads(files, options.out.parent, options.threads, reference)
        chemistry = chemistry_of(reads, options.anchoring.molecule)
        chemistries[chemistry] = sample.name
        require_one_chemistry(chemistries, "train on")
        scope = ReadSelection(
            options.filter,
            reference,
            read_ids=read_labels(sample.read_labels),
            max_reads=share // SHORT_READ,
            profile_bases=share,
            spared=spared,
            run=sample.run,
        )
        spec = ChunkSettings(anchor=options.anchoring.anchor).resolve(chemistry.molecule, None)
        excerpts += _first_reads(reads, ChunkRecipe(spec, sites=None), scope)
        acquisitions.update(reads.acquisitions)
    if spared.spared_share > LEAST_SPARED and sum(len(read.bases) for read in excerpts) < FEW_BASES:
        fewer = spared.model_copy(update={"spared_share": LEAST_SPARED})
        return _draw_reads(samples, fewer, options)
    return excerpts, UsedReads(**dict(spared), sources=tuple(sorted(acquisitions)))


def _drawing_rank(sample: Sample) -> tuple[int, Path, str]:
    """Shuffles samples by their BAMs and barcodes, since like samples have like names."""
    files = sample.files(False)
    bam = files.bam[0]
    return zlib.crc32("".join([bam.name, *files.barcode]).encode()), bam, sample.name


def _first_reads(reads: OpenReads, recipe: ChunkRecipe, scope: ReadSelection) -> list[ReadExcerpt]:
    """Returns the first reads in POD5 order, among the BAM's first records if those are varied.

    A sorted BAM of a few deep references starts with only one of them, and must be read whole.
    """
    share = 1 - scope.spared.spared_share if scope.spared else 1
    first_records = round(RECORDS_PER_READ * scope.profile_bases / SHORT_READ / share)
    extraction = Extraction(Request(reads, [recipe], replace(scope, max_records=first_records)))
    excerpts = extraction.excerpts()
    has_more = extraction.status()["records"] >= first_records
    if has_more and BASES_PER_KMER * _distinct_kmers(excerpts) < scope.profile_bases:
        excerpts = Extraction(Request(reads, [recipe], scope)).excerpts()
    if not excerpts:
        # A small sample may be spared whole. Only one without any usable read is an error.
        extraction = Extraction(Request(reads, [recipe], replace(scope, spared=None)))
        if not extraction.excerpts():
            extraction.fates()[0].judge(reads.files.bam[0], "any base", 1.0)
    return excerpts


def _distinct_kmers(excerpts: Sequence[ReadExcerpt]) -> int:
    if not excerpts:
        return 0
    return len(np.unique(kmer_numbers(np.concatenate([read.bases for read in excerpts]), K, 0)))
