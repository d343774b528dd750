"""Fits the scale and the bias that turn logits into probabilities."""

import numpy as np
from scipy.optimize import minimize

from lamprey.arrays import Array, softmax
from lamprey.model.scoring import prior_weights, thin_classes, uniform

# The scale stays positive, so that calibration never reverses a model's ranking.
LEAST_SCALE, GREATEST_SCALE = 1e-3, 1e2
MOST_ROWS = 200_000


def fit_scaling(logits: Array, targets: Array) -> tuple[float, Array]:
    """Scale and bias for classes of equal share. With two classes this is Platt's method.

    As Platt did, it aims at (n + 1) / (n + 2), not at 1, which keeps the fit finite where the
    classes are perfectly separated. Here n is the smallest class's rows for every class, as each
    class's own would favour the deeper ones.
    """
    classes = logits.shape[1]
    rows = thin_classes(targets, MOST_ROWS)
    logits, targets = logits[rows].astype(np.float64), targets[rows]
    logits -= logits.mean(axis=1, keepdims=True)
    doubt = 1 / (np.bincount(targets).min() + 2)
    aims = np.where(targets[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    weights = prior_weights(targets, uniform(classes))[:, None]

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        scaled = point[0] * logits + point[1:]
        scaled -= scaled.max(axis=1, keepdims=True)
        logs = scaled - np.log(np.exp(scaled).sum(axis=1, keepdims=True))
        errors = weights * (np.exp(logs) - aims)
        return -(weights * aims * logs).sum(), np.r_[(errors * logits).sum(), errors.sum(axis=0)]

    start = np.r_[np.clip(1 / (logits.std() + 1e-9), LEAST_SCALE, 1), np.zeros(classes)]
    bounds = [(LEAST_SCALE, GREATEST_SCALE)] + [(None, None)] * classes
    fit = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
    return float(fit.x[0]), fit.x[1:] - fit.x[1:].mean()


def scaled_probabilities(logits: Array, targets: Array) -> tuple[float, Array]:
    """The fitted scale, and the probabilities that the fit gives these same rows."""
    scale, bias = fit_scaling(logits, targets)
    return scale, softmax(scale * logits.astype(np.float64) + bias)
