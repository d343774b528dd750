"""Kernel ridge regression on per-base features. It learns the most from a few hundred reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from lamprey.arms.graph import LOGITS, features_model
from lamprey.arms.records import History
from lamprey.common.arrays import Array, blocks, softmax
from lamprey.common.progress import log
from lamprey.stats.scoring import losses
from lamprey.training.feature_groups import Forms, feature_groups
from lamprey.training.feature_scaling import FeatureScaling
from lamprey.training.feature_table import capped_rows, features_of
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
    return Trained(lambda: _graph(model, task), history, logits, {})


def _graph(model: KernelModel, task: Task) -> onnx.ModelProto:
    node, names = helper.make_node, [f"forms{at}" for at in range(len(model.forms))]
    constants = vars(model.scaling) | {"to_all_classes": model.to_all_classes()}
    # A sum's order depends on the batch's size. In 64 bits, that never shows in the logits.
    nodes = [
        node("Sub", ["features", "centre"], ["centred"]),
        node("Div", ["centred", "spread"], ["standard"]),
        node("Tanh", ["standard"], ["tamed"]),
        node("Mul", ["tamed", "gain"], ["scaled"]),
        node("Flatten", ["scaled"], ["table"]),
        node("Transpose", ["table"], ["columns"]),
        node("Cast", ["columns"], ["points"], to=onnx.TensorProto.DOUBLE),
    ]
    for name, forms in zip(names, model.forms, strict=True):
        own_nodes, own_constants = _forms_graph(forms, name)
        nodes, constants = nodes + own_nodes, constants | own_constants
    nodes += [
        node("Sum", names, ["leading"]),
        node("Gemm", ["leading", "to_all_classes"], ["wide_logits"], transA=1),
        node("Cast", ["wide_logits"], [LOGITS], to=onnx.TensorProto.FLOAT),
    ]
    values = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return features_model(nodes, values, task.config)


def _forms_graph(forms: Forms, name: str) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """Returns nodes from `points` (features, chunks) to `name` (classes, chunks), and constants."""
    groups, classes, size = forms.linear.shape
    constants = {
        "members": forms.family.members,
        "fading": np.repeat(-forms.family.sharpness[:, None, None] / 2, size, axis=2),
        "quadratic": forms.quadratic.reshape(groups, classes * size, size),
        "linear": forms.linear.reshape(groups, classes * size, 1),
        "constant": forms.constant[:, :, None],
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
        ("MatMul", ["quadratic", "x"], "turned"),
        ("Add", ["turned", "linear"], "slopes"),
        ("Reshape", ["slopes", "by_class"], "class_slopes"),
        ("Reshape", ["x", "as_one_class"], "class_x"),
        ("Mul", ["class_slopes", "class_x"], "products"),
        ("ReduceSum", ["products", "member_axis"], "sums"),
        ("Add", ["sums", "constant"], "polynomials"),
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
