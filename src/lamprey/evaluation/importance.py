"""Finds the channels and positions that a model relies on, by shuffling each between chunks."""

from dataclasses import replace

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.store import TensorCorpus
from lamprey.evaluation.metrics import Importance
from lamprey.model.runtime import Classifier
from lamprey.settings.channels import BASE_CHANNELS
from lamprey.stats.scoring import losses, prior_weights, uniform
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

    def loss(scored: Chunks) -> float:
        return float(weights @ losses(model.outputs(scored), targets))

    intact, spec = loss(chunks), corpus.spec
    views = [member.view for member in model.members]
    used = {name for view in views for name in (*view.inputs, *view.channels)}
    if any(view.templates for view in views):
        used.add("dwell")
    if not used.isdisjoint(BASE_CHANNELS):
        used.add("sequence")
    swapped = {
        name: _swap_features(chunks, partners, np.s_[:, at])
        for at, name in enumerate(spec.channels)
        if name not in BASE_CHANNELS
    }
    swapped["signal"] = replace(chunks, signal=partners.signal)
    letters = [at for at, name in enumerate(spec.channels) if name in BASE_CHANNELS]
    respelt = _swap_features(chunks, partners, (slice(None), letters)).features
    swapped["sequence"] = replace(partners, signal=chunks.signal, features=respelt)
    before, after = np.max([view.feature_bases for view in views], axis=0).tolist()
    return Importance(
        channels={
            name: loss(shuffled) - intact for name, shuffled in swapped.items() if name in used
        },
        positions={
            at: loss(_swap_base(chunks, partners, at, spec.feature_bases[0])) - intact
            for at in range(-before, after + 1)
        },
    )


def _swap_features(
    chunks: Chunks, partners: Chunks, where: tuple[slice | int | list[int], ...]
) -> Chunks:
    features = chunks.features.copy()
    features[where] = partners.features[where]
    return replace(chunks, features=features)


def _swap_base(chunks: Chunks, partners: Chunks, position: int, site_column: int) -> Chunks:
    """Gives each chunk its partner's features at one base, and moves its signal to that level.

    The partner's features, and the signal moved to the partner's level; dwells differ.
    """
    swapped = _swap_features(chunks, partners, np.s_[:, :, site_column + position])
    if chunks.count_mapped() < len(chunks):
        return swapped
    inside, level = _samples_and_level(chunks, position)
    theirs, their_level = _samples_and_level(partners, position)
    step = np.where(theirs.any(axis=1, keepdims=True), their_level - level, 0)
    return replace(swapped, signal=chunks.signal + np.where(inside[:, None], step[:, :, None], 0))


def _samples_and_level(chunks: Chunks, position: int) -> tuple[Array, Array]:
    bound_at, samples = BaseMap.of(chunks).bound_at, np.arange(chunks.signal.shape[2])
    first, end = bound_at(np.array(position)), bound_at(np.array(position + 1))
    inside = (samples >= first[:, None]) & (samples < end[:, None])
    sums = np.where(inside[:, None], chunks.signal.astype(np.float32), 0).sum(axis=2)
    return inside, sums / np.maximum(end - first, 1)[:, None]
