"""Finds the summits of the effect, and the share of false ones among the most significant."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.scan.positions import Neighbours

# A summit has the largest effect within this many bases.
WIDTH = 5
# A modified base of RNA also disturbs the motor, this many bases before it reaches the pore.
# A summit is taken for that echo if its effect is under this share of the base's.
MOTOR_STEPS, ECHO = range(8, 14), 2 / 3
# Summits with a larger p value are not counted, which only makes q values larger.
LARGEST_P = 0.05


def find_summits(effect: Array, p: Array, neighbours: Neighbours, molecule: str) -> Array:
    """Marks the positions that may be peaks."""
    is_summit = (
        (p <= LARGEST_P)
        & (effect > neighbours.largest(effect, range(-WIDTH, 0)))
        & (effect >= neighbours.largest(effect, range(1, WIDTH + 1)))
    )
    if molecule == "rna":
        is_summit &= effect >= ECHO * neighbours.largest(effect * is_summit, MOTOR_STEPS)
    return is_summit


@dataclass(frozen=True)
class Discoveries:
    """Benjamini and Hochberg's q values, with every position a test but only summits discoveries.

    A site makes several positions significant, and chance mostly one. Counting positions would
    therefore let more false peaks through than the stated rate.
    """

    summit_p: Array
    summit_q: Array

    @classmethod
    def of(cls, summit_p: Array, positions: int) -> Self:
        ascending = np.sort(summit_p)
        rates = ascending.astype(float) * positions / np.arange(1, len(ascending) + 1)
        return cls(ascending, np.minimum.accumulate(rates[::-1])[::-1].clip(max=1))

    def q_values(self, p: Array) -> Array:
        """Returns, for each p value, the q value of the next summit that is no more significant."""
        return np.append(self.summit_q, 1).astype(np.float32)[np.searchsorted(self.summit_p, p)]

    def largest_significant_p(self, max_q: float) -> float:
        return float(self.summit_p[self.summit_q <= max_q].max(initial=0))
