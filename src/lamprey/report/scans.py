"""What the report shows of a run's scans."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from pydantic import Field

from lamprey.common.arrays import Array
from lamprey.common.outputs import whole_file
from lamprey.errors import LampreyError
from lamprey.model.error_rates import SiteRates
from lamprey.report.drawing import COLOURS, GREY, PALE, WIDTH, legend, picture, shortened, styled
from lamprey.report.results import Results, Section
from lamprey.scan.record import ScanRecord
from lamprey.scan.regions import FinishedScan
from lamprey.settings.base import UserPath
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.settings.scan import BED_FILE

MOST_TRACK_BARS, MOST_LETTERS = 1_500, 130
PEAK_COLOUR = COLOURS[1]
# In inches.
TRACK_HEIGHT, REGION_HEIGHT = 1.45, 4.8

# Of peaks with a picture: in one scan, and on the whole page.
PEAKS_PER_SCAN, PEAKS_IN_ALL = 8, 12
MOST_PLOTTED, MOST_FINDINGS = 6, 2
BY_SITE = (
    " The modified share of the labelled reads was estimated at each peak with a binormal mixture "
    "of their held-out scores, and fractions were corrected for it."
)
FORMATS = (".png", ".pdf", ".svg")


@picture
def tracks_plot(tracks: Mapping[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(WIDTH, TRACK_HEIGHT * len(tracks) + 0.3), layout="constrained")
    panels = figure.subplots(len(tracks), sharey=True, squeeze=False)[:, 0]
    for axes, (name, rows) in zip(panels, tracks.items(), strict=True):
        _draw_effect(axes, rows)
        axes.set_title(name)
    panels[-1].set_xlabel("position, from 0")
    return figure


def _draw_effect(axes: Axes, rows: pd.DataFrame) -> None:
    """Draws the largest effect in each of many bins, and a mark on each peak."""
    first, last = rows["position"].min(), rows["position"].max()
    size = -(-(last + 1 - first) // MOST_TRACK_BARS)
    bins = (rows["position"].to_numpy() - first) // size
    largest = np.full(bins.max() + 1, np.nan)
    np.fmax.at(largest, bins, rows["effect"].to_numpy())
    edges = first - 0.5 + size * np.arange(len(largest) + 1)
    axes.stairs(largest, edges, fill=True, facecolor=GREY, edgecolor=GREY, linewidth=0.4)
    peaks = rows[rows["is_peak"]].nlargest(MOST_TRACK_BARS, "effect")
    axes.plot(peaks["position"], peaks["effect"], "v", color=PEAK_COLOUR, markersize=5)
    axes.set(ylabel="effect", xlim=edges[[0, -1]])
    axes.margins(y=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="x", style="plain")


def region_figure(rows: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Draws one strand of one reference. Bands hold the reads within one standard deviation."""
    figure = Figure(figsize=(WIDTH, REGION_HEIGHT))
    grid = {"height_ratios": (3, 2, 1.2, 1.2), "hspace": 0.18, "top": 0.88, "bottom": 0.17}
    panels = figure.subplots(4, sharex=True, gridspec_kw=grid | {"left": 0.08, "right": 0.985})
    level, dwell, errors, effect = panels
    # Positions that were not tested leave gaps.
    filled = rows.set_index("position").reindex(np.union1d(rows["position"], rows["position"] + 1))
    edges, entries = filled.index.to_numpy() - 0.5, []
    for name, colour in zip(sorted(classes), cycle(COLOURS)):
        _draw_steps(level, edges, _band(filled, "level", name), colour)
        _draw_steps(dwell, edges, np.exp(_band(filled, "dwell", name)), colour)
        errors.stairs(filled[f"errors_{name}"][:-1], edges, baseline=None, color=colour)
        reads = f"{shortened(name)} ({rows[f'coverage_{name}'].median():,.0f} reads)"
        entries.append((Line2D([], [], color=colour), reads))
    _draw_effect(effect, rows)
    _label_region(panels, rows)
    legend(figure, entries)
    return figure


def _band(rows: pd.DataFrame, measure: str, name: str) -> Array:
    mean, deviation = (rows[f"{measure}_{part}_{name}"].to_numpy()[:-1] for part in ("mean", "sd"))
    return np.array([mean - deviation, mean, mean + deviation])


def _draw_steps(axes: Axes, edges: Array, band: Array, colour: str) -> None:
    low, mean, high = band
    ends = np.column_stack([edges[:-1], edges[1:]]).ravel()
    axes.fill_between(ends, low.repeat(2), high.repeat(2), color=colour, alpha=0.15, linewidth=0)
    axes.plot(ends, mean.repeat(2), color=colour)


