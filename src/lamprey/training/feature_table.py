"""The features of a capped number of training rows, for models that hold them all in memory."""

import numpy as np

from lamprey.arrays import Array, blocks
from lamprey.errors import LampreyError
from lamprey.training.task import Task, lowest_ranked
from lamprey.views.dataset import ChunkDataset

BLOCK = 4096


def capped_rows(task: Task, most: int) -> Array:
    """The largest classes give up rows first."""
    counts, rows = sorted(task.config.training_chunks), task.train_rows
    for done, count in enumerate(counts):
        if (share := most // (len(counts) - done)) < count:
            return lowest_ranked(task.targets[rows], rows, max(share, 1), task.config.seed)
        most -= count
    return rows


def features_of(task: Task, rows: Array) -> Array:
    dataset = ChunkDataset(task.corpus, None, task.config.view.features_alone())
    features = np.concatenate(
        [dataset.__getitems__(own)["features"] for own in blocks(rows, BLOCK)]
    )
    if not np.isfinite(features).all():
        raise LampreyError(f"{task.corpus}: some features are not finite; prepare it again")
    return features


def row_weights(task: Task, rows: Array) -> Array:
    """They average 1 and, unless balance is off, even out the classes."""
    return task.class_weights(rows)[task.targets[rows]] ** (
        task.config.arm.sampling.balance != "none"
    )
