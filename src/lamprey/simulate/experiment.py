"""Writes every file of a simulated experiment, as a sequencer, basecaller and aligner would."""

from array import array
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice, product
from pathlib import Path
from typing import ClassVar, TextIO

import numpy as np
import pod5
import pysam
from numpy.random import default_rng
from pydantic import Field

from lamprey.common.messages import log, progress
from lamprey.common.outputs import keep, list_files, unlisted, whole_file, write_text
from lamprey.errors import LampreyError
from lamprey.settings.base import Seed, UserPath
from lamprey.settings.document import Document
from lamprey.settings.flags import Command
from lamprey.simulate import design, pore
from lamprey.simulate.design import (
    MOTIF,
    OFFSET,
    SHEET_FILE,
    UNCLASSIFIED,
    SimulatedSample,
    Simulation,
    depth_of,
    samples_of,
)
from lamprey.simulate.pore import SAMPLE_RATE
from lamprey.simulate.reads import SimulatedRead, simulate_run

BASECALL_MODEL = "rna004_130bps_simulated"
BARCODE_KIT = "SQK-SIMULATED"
CALIBRATION = pod5.Calibration(offset=-240.0, scale=0.1462)
READS_PER_WRITE = 1000
CHANNELS = 512


class SimulateCommand(Command):
    """lamprey simulate --reads 500 --out simulated
    lamprey simulate --amino-acids 20 --reads 300 --mischarging tRNA-Pro-TGG:Ala:0.5 --out simulated
    """

    simulation: Simulation
    seed: Seed = 1
    out: UserPath = Field(description="The folder for the POD5 and BAM files and their tables.")

    def run(self) -> None:
        write_experiment(self.simulation, self.seed, self.out)
        depths = [depth_of(sample, self.simulation) for sample in samples_of(self.simulation)]
        samples = f"{sum(depths):,} reads in {len(depths)} samples"
        log.info("%s: %s; the site is %s offset %d", self.out / SHEET_FILE, samples, MOTIF, OFFSET)


def write_run(
    samples: Sequence[SimulatedSample],
    reads: Iterator[SimulatedRead],
    folder: Path,
    settings: Simulation | None = None,
) -> None:
    """Writes a POD5 in the order of sequencing, and a BAM that is sorted by position."""
    pod5_path, bam_path = folder / samples[0].pod5, folder / samples[0].bam
    run, header, records = _run_info(samples[0].run), _header(samples, settings or Simulation()), []
    with whole_file(pod5_path) as partial, pod5.Writer(partial, "lamprey simulate") as writer:
        numbered = enumerate(reads)
        while batch := list(islice(numbered, READS_PER_WRITE)):
            writer.add_reads([_pod5_read(read, number, run) for number, read in batch])
            records += [record for _, read in batch for record in _records(read, header)]
    records.sort(
        key=lambda record: (record.is_unmapped, record.reference_id, record.reference_start)
    )
    with (
        whole_file(bam_path) as partial,
        pysam.AlignmentFile(str(partial), "wb", header=header) as bam,
    ):
        for record in records:
            bam.write(record)


def _run_info(name: str) -> pod5.RunInfo:
    started = datetime(2025, 1, 1, tzinfo=UTC)
    return pod5.RunInfo(
        acquisition_id=name,
        acquisition_start_time=started,
        adc_max=2047,
        adc_min=0,
        context_tags={"experiment_type": "rna"},
        experiment_name="simulated",
        flow_cell_id=name,
        flow_cell_product_code="FLO-MIN004RA",
        protocol_name="simulated",
        protocol_run_id=name,
        protocol_start_time=started,
        sample_id=name,
        sample_rate=SAMPLE_RATE,
        sequencing_kit="sqk-rna004",
        sequencer_position="simulated",
        sequencer_position_type="simulated",
        software="lamprey simulate",
        system_name="simulated",
        system_type="simulated",
        tracking_id={},
    )


def _pod5_read(read: SimulatedRead, number: int, run: pod5.RunInfo) -> pod5.Read:
    return pod5.Read(
        read_id=read.read_id,
        pore=pod5.Pore(channel=1 + number % CHANNELS, well=1, pore_type="not_set"),
        calibration=CALIBRATION,
        read_number=number,
        start_sample=number * SAMPLE_RATE,
        median_before=200.0,
        end_reason=pod5.EndReason(pod5.EndReasonEnum.SIGNAL_POSITIVE, forced=False),
        run_info=run,
        signal=np.rint(read.picoamps / CALIBRATION.scale - CALIBRATION.offset).astype(np.int16),
    )


def _barcode(sample: SimulatedSample) -> str:
    """Returns the barcode as Dorado names it, or nothing where Dorado would find none."""
    return "" if sample.barcode in ("", UNCLASSIFIED) else f"{BARCODE_KIT}_{sample.barcode}"


def _read_group(sample: SimulatedSample) -> str:
    return "_".join(filter(None, [sample.run, BASECALL_MODEL, _barcode(sample)]))


def _header(samples: Sequence[SimulatedSample], settings: Simulation) -> pysam.AlignmentHeader:
    groups = [
        {"ID": _read_group(sample), "DS": f"basecall_model={BASECALL_MODEL} runid={sample.run}"}
        for sample in samples
    ]
    return pysam.AlignmentHeader.from_dict(
        {
            "HD": {"VN": "1.6", "SO": "coordinate"},
            "SQ": [{"SN": n, "LN": len(m.bases)} for n, m in pore.molecules(settings).items()],
            "RG": groups,
            "PG": [{"ID": "simulate", "PN": "lamprey"}],
        }
    )


