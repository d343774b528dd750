"""Estimates the fractions of a model whose sites came from a scan, each by its own rates."""

from collections.abc import Sequence

import numpy as np

from lamprey.common.arrays import Array, find
from lamprey.common.columns import position_keys, site_keys
from lamprey.model.error_rates import EVEN, ODDS_FACTORS
from lamprey.predict.calls import Block
from lamprey.predict.fractions.estimators import UNIT, FractionEstimator, in_units, status_where
from lamprey.predict.fractions.shares import Estimates, Noise, estimate_share, misfit

# A site's `variances` for each estimator, and then its purity and its strays with their intervals.
VARIANCES = 4 * len(ODDS_FACTORS)
CARRIED = VARIANCES + 6
TINY = 1e-12


class ScannedEstimator(FractionEstimator):
    """Adds each read's site's rates to its sums, so that the sums of positions still add up."""

    def __init__(self, plain: FractionEstimator, references: Sequence[str]) -> None:
        super().__init__(plain.model, plain.number)
        assert self.rates
        self._free, numbers = self.rates.free_classes, {n: at for at, n in enumerate(references)}
        *listed, elsewhere = self.rates.sites
        listed = [site for site in listed if site.reference in numbers]
        places = [(numbers[s.reference], s.position, s.strand == "-") for s in listed]
        keys = position_keys(*np.array(places, np.uint64).reshape(-1, 3).T)
        order = np.argsort(keys)
        self._keys, sites = keys[order], [*(listed[at] for at in order), elsewhere]
        # A site without rates borrows those for other sites, but its status withholds its estimate.
        self._weights = np.array([site.weights or elsewhere.weights for site in sites])
        variances = [site.variances or elsewhere.variances for site in sites]
        purities, strays = [s.purities for s in sites], [s.strays for s in sites]
        parts = np.reshape(variances, (len(sites), -1, VARIANCES)), purities, strays
        by_class = np.dstack(parts)[:, self._free]
        is_lacking = [not site.weights for site in sites]
        self._carried = in_units(np.c_[is_lacking, by_class.reshape(len(sites), -1)])
        self._own_width, self.width = self.width, self.width + self._carried.shape[1]

    def class_estimates(self, sites: Array, classes: list[int]) -> Array:
        assert self.rates
        weights = self._weights[:, classes][self._numbers(sites)]
        likelihoods = sites["probabilities"] / np.array(self.rates.prior)
        is_own = np.arange(likelihoods.shape[1]) == np.array(classes)[:, None, None]
        weighted = likelihoods[:, None, None] * np.where(is_own, np.c_[list(ODDS_FACTORS)], 1)
        return (weighted * weights).sum(axis=3) / weighted.sum(axis=3)

    def sums(self, block: Block, is_new: Array) -> Array:
        carried = self._carried[self._numbers(block.sites)] * is_new[:, None]
        return np.c_[super().sums(block, is_new), carried]

    def judge_sample(self, sums: Array, reads: Array, positions: int) -> None:
        if reads.any():
            self.sample_misfit = self._misfit(sums, reads, positions)[0]

    def statuses(self, sums: Array, reads: Array, coverage: Array) -> Array:
        is_lacking = sums[:, self._own_width] > 0
        return np.minimum(
            super().statuses(sums, reads, coverage), status_where(is_lacking, "chance")
        )

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        assert self.rates
        means, (variances, purities, strays) = self.means(sums, reads), self._rates(sums, reads)
        each = [
            estimate_share(means.values[:, at], Noise.between(reads, its[:2], its[2:]))
            for at, its in enumerate(variances.transpose(2, 0, 3, 1))
        ]
        share, low, high, error = np.stack(each, axis=-1)
        low, high = _with_purities(share, low, high, purities, strays)
        if len(self._free) > 1:
            share = (share + TINY) / (share + TINY).sum(axis=1, keepdims=True)
            low, high = np.minimum(low, share), np.maximum(high, share)
        found = Estimates.of(np.stack([share, low, high, error]), self.rates.yields)
        return found.widened(np.maximum(self._misfit(sums, reads, 1), self.sample_misfit))

    def _numbers(self, sites: Array) -> Array:
        places, is_listed = find(self._keys, site_keys(sites))
        return np.where(is_listed, places, len(self._keys))

    def _rates(self, sums: Array, reads: Array) -> tuple[Array, Array, Array]:
        """Returns the variances, purities and strays, each as its parts by row and class."""
        means = sums[:, self._own_width + 1 :] * UNIT / reads.clip(1)[:, None]
        parts = means.reshape(len(sums), len(self._free), CARRIED)
        variances = parts[:, :, :VARIANCES].reshape(*parts.shape[:2], len(ODDS_FACTORS), 4)
        purities, strays = np.split(parts[:, :, VARIANCES:].transpose(2, 0, 1), 2)
        return np.moveaxis(variances, 3, 0), purities, strays

    def _misfit(self, sums: Array, reads: Array, positions: int) -> Array:
        means, (v0, v1, e0, e1) = self.means(sums, reads), self._rates(sums, reads)[0]
        share = means.values[:, :, [EVEN]].clip(0, 1)
        sampling = ((1 - share) * v0 + share * v1) / means.reads[:, None, None]
        return misfit(means.values, sampling + ((1 - share) ** 2 * e0 + share**2 * e1) / positions)


def _with_purities(
    share: Array, low: Array, high: Array, purities: Array, strays: Array
) -> tuple[Array, Array]:
    """Widens the intervals by what the reads cannot tell of the labels' purities.

    They do tell where a sample lies between the labels: 0 like the others, and 1 like the class's.
    """
    gap = (purities[0] - strays[0]).clip(TINY)
    ends = []
    for end, way in ((low, -1), (high, 1)):
        along = ((share + end) / 2 - strays[0]) / gap
        moves = along * (purities[1:] - purities[0]), (1 - along) * (strays[1:] - strays[0])
        squares = sum((way * move).max(axis=0).clip(0) ** 2 for move in moves)
        ends.append((share + way * np.sqrt((end - share) ** 2 + squares)).clip(0, 1))
    return ends[0], ends[1]


def at_scanned_sites(
    estimators: Sequence[FractionEstimator], references: Sequence[str]
) -> list[FractionEstimator]:
    """Gives each site its own rates, unless the model is restricted or has baselines."""
    return [
        ScannedEstimator(each, references)
        if type(each) is FractionEstimator and each.rates and each.rates.sites
        else each
        for each in estimators
    ]
