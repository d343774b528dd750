"""The one table across comparisons and arms."""

import csv
import io
from collections.abc import Iterable, Iterator

from lamprey.model.metrics import Metrics, Scores
from lamprey.report.results import Comparison

COLUMNS = (
    *("comparison", "arm", "model", "chosen", "verdict", "classes", "test_reads", "test_chunks"),
    *("auroc", "auroc_low", "auroc_high"),
    *("control_auroc", "control_auroc_low", "control_auroc_high", "sequence_alone_auroc"),
    *(score for score in Scores.model_fields if score != "auroc"),
    *("val_auroc", "val_log_loss"),
)

Row = dict[str, object]


def comparisons_table(comparisons: Iterable[Comparison]) -> str:
    """For each comparison: the model that ships, with no arm named, and then each arm."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    for row in (row for comparison in comparisons for row in _rows(comparison)):
        writer.writerow({k: f"{v:.4f}" if isinstance(v, float) else v for k, v in row.items()})
    return text.getvalue()


def _rows(comparison: Comparison) -> Iterator[Row]:
    metrics, control = comparison.metrics, comparison.control
    shared: Row = {
        "comparison": comparison.name,
        "classes": len(metrics.classes),
        "test_reads": metrics.reads,
        "test_chunks": metrics.chunks,
    }
    yield {
        **shared,
        **{score: getattr(metrics, score) for score in Scores.model_fields},
        **_with_interval("auroc", metrics),
        **(_with_interval("control_auroc", control) if control else {}),
        "model": "+".join(arm.model for arm in metrics.arms if arm.weight),
        "verdict": comparison.verdict.word,
        "sequence_alone_auroc": metrics.sequence_alone_auroc,
    }
    at_control = {arm.name: arm.test_auroc for arm in control.arms} if control else {}
    for arm in metrics.arms:
        yield {
            **shared,
            **arm.model_dump(include={"model", "val_auroc", "val_log_loss"}),
            "chosen": "true" if arm.weight else "false",
            "arm": arm.name,
            "auroc": arm.test_auroc,
            "control_auroc": at_control.get(arm.name),
        }


def _with_interval(column: str, metrics: Metrics) -> Row:
    low, high = metrics.intervals.get("auroc", (None, None))
    return {column: metrics.auroc, f"{column}_low": low, f"{column}_high": high}
