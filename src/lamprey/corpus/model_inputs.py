"""Turns chunks into the arrays that an arm's view asks for: cropped, masked and encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lamprey.common.arrays import Array
from lamprey.common.tables import read_table
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.store import TensorCorpus, choose_encoding, describe_unmapped
from lamprey.errors import LampreyError, errors_at
from lamprey.settings.chunks import (
    BASE_CHANNELS,
    CHANNELS,
    CONTEXT,
    KMER_FLANK,
    REFINED,
    UNKNOWN_BASE,
    ChunkSpec,
)
from lamprey.settings.view import Encoding, InputKind, Template, View, ViewSettings

# How far a level may depend on other bases where the table is unknown: a 9-mer at any centre.
WIDEST_TABLE_REACH = 8
KMER_POSITIONS = np.arange(-KMER_FLANK, KMER_FLANK + 1)
# The bases that `signal_kmer` shows at each sample.
KMER = 2 * CONTEXT + 1
# How a table of dwell templates may leave a dwell out.
MISSING = ("", "na", "nan")

Inputs = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The base-to-signal maps of a batch. Rows are padded with bases that have no sample."""

    bounds: Array
    """(chunks, bases + 1), in the batch's window."""
    context: Array
    """(chunks, bases + 8)"""
    site: Array
    """(chunks,): the site's index among the bases."""
    hidden: Array
    """(chunks, bases): those whose samples show no sequence at all."""

    @classmethod
    def of(cls, chunks: Chunks) -> Self:
        sizes = np.diff(chunks.map_offsets)
        columns = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        bounds = chunks.map_values[chunks.map_offsets[:-1, None] + columns].astype(np.int32)
        segments = cls.of_unknown_bases(bounds, chunks.focus[:, 0].astype(np.int32))
        columns = np.arange(segments.context.shape[1])
        segments.context[columns < np.diff(chunks.context_offsets)[:, None]] = chunks.context_values
        return segments

    @classmethod
    def of_unknown_bases(cls, bounds: Array, site: Array) -> Self:
        count, bases = len(bounds), bounds.shape[1] - 1
        context = np.full((count, bases + 2 * CONTEXT), UNKNOWN_BASE, np.uint8)
        return cls(bounds, context, site, np.zeros((count, bases), bool))

    def with_bounds(self, bounds: Array, width: int) -> Self:
        return replace(self, bounds=np.minimum(np.maximum(bounds, 0), width))

    def bound_at(self, positions: Array) -> Array:
        """Returns the first sample of each chunk's base at a position counted from the site."""
        columns = np.minimum(np.maximum(self.site + positions, 0), self.bounds.shape[1] - 1)
        return self.bounds[np.arange(len(columns)), columns]

    def context_positions(self) -> Array:
        return np.arange(self.context.shape[1]) - (self.site[:, None] + CONTEXT)


@dataclass(frozen=True, eq=False)
class CroppedBatch:
    """A batch's arrays; None if the view needs none. Unmasked features are the chunks' own."""

    signal: Array | None
    features: Array
    """All of the corpus's channels."""
    kmer: Array
    focus: Array
    """(chunks,): the focus sample."""
    segments: Segmentation | None


def crop_batch(chunks: Chunks, spec: ChunkSpec, view: View) -> CroppedBatch:
    start, width = spec.window[0] - view.window[0], sum(view.window)
    first_base = spec.feature_bases[0] - view.feature_bases[0]
    signal = chunks.signal[:, :, start : start + width]
    segments = _segmentation(chunks, view)
    features = chunks.features[:, :, first_base:][:, :, : sum(view.feature_bases) + 1]
    batch = CroppedBatch(
        signal=signal.astype(np.float32) if "signal" in view.inputs else None,
        features=np.ascontiguousarray(features) if view.mask == "none" else features.copy(),
        kmer=chunks.kmer.copy(),
        focus=chunks.focus[:, 1].astype(np.int32) - start,
        segments=segments and segments.with_bounds(segments.bounds - start, width),
    )
    if view.mask != "none":
        _mask(batch, spec, view)
    return batch


def feature_positions(view: View) -> Array:
    return np.arange(-view.feature_bases[0], view.feature_bases[1] + 1)


def _segmentation(chunks: Chunks, view: View) -> Segmentation | None:
    if "signal" not in view.inputs and view.seq_encoding != "signal_kmer":
        return None
    if (mapped := chunks.count_mapped()) == len(chunks):
        return Segmentation.of(chunks)
    if view.seq_encoding == "signal_kmer":
        problem = describe_unmapped(mapped, len(chunks))
        raise LampreyError(f"{problem}, which this model's signal_kmer needs; prepare with maps")
    return None


def _mask(batch: CroppedBatch, spec: ChunkSpec, view: View) -> None:
    """Hides the bases on one side of the site, and all that derives from them, in place.

    Expected levels are hidden as far as their k-mers reach into the masked side.
    """
    side = -1 if view.mask == "before" else 1
    table = spec.levels
    reach = WIDEST_TABLE_REACH
    if table:
        reach = table.centre if view.mask == "before" else table.k - 1 - table.centre
    batch.kmer[:, side * KMER_POSITIONS > 0] = UNKNOWN_BASE
    distances = side * feature_positions(view)
    for row, name in enumerate(spec.channels):
        if CHANNELS[name].shows_sequence:
            margin = reach if CHANNELS[name].source == "table" else 0
            batch.features[:, row, distances > -margin] = 0
    if batch.segments is None:
        return
    batch.segments.context[side * batch.segments.context_positions() > 0] = UNKNOWN_BASE
    if batch.signal is not None and spec.signal_residual:
        edge = batch.segments.bound_at(np.array(reach if side < 0 else 1 - reach))
        is_before = np.arange(batch.signal.shape[2]) < edge[:, None]
        batch.signal[:, 1][is_before == (side < 0)] = 0


