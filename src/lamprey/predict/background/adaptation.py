"""Adapts a model to a new run and basecaller, from how it scores the background's reads.

Unmodified reads score differently in each run and sequence context, while modified reads keep their
scores. So the best threshold moves half as far as the background has. The positions are divided in
two, and each half is adapted by the other. A position's own background is thus left to judge it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, scramble, softmax
from lamprey.common.columns import site_keys
from lamprey.model.error_rates import ODDS_FACTORS, ErrorRates, centred_scores
from lamprey.model.trained_on import LETTERS
from lamprey.predict.calls import CONTEXT, CONTEXT_SHAPE, CONTEXTS, context_bases

# Neighbours share their signal, so this many low bits of a position's key do not decide its half.
STRETCH_BITS = 6
HALVES = 2
TERMS = len(CONTEXT_SHAPE) * len(LETTERS)
# A position with this many reads has half its full weight.
HALF_WEIGHT_READS = 2
# Each term is drawn toward 0 as by this many positions.
RIDGE_POSITIONS = 10
# Keeps an estimate finite where the adaptation leaves its class almost no signal.
LEAST_SENSITIVITY = 0.1


def context_terms(contexts: Array) -> Array:
    """Returns 1 for each base that a 5-mer has at each place, as (sites, `TERMS`)."""
    is_there = context_bases(contexts)[:, :, None] == np.arange(len(LETTERS))
    return is_there.reshape(len(contexts), TERMS)


def scores_and_terms(sites: Array) -> Array:
    return np.c_[centred_scores(sites["probabilities"]), context_terms(sites[CONTEXT])]


def _halves(keys: Array) -> Array:
    return (scramble(keys >> STRETCH_BITS, 0) % HALVES).astype(np.intp)


def _places(sites: Array) -> tuple[Array, Array]:
    return _halves(site_keys(sites)), sites[CONTEXT]


@dataclass(frozen=True, eq=False)
class Adaptation:
    rates: ErrorRates
    plain: int
    """The background's class."""
    offsets: Array
    """(halves, 5-mers, classes): what is taken off a site's log probabilities."""
    sensitivities: Array
    """(halves, 5-mers, other classes, estimators): each one's mean over its class after that."""

    @classmethod
    def fit(
        cls, positions: Iterable[tuple[Array, Array, Array]], rates: ErrorRates, plain: int
    ) -> Self:
        """Fits the background's keys, reads and means of `scores_and_terms`, block by block.

        A model that does not record its typical scores stays as it is.
        """
        shape, typical = (HALVES, len(CONTEXTS)), np.array(rates.typical_scores)
        offsets = np.zeros((*shape, len(rates.prior)))
        sensitivities = np.ones((*shape, len(rates.prior), len(ODDS_FACTORS)))
        if len(typical):
            offsets = _shifts(positions, typical[plain].mean(axis=0)) / 2
            for target, scores in enumerate(typical):
                moved = softmax((scores - offsets[:, :, None]).reshape(-1, len(typical)))
                after = rates.read_estimates(moved, [target]).reshape(*shape, len(scores), -1)
                before = rates.read_estimates(softmax(scores), [target])[:, 0].mean(axis=0)
                sensitivities[:, :, target] = after.mean(axis=2) / before
        others = np.delete(sensitivities, plain, axis=2).clip(LEAST_SENSITIVITY)
        return cls(rates, plain, offsets, others)

    @property
    def classes(self) -> list[int]:
        """Returns all but the background's."""
        return [at for at in range(len(self.rates.prior)) if at != self.plain]

    def adapted(self, sites: Array) -> Array:
        """Returns a copy of the sites, with the adapted probabilities."""
        scores = np.log(sites["probabilities"].clip(np.finfo(np.float32).tiny), dtype=float)
        found = sites.copy()
        found["probabilities"] = softmax(scores - self.offsets[_places(sites)])
        return found

    def read_estimates(self, adapted: Array) -> Array:
        """Returns adapted sites' estimates of `classes`. Each averages 1 over its class again."""
        estimates = self.rates.read_estimates(adapted["probabilities"], self.classes)
        return estimates / self.sensitivities_at(adapted)

    def sensitivities_at(self, sites: Array) -> Array:
        return self.sensitivities[_places(sites)]


def _shifts(positions: Iterable[tuple[Array, Array, Array]], usual: Array) -> Array:
    """Returns how far the other half's scores lie from the usual, as (halves, 5-mers, classes)."""
    products = np.zeros((HALVES, TERMS, len(usual) + TERMS))
    for keys, reads, means in positions:
        values = means - np.r_[usual, np.zeros(TERMS)]
        terms = means[:, len(usual) :] * (reads / (reads + HALF_WEIGHT_READS))[:, None]
        for half in range(HALVES):
            is_other = _halves(keys) != half
            products[half] += terms[is_other].T @ values[is_other]
    pulls, squares = np.split(products, [len(usual)], axis=2)
    effects = np.linalg.solve(squares + RIDGE_POSITIONS * np.eye(TERMS), pulls)
    return context_terms(np.arange(len(CONTEXTS))) @ effects
