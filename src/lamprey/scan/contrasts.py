"""Differences between classes, and between the replicates of a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.scan.positions import PositionSums

# This share of a measure's usual variance is added to each position's, which may be 0 by chance.
VARIANCE_FLOOR = 0.15
# A few odd reads sway a small group's mean. Differences are damped as under Student's t, with
# this many degrees of freedom for each read that decides them.
FREEDOM_PER_READ = 1.5


@dataclass(frozen=True)
class GroupContrast:
    """A difference between two groups of reads, in standard deviations of a read."""

    # By position and measure.
    difference: Array
    # By position: the variance that chance gives it, and whether both groups can be trusted.
    variance: Array
    is_known: Array


@dataclass(frozen=True)
class _Mean:
    values: Array
    # The inverse of their variance, and 0 without reads.
    weight: Array
    reads: Array
    ends: Array

    def pooled_with(self, other: Self) -> Self:
        weight = self.weight + other.weight
        share = (other.weight / np.where(weight > 0, weight, 1))[:, None]
        values = self.values + share * (other.values - self.values)
        return type(self)(values, weight, self.reads + other.reads, self.ends + other.ends)

    def against(self, other: Self) -> GroupContrast:
        # Where most reads end, the pore feels an adapter or a tail, and libraries differ in those.
        is_known = (self.reads > 2 * self.ends) & (other.reads > 2 * other.ends)
        variance = np.add(*(1 / np.where(side.reads > 0, side.weight, 1) for side in (self, other)))
        first, second = (1 / side.reads.clip(1) for side in (self, other))
        deciding_reads = (first + second) ** 2 / (first**3 + second**3)
        knee = (FREEDOM_PER_READ * deciding_reads * (first + second))[:, None]
        difference = (other.values - self.values) * is_known[:, None]
        damped = np.copysign(np.sqrt(knee * np.log1p(difference**2 / knee)), difference)
        return GroupContrast(damped, variance, is_known)


def read_variance(positions: PositionSums) -> Array:
    """Returns each measure's variance at each position, over the reads of all classes.

    That is the variance which shuffling the labels would give.
    """
    reads = positions.counts.sum(axis=1, keepdims=True)
    squares = positions.squares.sum(axis=1) - positions.sums.sum(axis=1) ** 2 / reads
    return squares.clip(0) / (reads - 1)


@dataclass(frozen=True)
class Design:
    """Which replicates are compared, and on what scale."""

    # Of each replicate, counted from 0.
    classes: tuple[int, ...]
    usual_variance: Array
    # How much replicates differ beyond chance. No depth makes one count for more than this allows.
    replicate_variance: float = 0.0

    def contrasts(self, positions: PositionSums) -> tuple[list[GroupContrast], list[GroupContrast]]:
        """Returns independent contrasts between the classes, and between replicates."""
        variance = read_variance(positions) + VARIANCE_FLOOR * self.usual_variance
        deviation = np.sqrt(np.where(variance > 0, variance, 1))
        by_class: dict[int, list[_Mean]] = {}
        for replicate, its_class in enumerate(self.classes):
            reads = positions.counts[:, replicate]
            values = positions.sums[:, replicate] / (reads.clip(1)[:, None] * deviation)
            weight = reads / (1 + reads * self.replicate_variance)
            mean = _Mean(values, weight, reads, positions.ends[:, replicate])
            by_class.setdefault(its_class, []).append(mean)
        classes = [_each_against_those_before(means) for means in by_class.values()]
        between, _ = _each_against_those_before([mean for _, mean in classes])
        return between, [contrast for within, _ in classes for contrast in within]


def _each_against_those_before(means: Sequence[_Mean]) -> tuple[list[GroupContrast], _Mean]:
    """Returns Helmert's contrasts, and the mean of all."""
    pooled, contrasts = means[0], []
    for mean in means[1:]:
        contrasts.append(pooled.against(mean))
        pooled = pooled.pooled_with(mean)
    return contrasts, pooled
