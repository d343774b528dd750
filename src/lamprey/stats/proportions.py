"""Intervals for shares of reads."""

import numpy as np

from lamprey.common.arrays import Array

# The normal quantile of a 95% interval.
Z = 1.959963984540054


def wilson_interval(hits: Array, trials: Array) -> tuple[Array, Array]:
    """Returns the ends of the 95% interval of each `hits / trials`. No count of trials may be 0."""
    centre = (hits + Z**2 / 2) / (trials + Z**2)
    reach = Z * np.sqrt(hits * (1 - hits / trials) + Z**2 / 4) / (trials + Z**2)
    return centre - reach, centre + reach
