"""Gradient-boosted trees on per-base features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx
from onnx import helper
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from lamprey.arms.features import capped_rows, features_of
from lamprey.arms.graph import LOGITS, ML_DOMAIN, features_model
from lamprey.arms.task import FittedModel, JobResources, TrainingTask
from lamprey.arms.trained import Epoch, History
from lamprey.common.arrays import Array, blocks, softmax, spread_out, thin_classes
from lamprey.common.messages import log
from lamprey.stats.scoring import losses

HISTORY_POINTS = 20
HISTORY_ROWS = 20_000
# Threads only wait for each other on a smaller table.
ROWS_FOR_THREADS = 20_000


@dataclass(frozen=True, eq=False)
class Bins:
    """Cuts each feature at its quantiles. Trees are grown on the bins' numbers.

    Given row weights, scikit-learn takes ten times as long to find its own bins as to grow trees.
    """

    edges: Array
    """(features, bins - 1): the highest value of each bin but the last."""

    @classmethod
    def fit(cls, table: Array) -> Self:
        """Puts each edge halfway between a quantile and the next value that was seen."""
        count = _bin_count(len(table))
        ranks = np.arange(1, count) * len(table) // count
        edges = []
        for column in table.T:
            values = np.sort(column)
            above = np.searchsorted(values, values[ranks], "right").clip(max=len(values) - 1)
            edges.append(values[ranks] + (values[above] - values[ranks]) / 2)
        return cls(np.array(edges))

    def __call__(self, table: Array) -> Array:
        columns = zip(self.edges, table.T, strict=True)
        return np.stack([np.searchsorted(*column).astype(np.uint8) for column in columns], axis=1)

    def thresholds(self, nodes: Array) -> Array:
        """Returns each tree node's threshold in its feature's units."""
        return self.edges[nodes["feature_idx"], nodes["num_threshold"].astype(int)]


def _bin_count(rows: int) -> int:
    return int(np.clip(rows // 16, 15, 255))


def fit(task: TrainingTask, job: JobResources) -> FittedModel:
    rows = capped_rows(task, task.config.arm.boosting.max_tree_rows)
    booster, targets = _booster(task, len(rows)), task.targets[rows]
    by_class = ", ".join(map(str, np.bincount(targets)))
    log.info("boosting %d rounds on %d chunks (%s)", booster.max_iter, len(rows), by_class)
    table = _table(task, rows)
    bins = Bins.fit(table)
    with threadpool_limits(job.threads if len(rows) > ROWS_FOR_THREADS else 1):
        booster.fit(bins(table), targets, task.row_weights(rows))
        epochs = _history(task, booster, bins, spread_out(rows, HISTORY_ROWS))
        parts = [
            booster.decision_function(bins(_table(task, block)))
            for block in blocks(task.val_rows, 1 << 16)
        ]
    history = History(epochs=epochs, kept_epoch=booster.n_iter_, device="cpu")
    return FittedModel(
        lambda: _graph(booster, bins, task), history, _as_logits(np.concatenate(parts)), {}
    )


def _booster(task: TrainingTask, rows: int) -> HistGradientBoostingClassifier:
    """Returns an unfitted booster. Fewer rows get smaller trees, and fewer bins."""
    settings = task.config.arm.boosting
    return HistGradientBoostingClassifier(
        max_iter=settings.trees,
        max_leaf_nodes=settings.tree_leaves or int(np.clip(rows**0.5 / 4, 4, 64)),
        learning_rate=settings.tree_learning_rate,
        max_features=0.15,
        max_bins=_bin_count(rows),
        min_samples_leaf=int(np.clip(rows // 10, 1, 20)),
        l2_regularization=3.0,
        early_stopping=False,
        random_state=task.config.seed,
    )


def _table(task: TrainingTask, rows: Array) -> Array:
    return features_of(task, rows).reshape(len(rows), -1)


def _as_logits(decisions: Array) -> Array:
    """Turns decision values into logits. Two classes have one value: the second's log odds."""
    both = decisions if decisions.ndim == 2 else np.stack([0 * decisions, decisions], axis=1)
    # scikit-learn gives columns, and safetensors would store their bytes as rows.
    return np.ascontiguousarray(both, np.float32)


def _history(
    task: TrainingTask, booster: HistGradientBoostingClassifier, bins: Bins, rows: Array
) -> list[Epoch]:
    task = replace(
        task, val_rows=task.val_rows[thin_classes(task.targets[task.val_rows], HISTORY_ROWS)]
    )
    tables = bins(_table(task, np.concatenate([rows, task.val_rows])))
    every, epochs = max(booster.n_iter_ // HISTORY_POINTS, 1), []
    for done, decisions in enumerate(booster.staged_decision_function(tables), 1):
        if (booster.n_iter_ - done) % every == 0:
            train, val = np.split(_as_logits(decisions.squeeze()), [len(rows)])
            loss = losses(softmax(train), task.targets[rows]).mean()
            epochs.append(task.score_epoch(done, loss, val))
    return epochs


def _graph(
    booster: HistGradientBoostingClassifier, bins: Bins, task: TrainingTask
) -> onnx.ModelProto:
    """Reads the trees from private attributes, as scikit-learn has no public way.

    So pyproject.toml bounds its version, and every train job checks the graph against it.
    """
    trees = [tree.nodes for boosting_round in booster._predictors for tree in boosting_round]
    classes, per_round = len(task.config.classes), booster.n_trees_per_iteration_
    nodes = np.concatenate(trees)
    tree = np.repeat(np.arange(len(trees)), [len(tree_nodes) for tree_nodes in trees])
    node = np.concatenate([np.arange(len(tree_nodes)) for tree_nodes in trees])
    is_leaf = nodes["is_leaf"].astype(bool)
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["table"],
        ["decisions"],
        domain=ML_DOMAIN,
        n_targets=per_round,
        base_values=booster._baseline_prediction.ravel().tolist(),
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=nodes["feature_idx"].tolist(),
        nodes_values=bins.thresholds(nodes).tolist(),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=nodes["right"].tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=(tree[is_leaf] % per_round).tolist(),
        target_weights=nodes["value"][is_leaf].tolist(),
    )
    flatten = helper.make_node("Flatten", ["features"], ["table"])
    # Two classes have one decision, which onnxruntime sums faster than a logit for each.
    pad = helper.make_node("Pad", ["decisions", "first_class"], [LOGITS])
    constants = {"first_class": np.array([0, classes - per_round, 0, 0])}
    return features_model([flatten, ensemble, pad], constants, task.config)
