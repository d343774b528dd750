"""Turns contrasts into standard scores, and sums those over the footprint of a modified base.

Scores are standard normal where nothing is modified, given how runs differ there. They go by
position and by what is `COMPARED`, and so do their weights. Every sum averages 1 by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, ArrayRows
from lamprey.scan.contrasts import COMPARED, LEVEL, VARIANCE_FLOOR, Contrasts, GroupContrast
from lamprey.scan.positions import MEASURES, Neighbours

# Runs are taken to differ by at least this many standard deviations of a read, at any depth.
LEAST_RUN_DIFFERENCE = 0.05
# Fits cap each standard score, so that sites hardly sway them. The mean is a normal score's.
CAP, CAPPED_MEAN_SQUARE = 2.0, 0.9205
CORRELATION_CAP, SCALE_CAP = 1.5, 3.0
CORRELATED_STEPS = range(-2, 3)
# Correlations are shrunk by this share, and as if this many uncorrelated positions were added.
RIDGE, RIDGE_POSITIONS = 0.02, 20
# Where levels scatter more than usual, squared scores are divided by this power of the ratio.
SCATTER_POWER = 0.5
# This share of what runs add to a level is the same current everywhere, and the rest goes with the
# position's own scatter.
SAME_EVERYWHERE = 0.5
# Variances are fitted away from the statistics above `SUSPECT`, and correlations away from those
# above `SURE`. Correlations suit least what they were not fitted to, so leaving chance's highest
# statistics out of them would raise those further.
SUSPECT, SURE = 3.0, 4.5

# From one base before a site to three after it, in the pore's order. The current changes over about
# five bases, and the basecaller errs mostly at the site itself.
STEPS = range(-1, 4)
WIDE, NARROW = np.array([0.4, 0.9, 1, 0.9, 0.4]), np.array([0.2, 1, 0.3, 0, 0])
IS_ERROR = np.isin(COMPARED, ("mismatch", "deletion"))
SHAPES = np.where(IS_ERROR[:, None], NARROW / NARROW.sum(), WIDE / WIDE.sum())

# These go by `COMPARED`: level, spread, dwell, quality, mismatch, deletion, the level's variance.
WEIGHTS = np.array([10, 4.5, 2.9, 2.4, 2.4, 1.2, 4.3])
# The level may rise at one base and fall at the next. The others mostly move one way at all the
# bases, so this share of their weight goes to their sum over the bases.
ONE_WAY = np.array([0, 0.4, 0.4, 0.6, 0.3, 0.3, 0.5])
# Modified molecules are read less steadily, by all these measures at once.
UNSTEADY, UNSTEADY_SHARE = np.array([0, 0.4, 0.5, -0.7, 0.8, 0.6, 1]), 0.08
# A modified base of RNA also disturbs the motor, before it reaches the pore. That can only add half
# to what the base itself shows, or else every slow base would make a site ten bases on.
BACK_TO_MOTOR, MOTOR_SHARE = range(-11, -7), 0.15
AT_MOTOR = np.array([0.25, 0.15, 0.6, 0, 0, 0, 0])
# The degrees of freedom of the whole.
FREEDOM = 16

# Signal finds the neighbourhood, and errors find the base: in placing they count this much more.
PLACING_ERRORS = 6
# Only many reads show a variance well. It has half its weight with 100 reads a class.
VARIANCE_SHOWS_AT = 0.02


@dataclass(frozen=True)
class LocalNoise:
    """What the noise at some positions depends on, besides their depth."""

    neighbours: Neighbours
    # By position and `COMPARED`: a factor on what runs add to the variance.
    run_factor: Array
    # By position: a factor on the standard scores.
    trust: Array

    @classmethod
    def of(cls, contrasts: Contrasts, neighbours: Neighbours) -> Self:
        """Trusts all scores less where levels scatter, as the moves are misplaced there."""
        scatter = contrasts.scatter
        around = np.average(neighbours.at(scatter, (-1, 0, 1), 1), axis=0, weights=(1, 2, 1))
        run_factor = np.ones((len(scatter), len(COMPARED)))
        run_factor[:, LEVEL] += SAME_EVERYWHERE * (1 / (scatter + VARIANCE_FLOOR) - 1)
        return cls(neighbours, run_factor, around.clip(1) ** (-SCATTER_POWER / 2))

    def windows(self, contrast: GroupContrast, run_variance: Array) -> Array:
        variance = contrast.variance[:, None] + run_variance * self.run_factor
        scores = contrast.difference / np.sqrt(variance) * self.trust[:, None]
        return np.hstack(self.neighbours.at(scores, CORRELATED_STEPS, 0))


@dataclass(frozen=True)
class Noise:
    # What runs add to the variance of each difference.
    run_variance: Array
    # Turns the scores of a position and its neighbours into uncorrelated scores of that position.
    whitening: Array

    @classmethod
    def fit(cls, contrasts: Sequence[GroupContrast], around: LocalNoise, nearby: Array) -> Self:
        """Fits the noise away from sites. `nearby` is the largest statistic near each position."""
        run_variance = fit_run_variance(contrasts, around, nearby < SUSPECT)
        run_variance = run_variance.clip(LEAST_RUN_DIFFERENCE**2)
        windows = np.concatenate([around.windows(c, run_variance)[c.is_known] for c in contrasts])
        nearby = np.concatenate([nearby[c.is_known] for c in contrasts])
        whitening = _whitening(windows[nearby < SURE].clip(-CORRELATION_CAP, CORRELATION_CAP))
        squares = np.minimum((windows[nearby < SUSPECT] @ whitening) ** 2, SCALE_CAP**2)
        usual = np.average(squares.sum(axis=0), weights=WEIGHTS) / max(len(squares), 1)
        # Identical reads in both classes leave no noise to scale by.
        return cls(run_variance, whitening / np.sqrt(max(usual, 0.25)))

    @property
    def usual_run_variance(self) -> float:
        return float(self.run_variance[: len(MEASURES)].mean())

    def scores(self, contrast: GroupContrast, around: LocalNoise) -> Array:
        scores = around.windows(contrast, self.run_variance) @ self.whitening
        return scores * contrast.is_known[:, None]


def fit_run_variance(
    contrasts: Sequence[GroupContrast], around: LocalNoise, is_background: Array
) -> Array:
    """Returns the variance to add to chance's, for each measure's scores to be standard.

    Deep positions tell the most about it, and count for more.
    """
    rows = [(c, is_background & c.is_known) for c in contrasts]
    squares = np.concatenate([c.difference[at] ** 2 for c, at in rows])
    chance = np.concatenate([c.variance[at] for c, at in rows])[:, None]
    factor = np.concatenate([around.run_factor[at] for _, at in rows])
    low, high = np.zeros(len(COMPARED)), np.full(len(COMPARED), 2.0)
    for _ in range(10):
        middle = (low + high) / 2
        precision = 1 / (chance + middle**2 * factor)
        excess = np.minimum(squares * precision, CAP**2) - CAPPED_MEAN_SQUARE
        is_too_small = (excess * precision * factor).sum(axis=0) > 0
        low, high = np.where(is_too_small, middle, low), np.where(is_too_small, high, middle)
    return low**2


def _whitening(windows: Array) -> Array:
    """Returns the middle position's columns of the inverse square root of the correlations."""
    products = windows.T @ windows
    lengths = np.sqrt(np.diag(products)).clip(1e-9)
    correlation = products / np.outer(lengths, lengths)
    correlation *= (1 - RIDGE) * len(windows) / (len(windows) + RIDGE_POSITIONS)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    middle = CORRELATED_STEPS.index(0) * len(COMPARED)
    return (vectors / np.sqrt(values)) @ vectors[middle : middle + len(COMPARED)].T


