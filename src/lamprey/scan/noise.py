"""How two runs differ where nothing is modified, and how far a position stands out from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.scan.contrasts import GroupContrast
from lamprey.scan.positions import MEASURES, Neighbours

# How much each measure counts, from one base before a site to three after it, in the pore's order.
# The current is changed over about five bases; the basecaller errs mostly at the site itself.
FOOTPRINT_STEPS = range(-1, 4)
_CURRENT = np.outer([1.5, 1, 0.8, 0.8, 0, 0], [0.4, 0.9, 1, 0.9, 0.4])
_ERRORS = np.outer([0, 0, 0, 0, 1, 0.6], [0.2, 1, 0.3, 0, 0])
# Signal finds the neighbourhood, and errors find the base.
TESTING_FOOTPRINT = _CURRENT + 1.5 * _ERRORS
PLACING_FOOTPRINT = _CURRENT + 4 * _ERRORS
# The degrees of freedom of a sum of squares under the testing footprint.
FREEDOM = float(TESTING_FOOTPRINT.sum() ** 2 / (TESTING_FOOTPRINT**2).sum())

# Runs are taken to differ by at least this many standard deviations of a read, at any depth.
LEAST_RUN_DIFFERENCE = 0.05
# Fits cap each standard score here, so that sites hardly sway them. The mean is a normal score's.
CAP, CAPPED_MEAN_SQUARE = 2.0, 0.9205
CORRELATION_CAP = 3.0
CORRELATED_STEPS = range(-2, 3)
# Correlations are shrunk by this share, and as if this many uncorrelated positions were added.
RIDGE, RIDGE_POSITIONS = 0.1, 20


@dataclass(frozen=True)
class Noise:
    # What runs add to the variance of each measure's difference.
    run_variance: Array
    # Turns the scores of a position and its neighbours into uncorrelated scores of that position.
    whitening: Array

    @classmethod
    def fit(
        cls, contrasts: Sequence[GroupContrast], neighbours: Neighbours, is_plain: Array
    ) -> Self:
        """Learns from the positions that `is_plain` marks."""
        run_variance = fit_run_variance(contrasts, is_plain).clip(LEAST_RUN_DIFFERENCE**2)
        windows = np.concatenate(
            [_windows(c, run_variance, neighbours)[is_plain & c.is_known] for c in contrasts]
        ).clip(-CORRELATION_CAP, CORRELATION_CAP)
        whitening = _whitening(windows)
        usual = np.sum((windows @ whitening) ** 2) / max(len(windows) * len(MEASURES), 1)
        # Identical reads in both classes leave no noise to scale by.
        return cls(run_variance, whitening / np.sqrt(max(usual, 0.25)))

    def surprise(self, contrast: GroupContrast, neighbours: Neighbours) -> Array:
        """Returns each measure's squared score at each position. It is about 1 by chance."""
        scores = _windows(contrast, self.run_variance, neighbours) @ self.whitening
        return np.where(contrast.is_known[:, None], scores**2, 1)


def under_footprint(surprise: Array, footprint: Array, neighbours: Neighbours) -> Array:
    """Returns the weighted mean of the surprise that a site at each position would cause."""
    by_step = (footprint / footprint.sum()).T @ (surprise - 1).T
    shifted = zip(by_step, FOOTPRINT_STEPS, strict=True)
    return 1 + np.sum([neighbours.at(values, [step], 0)[0] for values, step in shifted], axis=0)


def fit_run_variance(contrasts: Sequence[GroupContrast], is_plain: Array) -> Array:
    """Returns the variance to add to chance's, for each measure's scores to be standard.

    Deep positions tell the most about it, and count for more.
    """
    squares = np.concatenate([c.difference[is_plain & c.is_known] ** 2 for c in contrasts])
    chance = np.concatenate([c.variance[is_plain & c.is_known] for c in contrasts])[:, None]
    low, high = np.zeros(len(MEASURES)), np.full(len(MEASURES), 2.0)
    for _ in range(10):
        middle = (low + high) / 2
        precision = 1 / (chance + middle**2)
        excess = np.minimum(squares * precision, CAP**2) - CAPPED_MEAN_SQUARE
        is_too_small = (excess * precision).sum(axis=0) > 0
        low, high = np.where(is_too_small, middle, low), np.where(is_too_small, high, middle)
    return low**2


def _windows(contrast: GroupContrast, run_variance: Array, neighbours: Neighbours) -> Array:
    scores = contrast.difference / np.sqrt(contrast.variance[:, None] + run_variance)
    return np.hstack(neighbours.at(scores, CORRELATED_STEPS, 0))


def _whitening(windows: Array) -> Array:
    """Returns the middle position's columns of the inverse square root of the correlations."""
    products = windows.T @ windows
    lengths = np.sqrt(np.diag(products)).clip(1e-9)
    correlation = products / np.outer(lengths, lengths)
    correlation *= (1 - RIDGE) * len(windows) / (len(windows) + RIDGE_POSITIONS)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    middle = CORRELATED_STEPS.index(0) * len(MEASURES)
    return (vectors / np.sqrt(values)) @ vectors[middle : middle + len(MEASURES)].T
