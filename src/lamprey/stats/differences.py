"""Tests a class's share between conditions, against the spread of their replicates.

A replicate strays from its condition's mean in three ways. The sampling of its reads has a known
variance. Its *local* spread is each position's own, as in a beta-binomial, and is learned from all
positions together. Its *drift* moves all its positions at once, as a flow cell or a culture does:
however many positions there are, only more replicates tell more about that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from lamprey.common.arrays import Array
from lamprey.stats.proportions import Z

FALSE_DISCOVERY_RATE = 0.05
FITTING_ROUNDS = 6
# The squared coefficient of variation of the local spread among positions: the value that few
# positions are drawn to, how many positions it counts as, and the least that is believed.
USUAL_UNEVENNESS, USUAL_WEIGHT, LEAST_UNEVENNESS = 0.5, 5, 0.1
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Replicates:
    """One class's estimates, as arrays of (positions, samples)."""

    shares: Array
    errors: Array
    """Standard errors from the sampling of reads."""
    reads: Array
    """0 where the sample has no estimate."""
    conditions: Array
    """Each sample's, counted from 0, which is the baseline."""

    @property
    def membership(self) -> Array:
        return np.eye(self.conditions.max() + 1)[self.conditions]

    @property
    def spare_samples(self) -> int:
        """Returns how many samples there are beyond one for each condition."""
        present = self.conditions[self.reads.any(axis=0)]
        return len(present) - len(np.unique(present))

    def totals(self, values: Array) -> Array:
        """Returns for each cell the sum over its condition's samples."""
        return (values @ self.membership)[:, self.conditions]


@dataclass(frozen=True, eq=False)
class _Residuals:
    """Replicates about their conditions' means, given a local spread: (positions, samples)."""

    means: Array
    residuals: Array
    sampling: Array
    shapes: Array
    """(2, positions, samples): how the local variance may depend on the share."""
    weights: Array
    parts: Array
    """Each sample's part in its condition's mean."""
    freedom: Array
    """The degrees of freedom that each residual holds."""
    level: Array
    """(positions,): the mean share."""

    @classmethod
    def of(cls, given: Replicates, local: Array) -> Self:
        is_present, reads = given.reads > 0, given.reads
        depth = given.totals(reads)
        # A sample's own error follows its estimate, and as a weight would bias the mean.
        of_one_read = given.totals((given.errors * reads) ** 2) / depth.clip(1)
        sampling = of_one_read / reads.clip(1) + TINY
        smoothed = (given.totals(given.shares * reads) + 1) / (depth + 2)
        shapes = np.stack([np.ones_like(smoothed), smoothed * (1 - smoothed)])
        weights = np.where(is_present, 1 / (sampling + np.tensordot(local, shapes, 1)), 0)
        parts = weights / given.totals(weights).clip(TINY)
        means = given.totals(parts * given.shares)
        residuals = np.where(is_present, given.shares - means, 0)
        level = (means * is_present).sum(axis=1) / is_present.sum(axis=1).clip(1)
        freedom = np.where(is_present, 1 - parts, 0)
        return cls(means, residuals, sampling, shapes, weights, parts, freedom, level)

    @property
    def patterns(self) -> Array:
        """Returns how a drift in either class's signal, or in the odds, moves each position."""
        return np.stack([1 - self.level, self.level, self.level * (1 - self.level)], axis=1)

    @property
    def precision(self) -> Array:
        return (self.weights * self.freedom).sum(axis=1)

    @property
    def local_shares(self) -> Array:
        """Returns the part of each position's variance that is not from sampling."""
        local = self.freedom * (1 - self.weights * self.sampling)
        return local.sum(axis=1) / self.freedom.sum(axis=1).clip(TINY)


@dataclass(frozen=True, eq=False)
class Drift:
    # (patterns, samples)
    loads: Array
    # (patterns, patterns): their covariance, for positions of unit precision.
    covariance: Array

    @classmethod
    def fit(cls, found: _Residuals) -> Self:
        patterns, weights = found.patterns, found.weights * found.freedom
        crossed = np.einsum("ps,pa,pb->sab", weights, patterns, patterns)
        moved = (weights * found.residuals).T @ patterns
        loads = np.einsum("sab,sb->as", np.linalg.pinv(crossed, 1e-9), moved)
        return cls(loads, np.linalg.pinv(crossed.sum(axis=0), 1e-9))

    def at(self, found: _Residuals) -> tuple[Array, Array]:
        """Returns each sample's drift at each position, and how much of it is that position's."""
        patterns = found.patterns
        leverage = ((patterns @ self.covariance) * patterns).sum(axis=1) * found.precision
        return patterns @ self.loads, leverage.clip(0, 1)


@dataclass(frozen=True, eq=False)
class Spread:
    """What all positions together tell about the replicates."""

    local: Array
    """The variance is `local[0] + local[1] * share * (1 - share)`."""
    unevenness: float
    local_freedom: float
    drift: Drift
    drift_freedom: int

    @classmethod
    def fit(cls, given: Replicates) -> Self:
        local = np.array([0, 0.01])
        for _ in range(FITTING_ROUNDS):
            found = _Residuals.of(given, local)
            squares, freedom = _local_squares(found, Drift.fit(found))
            local = _fit_local(found, squares, freedom)
        found = _Residuals.of(given, local)
        drift = Drift.fit(found)
        squares, freedom = _local_squares(found, drift)
        unevenness = _fit_unevenness(found, squares, freedom.sum(axis=1))
        return cls(local, unevenness, float(freedom.sum()), drift, given.spare_samples)


