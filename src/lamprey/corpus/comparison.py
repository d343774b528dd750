"""A comparison's rows in a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, thin_classes
from lamprey.corpus.split import TEST, TRAIN, VAL
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import CV_FOLD, ChunkTable, split_codes, used_rows
from lamprey.errors import LampreyError
from lamprey.settings.classes import Classes, require_valid
from lamprey.settings.split import SPLITS

LEFT_OUT = -1


@dataclass(frozen=True, eq=False)
class ClassedRows:
    """Rows that describe chunks, with their classes. Scoring them needs no signal."""

    table: ChunkTable
    classes: Classes
    targets: Array
    """Each row's class, or `LEFT_OUT`."""
    is_on_reference: bool
    """Whether positions are the reference's, and not each read's own."""

    def thinned(self, rows: Array, most: int) -> Array:
        return rows[thin_classes(self.targets[rows], most)]

    def counts(self, rows: Array) -> Array:
        return np.bincount(self.targets[rows], minlength=len(self.classes))

    def reads(self, rows: Array) -> Array:
        """Numbers the rows' reads from 0. The pieces of a split read count as one."""
        return np.unique(self.table.numbers("parent_key")[rows], return_inverse=True)[1]

    def reads_by_class(self, rows: Array) -> Array:
        return self.counts(rows[np.unique(self.reads(rows), return_index=True)[1]])

    def contexts(self, rows: Array) -> Array:
        """Numbers the sets of rows whose error rates may differ: by label, sample and position."""
        names = ("label", "sample", "reference", "strand")
        columns = [self.table.codes(name)[0][rows] for name in names]
        if self.is_on_reference:
            columns.append(self.table.numbers("position")[rows])
        return np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True, eq=False)
class ComparisonRows(ClassedRows):
    corpus: TensorCorpus
    splits: Array

    @classmethod
    def of(cls, corpus: TensorCorpus, classes: Classes) -> Self:
        splits = split_codes(corpus.table, corpus)
        codes, labels = corpus.table.codes("label")
        require_valid(classes, labels, corpus)
        place = {label: at for at, grouped in enumerate(classes.values()) for label in grouped}
        targets = np.array([place.get(label, LEFT_OUT) for label in labels], np.int16)[codes]
        is_on_reference = corpus.spec.anchor == "reference"
        return cls(corpus.table, classes, targets, is_on_reference, corpus, splits)

    def require_every_split(self) -> None:
        for split, name in enumerate(SPLITS):
            if not (counts := self.counts(self.rows(split))).all():
                raise LampreyError(
                    f"{self.corpus}: class {list(self.classes)[counts.argmin()]} has no {name} "
                    "chunks; pin its samples otherwise, or group its label with another"
                )

    @property
    def fold_count(self) -> int:
        """Returns 0 if it is not cross-validated."""
        return self.corpus.manifest.cv_folds

    def rows(self, split: int) -> Array:
        """Returns the rows that serve as a split.

        Under cross-validation the training rows also validate, each by its out-of-fold score. In
        a pooled corpus they are the test too. No read of the level table or the scan is tested.
        """
        manifest, is_kept = self.corpus.manifest, self.targets != LEFT_OUT
        if split == TEST:
            is_kept &= ~self._is_used
        if manifest.is_pooled or (manifest.cv_folds and split == VAL):
            split = TRAIN
        return np.flatnonzero((self.splits == split) & is_kept)

    def folds(self) -> Iterator[tuple[Array, Array]]:
        """Yields each fold of the cross-validation: the rows outside it, and those in it."""
        rows = self.rows(TRAIN)
        for fold in range(self.fold_count):
            is_inside = self._folds[rows] == fold
            yield rows[~is_inside], rows[is_inside]

    def tests(self) -> list[tuple[Array, Array]]:
        """Returns pairs of rows to learn from and rows to score, which score each test row once."""
        if self.corpus.manifest.is_pooled:
            pairs = [(rest, np.intersect1d(fold, self.rows(TEST))) for rest, fold in self.folds()]
            return [pair for pair in pairs if len(pair[1])]
        return [(self.rows(TRAIN), self.rows(TEST))]

    @cached_property
    def _is_used(self) -> Array:
        return used_rows(self.table, self.corpus.manifest)

    @cached_property
    def _folds(self) -> Array:
        return self.corpus.table.numbers(CV_FOLD)