def read_templates(path: Path, feature_bases: tuple[int, int]) -> tuple[Template, ...]:
    dwells: dict[tuple[str, int], float] = {}
    for row in read_table(path, ("aa", "label"), "position", "dwell_mean"):
        key = row["aa"], row.integer("position")
        dwell = 0.0 if row["dwell_mean"].lower() in MISSING else row.number("dwell_mean")
        if not row["aa"] or not row["aa"].isprintable():
            raise row.error("its aa or label is empty, or holds an invisible character")
        if dwells.setdefault(key, dwell) != dwell:
            raise row.error(f"{key[0]} has two dwells at position {key[1]}; keep one")
    positions = range(-feature_bases[0], feature_bases[1] + 1)
    if not any(position in positions for _, position in dwells):
        raise LampreyError(
            f"{path}: no position lies from {positions[0]} to {positions[-1]}, where the features "
            "are; count positions from the site"
        )
    return tuple(
        Template(name=name, dwell=tuple(max(dwells.get((name, at), 0), 0) for at in positions))
        for name in sorted({name for name, _ in dwells})
    )


def template_channels(dwell: Array, templates: Sequence[Template]) -> Array:
    """Returns observed over expected dwell, as (chunks, templates, bases).

    It is 1 where either dwell is not positive.
    """
    expected = np.array([template.dwell for template in templates], np.float32)
    observed = dwell[:, None, :]
    ratios = np.ones((len(dwell), *expected.shape), np.float32)
    return np.divide(observed, expected, out=ratios, where=(observed > 0) & (expected > 0))


def model_inputs(chunks: Chunks, spec: ChunkSpec, view: View) -> Inputs:
    return encode(crop_batch(chunks, spec, view), spec, view)


def encode(batch: CroppedBatch, spec: ChunkSpec, view: View) -> Inputs:
    inputs = {}
    if batch.signal is not None:
        inputs["signal"] = batch.signal
    if view.seq_encoding == "base_onehot":
        inputs["sequence"] = (batch.kmer[:, None] == np.arange(4)[:, None]).astype(np.float32)
    elif view.seq_encoding and batch.segments:
        inputs["sequence"] = _kmer_at_each_sample(batch.segments, sum(view.window))
    if "features" in view.inputs:
        inputs["features"] = _features(batch.features, spec, view)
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


def _kmer_at_each_sample(segments: Segmentation, width: int) -> Array:
    """Returns the 9-mer under each sample, as (chunks, samples, 9) base codes."""
    count, bases = segments.hidden.shape
    # The first and last entries stand for the samples outside the read.
    kmers = np.full((count, bases + 2, KMER), UNKNOWN_BASE, np.uint8)
    kmers[:, 1:-1] = sliding_window_view(segments.context, KMER, axis=1)
    kmers[:, 1:-1][segments.hidden] = UNKNOWN_BASE
    dwells = np.diff(segments.bounds, axis=1, prepend=0, append=width)
    return np.repeat(kmers.reshape(-1, KMER), dwells.ravel(), axis=0).reshape(count, width, KMER)


def resolve_view(settings: ViewSettings, inputs: Sequence[InputKind], corpus: TensorCorpus) -> View:
    """Returns what an arm sees of a corpus. `inputs` are those that its model takes."""
    spec = corpus.spec
    encoding = _encoding(settings, corpus) if "sequence" in inputs else None
    with errors_at(corpus):
        settings.require_held_by(spec, spec.channels)
    hides_residual = settings.mask != "none" and spec.signal_residual and "signal" in inputs
    if hides_residual and corpus.mapped_count < len(corpus):
        raise LampreyError(f"{corpus}: masking the signal's residual needs maps; prepare with them")
    feature_bases, table = settings.crop_bases or spec.feature_bases, settings.dwell_templates
    return View(
        inputs=tuple(kind for kind in inputs if kind != "sequence" or encoding),
        window=settings.crop or spec.window,
        feature_bases=feature_bases,
        channels=_channels(settings, corpus),
        templates=read_templates(table, feature_bases) if table else (),
        seq_encoding=encoding,
        mask=settings.mask,
    )


def _encoding(settings: ViewSettings, corpus: TensorCorpus) -> Encoding | None:
    asked, fallback = settings.seq_encoding, settings.encoding_fallback
    if asked == "none":
        return None
    return choose_encoding(corpus.mapped_count, len(corpus), asked, fallback, corpus)


def _channels(settings: ViewSettings, corpus: TensorCorpus) -> tuple[str, ...]:
    stored = corpus.spec.channels
    wanted = set(settings.use_channels or stored) - _hidden_channels(settings)
    # Whoever leaves out a measure means it under both maps, unless they name the other.
    twins = {REFINED + name for name in settings.drop_channels} - set(settings.use_channels)
    if settings.seq_encoding == "none" and not settings.use_channels:
        wanted -= set(BASE_CHANNELS)
    wanted -= {*settings.drop_channels, *twins}
    if not wanted:
        raise LampreyError("use_channels and drop_channels leave no feature channel; keep one")
    return tuple(name for name in stored if name in wanted)


def _hidden_channels(settings: ViewSettings) -> set[str]:
    """Returns the channels that the mask hides whole.

    Refinement places every bound by the expected levels of the bases on both sides of it, so each
    refined channel says something of the masked ones.
    """
    if settings.mask == "none":
        return set()
    refined = {name for name, channel in CHANNELS.items() if channel.is_refined}
    if named := sorted(refined.intersection(settings.use_channels)):
        raise LampreyError(
            f"{named[0]} depends on the bases that mask hides; leave it out of use_channels"
        )
    return refined
