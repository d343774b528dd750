"""A comparison's rows in a corpus."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.arrays import Array
from lamprey.corpus.split import split_codes
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.comparisons import Classes, require_valid
from lamprey.model.scoring import thin_classes
from lamprey.settings.split import SPLITS

LEFT_OUT = -1


@dataclass(frozen=True, eq=False)
class ComparisonRows:
    corpus: TensorCorpus
    classes: Classes
    targets: Array
    """Each row's class, or `LEFT_OUT`."""
    splits: Array

    @classmethod
    def of(cls, corpus: TensorCorpus, classes: Classes) -> Self:
        splits = split_codes(corpus.table, corpus)
        codes, labels = corpus.table.codes("label")
        require_valid(classes, labels, corpus)
        place = {label: at for at, own in enumerate(classes.values()) for label in own}
        targets = np.array([place.get(label, LEFT_OUT) for label in labels], np.int16)[codes]
        comparison = cls(corpus, classes, targets, splits)
        for split, name in enumerate(SPLITS):
            if not (counts := comparison.counts(comparison.rows(split))).all():
                raise LampreyError(
                    f"{corpus}: class {list(classes)[counts.argmin()]} has no {name} chunks; pin "
                    "its samples otherwise, or group its label with another"
                )
        return comparison

    def rows(self, split: int) -> Array:
        return np.flatnonzero((self.splits == split) & (self.targets != LEFT_OUT))

    def thinned(self, rows: Array, most: int) -> Array:
        return rows[thin_classes(self.targets[rows], most)]

    def counts(self, rows: Array) -> Array:
        return np.bincount(self.targets[rows], minlength=len(self.classes))

    def reads(self, rows: Array) -> Array:
        """Numbers the rows' reads from 0. The pieces of a split read count as one."""
        return np.unique(self.corpus.table.numbers("parent_key")[rows], return_inverse=True)[1]

    def reads_by_class(self, rows: Array) -> Array:
        return self.counts(rows[np.unique(self.reads(rows), return_index=True)[1]])
