"""Runs scans, and reads what they wrote."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lamprey.scan.record import ScanRecord
from support.commands import lamprey


@dataclass(frozen=True)
class Scanned:
    folder: Path

    @property
    def positions(self):
        return pd.read_csv(self.folder / "positions.tsv.gz", sep="\t")

    @property
    def peaks(self):
        return pd.read_csv(self.folder / "peaks.tsv", sep="\t")

    @property
    def record(self):
        return ScanRecord.load(self.folder / "scan.json")

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}


def row(folder, sample, label, **more):
    """A row of the sheet, for a sample whose two files are named after it."""
    files = {kind: folder / f"{sample}.{kind}" for kind in ("pod5", "bam")}
    return {"sample": sample, "label": label} | files | more


def scan(folder, rows, *flags):
    folder.mkdir(exist_ok=True)
    pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    lamprey("scan", "--samples", folder / "samples.tsv", *flags, "--out", folder / "scan")
    return Scanned(folder / "scan")
