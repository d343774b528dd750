"""Kernel ridge regression on per-base features. It learns the most from a few hundred reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from lamprey.arms.records import History
from lamprey.common.arrays import Array, blocks, softmax
from lamprey.common.progress import log
from lamprey.stats.scoring import losses
from lamprey.training.feature_groups import Forms, feature_groups
from lamprey.training.feature_scaling import FeatureScaling
from lamprey.training.feature_table import capped_rows, features_of
from lamprey.training.kernel_graph import kernel_graph
from lamprey.training.task import Job, Task, Trained

# The logit that a chunk's own class is to have over the others.
MARGIN = 4
# The kernel fades for a wild value by itself, so features are squashed less than for a network.
LINEAR_SDS = 2.5
SCORING_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class KernelModel:
    scaling: FeatureScaling
    # Their sum is the logits of all classes but the last, since the logits add up to 0.
    forms: Sequence[Forms]

    @classmethod
    def fit(cls, features: Array, targets: Array, weights: Array, ridge: float) -> Self:
        scaling = FeatureScaling.fit(features, targets, LINEAR_SDS)
        # A gain counts in full toward a group's weight, and by its root within the group.
        gentle = replace(scaling, gain=np.sqrt(scaling.gain))
        points, classes = gentle(features), targets.max() + 1
        families = feature_groups(points, scaling(features).var(axis=0))
        similarities = sum(family.similarities(points) for family in families)
        aims = MARGIN * (np.eye(classes)[targets, :-1] - 1 / classes)
        fitted = KernelRidge(alpha=ridge, kernel="precomputed").fit(similarities, aims, weights)
        return cls(gentle, [family.forms(points, fitted.dual_coef_) for family in families])

    def __call__(self, features: Array) -> Array:
        points = self.scaling(features)
        leading = np.sum([forms(points) for forms in self.forms], axis=0)
        return np.ascontiguousarray(leading @ self.to_all_classes(), np.float32)

    def to_all_classes(self) -> Array:
        leading = self.forms[0].constant.shape[1]
        return np.c_[np.eye(leading), -np.ones(leading)]


def fit(task: Task, job: Job) -> Trained:
    settings = task.config.arm.kernel
    rows = capped_rows(task, settings.max_kernel_rows)
    features, targets = features_of(task, rows), task.targets[rows]
    log.info("fitting a kernel on %d chunks", len(rows))
    with threadpool_limits(job.threads):
        model = KernelModel.fit(features, targets, task.row_weights(rows), settings.kernel_ridge)
        train_loss = losses(softmax(model(features)), targets).mean()
        parts = [model(features_of(task, block)) for block in blocks(task.val_rows, SCORING_BLOCK)]
    logits = np.concatenate(parts)
    history = History(epochs=[task.score_epoch(1, train_loss, logits)], kept_epoch=1, device="cpu")
    graph = partial(kernel_graph, model.scaling, model.forms, model.to_all_classes(), task.config)
    return Trained(graph, history, logits, {})
