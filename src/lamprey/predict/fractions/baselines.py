"""Estimates the fractions of a model that takes off each tRNA's own signal."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from lamprey.common.arrays import Array
from lamprey.model.error_rates import COMMON, EVEN, ODDS_FACTORS, RARE, ErrorRates, with_uncharged
from lamprey.model.status import OK, STATUSES
from lamprey.predict.calls import BASELINE_READS, UNCHARGED_CHANCE, Block
from lamprey.predict.fractions.estimators import (
    UNIT,
    FractionEstimator,
    SiteSums,
    in_units,
    status_where,
)
from lamprey.predict.fractions.mixtures import Uncertainty, sparse_shares, total_error
from lamprey.predict.fractions.shares import Estimates, MeanEstimates

# The error of a baseline of n reads adds this over n to the variance between positions. Half is
# from the tRNA's own baseline, and half from those of the tRNAs that were trained on.
BASELINE_ERRORS = 2
# Shares are among the charged reads, which must exceed none by this many standard errors.
LEAST_CHARGED_Z = 3
# A position or a family has no estimate if a larger share of its reads has no baseline.
MOST_LACKING = 0.05
ABSENT = STATUSES.index("absent")


class BaselineEstimator(FractionEstimator):
    """Wraps another estimator, and also sums the reads with no baseline and the others' errors.

    If the model can tell uncharged reads from its classes, further sums hold the estimates that
    allow for those reads. They then replace the other estimator's.
    """

    def __init__(self, plain: FractionEstimator) -> None:
        vars(self).update(vars(plain))
        assert plain.model.baseline is not None
        self._plain, self._card = plain, plain.model.baseline
        self._joint = self._card.error_rates if plain.model.error_rates else None
        self._joint_shape = len(self._joint.prior) if self._joint else 0, len(ODDS_FACTORS)
        self.width = plain.width + 2 + prod(self._joint_shape)

    def site_sums(self, blocks: Sequence[Block]) -> SiteSums:
        found = self._plain.site_sums(blocks)
        sites, rates = found.block.sites, self.model.error_rates
        own = np.c_[sites[BASELINE_READS] == 0, 1 / sites[BASELINE_READS].clip(1)]
        if self._joint and rates:
            prior, chances = np.array(rates.prior), sites[UNCHARGED_CHANCE]
            joint = with_uncharged(sites["probabilities"], prior, chances)
            estimates = self._joint.read_estimates(joint, self._joint.free_classes)
            own = np.c_[own, estimates.reshape(len(sites), prod(self._joint_shape))]
        return replace(found, sums=np.c_[found.sums, in_units(own) * found.is_new[:, None]])

    def judge_sample(self, sums: Array, reads: Array, positions: int) -> None:
        self._plain.judge_sample(sums[:, : self._plain.width], reads, positions)
        if self._joint and reads.any():
            # The plain estimator takes uncharged reads for misfits.
            self.sample_misfit = _misfit_between_classes(
                self._own(sums, reads)[1], self._joint, positions
            )[0, :-1]
        elif self.rates and reads.any():
            self.sample_misfit = _misfit_between_classes(
                self.means(sums, reads), self.rates, positions
            )[0]
        self._plain.sample_misfit = self._plain.worst_misfit = self.sample_misfit

    def statuses(self, sums: Array, reads: Array, coverage: Array) -> Array:
        found = self._plain.statuses(sums[:, : self._plain.width], reads, coverage)
        lacking, means, uncertainty = self._own(sums, reads)
        if self._joint:
            charged = means.values[:, :-1, EVEN]
            least = LEAST_CHARGED_Z * total_error(charged, uncertainty, self._joint)
            own = np.where(charged.sum(axis=1) > least, OK, ABSENT)
            found = np.where(np.isin(found, (OK, ABSENT)), own, found)
        return np.minimum(found, status_where(lacking > MOST_LACKING, "no_background"))

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        """Returns the shares, with NaN for a class that the model could not learn."""
        if self._joint and self.model.error_rates:
            (_, means, uncertainty), yields = self._own(sums, reads), self.model.error_rates.yields
            found = Estimates.of(
                sparse_shares(means.values[:, :-1, EVEN], uncertainty, self._joint), yields
            )
            found = found.widened(
                np.maximum(_misfit_between_classes(means, self._joint)[:, :-1], self.sample_misfit)
            )
        elif plain := self._plain.estimates(sums[:, : self._plain.width], reads):
            found = plain
        else:
            return None
        is_learned = ~np.isin(self.model.classes, self._card.unlearned)
        return Estimates(*(np.where(is_learned, v, np.nan) for v in vars(found).values()))

    def means(self, sums: Array, reads: Array) -> MeanEstimates:
        return self._plain.means(sums[:, : self._plain.width], reads)

    def warnings(self) -> list[str]:
        return self._plain.warnings()

    def _own(self, sums: Array, reads: Array) -> tuple[Array, MeanEstimates, Uncertainty]:
        reads = reads.clip(1)
        own = sums[:, self._plain.width :] * UNIT / reads[:, None]
        means = MeanEstimates(own[:, 2:].reshape(len(reads), *self._joint_shape), reads)
        return own[:, 0], means, Uncertainty.of(reads, 0, 0, BASELINE_ERRORS * own[:, 1])


def _misfit_between_classes(means: MeanEstimates, rates: ErrorRates, positions: int = 1) -> Array:
    """Returns the misfit of reads that score between the classes.

    Rightly charged reads do score beyond the held-out ones, which lay on other tRNAs.
    """
    values = means.values.copy()
    values[:, :, RARE] = np.minimum(values[:, :, RARE], values[:, :, COMMON])
    return replace(means, values=values).misfit(rates, positions)


def with_baselines(estimators: Sequence[FractionEstimator]) -> list[FractionEstimator]:
    return [BaselineEstimator(each) if each.model.baseline else each for each in estimators]
