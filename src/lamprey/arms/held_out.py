"""Fits what corrects a model's fractions, from the calibrated scores of its held-out rows."""

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.comparison import ClassedRows
from lamprey.stats.error_rates import ErrorRates, Mixing, fit_error_rates


def held_out_error_rates(
    comparison: ClassedRows,
    rows: Array,
    probabilities: Array,
    prior: Array,
    mixing: Mixing | None = None,
) -> ErrorRates | None:
    """Fits the error rates to these rows. They may differ by label, sample and position."""
    table = comparison.table
    columns = [table.codes(name)[0][rows] for name in ("label", "sample", "reference", "strand")]
    if comparison.is_on_reference:
        columns.append(table.numbers("position")[rows])
    contexts = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].ravel()
    targets, reads = comparison.targets[rows], comparison.reads(rows)
    return fit_error_rates(probabilities, targets, reads, prior, contexts, mixing)
