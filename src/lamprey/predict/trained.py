"""Which reads a model has learned from."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lamprey.common.arrays import Array, find
from lamprey.corpus.split import TEST, split_codes
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.predict.calls import ModelCard

# Takes the keys of some reads' parents, and tells for each whether the model has learned from it.
Marker = Callable[[Array], Array]


def markers(corpora: Sequence[Path], models: Sequence[ModelCard]) -> list[Marker | None]:
    """Returns a marker for each model, or None for a model whose corpus is not given."""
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
        # Validation rows choose the epoch and the arm, and fit the calibration.
        is_seen = split_codes(corpus.table, corpus) != TEST
        labels, self._label_names = corpus.table.codes("label")
        keys = corpus.table.numbers("parent_key")[is_seen]
        self._keys, first_rows = np.unique(keys, return_index=True)
        self._labels = labels[is_seen][first_rows]

    def marker(self, labels: Sequence[str]) -> Marker:
        """Returns the marker of a model that was trained on these labels' reads."""
        is_used = np.array([name in labels for name in self._label_names])

        def mark(parent_keys: Array) -> Array:
            places, is_found = find(self._keys, parent_keys)
            return is_found & is_used[self._labels[places]]

        return mark
