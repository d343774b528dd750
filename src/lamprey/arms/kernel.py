"""Kernel ridge regression on per-base features. It learns the most from a few hundred reads.

A wild value spoils only its own groups, and the others still tell which chunks are alike. Within
a group, with s its sharpness and d = s x.y,

    k(x, y) = exp(-s |x|^2 / 2) exp(-s |y|^2 / 2) (1 + d + d^2)

That is a Gaussian kernel with exp(d) cut short. A fit is then one quadratic form for each group,
whose size and speed do not depend on the chunks that it learned from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from lamprey.arms.features import FeatureScaling, capped_rows, features_of, squashing_nodes
from lamprey.arms.graph import LOGITS, features_model
from lamprey.arms.task import FittedModel, JobResources, TrainingTask
from lamprey.arms.trained import ArmConfig, History
from lamprey.common.arrays import Array, blocks, softmax
from lamprey.common.messages import log
from lamprey.stats.scoring import losses

# One family of groups holds all channels at this many neighbouring bases.
NEIGHBOURS = 2
# The other holds one channel along a stretch of at most this many, since a form's size is the
# square of its group's. It has this share of the weight.
STRETCH = 32
CHANNELS_SHARE = 0.3
# The sharpness of a group whose variances add up to 1.
SHARPNESS = 2.0

# The logit that a chunk's own class is to have over the others.
MARGIN = 4
# The kernel fades for a wild value by itself, so features are squashed less than for a network.
LINEAR_SDS = 2.5
SCORING_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class FeatureGroups:
    """Groups of features, all of one size. Points are (chunks, channels, bases)."""

    members: Array
    """(groups, size): places in a flattened point."""
    sharpness: Array
    weights: Array

    def split(self, points: Array) -> tuple[Array, Array]:
        """Returns the points as (groups, chunks, size), and their envelopes."""
        parts = points.reshape(len(points), -1).astype(float)[:, self.members].swapaxes(0, 1)
        return parts, np.exp(-self.sharpness[:, None] * (parts**2).sum(axis=2) / 2)

    def similarities(self, points: Array) -> Array:
        """Returns the kernel of each pair of points, as (d + 1/2)^2 + 3/4 under the envelopes."""
        parts, envelopes = self.split(points)
        envelopes *= np.sqrt(self.weights)[:, None]
        total, half = 0.75 * envelopes.T @ envelopes, np.full(len(points), np.sqrt(0.5))
        products = np.empty_like(total)
        for x, envelope, sharpness in zip(parts, envelopes, self.sharpness, strict=True):
            lifted = np.sqrt(envelope)[:, None] * np.c_[np.sqrt(sharpness) * x, half]
            np.matmul(lifted, lifted.T, out=products)
            total += np.square(products, out=products)
        return total

    def forms(self, points: Array, coefficients: Array) -> "QuadraticForms":
        """Returns the sum of the kernel at each point times its coefficients, one for a class."""
        parts, envelopes = self.split(points)
        weights = (self.weights[:, None] * envelopes)[:, None] * coefficients.T
        matrices = []
        for x, rows, sharpness in zip(_lifted(parts), weights, self.sharpness, strict=True):
            # The terms of d^2, d and 1. The last row would only repeat the last column.
            factors = np.full((x.shape[1],) * 2, sharpness**2)
            factors[:, -1], factors[-1], factors[-1, -1] = sharpness, 0, 1
            matrices.append([factors * ((x.T * row) @ x) for row in rows])
        return QuadraticForms(self, np.array(matrices))


@dataclass(frozen=True, eq=False)
class QuadraticForms:
    """For each class, the sum over groups of envelope * x.matrix.x, where x ends in a 1."""

    family: FeatureGroups
    matrices: Array
    """(groups, classes, size + 1, size + 1)"""

    def __call__(self, points: Array) -> Array:
        parts, envelopes = self.family.split(points)
        groups = zip(_lifted(parts), envelopes, self.matrices, strict=True)
        terms = [envelope * (x @ matrix * x).sum(axis=2) for x, envelope, matrix in groups]
        return np.sum(terms, axis=0).T


def _lifted(values: Array, last: float = 1) -> Array:
    """Appends one value along the last axis."""
    return np.insert(values, values.shape[-1], last, axis=-1)


def feature_groups(points: Array, importance: Array) -> list[FeatureGroups]:
    """Returns both families. A group weighs as much as its features' `importance` adds up to."""
    _, channels, bases = points.shape
    by_channel = np.arange(channels * bases).reshape(channels, bases)
    windows = sliding_window_view(by_channel, min(NEIGHBOURS, bases), axis=1).swapaxes(0, 1)
    starts = np.linspace(0, max(bases - STRETCH, 0), -(-bases // STRETCH)).astype(int)
    stretches = sliding_window_view(by_channel, min(STRETCH, bases), axis=1)[:, starts]
    variances = points.var(axis=0, dtype=float).ravel()

    def family(members: Array, share: float) -> FeatureGroups:
        weights = importance.ravel()[members].sum(axis=1, dtype=float)
        sharpness = SHARPNESS / np.maximum(variances[members].sum(axis=1), 1e-6)
        return FeatureGroups(members, sharpness, share * weights / max(weights.sum(), 1e-12))

    return [
        family(windows.reshape(len(windows), -1), 1 - CHANNELS_SHARE),
        family(stretches.reshape(-1, stretches.shape[2]), CHANNELS_SHARE),
    ]


def _forms_graph(forms: QuadraticForms, name: str) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """Returns nodes from `points` (features + 1, chunks) to `name` (classes, chunks)."""
    groups, classes, size, _ = forms.matrices.shape
    fading = np.repeat(-forms.family.sharpness[:, None, None] / 2, size - 1, axis=2)
    constants = {
        "members": _lifted(forms.family.members, -1),
        "fading": _lifted(fading, 0).astype(np.float32),
        "matrices": forms.matrices.reshape(groups, classes * size, size).astype(np.float32),
        "by_class": np.array([groups, classes, size, -1]),
        "as_one_class": np.array([groups, 1, size, -1]),
        "group_axis": np.array([0]),
        "member_axis": np.array([2]),
    }
    steps = [
        ("Gather", ["points", "members"], "x"),
        ("Mul", ["x", "x"], "squares"),
        ("MatMul", ["fading", "squares"], "exponents"),
        ("Exp", ["exponents"], "envelopes"),
        ("MatMul", ["matrices", "x"], "slopes"),
        ("Reshape", ["slopes", "by_class"], "class_slopes"),
        ("Reshape", ["x", "as_one_class"], "class_x"),
        ("Mul", ["class_slopes", "class_x"], "products"),
        ("ReduceSum", ["products", "member_axis"], "polynomials"),
        ("Mul", ["polynomials", "envelopes"], "terms"),
        ("ReduceSum", ["terms", "group_axis"], "total"),
    ]
    named = {"points": "points", "total": name}

    def own(key: str) -> str:
        return named.get(key, f"{name}.{key}")

    attributes: dict[str, dict[str, Any]] = {"ReduceSum": {"keepdims": 0}}
    nodes = [
        helper.make_node(kind, list(map(own, inputs)), [own(output)], **attributes.get(kind, {}))
        for kind, inputs, output in steps
    ]
    return nodes, {own(key): array for key, array in constants.items()}


@dataclass(frozen=True, eq=False)
class KernelModel:
    scaling: FeatureScaling
    # Their sum is the logits of all classes but the last, since the logits add up to 0.
    forms: Sequence[QuadraticForms]

    @classmethod
    def fit(cls, features: Array, targets: Array, weights: Array, ridge: float) -> Self:
        scaling = FeatureScaling.fit(features, targets, LINEAR_SDS)
        # A gain counts in full toward a group's weight, and by its root within the group.
        root_scaling = replace(scaling, gain=np.sqrt(scaling.gain))
        points, classes = root_scaling(features), targets.max() + 1
        families = feature_groups(points, scaling(features).var(axis=0))
        similarities = sum(family.similarities(points) for family in families)
        wanted_logits = MARGIN * (np.eye(classes)[targets, :-1] - 1 / classes)
        fitted = KernelRidge(alpha=ridge, kernel="precomputed").fit(
            similarities, wanted_logits, weights
        )
        return cls(root_scaling, [family.forms(points, fitted.dual_coef_) for family in families])

    def __call__(self, features: Array) -> Array:
        points = self.scaling(features)
        leading = np.sum([forms(points) for forms in self.forms], axis=0)
        return np.ascontiguousarray(leading @ self.to_all_classes(), np.float32)

    def to_all_classes(self) -> Array:
        leading = self.forms[0].matrices.shape[1]
        return np.c_[np.eye(leading), -np.ones(leading)].astype(np.float32)

    def graph(self, config: ArmConfig) -> onnx.ModelProto:
        node, names = helper.make_node, [f"forms{at}" for at in range(len(self.forms))]
        constants = vars(self.scaling) | {"to_all_classes": self.to_all_classes()}
        constants |= {"last_row": np.array([0, 0, 1, 0]), "one": np.array(1, np.float32)}
        nodes = [
            *squashing_nodes(),
            node("Mul", ["tamed", "gain"], ["scaled"]),
            node("Flatten", ["scaled"], ["table"]),
            node("Transpose", ["table"], ["columns"]),
            node("Pad", ["columns", "last_row", "one"], ["points"]),
        ]
        for name, forms in zip(names, self.forms, strict=True):
            own_nodes, own_constants = _forms_graph(forms, name)
            nodes, constants = nodes + own_nodes, constants | own_constants
        nodes += [
            node("Sum", names, ["leading"]),
            node("Gemm", ["leading", "to_all_classes"], [LOGITS], transA=1),
        ]
        return features_model(nodes, constants, config)


def fit(task: TrainingTask, job: JobResources) -> FittedModel:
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
    return FittedModel(partial(model.graph, task.config), history, logits, {})
