"""The table of each test chunk's probabilities."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.corpus.columns import coded_text, numbers
from lamprey.corpus.comparison import ComparisonRows
from lamprey.evaluation.measure import Predictions
from lamprey.settings.classes import NO_CALL_NAME

DESCRIBING = ("sample", "run", "read_id", "reference", "position", "strand", "label")


def write_scores(found: Predictions, comparison: ComparisonRows, path: Path) -> None:
    names, parts, start = list(comparison.classes), [], 0
    for batch in comparison.corpus.table.batches(*DESCRIBING):
        first, end = np.searchsorted(found.rows, [start, start + len(batch)])
        parts.append(batch.take(numbers(found.rows[first:end] - start)))
        start += len(batch)
    described = pa.Table.from_batches(parts)
    columns = {
        "row": numbers(found.rows),
        **{name: described[name] for name in DESCRIBING},
        "class": coded_text(found.targets, names),
        "call": coded_text(found.calls % (len(names) + 1), [*names, NO_CALL_NAME]),
        **{f"p_{name}": numbers(found.probabilities[:, at]) for at, name in enumerate(names)},
    }
    pq.write_table(pa.table(columns), path)
