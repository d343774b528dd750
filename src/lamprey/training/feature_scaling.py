"""Standardises features so that a model can learn from few reads. Fitted on training rows only."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array

# tanh is near linear within this many SDs, and tames the rest: move tables make wild values.
LINEAR_SDS = 1.5
# A feature with this F statistic between the classes gets half the full gain.
HALF_GAIN_F = 5
# A feature that matters only beside others must stay within a model's reach.
LEAST_GAIN = 0.1


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """gain * tanh((features - centre) / spread), with one of each for every channel and base."""

    centre: Array
    spread: Array
    gain: Array

    @classmethod
    def fit(cls, features: Array, targets: Array, linear_sds: float = LINEAR_SDS) -> Self:
        low, centre, high = np.quantile(features, [0.16, 0.5, 0.84], axis=0)
        # Quantiles give no spread to a feature that is mostly one value.
        spread = linear_sds * np.maximum((high - low) / 2, 0.3 * features.std(axis=0)) + 1e-3
        statistic = _steadied(_f_statistic(np.tanh((features - centre) / spread), targets))
        gain = np.maximum(statistic / (statistic + HALF_GAIN_F), LEAST_GAIN)
        return cls(*(array.astype(np.float32) for array in (centre, spread, gain)))

    def __call__(self, features: Array) -> Array:
        return self.gain * np.tanh((features - self.centre) / self.spread)


def _steadied(statistic: Array) -> Array:
    """Moves each feature's F halfway to what its channel and its base lead one to expect.

    With few reads, a single feature's F is largely chance.
    """
    expected = np.outer(statistic.mean(axis=1), statistic.mean(axis=0))
    return (statistic + expected / max(statistic.mean(), 1e-6)) / 2


def _f_statistic(values: Array, targets: Array) -> Array:
    groups = [values[targets == target] for target in np.unique(targets)]
    between = sum(len(group) * (group.mean(axis=0) - values.mean(axis=0)) ** 2 for group in groups)
    return between / (len(groups) - 1) / (values.var(axis=0) + 1e-6)
