"""What the report shows of a run's scans."""

from collections.abc import Mapping
from dataclasses import dataclass

from lamprey.report.overview import strongest_scans
from lamprey.report.scan_plots import region_plot, tracks_plot
from lamprey.scan.regions import FinishedScan

# Of peaks with a picture: in one scan, and on the whole page.
PEAKS_PER_SCAN, PEAKS_IN_ALL = 8, 12


@dataclass(frozen=True)
class ScanPlots:
    tracks: str
    peaks: tuple[str, ...]


def plot_scans(scans: Mapping[str, FinishedScan]) -> dict[str, ScanPlots]:
    plots, chosen = {}, strongest_scans(scans)
    for name, scan in chosen.items():
        record = scan.record
        peaks = record.top_peaks[: min(PEAKS_PER_SCAN, PEAKS_IN_ALL // len(chosen))]
        plots[name] = ScanPlots(
            tracks_plot({reference: scan.track(reference) for reference in record.top_references}),
            tuple(region_plot(scan.around(peak), list(record.classes)) for peak in peaks),
        )
    return plots