@dataclass(frozen=True)
class Statistics(ArrayRows):
    """By position."""

    # About 1 where the groups do not differ.
    statistic: Array
    # What chance gives the differences.
    variance: Array
    imbalance: Array
    # Whether the groups could be compared at the position itself.
    is_known: Array


@dataclass(frozen=True)
class Scores:
    """What some contrasts show together."""

    # By contrast, position and `COMPARED`.
    signed: Array
    # By position and `COMPARED`.
    squares: Array
    weights: Array
    statistics: Statistics

    @classmethod
    def of(cls, contrasts: Sequence[GroupContrast], noise: Noise, around: LocalNoise) -> Self:
        chance = np.mean([each.variance for each in contrasts], axis=0)
        weights = weights_of(chance, noise.run_variance)
        signed = np.array([noise.scores(each, around) for each in contrasts])
        is_known = np.array([each.is_known for each in contrasts])
        evidence = [
            site_evidence(*each, weights, around.neighbours)
            for each in zip(signed, is_known, strict=True)
        ]
        imbalance = np.mean([each.imbalance for each in contrasts], axis=0)
        statistics = Statistics(np.mean(evidence, axis=0), chance, imbalance, is_known.max(axis=0))
        return cls(signed, squared(signed, is_known).mean(axis=0), weights, statistics)


def weights_of(chance: Array, run_variance: Array) -> Array:
    """Returns each measure's share of the weight. It is less, the more that runs blur it."""
    weights = WEIGHTS / np.sqrt(chance[:, None] + run_variance)
    weights[:, -1] *= VARIANCE_SHOWS_AT / (VARIANCE_SHOWS_AT + chance)
    return weights / weights.sum(axis=1, keepdims=True)


def site_evidence(scores: Array, is_known: Array, weights: Array, neighbours: Neighbours) -> Array:
    """Returns how much the scores around each position look like a site there."""
    unit = WIDE / np.linalg.norm(WIDE)
    sums = sum(s * at for s, at in zip(unit, neighbours.at(scores, STEPS, 0), strict=True))
    # A base without a score counts as chance would.
    missing = 1 - unit**2 @ neighbours.at(is_known, STEPS, False)
    one_way = (weights * ONE_WAY * (sums**2 + (missing - 1)[:, None])).sum(axis=1)
    by_base = _excess(squared(scores, is_known), weights * (1 - ONE_WAY), neighbours)
    direction = UNSTEADY * np.sqrt(weights / WEIGHTS)
    unsteady = (sums * direction).sum(axis=1) ** 2 / (direction**2).sum(axis=1) + missing
    own = (1 - UNSTEADY_SHARE) * (one_way + by_base) + UNSTEADY_SHARE * (unsteady - 1)
    if not neighbours.is_rna:
        return 1 + own
    motor = np.mean(neighbours.at(scores**2 @ AT_MOTOR, BACK_TO_MOTOR, 1), axis=0)
    return 1 + own + np.minimum(MOTOR_SHARE * (motor - 1), own.clip(0) / 2)


def placing_statistic(squares: Array, weights: Array, neighbours: Neighbours) -> Array:
    """Returns how well each position explains the squared scores around it."""
    weights = weights * np.where(IS_ERROR, PLACING_ERRORS, 1)
    return 1 + _excess(squares, weights / weights.sum(axis=1, keepdims=True), neighbours)


def squared(scores: Array, is_known: Array) -> Array:
    return np.where(is_known[..., None], scores**2, 1)


def _excess(squares: Array, weights: Array, neighbours: Neighbours) -> Array:
    by_step = zip(SHAPES.T @ (weights * (squares - 1)).T, STEPS, strict=True)
    return np.sum([neighbours.at(values, [step], 0)[0] for values, step in by_step], axis=0)