def _records(read: SimulatedRead, header: pysam.AlignmentHeader) -> Iterator[pysam.AlignedSegment]:
    call, record = read.basecall, _placed(read, header)
    record.query_sequence = call.sequence
    record.query_qualities = array("B", call.qualities)
    record.set_tag("RG", _read_group(read.sample))
    record.set_tag("ts", read.trimmed)
    record.set_tag("ns", len(read.picoamps))
    record.set_tag("mv", array("b", call.moves))
    if record.is_mapped:
        record.set_tag("NM", call.edits)
        record.set_tag("MD", call.md)
    yield _with_barcode(record, read)
    if read.alignment == "ambiguous":
        secondary = _placed(read, header)
        secondary.is_secondary = True
        secondary.reference_id = (secondary.reference_id + 1) % header.nreferences
        yield _with_barcode(secondary, read)


def _with_barcode(record: pysam.AlignedSegment, read: SimulatedRead) -> pysam.AlignedSegment:
    if barcode := _barcode(read.sample):
        record.set_tag("BC", barcode)
    return record


def _placed(read: SimulatedRead, header: pysam.AlignmentHeader) -> pysam.AlignedSegment:
    record = pysam.AlignedSegment(header)
    record.query_name = str(read.read_id)
    record.is_unmapped = read.alignment == "unmapped"
    if record.is_mapped:
        record.reference_name = read.aligned_to
        record.reference_start = read.start
        record.cigarstring = read.basecall.cigar
        record.mapping_quality = 0 if read.alignment in ("ambiguous", "tied") else 60
    return record


class SimulationRecord(Document):
    """Marks a folder's files as simulated, and so as safe to replace."""

    FORMAT: ClassVar[str] = "lamprey simulation"

    settings: Simulation
    seed: int


def write_experiment(settings: Simulation, seed: int, folder: Path) -> None:
    """Writes every simulated file. Other files in the folder are left alone."""
    runs, earlier = _runs(settings), _earlier_files(folder)
    for name in design.files_of(settings):
        if name not in earlier and (folder / name).exists():
            raise LampreyError(
                f"{folder / name}: exists and was not simulated; choose another folder"
            )
    keep(unlisted(folder, filter(Path.exists, (folder / name for name in earlier))), folder)
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    SimulationRecord(settings=settings, seed=seed).save(folder / design.RECORD_FILE)
    with (
        whole_file(folder / design.TRUE_READS_FILE) as partial,
        partial.open("w") as listing,
        progress("simulating runs", len(runs)) as report,
    ):
        listing.write("sample\tread_id\tlabel\treference\talignment\n")
        for number, samples in enumerate(runs):
            reads = simulate_run(samples, settings, default_rng([seed, number, 1]))
            write_run(samples, _listed(reads, listing), folder, settings)
            report(number + 1)
    write_text(folder / design.REFERENCE_FILE, _fasta(settings))
    write_text(folder / design.LEVELS_FILE, _level_table())
    write_text(folder / design.TRUE_CHARGING_FILE, _charging_table(settings))
    write_text(folder / design.SHEET_FILE, design.sheet_text(settings))
    list_files(folder, (folder / name for name in design.files_of(settings)))


def _runs(settings: Simulation) -> list[tuple[design.SimulatedSample, ...]]:
    """Returns each run's samples. A barcoded run also has reads of no sample."""
    samples = design.samples_of(settings)
    stray = design.SimulatedSample(design.UNCLASSIFIED, "", barcode=design.UNCLASSIFIED)
    return [(*samples, stray)] if settings.barcoded else [(sample,) for sample in samples]


def _earlier_files(folder: Path) -> tuple[str, ...]:
    """Returns the files that an earlier simulation wrote there."""
    record = folder / design.RECORD_FILE
    return design.files_of(SimulationRecord.load(record).settings) if record.exists() else ()


def _listed(reads: Iterator[SimulatedRead], out: TextIO) -> Iterator[SimulatedRead]:
    for read in reads:
        cells = read.sample.name, read.read_id, read.label, read.reference, read.alignment
        print(*cells, sep="\t", file=out)
        yield read


def _fasta(settings: Simulation) -> str:
    molecules = pore.molecules(settings).items()
    return "".join(f">{name}\n{pore.to_text(each.bases)}\n" for name, each in molecules)


def _level_table() -> str:
    levels = zip(product(pore.LETTERS, repeat=pore.K), pore.kmer_levels(), strict=True)
    return "".join(f"{''.join(kmer)}\t{level:.4f}\n" for kmer, level in levels)


def _charging_table(settings: Simulation) -> str:
    columns = ["amino_acid", "charged_fraction"]
    columns += ["starved_fraction"] if settings.replicates else []
    columns += ["mischarged_with", "mischarged_share"] if settings.amino_acids else []
    rows = [[t.name, *(str(getattr(t, c)) for c in columns)] for t in design.trnas_of(settings)]
    return "".join("\t".join(cells) + "\n" for cells in [["reference", *columns], *rows])
