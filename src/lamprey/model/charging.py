"""The cl value of aa-tRNA-seq: 255 times the probability that a read is charged."""

from collections.abc import Sequence

import numpy as np

from lamprey.common.arrays import Array
from lamprey.settings.calls import Tagging

HIGHEST_CL = 255


def charged_probabilities(probabilities: Array, classes: Sequence[str], tagging: Tagging) -> Array:
    """Returns each row's sum over all classes but the uncharged one, added as for the BAM's tag."""
    total = np.zeros(len(probabilities), np.float32)
    for name, column in zip(classes, probabilities.T, strict=True):
        if name != tagging.uncharged_class:
            total += column
    return total


def cl_values(charged: Array) -> Array:
    return np.floor(HIGHEST_CL * charged.astype(np.float64) + 0.5).astype(np.int64)