def _local_squares(found: _Residuals, drift: Drift) -> tuple[Array, Array]:
    """Returns the squared residuals less the drift, and the freedom that is left in each."""
    moved, leverage = drift.at(found)
    squares = np.where(found.freedom > TINY, found.residuals - moved, 0) ** 2
    return squares, found.freedom * (1 - leverage)[:, None]


def _fit_local(found: _Residuals, squares: Array, freedom: Array) -> Array:
    is_used = freedom > 1e-3
    if not is_used.any():
        return np.zeros(2)
    scale = (found.weights * np.sqrt(freedom))[is_used]
    excess = squares[is_used] / freedom[is_used] - found.sampling[is_used]
    return nnls((found.shapes[:, is_used] * scale).T, excess * scale)[0]


def _fit_unevenness(found: _Residuals, squares: Array, freedom: Array) -> float:
    is_used = freedom > 0.5
    freedom, weights = freedom[is_used], found.local_shares[is_used] ** 2
    ratios = (found.weights * squares).sum(axis=1)[is_used] / freedom
    # Each is an unbiased estimate of the squared distance from 1 of its position's true ratio.
    distances = ratios**2 / (1 + 2 / freedom) - 2 * ratios + 1
    total = weights @ distances + USUAL_WEIGHT * USUAL_UNEVENNESS
    return max(float(total / (weights @ weights + USUAL_WEIGHT)), LEAST_UNEVENNESS)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One condition less the baseline. Each array is NaN where either has no read."""

    baseline: Array
    difference: Array
    reach: Array
    """Half the width of the 95% interval."""
    p_value: Array
    """Also NaN where no condition has replicates."""


def contrasts(given: Replicates, spread: Spread, scale_error: float) -> list[Contrast]:
    """Compares each later condition with the first.

    `scale_error` is the relative error that the model's calibration leaves in a difference. Both
    conditions share that calibration, so it widens the interval and plays no part in the test.
    """
    found, membership = _Residuals.of(given, spread.local), given.membership
    inflation, local_freedom = _moderated(found, spread)
    moved, leverage = spread.drift.at(found)
    drift = (moved**2).sum(axis=1) / max(spread.drift_freedom, 1)
    if not spread.drift_freedom:
        leverage = np.zeros_like(leverage)
    is_present = found.weights @ membership > 0
    means = np.where(is_present, (found.parts * given.shares) @ membership, np.nan)
    # The variances of the conditions' means.
    floor = (found.parts**2 * found.sampling) @ membership
    local = (inflation * (1 - leverage))[:, None] / (found.weights @ membership).clip(TINY)
    drifting = drift[:, None] * (found.parts**2 @ membership)
    results = []
    for condition in range(1, membership.shape[1]):
        least, by_position, shared = (v[:, 0] + v[:, condition] for v in (floor, local, drifting))
        error = np.sqrt(np.maximum(by_position + shared, least))
        difference = means[:, condition] - means[:, 0]
        p_value, quantile = np.full(len(error), np.nan), np.full(len(error), Z)
        if spread.drift_freedom:
            drifts = shared / error**2
            freedom = 1 / (drifts / spread.drift_freedom + (1 - drifts) / local_freedom)
            p_value = 2 * stdtr(freedom, -np.abs(difference) / error)
            quantile = _t_quantile(freedom)
        reach = _with_scale_error(difference, quantile * error, scale_error)
        results.append(Contrast(means[:, 0], difference, reach, p_value))
    return results


def q_values(p_values: Array) -> Array:
    """Returns Benjamini and Hochberg's q value of each p value that is not NaN."""
    found, is_tested = np.full(p_values.shape, np.nan), np.isfinite(p_values)
    found[is_tested] = false_discovery_control(p_values[is_tested])
    return found


def _moderated(found: _Residuals, spread: Spread) -> tuple[Array, Array]:
    """Returns each position's variance over the usual one, drawn toward 1, and its freedom."""
    squares, freedom = _local_squares(found, spread.drift)
    prior = 2 + 2 / (spread.unevenness * found.local_shares**2 + TINY)
    freedom = freedom.sum(axis=1)
    inflation = (prior + (found.weights * squares).sum(axis=1)) / (prior + freedom)
    known = 1 / (1 / (prior + freedom) + 1 / (spread.local_freedom + TINY))
    return inflation, known.clip(max(spread.drift_freedom, 1))


def _t_quantile(freedom: Array) -> Array:
    """Returns Student's 97.5% quantile, by interpolation: scipy's own takes ten times as long."""
    inverses = np.linspace(1e-9, 1, 1000)
    return np.interp(1 / freedom, inverses, stdtrit(1 / inverses, 0.975))


def _with_scale_error(difference: Array, reach: Array, scale_error: float) -> Array:
    """Widens an interval, which then still holds 0 exactly where it did."""
    beyond = (difference**2 - reach**2).clip(0)
    return np.sqrt(reach**2 + min(Z * scale_error, 1) ** 2 * beyond)
