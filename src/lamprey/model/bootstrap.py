"""Intervals from a bootstrap over reads, since one read's chunks are not independent."""

import numpy as np

from lamprey.arrays import Array
from lamprey.model.metrics import Interval, Scores
from lamprey.model.scoring import Scorer, prior_weights

DRAWS = 500
# More chunks than this are thinned by read, and the spread is scaled back to them all.
MOST_CHUNKS = 40_000
FEWEST_READS_KEPT = 50


def intervals(
    probabilities: Array, targets: Array, reads: Array, prior: Array, seed: int
) -> dict[str, Interval]:
    """95% intervals. Each class's reads are drawn separately, so every draw has every class."""
    random = np.random.default_rng(seed)
    by_class = [np.unique(reads[targets == target]) for target in range(len(prior))]
    if min(map(len, by_class)) < 2:
        return {}
    share = min(max(MOST_CHUNKS / len(targets), FEWEST_READS_KEPT / min(map(len, by_class))), 1)
    by_class = [random.permutation(own)[: round(share * len(own))] for own in by_class]
    is_kept = np.isin(reads, np.concatenate(by_class))
    whole = _values(Scorer(probabilities, targets).scores(prior_weights(targets, prior)))
    scorer, targets, reads = (
        Scorer(probabilities[is_kept], targets[is_kept]),
        targets[is_kept],
        reads[is_kept],
    )
    draws = []
    for _ in range(DRAWS):
        drawn = np.concatenate([random.choice(own, len(own)) for own in by_class])
        counts = np.bincount(drawn, minlength=reads.max() + 1)[reads]
        draws.append(_values(scorer.scores(prior_weights(targets, prior, counts))))
    deviations = np.array(draws) - _values(scorer.scores(prior_weights(targets, prior)))
    lows, highs = whole + np.sqrt(share) * np.quantile(deviations, [0.025, 0.975], axis=0)
    return {
        name: (max(low, -1 if name == "mcc" else 0), high if name == "log_loss" else min(high, 1))
        for name, low, high in zip(Scores.model_fields, lows, highs, strict=True)
    }


def _values(scores: Scores) -> Array:
    return np.array([value for _, value in scores])
