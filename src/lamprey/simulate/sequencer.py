"""Writes simulated reads as a sequencer, a basecaller and an aligner would."""

from array import array
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np
import pod5
import pysam

from lamprey.common.outputs import whole_file
from lamprey.simulate.design import UNCLASSIFIED, SimulatedSample
from lamprey.simulate.pore import SAMPLE_RATE, references
from lamprey.simulate.reads import SimulatedRead

BASECALL_MODEL = "rna004_130bps_simulated"
BARCODE_KIT = "SQK-SIMULATED"
CALIBRATION = pod5.Calibration(offset=-240.0, scale=0.1462)
READS_PER_WRITE = 1000
CHANNELS = 512


def write_run(
    samples: Sequence[SimulatedSample], reads: Iterator[SimulatedRead], folder: Path
) -> None:
    """Writes a POD5 in the order of sequencing, and a BAM that is sorted by position."""
    pod5_path, bam_path = folder / samples[0].pod5, folder / samples[0].bam
    run, header, records = _run_info(samples[0].run), _header(samples), []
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


def _header(samples: Sequence[SimulatedSample]) -> pysam.AlignmentHeader:
    groups = [
        {"ID": _read_group(sample), "DS": f"basecall_model={BASECALL_MODEL} runid={sample.run}"}
        for sample in samples
    ]
    return pysam.AlignmentHeader.from_dict(
        {
            "HD": {"VN": "1.6", "SO": "coordinate"},
            "SQ": [{"SN": trna, "LN": len(bases)} for trna, bases in references().items()],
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
        record.reference_name = read.reference
        record.reference_start = read.start
        record.cigarstring = read.basecall.cigar
        record.mapping_quality = 0 if read.alignment == "ambiguous" else 60
    return record
