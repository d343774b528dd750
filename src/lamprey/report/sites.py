"""The report's section on the sites that samples have and their backgrounds lack."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lamprey.common.messages import counted
from lamprey.predict.calls import LEVEL_STEP, OFFSETS
from lamprey.quantify.record import SitesRecord, TopSite, Track, rows_by_status
from lamprey.report.drawing import COLOURS, GREY, PALE, WIDTH, legend, panels, picture, shortened
from lamprey.report.facts import percent
from lamprey.report.results import Results, Section

TRACK_HEIGHT = 1.5
CLAIMED, OTHER = COLOURS[1], COLOURS[0]
NEXT_STEP = "Open sites.bed in IGV, and confirm the sites that matter by another method."
METHODS = (
    "The model was adapted to each sample's background, and each position's false calls were "
    "taken from the background's reads there. Positions were tested for a rise over the background "
    "by a quasi-binomial G test, with the variance between runs estimated from the bulk of "
    "positions and replicates pooled, at a false discovery rate of {rate:.0%} (Benjamini-Hochberg)."
)


def section(results: Results) -> Section | None:
    if not (path := Path(results.out.sites_record)).is_file():
        return None
    sites = SitesRecord.load(path)
    drawn = [site for site in sites.top if np.any(site.signal)]
    return Section(
        "sites",
        "Sites",
        shown={
            "sites": sites,
            "along": tracks_plot(sites.tracks) if sites.tracks else None,
            "signals": signals_plot(drawn) if drawn else None,
        },
        findings=[_finding(sites)],
        next_steps=[NEXT_STEP] if sites.top else [],
        statuses={"sites.tsv": rows_by_status(sites.samples)},
        methods=METHODS.format(rate=sites.max_q),
    )


def _finding(sites: SitesRecord) -> str:
    if not any("ok" in sample.rows for sample in sites.samples):
        return f"Against the background, {sites.samples[0].finding(sites.max_q)}."
    if not sites.top:
        return f"No site rises over its background at q < {sites.max_q:g}."
    first = sites.top[0]
    (own,) = (s for s in sites.samples if (s.model, s.sample) == (first.model, first.sample))
    return (
        f"{own.sample} has {counted(own.claims, 'site')} of {own.model} at q < {sites.max_q:g}. "
        f"The surest is {first.name} at {first.reference}:{first.position} (counted from 0), "
        "on {} of the reads (95% interval {} to {}).".format(*map(percent, first.estimate))
    )


@picture
def tracks_plot(tracks: Sequence[Track]) -> Figure:
    figure = Figure(figsize=(WIDTH, TRACK_HEIGHT * len(tracks) + 0.8), layout="constrained")
    for ax, track in zip(figure.subplots(len(tracks), squeeze=False)[:, 0], tracks, strict=True):
        ax.plot(*np.reshape(track.unclaimed, (-1, 2)).T, ".", color=PALE, markersize=4)
        ax.plot(track.others, np.full(len(track.others), -0.08), "|", color=OTHER)
        positions, estimates = np.reshape(track.claimed, (-1, 2)).T
        ax.vlines(positions, 0, estimates, color=CLAIMED, linewidth=0.8)
        ax.plot(positions, estimates, "o", color=CLAIMED, markersize=5)
        names = map(shortened, (track.model, track.sample, track.reference))
        ax.set(title="{} in {}, along {}".format(*names), ylim=(-0.16, 1.08), ylabel="estimate")
    ax.set_xlabel("position")
    marks = (
        ("o", CLAIMED, "claimed"),
        (".", PALE, "not claimed"),
        ("|", OTHER, "another kind of difference"),
    )
    handles = [Line2D([], [], ls="", marker=m, color=c, label=name) for m, c, name in marks]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(marks))
    return figure


@picture
def signals_plot(top: Sequence[TopSite]) -> Figure:
    figure, axes = panels(len(top), 2)
    for ax, site in zip(axes, top, strict=True):
        ax.axvspan(-0.5, 0.5, color=PALE, alpha=0.35, linewidth=0)
        for (means, spreads), colour in zip(np.array(site.signal), (CLAIMED, GREY), strict=True):
            # A base that the model's chunks lack is stored as a constant.
            means[spreads < LEVEL_STEP / 10] = np.nan
            ax.fill_between(
                OFFSETS, means - spreads, means + spreads, color=colour, alpha=0.15, lw=0
            )
            ax.plot(OFFSETS, means, "o-", color=colour, markersize=3)
        ax.set_title(f"{shortened(site.reference)}:{site.position}, {shortened(site.sample)}")
        ax.set_xlabel("bases from the site")
    axes[0].set_ylabel("level")
    names = {"sample": CLAIMED, "background": GREY}
    legend(figure, [(Line2D([], [], color=colour), name) for name, colour in names.items()])
    return figure
