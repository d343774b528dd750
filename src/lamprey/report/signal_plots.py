"""Plots of the mean signal and dwell around the site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lamprey.arrays import Array
from lamprey.report import drawing
from lamprey.report.profiles import Profiles, sample_step

# The first of these channels that a corpus has is plotted. The residual varies least with sequence.
LEVELS = ("kmer_residual", "level_mean", "level_median")
DWELLS = {"dwell": "samples", "dwell_mean": "samples, over 5 bases", "dwell_log": "log of samples"}
MOST_TICKS = 11


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    x: Array
    by_base: bool
    # One row a class.
    values: Array
    errors: Array

    def centred(self) -> "Panel":
        return replace(self, values=self.values - self.values.mean(axis=0))

    @property
    def extent(self) -> tuple[float, float]:
        return (self.values - 2 * self.errors).min(), (self.values + 2 * self.errors).max()


def as_heat_maps(profiles: Profiles) -> bool:
    return len(profiles.by_name) > len(drawing.COLOURS)


@drawing.picture
def signal_plot(site: Profiles, control: Profiles | None = None) -> Figure:
    """A row of panels for the site and, on the same scales, one for the control sites."""
    places = [site]
    if control:
        shared = {name: own for name, own in control.by_name.items() if name in site.by_name}
        places.append(replace(control, by_name=shared))
    rows = [_panels(profiles) for profiles in places]
    draw = _heat_maps if as_heat_maps(site) else _lines
    figure, axes = draw(places, rows)
    for profiles, row, own_axes in zip(places, rows, axes, strict=True):
        for panel, axis in zip(row, own_axes, strict=True):
            prefix = "" if profiles is site else "control: "
            axis.set_title((prefix + panel.title).capitalize())
            _label_positions(axis, panel, profiles)
    return figure


def _panels(profiles: Profiles) -> list[Panel]:
    spec, classes = profiles.spec, list(profiles.by_name.values())
    samples = np.arange(-spec.window[0], spec.window[1], sample_step(spec))
    bases = np.arange(-spec.feature_bases[0], spec.feature_bases[1] + 1)

    def per_base(title: str, unit: str, channel: str) -> Panel:
        at = spec.channels.index(channel)
        values = np.array([own.features.value[at] for own in classes])
        errors = np.array([own.features.error[at] for own in classes])
        return Panel(title, unit, bases, True, values, errors)

    signal = np.array([own.signal.value for own in classes])
    errors = np.array([own.signal.error for own in classes])
    panels = [Panel("mean signal", "normalised current", samples, False, signal, errors)]
    if level := next((name for name in LEVELS if name in spec.channels), None):
        panels.append(per_base("current by base", "difference from the mean", level).centred())
    if dwell := next((name for name in DWELLS if name in spec.channels), None):
        panels.append(per_base("mean dwell", DWELLS[dwell], dwell))
    return panels


def _grid(
    rows: Sequence[list[Panel]], legend_entries: int, height: float, left: float
) -> tuple[Figure, list[list[Axes]]]:
    figure, axes = drawing.panels(len(rows) * drawing.COLUMNS, legend_entries, height, left)
    grid = [axes[start:][: drawing.COLUMNS] for start in range(0, len(axes), drawing.COLUMNS)]
    for row, own in zip(rows, grid, strict=True):
        for unused in own[len(row) :]:
            unused.remove()
    return figure, [own[: len(row)] for row, own in zip(rows, grid, strict=True)]


def _lines(
    places: Sequence[Profiles], rows: Sequence[list[Panel]]
) -> tuple[Figure, list[list[Axes]]]:
    colours = drawing.colours(places[0].by_name)
    figure, axes = _grid(rows, len(colours), drawing.PANEL_HEIGHT, drawing.LEFT)
    lines = {}
    for profiles, row, own_axes in zip(places, rows, axes, strict=True):
        for column, (panel, axis) in enumerate(zip(row, own_axes, strict=True)):
            axis.axvline(0, color=drawing.PALE, linewidth=1, zorder=0)
            for name, mean, error in zip(profiles.by_name, panel.values, panel.errors, strict=True):
                colour, marker = colours[name], "os^Dv<>"[list(colours).index(name)]
                band = mean - 2 * error, mean + 2 * error
                axis.fill_between(panel.x, *band, color=colour, alpha=0.18, linewidth=0)
                marks = marker if panel.by_base and len(mean) <= 3 * MOST_TICKS else ""
                (lines[name],) = axis.plot(
                    panel.x, mean, color=colour, marker=marks, markersize=3.5
                )
            extents = [limit for other in rows for limit in other[column].extent]
            margin = 0.05 * (max(extents) - min(extents)) or 1
            below = margin * (3 if panel.by_base else 1)  # Room for the bases' letters.
            axis.set(ylim=(min(extents) - below, max(extents) + margin), ylabel=panel.unit)
    drawing.legend(figure, [(line, drawing.shortened(name)) for name, line in lines.items()])
    return figure, axes


def _heat_maps(
    places: Sequence[Profiles], rows: Sequence[list[Panel]]
) -> tuple[Figure, list[list[Axes]]]:
    names = [drawing.shortened(name) for name in places[0].by_name]
    left = 0.3 + 0.08 * max(map(len, names))
    # The colour bars take the room of two rows of legend.
    figure, axes = _grid(rows, 2 * drawing.COLUMNS, 0.15 * len(names), left)
    for column, panels in enumerate(zip(*rows, strict=True)):
        reach = max(np.abs(panel.centred().values).max() for panel in panels) or 1
        for profiles, panel, own_axes in zip(places, panels, axes, strict=True):
            image = own_axes[column].imshow(
                panel.centred().values,
                cmap="RdBu_r",
                clim=(-reach, reach),
                aspect="auto",
                interpolation="none",
                extent=(panel.x[0] - 0.5, panel.x[-1] + 0.5, len(panel.values) - 0.5, -0.5),
            )
            shown = [] if column else [drawing.shortened(name) for name in profiles.by_name]
            own_axes[column].set_yticks(range(len(shown)), shown, fontsize=8)
        place, inch = axes[-1][column].get_position(), 1 / figure.get_figheight()
        key = figure.add_axes((place.x0, 0.42 * inch, place.width, 0.09 * inch))
        unit = panels[0].unit if panels[0].title == "mean dwell" else "current"
        figure.colorbar(image, key, orientation="horizontal", label=f"{unit}, less the mean")
    return figure, axes


def _label_positions(axis: Axes, panel: Panel, profiles: Profiles) -> None:
    if not panel.by_base:
        axis.set_xlabel("samples from the site, 5′ to 3′")
        return
    step, bases = -(-len(panel.x) // MOST_TICKS), profiles.consensus()
    ticks = [offset for offset in panel.x.tolist() if offset % step == 0]
    numbers = [f"{offset:+}".replace("-", "−") if offset else "0" for offset in ticks]
    axis.set_xticks(ticks, numbers, fontsize=8)
    axis.set_xlabel("bases from the site")
    if step == 1 and not as_heat_maps(profiles):
        for offset in sorted(set(ticks) & set(bases)):
            place = axis.get_xaxis_transform()
            axis.text(offset, 0.015, bases[offset], transform=place, ha="center", va="bottom")
