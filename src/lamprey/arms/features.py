"""Loads a task's per-base features as one array, and standardises them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from onnx import helper

from lamprey.arms.task import TrainingTask, lowest_ranked
from lamprey.common.arrays import Array, blocks
from lamprey.corpus.dataset import ChunkDataset
from lamprey.errors import LampreyError

# tanh is near linear within this many SDs, and bounds the outliers that move tables cause.
LINEAR_SDS = 1.5
# A feature with this F statistic between the classes gets half the full gain.
HALF_GAIN_F = 5
# A feature that matters only beside others must keep some gain.
LEAST_GAIN = 0.1

BLOCK = 4096


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """gain * tanh((features - centre) / spread), with one of each for every channel and base."""

    centre: Array
    spread: Array
    gain: Array

    @classmethod
    def fit(cls, features: Array, targets: Array, linear_sds: float = LINEAR_SDS) -> Self:
        low, centre, high = np.quantile(features, [0.16, 0.5, 0.84], axis=0)
        # Quantiles give no spread to a feature that is mostly one value.
        spread = linear_sds * np.maximum((high - low) / 2, 0.3 * features.std(axis=0)) + 1e-3
        statistic = _shrunk(_f_statistic(np.tanh((features - centre) / spread), targets))
        gain = np.maximum(statistic / (statistic + HALF_GAIN_F), LEAST_GAIN)
        return cls(*(array.astype(np.float32) for array in (centre, spread, gain)))

    def __call__(self, features: Array) -> Array:
        return self.gain * np.tanh((features - self.centre) / self.spread)


def squashing_nodes() -> list[onnx.NodeProto]:
    """Returns `FeatureScaling` without its gain, as ONNX nodes from `features` to `tamed`."""
    return [
        helper.make_node("Sub", ["features", "centre"], ["centred"]),
        helper.make_node("Div", ["centred", "spread"], ["standard"]),
        helper.make_node("Tanh", ["standard"], ["tamed"]),
    ]


def _shrunk(statistic: Array) -> Array:
    """Moves each feature's F halfway to what its channel and its base lead one to expect.

    With few reads, a single feature's F is largely chance.
    """
    expected = np.outer(statistic.mean(axis=1), statistic.mean(axis=0))
    return (statistic + expected / max(statistic.mean(), 1e-6)) / 2


def _f_statistic(values: Array, targets: Array) -> Array:
    groups = [values[targets == target] for target in np.unique(targets)]
    between = sum(len(group) * (group.mean(axis=0) - values.mean(axis=0)) ** 2 for group in groups)
    return between / (len(groups) - 1) / (values.var(axis=0) + 1e-6)


def capped_rows(task: TrainingTask, most: int) -> Array:
    """Returns at most this many training rows. The largest classes give up rows first."""
    counts, rows = sorted(task.config.training_chunks), task.train_rows
    for done, count in enumerate(counts):
        if (share := most // (len(counts) - done)) < count:
            return lowest_ranked(task.targets[rows], rows, max(share, 1), task.config.seed)
        most -= count
    return rows


def features_of(task: TrainingTask, rows: Array) -> Array:
    dataset = ChunkDataset(task.corpus, None, task.config.view.features_alone(), chunks=task.chunks)
    features = np.concatenate(
        [dataset.__getitems__(block)["features"] for block in blocks(rows, BLOCK)]
    )
    if not np.isfinite(features).all():
        raise LampreyError(f"{task.corpus}: some features are not finite; prepare it again")
    return features
