"""Fits the scale and the bias that turn logits into probabilities."""

from collections.abc import Sequence

import numpy as np
import scipy  # It imports `optimize`, which is slow, only on use.

from lamprey.common.arrays import Array, softmax, thin_classes
from lamprey.stats.scoring import prior_weights, uniform

# The scale stays positive, so that calibration never reverses a model's ranking.
LEAST_SCALE, GREATEST_SCALE = 1e-3, 1e2
MOST_ROWS = 200_000


def fit_scaling(logits: Array, targets: Array) -> tuple[float, Array]:
    """Fits the scale and bias for classes of equal share. With two classes this is Platt's method.

    As Platt did, it aims at (n + 1) / (n + 2), not at 1, which keeps the fit finite where the
    classes are perfectly separated. Here n is the smallest class's rows for every class, as each
    class's own would favour the deeper ones.
    """
    scales, bias, _ = fit_scales([logits], targets)
    return float(scales[0]), bias


def fit_scales(members: Sequence[Array], targets: Array) -> tuple[Array, Array, float]:
    """Does the same for a sum of logits. Returns a scale for each, the bias, and the loss."""
    count, classes = len(members), members[0].shape[1]
    rows = thin_classes(targets, MOST_ROWS)
    logits, targets = np.array([member[rows] for member in members], np.float64), targets[rows]
    logits -= logits.mean(axis=2, keepdims=True)
    doubt = 1 / (np.bincount(targets).min() + 2)
    aims = np.where(targets[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    weights = prior_weights(targets, uniform(classes))[:, None]

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        scaled = (point[:count, None, None] * logits).sum(axis=0) + point[count:]
        scaled -= scaled.max(axis=1, keepdims=True)
        logs = scaled - np.log(np.exp(scaled).sum(axis=1, keepdims=True))
        errors = weights * (np.exp(logs) - aims)
        gradient = np.r_[(errors * logits).sum(axis=(1, 2)), errors.sum(axis=0)]
        return -(weights * aims * logs).sum(), gradient

    spreads = count * logits.std(axis=(1, 2)) + 1e-9
    start = np.r_[np.clip(1 / spreads, LEAST_SCALE, 1), np.zeros(classes)]
    bounds = [(LEAST_SCALE, GREATEST_SCALE)] * count + [(None, None)] * classes
    fit = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12
    )
    return fit.x[:count], fit.x[count:] - fit.x[count:].mean(), float(fit.fun)


def scaled_probabilities(logits: Array, targets: Array) -> tuple[float, Array]:
    """Returns the fitted scale, and the probabilities that the fit gives these same rows."""
    scale, bias = fit_scaling(logits, targets)
    return scale, softmax(scale * logits.astype(np.float64) + bias)
