"""Reads a barcoded run's records once, and writes a BAM for each barcode."""

import json
from pathlib import Path

from lamprey.common.extension import native
from lamprey.common.outputs import whole_folder
from lamprey.common.progress import log, warn
from lamprey.reads.alignments import BARCODES_FILE, Alignments, BarcodeIndex


def write_barcodes(run: Alignments, out: Path, skips_bad: bool, threads: int) -> None:
    with whole_folder(out, BARCODES_FILE) as folder:
        opened, _, problems = run.opened(folder, skips_bad)
        warn([f"skipped {problem}" for problem in problems])
        parts = json.loads(native.demux_bam(opened.all_records(folder, threads), folder))
        index = BarcodeIndex(source=run.bam[0], barcodes=parts)
        index.save(folder / BARCODES_FILE)
    counts = (f"{name} {part.records:,}" for name, part in index.barcodes.items())
    log.info("records of each barcode: %s", ", ".join(counts))
