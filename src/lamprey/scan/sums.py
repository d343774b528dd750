"""Sums one sample's reads, or one shard's, by position."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from lamprey.common.extension import native
from lamprey.common.messages import log, warnings_so_far
from lamprey.common.outputs import refuse_overwrite, whole_folder
from lamprey.corpus.fates import READ_FATES_FILE, Fates
from lamprey.corpus.manifest import Chemistry
from lamprey.errors import LampreyError
from lamprey.reads.extraction import Extraction
from lamprey.reads.files import OpenReads, input_files
from lamprey.reads.options import Labelling, chemistry_of
from lamprey.reads.request import ChunkRecipe, ReadSelection, Request
from lamprey.samples.checks import lowest_keys
from lamprey.samples.per_read import read_labels
from lamprey.scan.record import ScanCounts
from lamprey.settings.base import Settings, Threads, UserPath, added
from lamprey.settings.chunks import ChunkSettings, Molecule
from lamprey.settings.document import Document
from lamprey.settings.flags import Command
from lamprey.settings.reads import Accounting, Filter, ReadFiles, ReferencePath
from lamprey.settings.split import SparedReads

SUMS_FILE = "sums.json"
# Only spliced reads give this file. Columns: label, reference, strand,
# the two positions beside an intron, and reads.
JUNCTIONS_FILE = "junctions.npy"


class SumOptions(Settings):
    """How every sample of a scan is read."""

    reference: ReferencePath = None
    molecule: Molecule | None = Field(None, description="Default: detected from the files.")
    filter: Filter = Filter()
    accounting: Accounting = Accounting()
    threads: Threads = 0

    @property
    def inputs(self) -> list[Path | None]:
        return [self.reference, self.filter.region_bed]


class SummedSample(Labelling):
    files: ReadFiles
    sample: str = Field(description="The sample's name, which all its shards share.")

    @property
    def inputs(self) -> list[Path | None]:
        return [*input_files(self.files), self.read_labels]


class Sums(ScanCounts, Document):
    """Describes a folder that holds one file of sums for each label."""

    FORMAT: ClassVar[str] = "lamprey sums"

    sample: str
    labels: tuple[str, ...]
    # Sorted. The files number them in this order.
    references: tuple[str, ...]
    chemistry: Chemistry
    basecallers: tuple[str, ...]
    # The POD5s' ids of their runs.
    acquisitions: tuple[str, ...]
    max_failure_fraction: float
    warnings: tuple[str, ...]
    # Enough to tell whether another sample has the same reads.
    lowest_keys: tuple[int, ...] = added(())
    spared: SparedReads = added(SparedReads(spared_share=0))


def label_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.sums"


class TallyCommand(Command):
    """
    lamprey tally --pod5 wt.pod5 --bam wt.bam --sample wt --label wt \\
        --reference ref.fa --out sums/wt
    """

    summed: SummedSample
    summing: SumOptions
    spared: SparedReads
    out: UserPath = Field(description="The folder to write, for `scan --sums`.")

    def run(self) -> None:
        refuse_overwrite([self.out], [*self.summed.inputs, *self.summing.inputs])
        with whole_folder(self.out, SUMS_FILE) as folder:
            write_sums(self.summed, self.summing, self.spared, folder)


def write_sums(
    sample: SummedSample, options: SumOptions, spared: SparedReads, folder: Path
) -> Sums:
    """Reads a sample, and writes its sums into `folder`. Its yield is not judged here."""
    if not (sample.label or sample.read_labels):
        raise LampreyError("give either --label or --read-labels")
    by_read = read_labels(sample.read_labels)
    labels = {name: at for at, name in enumerate(sorted(set(by_read.values())) or [sample.label])}
    scope = ReadSelection(options.filter, options.reference, by_read, spared=spared, run=sample.run)
    extraction = _start(sample.files, options, scope, folder)
    numbers = {name: at for at, name in enumerate(sorted(extraction.references))}
    tally = native.Tally(
        [(read, labels[label]) for read, label in by_read.items()],
        [numbers[name] for name in extraction.references],
        folder,
    )
    bases, keys = 0, lowest_keys((), ())
    for (batch,) in extraction.batches():
        bases += tally.add(batch.measured)
        keys = lowest_keys(keys, batch.measured.read_keys())
    tally.write([label_file(folder, number) for number in labels.values()])
    if len(junctions := tally.junctions()):
        np.save(folder / JUNCTIONS_FILE, junctions.reshape(-1, 6))
    origin, fates = extraction.origin(), extraction.fates()[0]
    sums = Sums(
        sample=sample.sample,
        labels=tuple(labels),
        references=tuple(numbers),
        chemistry=origin.chemistry,
        basecallers=origin.basecallers,
        acquisitions=extraction.reads.acquisitions,
        records=fates.records,
        chunks=bases,
        fates=fates.fates,
        max_failure_fraction=options.accounting.max_failure_fraction,
        warnings=warnings_so_far(),
        lowest_keys=keys,
        spared=spared,
    )
    log.info("%s: %s", sample.sample, Fates.total([sums]).yield_line("bases"))
    sums.save(folder / SUMS_FILE)
    return sums


def _start(files: ReadFiles, options: SumOptions, scope: ReadSelection, folder: Path) -> Extraction:
    reads = OpenReads(files, folder, options.threads, options.reference)
    spec = ChunkSettings().resolve(chemistry_of(reads, options.molecule).molecule, None)
    listing = folder / READ_FATES_FILE if options.accounting.read_fates else None
    recipe = ChunkRecipe(spec, sites=None, fate_listing=listing, scans=True)
    return Extraction(Request(reads, [recipe], scope))
