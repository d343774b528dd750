"""The report's section on contrasts: what differs most, and how all the samples lie."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from pydantic import TypeAdapter

from lamprey.common.arrays import Array
from lamprey.common.messages import counted
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.record import RunRecord
from lamprey.quantify.summaries import FAMILY, POSITION, schema_of, table_batches
from lamprey.report import drawing
from lamprey.report.facts import points
from lamprey.report.results import Results, Section
from lamprey.report.summaries import best_covered, place_name, read_estimates
from lamprey.samples.contrasts import Contrast, Contrasts, contrasts_of
from lamprey.stats.discoveries import FALSE_DISCOVERY_RATE

_FIGURES = (
    *("class", "status", "difference", "difference_low", "difference_high", "p_value", "q_value"),
    *("baseline_estimate", "condition_estimate"),
)
# Rows listed and drawn for two conditions; the strongest in a volcano plot, and the others there.
MOST_LISTED, MOST_STRONG, MOST_OTHERS = 12, 1000, 1000
MOST_DRAWN = 12
# The plot of all samples takes so many positions of each, and so many models.
MOST_COMPARED, MOST_MODELS = 1000, 3

# In inches.
HEIGHT_A_CONDITION, LEAST_HEIGHT, NAMES_WIDTH, BELOW = 0.21, 2.4, 2.4, 0.85
SAMPLES_HEIGHT = 3.2
LEAST_P = 1e-300
MOST_NAMED = 24


@dataclass
class Differences:
    """One model's rows of one contrast. Of two classes it has the second alone."""

    model: str
    contrast: Contrast
    place: tuple[str, ...]
    names_classes: bool
    # The tested rows by p value, then the unreplicated ones by the gap between their estimates.
    strongest: pa.Table
    # Every `step`th tested row.
    thinned: pa.Table
    step: int = 1
    # The rows that are tested, those of them that differ, and the others by status.
    count: int = 0
    significant: int = 0
    withheld: Counter[str] = field(default_factory=Counter)
    # The samples' estimates, with the number of their listed `row`. None if it is not drawn.
    replicates: pd.DataFrame | None = None

    def add(self, rows: pa.Table) -> None:
        # Release 0.2.0 wrote no status, and left out only the p value.
        tested = rows.filter(pc.field("p_value").is_valid())
        words = rows.filter(pc.field("p_value").is_null())["status"].fill_null("unreplicated")
        self.withheld.update({n["values"]: n["counts"] for n in words.value_counts().to_pylist()})
        self._add_tested(tested)
        rows = pa.concat_tables(
            [self.strongest, rows.filter(pc.field("baseline_estimate").is_valid())]
        )
        gaps = rows["condition_estimate"].to_numpy() - rows["baseline_estimate"].to_numpy()
        order = np.lexsort((-np.abs(gaps), rows["p_value"].to_numpy()))
        self.strongest = rows.take(order[:MOST_STRONG])

    def _add_tested(self, rows: pa.Table) -> None:
        picked = np.arange(-self.count % self.step, len(rows), self.step)
        self.thinned = pa.concat_tables([self.thinned, rows.take(picked)])
        while len(self.thinned) > MOST_OTHERS:
            self.thinned = self.thinned.take(np.arange(0, len(self.thinned), 2))
            self.step *= 2
        self.count += len(rows)
        self.significant += int((rows["q_value"].to_numpy() < FALSE_DISCOVERY_RATE).sum())

    @property
    def title(self) -> str:
        baseline, condition = self.contrast.sides
        if self.contrast.is_interaction:
            baseline, condition = f"({baseline})", f"({condition})"
        is_named = self.contrast.name != f"{condition}_vs_{baseline}"
        name = f", {self.contrast.name}" if is_named else ""
        return f"{self.model}{name}: {condition} against {baseline}"

    def counted(self, count: int) -> str:
        unit = "family" if self.place == FAMILY else "position"
        return counted(count, "fraction" if self.names_classes else unit)

    @property
    def outcome(self) -> str:
        if not self.count:
            return "not tested"
        verb = "differs" if self.significant == 1 else "differ"
        return f"{self.significant:,} of {self.counted(self.count)} {verb}"

    @property
    def finding(self) -> str:
        if not self.significant:
            return f"{self.title}: {self.outcome}."
        first = self.listed[0]
        low, high = (points(first[f"difference_{end}"]) for end in ("low", "high"))
        effect = f"at {points(first['difference'])} points {first['class']} ({low} to {high})"
        return f"{self.title}: {self.outcome}; the surest is {first['place']}, {effect}."

    @property
    def shown(self) -> pa.Table:
        """Returns the strongest rows: only tested ones, if there are any."""
        return self.strongest.slice(0, self.count or None)

    @property
    def listed(self) -> list[dict[str, Any]]:
        rows = self.shown.slice(0, 2 * MOST_LISTED // len(self.contrast.conditions)).to_pylist()
        return [row | {"place": place_name(*(row[name] for name in self.place))} for row in rows]

    def plot(self, replicates: pd.DataFrame) -> str:
        names = [
            f"{r['place']} {r['class']}" if self.names_classes else r["place"] for r in self.listed
        ]
        tested = pa.concat_tables([self.thinned, self.shown]).to_pandas() if self.count else None
        return contrast_plot(replicates, self.contrast.conditions, names, tested, self.step > 1)


def section(results: Results) -> Section | None:
    out, record = results.out, results.record
    if len(record.conditions) < 2:
        return None
    found = load_differences(out, record, results.classes_of)
    compared = [sample for sample in record.called if sample.condition]
    by_model = {
        name: read_estimates(
            out, compared, (name, classes), POSITION, best_covered(MOST_COMPARED * len(classes))
        )
        for name, classes in list(results.classes_of.items())[:MOST_MODELS]
        if len(compared) > 2
    }
    by_model = {name: rows for name, rows in by_model.items() if rows["estimate"].notna().any()}
    has_batches = len({sample.batch for sample in compared}) > 1
    return Section(
        "differences",
        "Differences",
        {
            "contrasts": found,
            "has_batches": has_batches,
            "samples_plot": samples_plot(by_model, record.conditions) if by_model else None,
        },
        findings=[each.finding for each in found[:2]],
        statuses={"differences.tsv": status_counts(found)},
        methods=_methods(found, has_batches),
    )


def status_counts(found: Sequence[Differences]) -> Counter[str]:
    return sum((each.withheld for each in found), Counter(ok=sum(each.count for each in found)))


def _methods(found: Sequence[Differences], has_batches: bool) -> str:
    if not any(each.count for each in found):
        return ""
    terms = "condition and batch" if has_batches else "condition"
    text = (
        f"Shares were compared by weighted least squares, with log odds for {terms}, and a t test "
        "whose variance was moderated across positions and allowed for the drift of whole samples."
    )
    if any(each.contrast.is_interaction for each in found):
        text += " Interactions were tested on the log odds."
    return f"{text} P values were adjusted within each contrast by Benjamini and Hochberg's method."


def load_differences(
    out: Layout,
    record: RunRecord,
    classes: Mapping[str, Sequence[str]],
    place: tuple[str, ...] = POSITION,
) -> list[Differences]:
    """Loads each model's contrasts, those with finds first."""
    named = TypeAdapter[Contrasts](Contrasts).validate_python(record.config.get("contrasts", {}))
    contrasts, columns = contrasts_of(named, record.conditions), (*place, *_FIGURES)
    empty, by_name = schema_of(columns).empty_table(), dict[tuple[str, str], Differences]()
    for model, contrast, rows in _by_contrast(_table(out, place), contrasts, columns):
        if len(classes[model]) == 2:
            rows = rows.filter(pc.field("class") == classes[model][1])
        new = Differences(model, contrast, place, len(classes[model]) > 2, empty, empty)
        by_name.setdefault((model, contrast.name), new).add(rows)
    found = sorted(by_name.values(), key=lambda each: (not each.significant, not each.count))
    for each in found[:MOST_DRAWN]:
        each.replicates = _replicates(each, out, record, classes[each.model])
    return found


def _table(out: Layout, place: tuple[str, ...]) -> Path:
    """Returns the typed table. Results of lamprey 0.2 or older have only the text."""
    typed = Path(out.typed_family_differences if place == FAMILY else out.typed_differences)
    return typed if typed.is_file() or place == FAMILY else Path(out.differences)


def _by_contrast(
    path: Path, contrasts: Sequence[Contrast], columns: Sequence[str]
) -> Iterator[tuple[str, Contrast, pa.Table]]:
    """Yields the rows of each model and contrast. An older table names only the condition."""
    by_name = {each.sides[1]: each for each in contrasts} | {each.name: each for each in contrasts}
    for batch in table_batches(path, ("comparison", "contrast", "condition", *columns)):
        batch = batch.append_column("name", pc.coalesce(batch["contrast"], batch["condition"]))
        groups = batch.group_by(["comparison", "name"], use_threads=False).aggregate([])
        for model, name in zip(*groups.to_pydict().values(), strict=True):
            is_theirs = (pc.field("comparison") == model) & (pc.field("name") == name)
            yield model, by_name[name], batch.filter(is_theirs).select(columns)


def _replicates(
    found: Differences, out: Layout, record: RunRecord, classes: Sequence[str]
) -> pd.DataFrame:
    keys = [*found.place, "class"]
    listed = found.shown.slice(0, len(found.listed)).select(keys)
    may_match = pc.field("estimate").is_valid()
    for name in keys:
        may_match &= pc.field(name).isin(listed[name].combine_chunks())
    samples = [s for s in record.called if s.condition in found.contrast.conditions]
    rows = read_estimates(
        out, samples, (found.model, classes), found.place, lambda rows: rows.filter(may_match)
    )
    return rows.merge(listed.to_pandas().reset_index(names="row"), on=keys)


@drawing.picture
def contrast_plot(
    replicates: pd.DataFrame,
    conditions: Sequence[str],
    names: Sequence[str],
    tested: pd.DataFrame | None,
    is_thinned: bool,
) -> Figure:
    below = BELOW + drawing.LEGEND_ROW * (len(conditions) > 2)
    rows = max(HEIGHT_A_CONDITION * len(conditions) * len(names), LEAST_HEIGHT)
    sides = NAMES_WIDTH / drawing.WIDTH, 1 - 2 * drawing.RIGHT / drawing.WIDTH
    figure = drawing.wide_figure(rows + drawing.TOP + below, *sides, drawing.TOP, below)
    left, right = figure.subplots(1, 2, width_ratios=(5, 4), gridspec_kw={"wspace": 0.25})
    keys = drawing.condition_keys(conditions)
    _draw_replicates(left, replicates, keys, names)
    entries = [(key, drawing.shortened(condition)) for condition, key in keys.items()]
    if tested is None:
        right.remove()
    else:
        _draw_volcano(right, tested)
        right.set_title("The strongest, and a sample of the rest" if is_thinned else "All tests")
        dot = Line2D([], [], color="black", marker="o", linestyle="")
        entries.append((dot, f"q under {FALSE_DISCOVERY_RATE}"))
    drawing.legend(figure, entries)
    return figure


def _draw_replicates(
    ax: Axes, rows: pd.DataFrame, keys: Mapping[str, Line2D], names: Sequence[str]
) -> None:
    rows = rows.sort_values("batch", kind="stable")
    side, cells = rows["condition"].map(list(keys).index), rows.groupby(["row", "condition"])["row"]
    within = 0.2 + 0.6 * (cells.cumcount() + 0.5) / cells.transform("size")
    rows = rows.assign(y=rows["row"] + 0.9 * ((side + within) / len(keys) - 0.5), side=side)
    is_paired = rows["batch"].nunique() > 1
    if is_paired:
        ax.add_collection(LineCollection(list(_joins(rows)), colors=drawing.GREY, linewidths=0.7))
    for condition, key in keys.items():
        own = rows[rows["condition"] == condition]
        ends = 100 * own["estimate_low"], 100 * own["estimate_high"]
        ax.hlines(own["y"], *ends, key.get_color(), linewidth=0.8, alpha=0.6)
        drawing.draw_points(ax, 100 * own["estimate"], own["y"], key)
    ax.hlines(np.arange(len(names) - 1) + 0.5, -3, 103, drawing.PALE, linewidth=0.5)
    ax.set_yticks(range(len(names)), map(drawing.shortened, names))
    ax.tick_params(axis="y", length=0)
    shown = drawing.shortened(rows["class"].iloc[0]) if rows["class"].nunique() == 1 else "of reads"
    ax.set(xlim=(-3, 103), ylim=(len(names) - 0.5, -0.5), xlabel=f"per cent {shown}")
    title = "Replicates, joined by batch" if is_paired else "Each replicate, with its 95% interval"
    ax.set_title(title)


def _joins(rows: pd.DataFrame) -> Array:
    """Returns a segment from each baseline's replicate to its batch's in the other condition."""
    rows = rows.assign(x=100 * rows["estimate"], pair=rows["side"] // 2)
    first, second = (rows[rows["side"] % 2 == side] for side in (0, 1))
    joined = first.merge(second, on=["row", "batch", "pair"], suffixes=("0", "1"))
    return joined[["x0", "y0", "x1", "y1"]].to_numpy().reshape(-1, 2, 2)


def _draw_volcano(ax: Axes, tested: pd.DataFrame) -> None:
    columns = tested[["difference", "p_value", "q_value"]].drop_duplicates()
    difference, p_values, q_values = columns.to_numpy().T
    heights, is_significant = -np.log10(p_values.clip(LEAST_P)), q_values < FALSE_DISCOVERY_RATE
    size = 5 if len(heights) < 100 else 2.5
    for chosen, colour in ((~is_significant, drawing.PALE), (is_significant, "black")):
        ax.plot(100 * difference[chosen], heights[chosen], "o", color=colour, markersize=size)
    reach = 110 * max(np.abs(difference).max(), 0.1)
    ax.axvline(0, color=drawing.PALE, linewidth=0.8, zorder=0)
    ax.set(xlim=(-reach, reach), ylim=(0, 1.08 * max(np.nanmax(heights), 2)))
    ax.set(xlabel="difference, in percentage points", ylabel="−log₁₀ p")


def main_axes(rows: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Returns each sample's first two principal components, and their shares of the variance.

    The arcsine evens out the noise of shares. A missing one counts as its position's mean.
    """
    rows = rows[rows["estimate"].notna()].fillna({"position": -1})
    wide = rows.pivot_table("estimate", ["sample", "condition", "batch"], [*POSITION, "class"])
    is_known = wide.notna().to_numpy()
    is_common = is_known.sum(axis=0) >= is_known.sum(axis=0).max() / 2
    values = np.arcsin(np.sqrt(wide.to_numpy()[:, is_common]))
    centred = np.nan_to_num(values - np.nanmean(values, axis=0)) / np.sqrt(is_common.sum())
    left, sizes, _ = np.linalg.svd(np.pad(centred, ((0, 1), (0, 1))), full_matrices=False)
    x, y = (left * sizes)[:-1, :2].T
    found = wide.index.to_frame(index=False).assign(x=x, y=y, known=is_known[:, is_common].mean(1))
    return found, sizes[:2] ** 2 / max((sizes**2).sum(), 1e-12)


@drawing.picture
def samples_plot(by_model: Mapping[str, pd.DataFrame], conditions: Sequence[str]) -> Figure:
    keys = drawing.condition_keys(conditions)
    below = drawing.BOTTOM + drawing.legend_height(len(conditions)) + 0.1
    figure = drawing.wide_figure(
        SAMPLES_HEIGHT + drawing.TOP + below, 0.05, 0.97, drawing.TOP, below
    )
    axes = figure.subplots(1, len(by_model), squeeze=False)[0]
    for ax, (model, rows) in zip(axes, by_model.items(), strict=True):
        samples, shares = main_axes(rows)
        _draw_samples(ax, samples, keys)
        ax.set(xticks=[], yticks=[], title=drawing.shortened(model))
        ax.set_xlabel(f"first axis: {shares[0]:.0%} of the variance")
        ax.set_ylabel(f"second: {shares[1]:.0%}")
    drawing.legend(figure, [(key, drawing.shortened(name)) for name, key in keys.items()])
    return figure


def _draw_samples(ax: Axes, samples: pd.DataFrame, keys: Mapping[str, Line2D]) -> None:
    for _, batch in samples.groupby("batch") if samples["batch"].nunique() > 1 else ():
        for x, y in batch[["x", "y"]].to_numpy():
            ax.plot([batch["x"].mean(), x], [batch["y"].mean(), y], color=drawing.PALE, lw=0.8)
    for (condition, is_sparse), own in samples.groupby(["condition", samples["known"] < 0.5]):
        fill = "none" if is_sparse else "full"
        drawing.draw_points(ax, own["x"], own["y"], keys[str(condition)], 7, fillstyle=fill)
    middles = samples.groupby("condition")[["x", "y"]].transform("median")
    strays = ((samples[["x", "y"]] - middles) ** 2).sum(axis=1)
    named = samples.loc[strays.nlargest(MOST_NAMED if len(samples) <= MOST_NAMED else 6).index]
    for name, x, y in named[["sample", "x", "y"]].to_numpy():
        text = drawing.shortened(name)
        ax.annotate(text, (x, y), (0, 6), textcoords="offset points", ha="center", size=7.5)
    ax.margins(0.14)
