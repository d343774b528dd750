"""Keeps an earlier arm's training reads out of the test of an arm that starts from it."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from lamprey.arrays import Array
from lamprey.corpus.split import TEST, split_codes
from lamprey.errors import LampreyError
from lamprey.model.records import SCORES_FILE
from lamprey.training.task import Task

# Keys are hashes, so the lowest are a fair sample, in which any overlap that matters shows.
MOST_KEYS = 8192


def seen_reads(task: Task) -> Array:
    """The lowest keys of the reads that shaped the arm, or the one that it started from."""
    keys = task.corpus.table.numbers("parent_key")
    parts = [keys[task.train_rows], keys[task.val_rows]]
    if earlier := task.config.arm.network.start_from:
        parts.append(_stored(earlier))
    return np.unique(np.concatenate([np.sort(part)[: 16 * MOST_KEYS] for part in parts]))[
        :MOST_KEYS
    ]


def require_unseen_test_reads(task: Task, earlier: Path) -> None:
    table = task.corpus.table
    is_tested = (split_codes(table, task.corpus) == TEST) & (task.targets >= 0)
    if np.isin(table.numbers("parent_key")[is_tested], _stored(earlier)).any():
        raise LampreyError(
            f"{earlier}: it learned from reads that {task.corpus} tests on, which would inflate "
            "the scores; keep its split, or pin other samples as the test"
        )


def _stored(folder: Path) -> Array:
    return load_file(folder / SCORES_FILE)["seen_reads"]
