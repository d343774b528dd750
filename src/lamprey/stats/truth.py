"""Weights under which rows with impure labels stand for the true classes."""

import numpy as np

from lamprey.common.arrays import Array
from lamprey.stats.scoring import prior_weights, uniform


class Truth:
    """Lists each row once for every true class that it has a part in.

    A label's rows are a known mixture of the classes, so a class is a weighted difference of the
    labels' rows. That needs no trust in the model, and some weights are negative. With pure
    labels, each row is listed once, as its label.
    """

    def __init__(self, labels: Array, mixing: Array) -> None:
        """Takes each row's label, and each label's true share of each class."""
        inverse = np.linalg.inv(mixing).round(12)
        self.places, self.targets = np.nonzero(inverse.T[labels])
        self._labels, self._factors = labels, inverse[self.targets, labels[self.places]]

    def weights(self, prior: Array, counts: Array | None = None) -> Array:
        """Returns weights that sum to 1, and give each class its share of the prior.

        A row counts `counts` times.
        """
        within_label = prior_weights(self._labels, uniform(len(prior)), counts)[self.places]
        weights = within_label * self._factors * prior[self.targets]
        return weights / weights.sum()
