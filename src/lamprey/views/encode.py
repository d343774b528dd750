"""The arrays that a model takes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lamprey.common.arrays import Array
from lamprey.corpus.chunks import Chunks
from lamprey.settings.chunks import CONTEXT, KMER_FLANK, UNKNOWN_BASE, ChunkSpec
from lamprey.settings.view import InputKind, View
from lamprey.views.frame import BaseMap, Frame, cut_frame
from lamprey.views.templates import template_channels

Inputs = dict[str, Array]

KMER = 2 * CONTEXT + 1


def model_inputs(chunks: Chunks, spec: ChunkSpec, view: View) -> Inputs:
    return encode(cut_frame(chunks, spec, view), spec, view)


def encode(frame: Frame, spec: ChunkSpec, view: View) -> Inputs:
    inputs = {}
    if frame.signal is not None:
        inputs["signal"] = frame.signal
    if view.seq_encoding == "base_onehot":
        inputs["sequence"] = (frame.kmer[:, None] == np.arange(4)[:, None]).astype(np.float32)
    elif view.seq_encoding and frame.map:
        inputs["sequence"] = _kmer_at_each_sample(frame.map, sum(view.window))
    if "features" in view.inputs:
        inputs["features"] = _features(frame.features, spec, view)
    return inputs


def input_shapes(spec: ChunkSpec, view: View) -> dict[InputKind, tuple[int, int]]:
    """Returns each input's shape, without the batch dimension."""
    width, is_per_sample = sum(view.window), view.seq_encoding == "signal_kmer"
    shapes = {
        "signal": (spec.signal_shape[0], width),
        "sequence": (width, KMER) if is_per_sample else (4, 2 * KMER_FLANK + 1),
        "features": (len(view.feature_names), sum(view.feature_bases) + 1),
    }
    return {kind: shapes[kind] for kind in view.inputs}


def _features(features: Array, spec: ChunkSpec, view: View) -> Array:
    chosen = features
    if view.channels != spec.channels:
        chosen = features.take([spec.channels.index(name) for name in view.channels], axis=1)
    if not view.templates:
        return chosen
    ratios = template_channels(features[:, spec.channels.index("dwell")], view.templates)
    return np.concatenate([chosen, ratios], axis=1)


def _kmer_at_each_sample(base_map: BaseMap, width: int) -> Array:
    """Returns the 9-mer under each sample, as (chunks, samples, 9) base codes."""
    count, bases = base_map.hidden.shape
    # The first and last entries stand for the samples outside the read.
    kmers = np.full((count, bases + 2, KMER), UNKNOWN_BASE, np.uint8)
    kmers[:, 1:-1] = sliding_window_view(base_map.context, KMER, axis=1)
    kmers[:, 1:-1][base_map.hidden] = UNKNOWN_BASE
    dwells = np.diff(base_map.bounds, axis=1, prepend=0, append=width)
    return np.repeat(kmers.reshape(-1, KMER), dwells.ravel(), axis=0).reshape(count, width, KMER)
