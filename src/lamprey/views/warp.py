"""Edits to a batch's signal or features, gathered so that one pass applies them all."""

from functools import cache

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.extension import native

# A step of one column, in the fixed point that makes samples and map bounds round alike.
ONE = 1 << native.FRACTION_BITS
# Noise is read from a random place in one long draw, which is many times faster than drawing anew.
NOISE_STARTS = 1 << 18


class Warp:
    """One value a chunk in each array. `rust/core/src/warp.rs` says what they do."""

    def __init__(self, values: Array, shares_noise: bool) -> None:
        self._values, self._shares_noise = values, shares_noise
        self._edits = np.zeros((len(values), 6), np.int64)
        self.origin, self.step, self.noise_start, self.blank, self.blank_end, self.shift = (
            self._edits.T
        )
        self.step[:] = ONE
        self.gain = np.zeros(len(values), np.float32)
        # One for each channel.
        self.deviations = np.zeros(values.shape[1], np.float32)

    def applied(self) -> Array:
        _, channels, width = shape = self._values.shape
        draws, stride = noise_draws(channels * width), 0 if self._shares_noise else width
        flat = native.warp(self._values, self._edits, self.gain, draws, self.deviations, stride)
        return flat.reshape(shape)


def stretch_steps(factors: Array) -> Array:
    """Returns the step through a chunk's samples that stretches it by each factor."""
    return np.rint(ONE / factors).astype(np.int32)


@cache
def noise_draws(length: int) -> Array:
    return np.random.default_rng(length).standard_normal(NOISE_STARTS + length, np.float32)
