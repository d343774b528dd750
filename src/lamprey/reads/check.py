"""Tries a sample's first reads, so that a mistake shows before any job is queued."""

import tempfile
from pathlib import Path
from typing import ClassVar

from lamprey.progress import warn
from lamprey.reads.chemistry import Chemistry, known_faults
from lamprey.reads.extraction import Extraction, Scope
from lamprey.reads.fates import MEANING, Fates
from lamprey.reads.pairing import Profiles
from lamprey.reads.prepare import Cutting
from lamprey.storage import Document

RECORDS = 2_000
# Failures among fewer attempted reads than this only warn, unless they are the whole file.
ENOUGH_ATTEMPTS = 100
LOW_SHARE = 0.1


class Check(Document):
    FORMAT: ClassVar[str] = "lamprey check"

    chemistry: Chemistry
    kits: tuple[str, ...]
    basecallers: tuple[str, ...]
    pod5_files: int
    pod5_reads: int
    records: int
    id_overlap: float
    expected_yield: float
    sequence_fit: float | None
    table_fit: float | None
    warnings: tuple[str, ...]

    def describe(self) -> str:
        fits = {"sequence": self.sequence_fit, "level table": self.table_fit}
        shown = [f"r = {fit:.2f} to the {to}" for to, fit in fits.items() if fit is not None]
        return "\n".join(
            [
                f"molecule:       {self.chemistry}",
                f"kit:            {', '.join(self.kits)}",
                f"basecaller:     {', '.join(self.basecallers) or 'not stated'}",
                f"POD5:           {self.pod5_reads:,} reads in {self.pod5_files:,} file(s)",
                f"id overlap:     {self.id_overlap:.0%} of the selected records are in the POD5",
                f"expected yield: {self.expected_yield:.0%} of the first {self.records:,} records",
                f"signal fit:     {', '.join(shown) or 'no read to test'}",
            ]
        )


def check_sample(cutting: Cutting) -> Check:
    reads, recipe = cutting.open(Path(tempfile.gettempdir()))
    bam, table = cutting.files.bam[0], recipe.spec.levels
    scope = Scope(cutting.filter, cutting.reference, max_records=RECORDS)
    extraction = Extraction(reads, [recipe], scope)
    profiles = Profiles.of(extraction.profiles())
    fates = _expected_fates(extraction)
    limit = cutting.accounting.max_failure_fraction
    warnings = known_faults(reads.header, recipe.spec.molecule)
    if fates.records < RECORDS:
        warnings += fates.judge(bam, cutting.sites.describe(), limit)
    elif fates.attempted >= ENOUGH_ATTEMPTS and fates.failed == fates.attempted:
        fates.require_few_failures(bam, limit)
    warnings += profiles.judge(table, bam, recipe.has_untried_table) + _low_yield(fates, bam)
    selected = fates.attempted + fates.fates["missing_from_pod5"]
    return Check(
        chemistry=reads.chemistry(recipe.spec.molecule),
        kits=tuple(sorted({run["sequencing_kit"].upper() for run in reads.runs})),
        basecallers=tuple(sorted(extraction.basecallers)),
        pod5_files=len(reads.pod5),
        pod5_reads=reads.index.read_count(),
        records=fates.records,
        id_overlap=fates.attempted / max(selected, 1),
        expected_yield=fates.chunks / max(fates.records, 1),
        sequence_fit=profiles.sequence_fit() if len(profiles) else None,
        table_fit=profiles.table_fit(table)[1] if table and len(profiles) else None,
        warnings=reads.warnings + warn(warnings),
    )


def _expected_fates(extraction: Extraction) -> Fates:
    """Counts the reads that were planned but not cut as extracted, with one chunk each."""
    fates = extraction.fates()[0]
    extracted = fates.fates["extracted"] + fates.records - sum(fates.fates.values())
    counts = fates.fates | {"extracted": extracted}
    return Fates(records=fates.records, chunks=extracted, fates=counts)


def _low_yield(fates: Fates, bam: Path) -> list[str]:
    if fates.chunks >= LOW_SHARE * fates.records and fates.failed <= fates.chunks:
        return []
    lost = {name: count for name, count in fates.fates.items() if name != "extracted"}
    name = max(lost, key=lost.__getitem__)
    return [
        f"{bam}: only {fates.chunks:,} of the first {fates.records:,} records give a chunk; "
        f"{lost[name]:,} are {name}: {MEANING[name]}"
    ]