def _label_region(panels: Sequence[Axes], rows: pd.DataFrame) -> None:
    level, dwell, errors, effect = panels
    level.set_title(f"{rows['reference'].iloc[0]}, strand {rows['strand'].iloc[0]}", y=1.14)
    level.set_ylabel("level (SDs)")
    dwell.set_yscale("log", base=2)
    dwell.set_ylabel("dwell")
    dwell.yaxis.set_major_formatter("{x:g}×")
    dwell.yaxis.set_minor_locator(NullLocator())
    errors.set(ylabel="miscalls", ylim=(0, None))
    errors.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    effect.set_xlabel("position, from 0")
    if np.ptp(rows["position"]) > MOST_LETTERS:
        return
    above = level.get_xaxis_transform()
    for position, base, is_peak in rows[["position", "base", "is_peak"]].itertuples(index=False):
        weight = "bold" if is_peak else "normal"
        level.text(position, 1.02, base, transform=above, ha="center", fontweight=weight)
        for axes in panels if is_peak else ():
            axes.axvspan(position - 0.5, position + 0.5, color=PALE, alpha=0.4, lw=0, zorder=0)


def _plots(scan: FinishedScan, most_peaks: int) -> dict[str, object]:
    record = scan.record
    peaks = record.top_peaks[: min(PEAKS_PER_SCAN, most_peaks)]
    return {
        "tracks": tracks_plot({name: scan.track(name) for name in record.top_references}),
        "peaks": [picture(region_figure)(scan.around(p), list(record.classes)) for p in peaks],
    }


def section(results: Results) -> Section | None:
    if not results.scans:
        return None
    scans = sorted(results.scans.items(), key=lambda item: -item[1].record.peaks)[:MOST_PLOTTED]
    plots = {name: _plots(scan, PEAKS_IN_ALL // len(scans)) for name, scan in scans}
    best = scans[0][1]
    step = best.record.next_step(best.folder / BED_FILE)
    return Section(
        "scan",
        "Scan",
        {"scan_plots": plots, "purities": {n: _purities(results, n) for n in results.scans}},
        findings=[f"Scan {name}: {scan.record.finding()}." for name, scan in scans[:MOST_FINDINGS]],
        next_steps=[] if results.comparisons else [step],
        methods=_methods(best.record) + (BY_SITE if results.comparisons else ""),
    )


def _purities(results: Results, name: str) -> dict[tuple[str, int, str], str]:
    """Describes by site how much of each labelled class is modified, if a caller was trained."""
    trained = results.comparisons.get(name)
    if not (trained and trained.calibration.error_rates):
        return {}
    return {
        (site.reference, site.position, site.strand): _purity(site, list(trained.metrics.classes))
        for site in trained.calibration.error_rates.sites
        if site.weights
    }


def _purity(site: SiteRates, classes: Sequence[str]) -> str:
    """Describes a site's purities, less that of the purest label, which is the background."""
    if min(low for _, low, _ in site.purities) == 1:
        return "100%"
    _, *mixed = sorted(zip(site.purities, classes, strict=True), reverse=True)
    return "; ".join("{} {:.0%} ({:.0%} to {:.0%})".format(name, *its) for its, name in mixed)


def _methods(record: ScanRecord) -> str:
    within = ", within batches" if record.batches else ""
    return (
        "Sites were found by comparing the classes' current, dwell time, base quality and miscalls "
        f"at each position with at least {record.settings.min_coverage} reads a class{within}, "
        "against a null distribution fitted to the other positions. Peaks were called at a false "
        f"discovery rate of {record.settings.max_q:g} (Benjamini and Hochberg)."
    )


class DrawCommand(Command):
    """lamprey draw results/scan/all --region 23S:2015-2045 --out m6a.png"""

    scan: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey scan`.")
    region: str = Field(description="NAME or NAME:FIRST-LAST, counted from 1 as in IGV.")
    strand: Literal["+", "-"] | None = Field(
        None, description="Default: where the effect is larger."
    )
    out: UserPath = Field(description="The picture to write, as .png, .pdf or .svg.")

    def run(self) -> None:
        ending = self.out.suffix.lower()
        if ending not in FORMATS:
            raise LampreyError(f"{self.out}: end the picture's name in {' or '.join(FORMATS)}")
        scan = FinishedScan.open(self.scan)
        rows = scan.region(self.region, self.strand)
        with styled(), whole_file(self.out) as partial:
            region_figure(rows, list(scan.record.classes)).savefig(
                partial, format=ending[1:], dpi=150
            )
