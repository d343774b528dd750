"""Reads parts of a finished scan back, for pictures."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from lamprey.errors import LampreyError
from lamprey.scan.record import Peak, ScanRecord
from lamprey.settings.base import nearest
from lamprey.settings.scan import PROFILES_FILE, RECORD_FILE

# Far enough to show the motor's echo.
AROUND_PEAK = 15
MOST_DRAWN = 5_000
LAST_POSITION = 2**31


@dataclass(frozen=True)
class FinishedScan:
    folder: Path
    record: ScanRecord

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, ScanRecord.load(folder / RECORD_FILE))

    def track(self, reference: str) -> pd.DataFrame:
        """Returns the effect along one reference, and which positions are peaks."""
        columns = ["position", "effect", "p_value", "is_summit"]
        return self._rows(reference, range(LAST_POSITION), columns)

    def around(self, peak: Peak) -> pd.DataFrame:
        span = range(peak.position - AROUND_PEAK, peak.position + AROUND_PEAK + 1)
        rows = self._rows(peak.reference, span)
        return rows[rows["strand"] == peak.strand]

    def region(self, text: str, strand: str | None) -> pd.DataFrame:
        """Returns the rows of NAME or NAME:FIRST-LAST, by default where the effect is larger."""
        reference, span = _parse(text)
        places = self._rows(reference, span, ["strand", "effect", "p_value", "is_summit"])
        if strand is None and len(places):
            strand = places["strand"].iloc[places["effect"].argmax()]
        count = (places["strand"] == strand).sum()
        if not count:
            raise LampreyError(f"{self.folder}: {self._why_empty(text, reference, strand)}")
        if count > MOST_DRAWN:
            raise LampreyError(
                f"{text}: {count:,} positions are over the limit of {MOST_DRAWN:,} for one "
                "picture; give a region as NAME:FIRST-LAST"
            )
        rows = self._rows(reference, span)
        return rows[rows["strand"] == strand]

    def _rows(self, reference: str, span: range, columns: list[str] | None = None) -> pd.DataFrame:
        wanted = [
            ("reference", "==", reference),
            ("position", ">=", span.start),
            ("position", "<", span.stop),
        ]
        rows = pd.read_parquet(self.folder / PROFILES_FILE, columns=columns, filters=wanted)
        is_significant = rows["p_value"] <= self.record.largest_significant_p
        return rows.assign(is_peak=rows["is_summit"] & is_significant)

    def _why_empty(self, text: str, reference: str, strand: str | None) -> str:
        tested = self.track(reference)["position"]
        if tested.empty:
            hint = nearest(reference, self.record.top_references)
            return f"no position of {reference} was tested; {hint}"
        where = f"{text} on strand {strand}" if strand else text
        return (
            f"no position of {where} had enough reads; those of {reference} that had lie "
            f"between {tested.min() + 1} and {tested.max() + 1}"
        )


def _parse(text: str) -> tuple[str, range]:
    """Returns a region's reference, and its positions from 0."""
    found = re.fullmatch(r"(.+):\s*(\d[\d,]{0,14})\s*[-–]\s*(\d[\d,]{0,14})", text.strip())
    if not found:
        return text.strip(), range(LAST_POSITION)
    first, last = (int(number.replace(",", "")) for number in found.groups()[1:])
    if last < first:
        raise LampreyError(f"{text}: it ends before it starts; write NAME:FIRST-LAST")
    return found[1], range(first - 1, last)
