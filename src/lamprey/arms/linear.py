"""A linear discriminant that finds which features matter, and gives the others no weight.

It learns only the classes' means and one covariance. So it trains in a moment on any number of
classes, and cannot know a molecule by the spread or the shape of its features.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import onnx
from onnx import helper
from threadpoolctl import threadpool_limits

from lamprey.arms.features import BLOCK, FeatureScaling, capped_rows, features_of, squashing_nodes
from lamprey.arms.graph import LOGITS, features_model
from lamprey.arms.task import FittedModel, JobResources, TrainingTask
from lamprey.arms.trained import ArmConfig, History
from lamprey.common.arrays import Array, blocks, softmax
from lamprey.common.messages import log
from lamprey.stats.scoring import losses

MOST_ROWS = 50_000
LINEAR_SDS = 2.5
# The noise in a class's mean is taken to be this much larger than it is. Without that, about half
# of the features that say nothing keep some weight.
CAUTION = 2.0
ROUNDS = 15
# Of more features, only those whose means differ most take part.
MOST_FEATURES = 600
# Keeps the covariance invertible, as a share of each variance.
RIDGE = 1e-3
LEAST_VARIANCE, LEAST_SPREAD, TINY = 1e-8, 0.01, 1e-100


def discriminant(
    points: Array, targets: Array, weights: Array, shared_noise: Array
) -> tuple[Array, Array]:
    """Returns the weights and biases that give (chunks, features) their logits at even priors.

    Each feature's weights have a prior variance of their own, fitted as by MacKay. A class whose
    `shared_noise` is infinite has no say in that.
    """
    members = np.eye(targets.max() + 1)[targets] * weights[:, None]
    members /= members.sum(axis=0)
    means = members.T @ points
    residuals = (points - means[targets]) * np.sqrt(members.mean(axis=1))[:, None]
    has_say = np.isfinite(shared_noise)
    variances, middle = np.square(residuals).sum(axis=0), means[has_say].mean(axis=0)
    telling = np.argsort(-means[has_say].var(axis=0) / (variances + LEAST_VARIANCE), kind="stable")
    used = telling[points.std(axis=0)[telling] > 0][:MOST_FEATURES]
    # Few chunks give too narrow a covariance in many directions.
    ridge = len(used) / len(points) * variances[used] + RIDGE * points.var(axis=0)[used]
    covariance = residuals[:, used].T @ residuals[:, used] + np.diag(ridge)
    noise = CAUTION * (np.square(members).sum(axis=0) + shared_noise)[has_say].mean()
    offsets, slopes = (means - middle).T[used], np.zeros(means.T.shape)
    slopes[used] = _relevant_inverse(covariance, offsets[:, has_say], noise) @ offsets
    # How far the slopes are shrunk depends on the number of chunks. Undoing that gives a fold's
    # model and the whole one logits of one scale.
    gaps = (offsets * slopes[used])[:, has_say].sum()
    slopes *= gaps / max(np.square(residuals @ slopes[:, has_say]).sum(), LEAST_SPREAD * gaps, TINY)
    return slopes, -((middle + means) / 2 * slopes.T).sum(axis=1)


def _relevant_inverse(covariance: Array, offsets: Array, noise: float) -> Array:
    """Returns the covariance's inverse, shrunk at the features where the offsets are like noise."""
    priors = 0.1 / covariance.diagonal()
    for _ in range(ROUNDS):
        inverse = np.linalg.inv(covariance + np.diag(noise / priors))
        determined = (1 - noise * inverse.diagonal() / priors).clip(LEAST_VARIANCE)
        priors = np.square(inverse @ offsets).sum(axis=1) / max(offsets.shape[1] - 1, 1)
        priors = (priors / determined).clip(LEAST_VARIANCE)
    return inverse


@dataclass(frozen=True, eq=False)
class LinearModel:
    scaling: FeatureScaling
    slopes: Array
    bias: Array

    @classmethod
    def fit(cls, features: Array, targets: Array, weights: Array, shared_noise: Array) -> Self:
        scaling = FeatureScaling.fit(features, targets, LINEAR_SDS)
        scaling = replace(scaling, gain=np.ones_like(scaling.gain))
        points = scaling(features).reshape(len(features), -1).astype(float)
        return cls(scaling, *discriminant(points, targets, weights, shared_noise))

    def __call__(self, features: Array) -> Array:
        points = self.scaling(features).reshape(len(features), -1)
        return (points @ self.slopes + self.bias).astype(np.float32)

    def graph(self, config: ArmConfig) -> onnx.ModelProto:
        node = helper.make_node
        # A sum's order depends on the batch's size. In 64 bits, that never shows in the logits.
        nodes = [
            *squashing_nodes(),
            node("Flatten", ["tamed"], ["table"]),
            node("Cast", ["table"], ["points"], to=onnx.TensorProto.DOUBLE),
            node("Gemm", ["points", "slopes", "bias"], ["wide_logits"]),
            node("Cast", ["wide_logits"], [LOGITS], to=onnx.TensorProto.FLOAT),
        ]
        constants = {"centre": self.scaling.centre, "spread": self.scaling.spread}
        constants |= {"slopes": self.slopes, "bias": self.bias}
        return features_model(nodes, constants, config)


def fit(task: TrainingTask, job: JobResources) -> FittedModel:
    rows = capped_rows(task, MOST_ROWS)
    features, targets = features_of(task, rows), task.targets[rows]
    log.info("fitting a linear discriminant on %d chunks", len(rows))
    with threadpool_limits(1):
        noise = task.chunks.shared_noise(rows, targets)
        model = LinearModel.fit(features, targets, task.confidence_in(rows), noise)
        train_loss = losses(softmax(model(features)), targets).mean()
        parts = [model(features_of(task, block)) for block in blocks(task.val_rows, BLOCK)]
    logits = np.concatenate(parts)
    history = History(epochs=[task.score_epoch(1, train_loss, logits)], kept_epoch=1, device="cpu")
    return FittedModel(partial(model.graph, task.config), history, logits, {})
