"""Kernel ridge regression on per-base features. It learns the most from a few hundred reads."""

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
from lamprey.training.feature_scaling import FeatureScaling
from lamprey.training.feature_table import BLOCK, capped_rows, features_of
from lamprey.training.task import Job, Task, Trained

# The kernel falls to 1/e at the typical distance between two chunks.
SHARPNESS = 0.5
# The logit that a chunk's own class is to have over the others.
MARGIN = 4
# Features are squashed harder than for a network, so that a distance counts ranks more than sizes.
LINEAR_SDS = 0.8


def fit(task: Task, job: Job) -> Trained:
    settings, classes = task.config.arm.kernel, len(task.config.classes)
    rows = capped_rows(task, settings.max_kernel_rows)
    features, targets = features_of(task, rows), task.targets[rows]
    scaling = FeatureScaling.fit(features, targets, LINEAR_SDS)

    def points(features: Array) -> Array:
        return scaling(features).reshape(len(features), -1).astype(np.float64)

    gamma = SHARPNESS / max(points(features).var(axis=0).sum(), 1e-6)
    model = KernelRidge(alpha=settings.kernel_ridge, kernel="rbf", gamma=gamma)
    log.info("fitting a kernel on %d chunks", len(rows))
    with threadpool_limits(job.threads):
        aims = MARGIN * (np.eye(classes)[targets] - 1 / classes)
        model.fit(points(features), aims, task.row_weights(rows))
        train_loss = losses(softmax(model.predict(points(features))), targets).mean()
        parts = [
            model.predict(points(features_of(task, block)))
            for block in blocks(task.val_rows, BLOCK)
        ]
    logits = np.ascontiguousarray(np.concatenate(parts), np.float32)
    history = History(epochs=[task.score_epoch(1, train_loss, logits)], kept_epoch=1, device="cpu")
    return Trained(lambda: _graph(model, scaling, task), history, logits, {})


def _graph(model: KernelRidge, scaling: FeatureScaling, task: Task) -> onnx.ModelProto:
    """Writes the fitted model as an ONNX graph.

    exp(-gamma * |x - s|^2) = exp(2 gamma x.s - gamma |s|^2 - gamma |x|^2), for each stored s.
    """
    gamma, stored = model.gamma, model.X_fit_
    constants = vars(scaling) | {
        "stored": 2 * gamma * stored.T,
        "stored_norms": -gamma * (stored**2).sum(axis=1),
        "gammas": np.full((stored.shape[1], 1), gamma),
    }
    steps = [
        ("Sub", ["features", "centre"], "centred"),
        ("Div", ["centred", "spread"], "standard"),
        ("Tanh", ["standard"], "tamed"),
        ("Mul", ["tamed", "gain"], "scaled"),
        ("Flatten", ["scaled"], "points"),
        ("Mul", ["points", "points"], "squares"),
        ("MatMul", ["squares", "gammas"], "norms"),
        ("Gemm", ["points", "stored", "stored_norms"], "products"),
        ("Sub", ["products", "norms"], "exponents"),
        ("Exp", ["exponents"], "similarities"),
    ]
    nodes = [helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps]
    # The classes' coefficients nearly cancel, so their sum needs 64 bits.
    nodes += [
        helper.make_node("Cast", ["similarities"], ["wide"], to=onnx.TensorProto.DOUBLE),
        helper.make_node("MatMul", ["wide", "coefficients"], ["sums"]),
        helper.make_node("Cast", ["sums"], [LOGITS], to=onnx.TensorProto.FLOAT),
    ]
    values = [
        numpy_helper.from_array(array.astype(np.float32), name) for name, array in constants.items()
    ]
    values.append(numpy_helper.from_array(model.dual_coef_, "coefficients"))
    return features_model(nodes, values, task.config)
