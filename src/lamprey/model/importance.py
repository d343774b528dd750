"""Which channels and positions a model relies on: what shuffling each between chunks costs."""

from dataclasses import replace

import numpy as np

from lamprey.arrays import Array
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.store import TensorCorpus
from lamprey.model.metrics import Importance
from lamprey.model.runtime import Classifier
from lamprey.model.scoring import losses, prior_weights, uniform
from lamprey.views.frame import BaseMap

# A smaller test set is repeated up to this many rows, each time with other partners.
ROWS = 600


def importance(
    model: Classifier, corpus: TensorCorpus, rows: Array, targets: Array, seed: int
) -> Importance:
    random, classes = np.random.default_rng(seed), model.class_count
    places = [np.flatnonzero(targets == target) for target in range(classes)]
    drawn = np.concatenate([np.resize(random.permutation(p), ROWS // classes + 1) for p in places])
    chunks, targets = corpus.chunks.take(rows[drawn]), targets[drawn]
    partners = chunks.take(random.permutation(len(drawn)))
    weights = prior_weights(targets, uniform(classes))

    def loss(own: Chunks) -> float:
        return float(weights @ losses(model.outputs(own), targets))

    intact, spec = loss(chunks), corpus.spec
    views = [member.view for member in model.members]
    used = {
        name
        for view in views
        for name in (*view.inputs, *view.channels, *["dwell"] * bool(view.templates))
    }
    swapped = {
        name: _swap_features(chunks, partners, np.s_[:, at])
        for at, name in enumerate(spec.channels)
    }
    swapped["signal"] = replace(chunks, signal=partners.signal)
    swapped["sequence"] = replace(partners, signal=chunks.signal, features=chunks.features)
    before, after = np.max([view.feature_bases for view in views], axis=0).tolist()
    return Importance(
        channels={name: loss(own) - intact for name, own in swapped.items() if name in used},
        positions={
            at: loss(_swap_base(chunks, partners, at, spec.feature_bases[0])) - intact
            for at in range(-before, after + 1)
        },
    )


def _swap_features(chunks: Chunks, partners: Chunks, where: tuple[slice | int, ...]) -> Chunks:
    features = chunks.features.copy()
    features[where] = partners.features[where]
    return replace(chunks, features=features)


def _swap_base(chunks: Chunks, partners: Chunks, position: int, site_column: int) -> Chunks:
    """The partner's features, and the signal moved to the partner's level; dwells differ."""
    swapped = _swap_features(chunks, partners, np.s_[:, :, site_column + position])
    if chunks.count_mapped() < len(chunks):
        return swapped
    inside, level = _samples_and_level(chunks, position)
    theirs, their_level = _samples_and_level(partners, position)
    step = (their_level - level) * theirs.any(axis=1, keepdims=True)
    return replace(swapped, signal=chunks.signal + step[:, :, None] * inside[:, None])


def _samples_and_level(chunks: Chunks, position: int) -> tuple[Array, Array]:
    bound_at, samples = BaseMap.of(chunks).bound_at, np.arange(chunks.signal.shape[2])
    first, end = bound_at(np.array(position)), bound_at(np.array(position + 1))
    inside = (samples >= first[:, None]) & (samples < end[:, None])
    sums = (chunks.signal.astype(np.float32) * inside[:, None]).sum(axis=2)
    return inside, sums / np.maximum(end - first, 1)[:, None]
