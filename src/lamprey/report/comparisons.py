"""What the report shows of the trained models: their section, their plots and their table."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lamprey.arms.trained import History
from lamprey.common.messages import listing
from lamprey.common.tables import spreadsheet_text
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import ClassResult, Performance
from lamprey.evaluate.validation import ScoredValidation, Validation
from lamprey.report import drawing
from lamprey.report.results import Comparison, Results, Section
from lamprey.stats.scoring import Scores

MOST_PLOTTED, FEWEST_PAIRS = 6, 3
COLUMNS = (
    *("comparison", "arm", "model", "chosen", "verdict", "classes", "test_reads", "test_chunks"),
    *("auroc", "auroc_low", "auroc_high"),
    *("control_auroc", "control_auroc_low", "control_auroc_high", "sequence_alone_auroc"),
    *(score for score in Scores.model_fields if score != "auroc"),
    *("val_auroc", "val_log_loss"),
    *("original_auroc", "across_chemistries"),
)

ScoreRow = dict[str, object]

HIGHLIGHTED = 3
AXES = (
    ("ROC", "false-positive rate", "true-positive rate"),
    ("Precision and recall", "recall", "precision"),
    ("Reliability", "predicted probability", "observed share"),
)


def section(results: Results) -> Section | None:
    if len(results.comparisons) < 2:
        return None
    # The comparisons of one label with another, by their sorted labels.
    pairs = {}
    for comparison in results.comparisons.values():
        labels = sorted(label for labels in comparison.metrics.classes.values() for label in labels)
        if len(labels) == 2:
            pairs[tuple(labels)] = comparison
    labels = sorted({label for pair in pairs for label in pair})
    shown = {"pairs": pairs if len(pairs) >= FEWEST_PAIRS else {}, "labels": labels}
    return Section("overview", "Comparisons", shown)


def plotted(results: Results, asked: Sequence[str]) -> list[Comparison]:
    """Chooses the comparisons to plot: those with the most classes, then best and worst in turn."""
    for name in set(asked) - set(results.comparisons):
        raise LampreyError(
            f"{results.out.root}: no comparison is named {name}; choose from "
            f"{listing(results.comparisons) or 'a run that trains'}"
        )
    if asked:
        return [results.comparisons[name] for name in dict.fromkeys(asked)]
    if len(results.comparisons) <= MOST_PLOTTED:
        return list(results.comparisons.values())
    ranked = sorted(results.comparisons.values(), key=lambda c: (c.verdict.rank, c.metrics.auroc))
    in_turn = [ranked[i // 2 if i % 2 else -1 - i // 2] for i in range(len(ranked))]
    return sorted(in_turn, key=lambda comparison: -len(comparison.metrics.classes))[:MOST_PLOTTED]


def comparisons_table(results: Results) -> str:
    """Returns the table as text: for each comparison, the model that ships and then each arm.

    An existing model has one row, of its scores on the labelled samples.
    """
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    trained = (row for comparison in results.comparisons.values() for row in _rows(comparison))
    for row in (*trained, *map(_validated_row, results.validations.values())):
        writer.writerow({column: _cell(value) for column, value in row.items()})
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return f"{value:.4f}" if isinstance(value, float) else value


def _rows(comparison: Comparison) -> Iterator[ScoreRow]:
    metrics, control = comparison.metrics, comparison.control
    shared = {"comparison": comparison.name, **_sizes(metrics)}
    yield {
        **shared,
        **_scores(metrics),
        **(_with_interval("control_auroc", control) if control else {}),
        "model": "+".join(arm.model for arm in metrics.arms if arm.weight),
        "verdict": comparison.verdict.word,
        "sequence_alone_auroc": metrics.sequence_alone_auroc,
    }
    # Only control sites that the user named have every arm.
    control_arms = control.arms if control else ()
    at_control = {arm.name: arm.test_auroc for arm in control_arms}
    for arm in metrics.arms:
        yield {
            **shared,
            **arm.model_dump(include={"model", "val_auroc", "val_log_loss"}),
            "chosen": "true" if arm.weight else "false",
            "arm": arm.name,
            "auroc": arm.test_auroc,
            "control_auroc": at_control.get(arm.name),
        }


def _validated_row(validation: Validation) -> ScoreRow:
    row: ScoreRow = {
        "comparison": validation.model,
        "original_auroc": validation.test_metrics.auroc,
        "across_chemistries": validation.across_chemistries,
    }
    if isinstance(validation, ScoredValidation):
        row |= _sizes(validation) | _scores(validation)
    return row


def _sizes(found: Performance) -> ScoreRow:
    return {"classes": len(found.classes), "test_reads": found.reads, "test_chunks": found.chunks}


def _scores(found: Performance) -> ScoreRow:
    return {s: getattr(found, s) for s in Scores.model_fields} | _with_interval("auroc", found)


def _with_interval(column: str, metrics: Performance) -> ScoreRow:
    low, high = metrics.intervals.get("auroc", (None, None))
    return {column: metrics.auroc, f"{column}_low": low, f"{column}_high": high}


@drawing.picture
def curves_plot(metrics: Performance, control: Performance | None) -> Figure:
    """Draws the ROC, precision-recall and reliability curves.

    Of two classes it draws the second. Of many, only the hardest are in colour.
    """
    results = dict(list(metrics.by_class.items())[1:]) if _is_pair(metrics) else metrics.by_class
    coloured = drawing.colours(metrics.by_class)
    if len(results) > len(drawing.COLOURS):
        coloured = drawing.colours(sorted(results, key=lambda n: results[n].auroc)[:HIGHLIGHTED])
    in_legend = len(coloured) + 1 if len(coloured) < len(results) else len(coloured)
    figure, axes = drawing.panels(3, legend_entries=in_legend)
    for axis, (title, x, y) in zip(axes, AXES, strict=True):
        axis.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axis.set(xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    for axis in axes[0], axes[2]:
        axis.plot((0, 1), (0, 1), color=drawing.PALE, linewidth=1, linestyle=":")
    entries, others = [], []
    for name, result in results.items():
        if name in coloured:
            line = _curves(axes, result, color=coloured[name], zorder=3)
            entries.append((line, f"{drawing.shortened(name)}, AUROC {result.auroc:.2f}"))
        else:
            others.append(_curves(axes, result, color=drawing.PALE, linewidth=0.8, markersize=0))
    entries += [(line, f"the {len(others)} other classes") for line in others[:1]]
    if control and _is_pair(metrics):
        result = list(control.by_class.values())[1]
        line = _curves(axes[:2], result, color=drawing.GREY, linestyle="--")
        entries.append((line, f"control sites, AUROC {result.auroc:.2f}"))
    drawing.legend(figure, entries)
    return figure


def _is_pair(metrics: Performance) -> bool:
    return len(metrics.by_class) == 2


def _curves(axes: Sequence[Axes], result: ClassResult, **style: object) -> Artist:
    curves = (result.roc, ""), (result.precision_recall, ""), (result.reliability, "o")
    lines = []
    for axis, (curve, marker) in zip(axes, curves, strict=False):
        (line,) = axis.plot(*np.reshape(curve, (-1, 2)).T, marker=marker, markersize=5)
        line.set(**style)
        if marker and line.get_markersize():
            # With few reads in a bin, a line between the points is mostly noise.
            line.set_linestyle("none")
        lines.append(line)
    return lines[0]


@drawing.picture
def training_plot(histories: Mapping[str, History], boosted: Mapping[str, bool]) -> Figure:
    """Draws each arm's losses during training, a panel for each."""
    figure, axes = drawing.panels(len(histories), height=1.6)
    for axis, (name, history) in zip(axes, histories.items(), strict=True):
        steps = [epoch.epoch for epoch in history.epochs]
        marker = "o" if len(steps) == 1 else ""
        losses = np.reshape([(e.train_loss, e.val_log_loss) for e in history.epochs], (-1, 2)).T
        (train,) = axis.plot(steps, losses[0], color=drawing.GREY, linestyle="--", marker=marker)
        (val,) = axis.plot(steps, losses[1], color=drawing.COLOURS[0], marker=marker)
        kept = axis.axvline(history.kept_epoch, color=drawing.COLOURS[4], linewidth=1, zorder=0)
        unit = "rounds of boosting" if boosted[name] else "epoch"
        axis.set(title=drawing.shortened(name), xlabel=unit, ylabel="loss", ylim=(0, None))
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axis.yaxis.set_major_locator(MaxNLocator(4))
    drawing.legend(figure, [(train, "training"), (val, "validation"), (kept, "kept")])
    return figure
