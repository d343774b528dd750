"""Which reads a model has learned from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lamprey.arrays import Array, find
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.predict.caller import Marker
from lamprey.predict.calls import ModelCard

# Validation rows choose the epoch and the arm, and fit the calibration.
LEARNED_FROM = ("train", "val")


def markers(corpora: Sequence[Path], models: Sequence[ModelCard]) -> list[Marker | None]:
    """One for each model whose corpus is given."""
    seen = {}
    for path in corpora:
        corpus = TensorCorpus.open(path)
        if "split" not in corpus.table.columns:
            raise LampreyError(f"{path}: it is not split; give the corpus that merge wrote")
        if all(model.corpus_digest != corpus.digest for model in models):
            names = " or ".join(model.name for model in models)
            raise LampreyError(
                f"{path}: not the corpus that the model {names} was trained on; "
                "give the corpus of the run that made it, or none"
            )
        seen[corpus.digest] = _SeenReads(corpus)
    return [
        seen[model.corpus_digest].marker(model.labels) if model.corpus_digest in seen else None
        for model in models
    ]


class _SeenReads:
    def __init__(self, corpus: TensorCorpus) -> None:
        splits, split_names = corpus.table.codes("split")
        is_seen = np.isin(split_names, LEARNED_FROM)[splits]
        labels, self._label_names = corpus.table.codes("label")
        keys = corpus.table.numbers("parent_key")[is_seen]
        self._keys, first_rows = np.unique(keys, return_index=True)
        self._labels = labels[is_seen][first_rows]

    def marker(self, labels: Sequence[str]) -> Marker:
        """A comparison leaves out the reads of the labels that it does not name."""
        is_used = np.array([name in labels for name in self._label_names])

        def mark(parent_keys: Array) -> Array:
            places, is_found = find(self._keys, parent_keys)
            return is_found & is_used[self._labels[places]]

        return mark
