"""Scores of weighted predictions.

scikit-learn's would sort the rows anew for each of a bootstrap's draws; the tests compare with it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.arrays import Array, spread_out
from lamprey.model.metrics import Scores

BINS = 10
SMALLEST_PROBABILITY = 1e-12
CALLABLE_PRECISION = 0.99


def prior_weights(targets: Array, prior: Array, counts: Array | None = None) -> Array:
    """Row weights that give each class its share of the prior. A row counts `counts` times."""
    counts = np.ones(len(targets)) if counts is None else counts
    totals = np.bincount(targets, counts, len(prior))
    weights = counts * (prior / np.maximum(totals, 1))[targets]
    return weights / weights.sum()


def uniform(classes: int) -> Array:
    return np.full(classes, 1 / classes)


def thin_classes(targets: Array, most: int) -> Array:
    """The places of at most this many rows, with a rare class thinned last and never away."""
    own_rows = [np.flatnonzero(targets == target) for target in np.unique(targets)]
    return np.sort(np.concatenate([spread_out(own, most // len(own_rows)) for own in own_rows]))


def losses(probabilities: Array, targets: Array) -> Array:
    own = probabilities[np.arange(len(targets)), targets].astype(np.float64)
    return -np.log(np.maximum(own, SMALLEST_PROBABILITY))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows by falling score. A cut may be made after each distinct score."""

    order: Array
    is_hit: Array
    cuts: Array
    thresholds: Array

    @classmethod
    def of(cls, scores: Array, is_hit: Array) -> Self:
        order = np.argsort(-scores, kind="stable")
        cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        return cls(order, is_hit[order], cuts, scores[order[cuts]])

    def totals(self, weights: Array) -> tuple[Array, Array]:
        """The weight of hits and of misses above each cut."""
        ordered = weights[self.order]
        hits = ordered * self.is_hit
        return np.cumsum(hits)[self.cuts], np.cumsum(ordered - hits)[self.cuts]

    def areas(self, weights: Array) -> tuple[float, float]:
        """The area under the ROC curve, and the average precision."""
        hits, misses = self.totals(weights)
        roc = np.trapezoid(np.r_[0, hits / hits[-1]], np.r_[0, misses / misses[-1]])
        return float(roc), float(np.diff(hits, prepend=0) @ ratio(hits, hits + misses) / hits[-1])


def ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


def class_ranking(probabilities: Array, targets: Array, own: int) -> Ranking:
    """With two classes the log odds rank, since they stay distinct where one probability is 1."""
    scores = probabilities[:, own].astype(np.float64)
    if probabilities.shape[1] == 2:
        logs = np.log(np.maximum(probabilities.astype(np.float64), 1e-300))
        scores = logs[:, own] - logs[:, 1 - own]
    return Ranking.of(scores, targets == own)


def auroc(probabilities: Array, targets: Array) -> float:
    """With equal classes; the mean over those that occur, each against the rest."""
    weights = prior_weights(targets, uniform(probabilities.shape[1]))
    present = np.unique(targets).tolist()
    return float(
        np.mean([class_ranking(probabilities, targets, own).areas(weights)[0] for own in present])
    )


def confusion(targets: Array, called: Array, classes: int, weights: Array | None = None) -> Array:
    cells = targets.astype(np.int64) * classes + called
    return np.bincount(cells, weights, classes**2).reshape(classes, classes)


def binned(
    scores: Array, is_hit: Array, weights: Array, count: int = BINS
) -> tuple[Array, Array, Array]:
    """For each equal-width bin that has rows: its weight, mean score and share of hits."""
    bins = np.minimum(scores * count, count - 1).astype(np.intp)
    total, score, hits = (np.bincount(bins, weights * v, count) for v in (1, scores, is_hit))
    return total[total > 0], ratio(score, total)[total > 0], ratio(hits, total)[total > 0]


class Scorer:
    """Sorts once, and then scores the same rows under any weights."""

    def __init__(self, probabilities: Array, targets: Array) -> None:
        self._classes = probabilities.shape[1]
        self._positive = [1] if self._classes == 2 else list(range(self._classes))
        self._targets, self._called = targets, probabilities.argmax(axis=1)
        self._confidence, self._losses = probabilities.max(axis=1), losses(probabilities, targets)
        self._rankings = [class_ranking(probabilities, targets, own) for own in self._positive]
        self._by_confidence = Ranking.of(self._confidence, self._called == targets)

    def scores(self, weights: Array) -> Scores:
        """The weights sum to 1."""
        roc, precision = np.mean([ranking.areas(weights) for ranking in self._rankings], axis=0)
        table = confusion(self._targets, self._called, self._classes, weights)
        right, true, called = table.diagonal(), table.sum(axis=1), table.sum(axis=0)
        spread = np.sqrt(max((1 - called @ called) * (1 - true @ true), 0))
        share, stated, observed = binned(self._confidence, self._called == self._targets, weights)
        hits, misses = self._by_confidence.totals(weights)
        is_precise = hits >= CALLABLE_PRECISION * (hits + misses)
        return Scores(
            auroc=roc,
            auprc=precision,
            balanced_accuracy=ratio(right, true).mean(),
            mcc=(right.sum() - called @ true) / spread if spread > 1e-6 else 0.0,
            f1=ratio(2 * right, true + called)[self._positive].mean(),
            log_loss=weights @ self._losses,
            calibration_error=share @ np.abs(stated - observed),
            callable_at_99_precision=min((hits + misses)[is_precise].max(initial=0), 1),
        )
