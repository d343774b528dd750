"""One model's votes among the reads that truly have a class of another, outer model.

Counting the reads that the outer model calls would let in its false calls, which outnumber the
true ones where the class is rare. So each read counts by its outer vote, which averages 0 over
the reads outside the class: the votes of those that pass for it cancel against the others'.
"""

import numpy as np

from lamprey.common.arrays import Array
from lamprey.stats.error_rates import ErrorRates
from lamprey.stats.fractions import Ballot, blend, tilt_weights

# They cancel only if the two kinds vote alike. This much of them is allowed not to.
UNCANCELLED = 0.15


def restricted_ballot(
    products: Array, weights: Array, reads: Array, outer: ErrorRates, within: int
) -> Ballot:
    """Returns the inner votes' weighted means. They are NaN where the class has no read.

    `weights` are the sums of the outer votes for the class `within`, as (positions, outer tilts).
    `products` are those of outer times inner votes, as (positions, outer tilts, classes, tilts).
    """
    suited = tilt_weights(blend(weights.T / reads)).T
    inside = (suited * weights).sum(axis=1)
    inside[inside < 0.5] = np.nan
    outside = (reads - inside).clip(0)
    others = np.arange(len(outer.prior)) != within
    variances = np.array(outer.variances[within])
    leak = np.abs(outer.weights[within])[:, others].mean(axis=1)
    error = outer.lasting_variances()[within] @ np.array(outer.unmixing)[others].mean(axis=0) ** 2

    def at_positions(by_tilt: Array) -> Array:
        return (suited * by_tilt).sum(axis=1)

    return Ballot(
        votes=np.einsum("pw,pwct->pct", suited, products) / inside[:, None, None],
        reads=inside / (1 + at_positions(variances[:, within])),
        stray_sampling=outside * at_positions(variances[:, others].mean(axis=1)) / inside**2,
        stray_error=(outside / inside) ** 2 * at_positions(error + (UNCANCELLED * leak) ** 2),
    )
