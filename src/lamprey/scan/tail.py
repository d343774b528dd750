"""Turns a position's statistic into a p value, by the statistics of the bulk of positions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtrc, fdtri

from lamprey.common.arrays import Array

# The F distribution's second degrees of freedom. The fewer, the heavier its tail. Halves of real
# samples have more outliers than their bulk suggests, so no fit may be lighter than the first.
TAILS = np.array([20, 17, 14, 12, 10, 8, 6, 5, 4.0])
# A fitted tail is drawn toward the lightest, as if this many positions had shown that.
TAIL_PRIOR_POSITIONS = 300
# Sites hardly reach these quantiles, whose ratio tells the tail.
LOW, HIGH = 0.15, 0.8
# The deepest positions are fitted apart. Each shallower layer is twice as large.
DEEPEST_LAYER = 1_500
LEAST_MEDIAN = 0.6
SMALLEST_P = 1e-37


@dataclass(frozen=True)
class Tail:
    """A scaled F distribution for each layer of depth. Depth shows as the variance of chance."""

    log_variances: Array
    scales: Array
    freedoms: Array

    @classmethod
    def fit(cls, statistics: Array, variances: Array, freedom: float) -> Self:
        order = np.argsort(variances, kind="stable")
        ends = DEEPEST_LAYER * (2 ** np.arange(1, 30) - 1)
        layers = np.split(order, ends[2 * ends <= len(order)])
        middles = [np.log(np.median(variances[layer])) for layer in layers]
        fits = [_fit_layer(statistics[layer], freedom) for layer in layers]
        return cls(np.array(middles), *np.array(fits).T)

    def p_values(self, statistics: Array, variances: Array, freedom: float) -> Array:
        scale, tail = (
            np.interp(np.log(variances), self.log_variances, by_layer)
            for by_layer in (self.scales, self.freedoms)
        )
        return fdtrc(freedom, tail, statistics.clip(0) / scale).clip(SMALLEST_P)


def _fit_layer(statistics: Array, freedom: float) -> tuple[float, float]:
    low, median, high = np.quantile(statistics, [LOW, 0.5, HIGH])
    ratios = fdtri(freedom, TAILS, HIGH) / fdtri(freedom, TAILS, LOW)
    heaviness = np.interp(high / max(low, 1e-9), ratios, 1 / TAILS)
    trust = len(statistics) / (len(statistics) + TAIL_PRIOR_POSITIONS)
    tail = 1 / (trust * heaviness + (1 - trust) / TAILS[0])
    return max(median, LEAST_MEDIAN) / fdtri(freedom, tail, 0.5), tail
