"""Tries a sample's first reads, so that a mistake shows before any job is queued."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from lamprey.common.messages import counted, warn
from lamprey.common.outputs import refuse_overwrite
from lamprey.corpus.fates import MEANING, Fates, meaning_of
from lamprey.corpus.manifest import Chemistry
from lamprey.reads.chemistry import basecall_programs
from lamprey.reads.extraction import Extraction
from lamprey.reads.options import PrepareOptions
from lamprey.reads.pairing import Profiles
from lamprey.reads.request import ReadSelection, Request
from lamprey.samples.per_read import read_labels
from lamprey.settings.base import UserPath, added
from lamprey.settings.calls import ModCodes, refuse_misplaced, site_bases, suits
from lamprey.settings.chunks import KMER_FLANK, UNKNOWN_BASE
from lamprey.settings.document import Document
from lamprey.settings.flags import Command
from lamprey.settings.reads import Sites

RECORDS = 2_000
# The start of a file stops a job only if this many of its reads fail, and hardly any succeed.
ENOUGH_FAILURES = 100
# A larger FASTA is read only as far as these records need.
QUICK_FASTA_BYTES = 50_000_000
LOW_SHARE = 0.1


def _first_site_bases(extraction: Extraction) -> set[str]:
    """Returns the bases at the sites of the first batch of chunks."""
    for (batch,) in extraction.batches():
        if codes := set(batch.chunks.kmer[:, KMER_FLANK].tolist()) - {UNKNOWN_BASE}:
            return {"ACGT"[code] for code in codes}
    return set()


def _judge_mod_codes(mod_codes: Mapping[str, str], bases: set[str], sites: Sites) -> None:
    """Stops on a code that suits none of the bases, and warns of a base that suits no code."""
    place = f"the sites ({sites.describe()})"
    remedy = "check the offset or the positions, which count from 0, and the strands"
    if sites.bed:
        remedy += " (a scan's peak can lie a base or two from the modified base)"
    refuse_misplaced(mod_codes, bases, place, remedy)
    bare = [base for base in sorted(bases) if not any(suits(c, base) for c in mod_codes.values())]
    if bare:
        problem = f"some of {place} are at {' or '.join(bare)}, which none of mod_codes suits"
        warn("base_without_code", f"{problem}; {remedy}")


class Check(Document):
    FORMAT: ClassVar[str] = "lamprey check"

    chemistry: Chemistry
    kits: tuple[str, ...]
    basecallers: tuple[str, ...]
    programs: tuple[str, ...] = ()
    pod5_files: int
    pod5_reads: int
    records: int
    id_overlap: float
    expected_yield: float
    sequence_fit: float | None
    table_fit: float | None
    # The records that give no chunk, by fate.
    lost: dict[str, int] = added({})
    # Only in the files of earlier releases.
    warnings: tuple[str, ...] | None = added(None)

    def describe(self) -> str:
        fits = {"sequence": self.sequence_fit, "level table": self.table_fit}
        shown = [f"r = {fit:.2f} to the {to}" for to, fit in fits.items() if fit is not None]
        basecallers = dict.fromkeys(self.programs + self.basecallers)
        files = counted(self.pod5_files, "file")
        return "\n".join(
            [
                f"molecule:       {self.chemistry}",
                f"kit:            {', '.join(self.kits)}",
                f"basecaller:     {', '.join(basecallers) or 'not stated'}",
                f"POD5:           {counted(self.pod5_reads, 'read')} in {files}",
                f"id overlap:     {self.id_overlap:.0%} of the selected records are in the POD5",
                f"expected yield: {self.expected_yield:.0%} of the first {self.records:,} records",
                *(f"{'':16}{n:,} {fate}: {meaning_of(fate)}" for fate, n in self.lost.items()),
                f"signal fit:     {', '.join(shown) or 'no read to test'}",
            ]
        )


class CheckCommand(Command):
    """lamprey check --pod5 wt.pod5 --bam wt.bam --motif GTTCGA --offset 2"""

    cutting: PrepareOptions
    read_labels: UserPath | None = Field(None, description="Table of read_id and label.")
    mod_codes: ModCodes = Field({}, description="Each class's code, to hold against the sites.")
    for_scan: bool = Field(False, description="Stop if the reads would not do for a scan.")
    out: UserPath | None = Field(None, description="Also write the findings as JSON.")

    def run(self) -> None:
        refuse_overwrite([self.out], [*self.cutting.inputs, self.read_labels])
        scratch = self.out.parent if self.out else Path(tempfile.gettempdir())
        check = check_sample(self, scratch)
        print(check.describe())
        if self.out:
            check.save(self.out)


def check_sample(command: CheckCommand, scratch: Path) -> Check:
    """Tries a sample's first records.

    Without sites, every read that can be cut at all counts toward the yield.
    """
    options, codes = command.cutting, command.mod_codes
    reads, recipe = options.open(scratch)
    recipe = replace(recipe, sites=None) if options.sites.is_empty else recipe
    bam, table, reference = reads.files.bam[0], recipe.spec.levels, options.reference
    scope = ReadSelection(options.filter, reference, read_labels(command.read_labels), RECORDS)
    extraction = Extraction(Request(reads, [recipe], scope))
    profiles = Profiles.of(extraction.excerpts())
    if reference and reference.stat().st_size < QUICK_FASTA_BYTES:
        # This reads the rest of the FASTA, and stops if that is damaged.
        extraction.origin()
    extraction.warn_of_faults()
    fates = _expected_fates(extraction)
    if command.for_scan:
        fates.require_alignments(bam)
    if lacking := extraction.fates()[0].fates["no_qualities"]:
        warn("no_qualities", f"{bam}: in {lacking:,} records, {MEANING['no_qualities']}")
    if codes and recipe.sites:
        bases = site_bases(recipe.sites.motifs)
        bases = bases or _first_site_bases(Extraction(Request(reads, [recipe], scope)))
        _judge_mod_codes(codes, bases, recipe.sites)
    _judge_yield(fates, options, bam)
    profiles.judge(table, bam, recipe.has_untried_table)
    selected = fates.attempted + fates.fates["missing_from_pod5"]
    return Check(
        chemistry=reads.chemistry(recipe.spec.molecule),
        kits=tuple(sorted({run["sequencing_kit"].upper() for run in reads.runs})),
        basecallers=tuple(sorted(extraction.basecallers)),
        programs=tuple(basecall_programs(reads.header)),
        pod5_files=len(reads.pod5),
        pod5_reads=reads.index.read_count(),
        records=fates.records,
        id_overlap=fates.attempted / max(selected, 1),
        expected_yield=fates.chunks / max(fates.records, 1),
        lost={fate: n for fate, n in fates.fates.items() if n and fate != "extracted"},
        sequence_fit=profiles.sequence_fit() if len(profiles) else None,
        table_fit=profiles.table_fit(table)[1] if table and len(profiles) else None,
    )


def _expected_fates(extraction: Extraction) -> Fates:
    """Counts the reads that were planned but not cut as extracted, with one chunk each.

    So are reads without qualities, as it is not known here whether a model will need those.
    """
    fates = extraction.fates()[0]
    counts = fates.fates | {"no_qualities": 0}
    extracted = counts["extracted"] + fates.records - sum(counts.values())
    counts["extracted"] = extracted
    return Fates(records=fates.records, chunks=extracted, fates=counts)


def _judge_yield(fates: Fates, options: PrepareOptions, bam: Path) -> None:
    limit = options.accounting.max_failure_fraction
    if fates.records < RECORDS:
        # That was the whole sample.
        fates.judge(bam, options.sites.describe(), limit)
        if fates.failed > fates.chunks:
            # `judge` has warned of it.
            return
    elif fates.failed >= ENOUGH_FAILURES and fates.chunks < LOW_SHARE * fates.failed:
        fates.require_few_failures(bam, limit)
    if fates.chunks < LOW_SHARE * fates.records or fates.failed > fates.chunks:
        lost = {name: count for name, count in fates.fates.items() if name != "extracted"}
        name = max(lost, key=lost.__getitem__)
        warn(
            "low_yield",
            f"{bam}: only {fates.chunks:,} of the first {fates.records:,} records give a chunk; "
            f"{lost[name]:,} are {name}: {MEANING[name]}",
        )
