"""The features of a capped number of training rows, for models that hold them all in memory."""

import numpy as np

from lamprey.common.arrays import Array, blocks
from lamprey.errors import LampreyError
from lamprey.training.sampling import lowest_ranked
from lamprey.training.task import Task
from lamprey.views.dataset import ChunkDataset

BLOCK = 4096


def capped_rows(task: Task, most: int) -> Array:
    """Returns at most this many training rows. The largest classes give up rows first."""
    counts, rows = sorted(task.config.training_chunks), task.train_rows
    for done, count in enumerate(counts):
        if (share := most // (len(counts) - done)) < count:
            return lowest_ranked(task.targets[rows], rows, max(share, 1), task.config.seed)
        most -= count
    return rows


def features_of(task: Task, rows: Array) -> Array:
    dataset = ChunkDataset(task.corpus, None, task.config.view.features_alone())
    features = np.concatenate(
        [dataset.__getitems__(block)["features"] for block in blocks(rows, BLOCK)]
    )
    if not np.isfinite(features).all():
        raise LampreyError(f"{task.corpus}: some features are not finite; prepare it again")
    return features
