"""Keeps an earlier arm's training reads out of the test of an arm that starts from it."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lamprey.arms.records import SCORES_FILE
from lamprey.common.arrays import Array
from lamprey.corpus.split import TEST
from lamprey.errors import LampreyError
from lamprey.training.task import Task

# Keys are hashes, so the lowest are a fair sample, in which any overlap that matters shows.
MOST_KEYS = 8192


def seen_reads(task: Task) -> Array:
    """Returns the lowest keys of the reads that shaped the arm, or the one that it started from."""
    keys = task.corpus.table.numbers("parent_key")
    parts = [keys[task.train_rows], keys[task.val_rows]]
    if earlier := task.config.arm.network.start_from:
        parts.append(_stored(earlier))
    return np.unique(np.concatenate([np.sort(part)[: 16 * MOST_KEYS] for part in parts]))[
        :MOST_KEYS
    ]


def require_unseen_test_reads(task: Task, earlier: Path) -> None:
    tested = task.corpus.table.numbers("parent_key")[task.comparison().rows(TEST)]
    if np.isin(tested, _stored(earlier)).any():
        raise LampreyError(
            f"{earlier}: it learned from reads that {task.corpus} tests on, which would inflate "
            "the scores; keep its split, or pin other samples as the test"
        )


def _stored(folder: Path) -> Array:
    try:
        return load_file(folder / SCORES_FILE)["seen_reads"]
    except (SafetensorError, KeyError):
        raise LampreyError(f"{folder / SCORES_FILE}: damaged; train that arm again") from None
