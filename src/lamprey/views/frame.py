"""A batch of chunks as dense arrays, cropped and masked for one view."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.encoding import describe_unmapped
from lamprey.errors import LampreyError
from lamprey.settings.channels import CHANNELS
from lamprey.settings.chunks import CONTEXT, KMER_FLANK, UNKNOWN_BASE, ChunkSpec
from lamprey.settings.view import View

# How far a level may depend on other bases where the table is unknown: a 9-mer at any centre.
WIDEST_TABLE_REACH = 8
KMER_POSITIONS = np.arange(-KMER_FLANK, KMER_FLANK + 1)


@dataclass(frozen=True, eq=False)
class BaseMap:
    """Which samples belong to which base. Rows are padded with bases that have no sample."""

    bounds: Array
    """(chunks, bases + 1), in the frame's window."""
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
        base_map = cls.of_unknown_bases(bounds, chunks.focus[:, 0].astype(np.int32))
        columns = np.arange(base_map.context.shape[1])
        base_map.context[columns < np.diff(chunks.context_offsets)[:, None]] = chunks.context_values
        return base_map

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
class Frame:
    """A batch's arrays, copied so that they can be edited. What the view does not need is None."""

    signal: Array | None
    features: Array
    """All of the corpus's channels."""
    kmer: Array
    focus: Array
    """(chunks,): the focus sample."""
    map: BaseMap | None


def cut_frame(chunks: Chunks, spec: ChunkSpec, view: View) -> Frame:
    start, width = spec.window[0] - view.window[0], sum(view.window)
    first_base = spec.feature_bases[0] - view.feature_bases[0]
    signal = chunks.signal[:, :, start : start + width]
    base_map = _base_map(chunks, view)
    frame = Frame(
        signal=signal.astype(np.float32) if "signal" in view.inputs else None,
        features=chunks.features[:, :, first_base:][:, :, : sum(view.feature_bases) + 1].copy(),
        kmer=chunks.kmer.copy(),
        focus=chunks.focus[:, 1].astype(np.int32) - start,
        map=base_map and base_map.with_bounds(base_map.bounds - start, width),
    )
    if view.mask != "none":
        _mask(frame, spec, view)
    return frame


def feature_positions(view: View) -> Array:
    return np.arange(-view.feature_bases[0], view.feature_bases[1] + 1)


def _base_map(chunks: Chunks, view: View) -> BaseMap | None:
    if "signal" not in view.inputs and view.seq_encoding != "signal_kmer":
        return None
    if (mapped := chunks.count_mapped()) == len(chunks):
        return BaseMap.of(chunks)
    if view.seq_encoding == "signal_kmer":
        problem = describe_unmapped(mapped, len(chunks))
        raise LampreyError(f"{problem}, which this model's signal_kmer needs; prepare with maps")
    return None


def _mask(frame: Frame, spec: ChunkSpec, view: View) -> None:
    """Hides the bases on one side of the site, and all that derives from them, in place.

    Expected levels are hidden as far as their k-mers reach into the masked side.
    """
    side = -1 if view.mask == "before" else 1
    table = spec.levels
    reach = WIDEST_TABLE_REACH
    if table:
        reach = table.centre if view.mask == "before" else table.k - 1 - table.centre
    frame.kmer[:, side * KMER_POSITIONS > 0] = UNKNOWN_BASE
    distances = side * feature_positions(view)
    for row, name in enumerate(spec.channels):
        if CHANNELS[name].shows_sequence:
            margin = reach if CHANNELS[name].source == "table" else 0
            frame.features[:, row, distances > -margin] = 0
    if frame.map is None:
        return
    frame.map.context[side * frame.map.context_positions() > 0] = UNKNOWN_BASE
    if frame.signal is not None and spec.signal_residual:
        edge = frame.map.bound_at(np.array(reach if side < 0 else 1 - reach))
        is_before = np.arange(frame.signal.shape[2]) < edge[:, None]
        frame.signal[:, 1][is_before == (side < 0)] = 0
