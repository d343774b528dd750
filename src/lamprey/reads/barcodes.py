"""Samples that share a barcoded run, whose BAM is demultiplexed once for all of them."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lamprey.common.outputs import scratch_folder
from lamprey.samples.paths import has_cram
from lamprey.samples.sheet import Sample
from lamprey.settings.base import shortest


@dataclass(frozen=True)
class BarcodedRun:
    """The inputs of one `lamprey demux`, which writes a BAM for every barcode of the run."""

    bam: tuple[Path, ...]
    moves_bam: tuple[Path, ...]
    barcode_table: Path | None
    # Only for CRAMs.
    reference: Path | None

    @property
    def name(self) -> str:
        """Returns the name of its folder of BAMs."""
        stem = re.sub(r"[^A-Za-z0-9_]", "_", self.bam[0].stem)[:40]
        paths = [self.bam, self.moves_bam, [self.barcode_table], [self.reference]]
        spelt = ascii([list(map(str, group)) for group in paths])
        return f"{stem}-{hashlib.sha256(spelt.encode()).hexdigest()[:8]}"


def cram_reference(sample: Sample, reference: Path | None = None) -> Path | None:
    """Returns the FASTA that decodes the sample's CRAMs, if it has any: its own, or `reference`."""
    return (sample.reference or reference) if has_cram(sample.bam + sample.moves_bam) else None


def runs_of(sample: Sample, reference: Path | None = None) -> list[BarcodedRun]:
    """Returns the run of each of the sample's barcodes."""
    return [_run(part, reference) for part in sample.per_barcode if part.barcode]


def _run(part: Sample, reference: Path | None) -> BarcodedRun:
    table, fasta = part.barcode_table, cram_reference(part, reference)
    bam, moves_bam = (tuple(map(shortest, paths)) for paths in (part.bam, part.moves_bam))
    return BarcodedRun(bam, moves_bam, table and shortest(table), fasta and shortest(fasta))


def with_own_bams(sample: Sample, folders: Sequence[Path]) -> Sample:
    """Returns the sample with demux's folders in place of its BAMs, one for each of `runs_of`."""
    if not folders:
        return sample
    parts = tuple(
        with_own_bams(part, [at]) for part, at in zip(sample.parts, folders, strict=False)
    )
    bam = tuple(dict.fromkeys(folders))
    return replace(sample, bam=bam, moves_bam=(), barcode_table=None, parts=parts)


@contextmanager
def demultiplexed(
    samples: Sequence[Sample],
    reference: Path | None,
    beside: Path,
    skips_bad: bool,
    threads: int,
    demuxed: Sequence[Path] = (),
) -> Iterator[list[Sample]]:
    """Yields the samples with their barcodes' own BAMs, so that each run is read only once.

    A run that is not among the `demuxed` folders is demultiplexed `beside` an output, for as long
    as the block lasts.
    """
    folders = {folder.name: folder for folder in demuxed}
    with scratch_folder(beside, "barcodes") as scratch:

        def folder_of(run: BarcodedRun) -> Path:
            if run.name not in folders:
                folders[run.name] = scratch / run.name
                _demultiplex(run, folders[run.name], skips_bad, threads)
            return folders[run.name]

        yield [with_own_bams(s, [folder_of(run) for run in runs_of(s, reference)]) for s in samples]


def _demultiplex(run: BarcodedRun, out: Path, skips_bad: bool, threads: int) -> None:
    # The workflow plans without loading the extension.
    from lamprey.reads.files import Alignments
    from lamprey.reads.subset import write_barcodes

    files = Alignments(run.bam, run.moves_bam, run.reference, barcode_table=run.barcode_table)
    write_barcodes(files, out, skips_bad, threads)
