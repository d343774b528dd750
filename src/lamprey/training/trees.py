"""Gradient-boosted trees on per-base features."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from lamprey.arrays import Array, blocks, softmax, spread_out
from lamprey.errors import LampreyError
from lamprey.model.graph import LOGITS, ML_DOMAIN, as_model
from lamprey.model.records import Epoch, History
from lamprey.model.scoring import losses, thin_classes
from lamprey.progress import log
from lamprey.training.task import Job, Task, Trained, lowest_ranked
from lamprey.views.encode import input_shapes

BLOCK = 4096
HISTORY_POINTS = 20
HISTORY_ROWS = 20_000


def fit_trees(task: Task, job: Job) -> Trained:
    arm, classes = task.config.arm, len(task.config.classes)
    rows = _training_rows(task)
    table, targets = _table(task, rows), task.targets[rows]
    if not np.isfinite(table).all():
        raise LampreyError(f"{task.corpus}: some features are not finite; prepare it again")
    evening = len(rows) / classes / np.bincount(targets)
    booster = HistGradientBoostingClassifier(
        max_iter=arm.boosting.trees,
        max_leaf_nodes=arm.boosting.tree_leaves,
        learning_rate=arm.boosting.tree_learning_rate,
        max_features=0.15,
        min_samples_leaf=int(np.clip(len(rows) // 20, 1, 10)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=task.config.seed,
    )
    by_class = ", ".join(map(str, np.bincount(targets)))
    log.info("boosting %d rounds on %d chunks (%s)", arm.boosting.trees, len(rows), by_class)
    # Threads only wait for each other on a small table.
    with threadpool_limits(job.threads if len(rows) > HISTORY_ROWS else 1):
        booster.fit(table, targets, None if arm.sampling.balance == "none" else evening[targets])
        epochs = _history(task, booster, spread_out(rows, HISTORY_ROWS))
        decisions = [
            booster.decision_function(_table(task, own)) for own in blocks(task.val_rows, 1 << 16)
        ]
    history = History(epochs=epochs, kept_epoch=booster.n_iter_, device="cpu")
    return Trained(_graph(booster, task), history, _as_logits(np.concatenate(decisions)), {})


def _training_rows(task: Task) -> Array:
    """Under the cap, the largest classes give up rows first."""
    counts, room = sorted(task.config.training_chunks), task.config.arm.boosting.max_tree_rows
    for done, count in enumerate(counts):
        if (share := room // (len(counts) - done)) < count:
            rows = task.train_rows
            return lowest_ranked(task.targets[rows], rows, max(share, 1), task.config.seed)
        room -= count
    return task.train_rows


def _table(task: Task, rows: Array) -> Array:
    dataset = task.dataset()
    parts = [dataset.__getitems__(own)["features"] for own in blocks(rows, BLOCK)]
    return np.concatenate(parts).reshape(len(rows), -1)


def _as_logits(decisions: Array) -> Array:
    """Two classes have one decision value, which is the second's log odds."""
    both = decisions if decisions.ndim == 2 else np.stack([0 * decisions, decisions], axis=1)
    # scikit-learn gives columns, and safetensors would store their bytes as rows.
    return np.ascontiguousarray(both, np.float32)


def _history(task: Task, booster: HistGradientBoostingClassifier, rows: Array) -> list[Epoch]:
    task = replace(
        task, val_rows=task.val_rows[thin_classes(task.targets[task.val_rows], HISTORY_ROWS)]
    )
    tables = _table(task, np.concatenate([rows, task.val_rows]))
    every, epochs = max(booster.n_iter_ // HISTORY_POINTS, 1), []
    for done, decisions in enumerate(booster.staged_decision_function(tables), 1):
        if (booster.n_iter_ - done) % every == 0:
            train, val = np.split(_as_logits(decisions.squeeze()), [len(rows)])
            loss = losses(softmax(train), task.targets[rows]).mean()
            epochs.append(task.score_epoch(done, loss, val))
    return epochs


def _graph(booster: HistGradientBoostingClassifier, task: Task) -> onnx.ModelProto:
    """Reads the trees where scikit-learn keeps them. The result is checked against its own."""
    trees = [tree.nodes for own in booster._predictors for tree in own]
    classes, per_round = len(task.config.classes), booster.n_trees_per_iteration_
    nodes = np.concatenate(trees)
    tree = np.repeat(np.arange(len(trees)), [len(own) for own in trees])
    node = np.concatenate([np.arange(len(own)) for own in trees])
    is_leaf = nodes["is_leaf"].astype(bool)
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["table"],
        [LOGITS],
        domain=ML_DOMAIN,
        n_targets=classes,
        base_values=[0.0] * (classes - per_round) + booster._baseline_prediction.ravel().tolist(),
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=nodes["feature_idx"].tolist(),
        nodes_values=_rounded_down(nodes["num_threshold"]).tolist(),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=nodes["right"].tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=(tree[is_leaf] % per_round + classes - per_round).tolist(),
        target_weights=nodes["value"][is_leaf].tolist(),
    )
    shape = input_shapes(task.config.spec, task.config.view)["features"]
    return as_model(
        helper.make_graph(
            [helper.make_node("Flatten", ["features"], ["table"]), ensemble],
            "trees",
            [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", *shape])],
            [helper.make_tensor_value_info(LOGITS, TensorProto.FLOAT, ["batch", classes])],
        )
    )


def _rounded_down(thresholds: Array) -> Array:
    """A float32 is at most a threshold exactly when it is at most this."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
