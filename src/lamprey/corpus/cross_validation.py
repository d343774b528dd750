"""Deals a small corpus's rows to folds, so that each is scored by a model that left it out."""

from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array, scramble
from lamprey.corpus.dealing import NO_FOLD, TEST, TRAIN
from lamprey.corpus.split import Rows, Splitting
from lamprey.errors import LampreyError

MOST_FOLDS, FEWEST_FOLDS = 5, 3
# Each arm is trained once more for each fold. Above this, a plain split gives up little.
SMALL_CORPUS = 10_000


@dataclass(frozen=True, eq=False)
class CrossValidation:
    count: int
    folds: Array
    """Each row's fold; `NO_FOLD` for a test row."""
    is_pooled: bool
    """Whether no row is held out, so that the folds' pooled scores stand in for a test."""

    @property
    def split(self) -> Array:
        return np.where(self.folds == NO_FOLD, TEST, TRAIN).astype(np.int8)


def cross_validation(
    splitting: Splitting, rows: Rows, unit: Array, split: Array
) -> CrossValidation | None:
    """Returns the folds that take the place of a plain `split`, or None to keep that.

    Test rows that the user chose stay as they are, and the others are dealt to folds.
    """
    wanted, is_pooled = splitting.settings.cross_validate, not _user_chose_the_test(splitting)
    dealt = np.arange(len(split)) if is_pooled else np.flatnonzero(split != TEST)
    if wanted == "never" or (wanted == "auto" and not _suits(splitting, len(dealt))):
        return None
    if splitting.pins.val_sample:
        raise LampreyError("cross-validation has no validation sample; unpin it, or turn that off")
    rows = rows.take(dealt)
    ranks = _ranks(rows, scramble(unit[dealt], splitting.seed))
    for count in range(MOST_FOLDS, FEWEST_FOLDS - 1, -1):
        if _has_every_label_in_every_fold(rows.label.codes, ranks % count, count):
            folds = np.full(len(split), NO_FOLD, np.int8)
            folds[dealt] = ranks % count
            return CrossValidation(count, folds, is_pooled)
    if wanted == "auto":
        return None
    raise LampreyError(
        f"a label is too small to be in each of {FEWEST_FOLDS} folds; add reads, or turn "
        "cross-validation off"
    )


def _user_chose_the_test(splitting: Splitting) -> bool:
    settings = splitting.settings
    is_held_out = bool(any(splitting.pins.by_split) or settings.test_runs or settings.folds)
    return is_held_out or settings.by == "run" or not settings.is_default("test_fraction")


def _suits(splitting: Splitting, chunks: int) -> bool:
    has_usual_share = splitting.settings.is_default("val_fraction")
    return chunks <= SMALL_CORPUS and has_usual_share and not splitting.pins.val_sample


def _ranks(rows: Rows, keys: Array) -> Array:
    """Numbers each row's unit, so that dealing in turn spreads every label and sample evenly."""
    _, first, unit_of_row = np.unique(keys, return_index=True, return_inverse=True)
    holds = np.zeros((len(first), len(rows.label.names)), bool)
    holds[unit_of_row, rows.label.codes] = True
    order = np.lexsort((rows.sample.codes[first], *holds.T))
    return np.argsort(order)[unit_of_row]


def _has_every_label_in_every_fold(labels: Array, folds: Array, count: int) -> bool:
    pairs = np.unique(labels.astype(np.intp) * count + folds)
    return len(pairs) == count * len(np.unique(labels))
