"""Fetches a corpus's rows as a model's inputs, and augments them.

Each of the six augmentations takes one parameter a chunk, and keeps all inputs in register.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lamprey.common.arrays import Array, ragged_indices, spread_out
from lamprey.common.extension import native
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.model_inputs import (
    CroppedBatch,
    Inputs,
    Segmentation,
    crop_batch,
    encode,
    resolve_view,
)
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.chunks import CHANNELS, CONTEXT, KMER_FLANK, UNKNOWN_BASE, ChunkSpec
from lamprey.settings.training import AugmentConfig
from lamprey.settings.view import InputKind, View, ViewSettings

# Enough rows to estimate a channel's mean and SD.
MOMENT_ROWS = 4096

# A step of one column, in the fixed point that makes samples and map bounds round alike.
ONE = 1 << native.FRACTION_BITS
# Noise is read from a random place in one long draw, which is many times faster than drawing anew.
NOISE_STARTS = 1 << 18


class ChunkDataset:
    """Gives dicts of numpy arrays: the inputs by name, and the corpus's `row`.

    It serves torch's `DataLoader` with `collate_fn=ChunkDataset.collate`. With a seed, the same
    rows in the same order are always augmented alike. Feature noise is scaled to
    `training_rows`: by default the corpus's training split, or all of an unsplit one. With a
    `split`, it holds only that split's rows, numbered from 0.
    """

    def __init__(
        self,
        corpus: TensorCorpus,
        augment: AugmentConfig | None = None,
        inputs: View | Sequence[InputKind] = ("signal", "sequence", "features"),
        *,
        split: str | None = None,
        seed: int | None = None,
        training_rows: Array | None = None,
        chunks: ModelChunks | None = None,
    ) -> None:
        self._chunks = chunks or ModelChunks(corpus, None)
        self.corpus, self._seed = corpus, seed
        self._rows = corpus.rows(split) if split else None
        self.view = (
            inputs if isinstance(inputs, View) else resolve_view(ViewSettings(), inputs, corpus)
        )
        self._augment = None
        if augment and augment != AugmentConfig():
            rows = _training_rows(corpus) if training_rows is None else training_rows
            features = corpus.chunks.features[spread_out(rows, MOMENT_ROWS)]
            self._augment = Augmenter(augment, corpus.spec, self.view, features.std(axis=(0, 2)))

    def __len__(self) -> int:
        return len(self.corpus if self._rows is None else self._rows)

    def __getitem__(self, row: int) -> Inputs:
        return {name: batch[0] for name, batch in self.__getitems__([row]).items()}

    def __getitems__(self, rows: Sequence[int] | Array) -> Inputs:
        rows, spec = np.ascontiguousarray(rows, np.int64), self.corpus.spec
        rows = rows if self._rows is None else self._rows[rows]
        batch = crop_batch(self._chunks.take(rows), spec, self.view)
        if self._augment:
            batch = self._augment(batch, batch_random(self._seed, rows))
        return encode(batch, spec, self.view) | {"row": rows}

    @staticmethod
    def collate(batch: Inputs) -> Inputs:
        """Returns the batch as it is, since `__getitems__` has already stacked its rows."""
        return batch


def batch_random(seed: int | None, rows: Array) -> np.random.Generator:
    """Returns the generator of a batch's augmentations."""
    checksum = zlib.crc32(np.ascontiguousarray(rows, np.int64).data)
    return np.random.default_rng(None if seed is None else [seed, checksum])


def _training_rows(corpus: TensorCorpus) -> Array:
    return corpus.rows("train") if "split" in corpus.table.columns else np.arange(len(corpus))


class Warp:
    """Collects each chunk's edits, which `rust/core/src/warp.rs` then applies in one pass."""

    def __init__(self, values: Array, shares_noise: bool) -> None:
        self._values, self._shares_noise = values, shares_noise
        self._edits = np.zeros((len(values), 6), np.int64)
        self.origin, self.step, self.noise_start, self.blank, self.blank_end, self.shift = (
            self._edits.T
        )
        self.step[:] = ONE
        self.gain = np.zeros(len(values), np.float32)
        # One for each channel.
        self.deviations = np.zeros(values.shape[1], np.float32)

    def applied(self) -> Array:
        _, channels, width = shape = self._values.shape
        draws, stride = noise_draws(channels * width), 0 if self._shares_noise else width
        flat = native.warp(self._values, self._edits, self.gain, draws, self.deviations, stride)
        return flat.reshape(shape)


def stretch_steps(factors: Array) -> Array:
    """Returns the step through a chunk's samples that stretches it by each factor."""
    return np.rint(ONE / factors).astype(np.int32)


@cache
def noise_draws(length: int) -> Array:
    return np.random.default_rng(length).standard_normal(NOISE_STARTS + length, np.float32)


@dataclass(frozen=True, eq=False)
class Augmenter:
    config: AugmentConfig
    spec: ChunkSpec
    view: View
    feature_sd: Array

    def __call__(self, batch: CroppedBatch, random: np.random.Generator) -> CroppedBatch:
        config, count = self.config, len(batch.features)
        editor = BatchEditor(batch, self.spec, self.view)
        if config.time_stretch != (1, 1):
            editor.time_stretch(random.uniform(*config.time_stretch, count))
        if config.scale != (1, 1):
            editor.scale(random.uniform(*config.scale, count))
        if config.jitter:
            editor.jitter(config.jitter, random.integers(NOISE_STARTS, size=count))
        if config.feature_noise:
            deviations = config.feature_noise * self.feature_sd
            editor.feature_noise(deviations, random.integers(NOISE_STARTS, size=count))
        if config.time_mask:
            lengths = random.integers(1, config.time_mask + 1, count)
            first, last = editor.visible_positions()
            starts = first + (random.random(count) * np.maximum(last - first - lengths + 2, 1)) // 1
            editor.time_mask(starts.astype(np.int64), lengths)
        if config.shift:
            editor.shift(random.integers(-config.shift, config.shift + 1, count))
        return editor.finished()


class BatchEditor:
    """Augments a batch. It edits the arrays in place, so do not use that batch again.

    Each augmentation applies at most once, in the order in which they stand here. Zeroing comes
    last, so that no noise fills what it clears.
    """

    def __init__(self, batch: CroppedBatch, spec: ChunkSpec, view: View) -> None:
        self._batch, self._spec, self._view = batch, spec, view
        self._kmer, self._width = batch.kmer, sum(view.window)
        self._segments = batch.segments or _even_segmentation(batch, spec, view)
        self._features = Warp(batch.features, shares_noise=False)
        # The residual channel derives from the signal, so it gets the same noise and gain.
        signal = batch.features[:, :0] if batch.signal is None else batch.signal
        self._signal = Warp(signal, shares_noise=True)

    def time_stretch(self, factors: Array) -> None:
        """Repeats or drops samples. Interpolating would smooth the noise, which is information."""
        steps, focus = stretch_steps(factors), self._batch.focus
        self._signal.step[:], self._signal.origin[:] = steps, focus * (ONE - steps)
        exact = (ONE / steps).astype(np.float32)[:, None]
        for row, name in enumerate(self._spec.channels):
            channel = self._batch.features[:, row]
            if CHANNELS[name].timing == "linear":
                channel *= exact
            elif CHANNELS[name].timing == "log":
                channel += np.where(channel > 0, np.log(exact), 0)
        distances = np.ceil((self._segments.bounds - focus[:, None]) * float(ONE) / steps[:, None])
        self._segments = self._segments.with_bounds(
            focus[:, None] + distances.astype(np.int32), self._width
        )

    def scale(self, factors: Array) -> None:
        self._signal.gain[:] = factors - 1

    def jitter(self, deviation: float, starts: Array) -> None:
        self._signal.deviations[:], self._signal.noise_start[:] = deviation, starts

    def feature_noise(self, deviations: Array, starts: Array) -> None:
        self._features.deviations[:], self._features.noise_start[:] = deviations, starts

    def time_mask(self, starts: Array, lengths: Array) -> None:
        """Zeroes the bases from `starts`, which count from the site."""
        segments, signal, features = self._segments, self._signal, self._features
        features.blank[:] = starts + self._view.feature_bases[0]
        features.blank_end[:] = features.blank + lengths
        signal.blank[:], signal.blank_end[:] = map(segments.bound_at, (starts, starts + lengths))
        _fill(self._kmer, starts + KMER_FLANK, lengths, UNKNOWN_BASE)
        _fill(segments.context, starts + segments.site + CONTEXT, lengths, UNKNOWN_BASE)
        _fill(segments.hidden, starts + segments.site, lengths, True)

    def shift(self, bases: Array) -> None:
        """Moves everything toward 3'. The base at `-bases` comes to lie where the site lay."""
        at, site = self._segments.bound_at, np.zeros_like(bases)
        samples = (at(site) + at(site + 1) - at(-bases) - at(1 - bases)) // 2
        self._features.shift[:], self._signal.shift[:] = bases, samples
        self._segments = self._segments.with_bounds(
            self._segments.bounds + samples[:, None], self._width
        )
        count, width = self._kmer.shape
        padded = np.full((count, width + 2), UNKNOWN_BASE, np.uint8)
        padded[:, 1:-1] = self._kmer
        columns = np.clip(np.arange(1, width + 1) - bases[:, None], 0, width + 1)
        self._kmer = padded.take(columns + (width + 2) * np.arange(count)[:, None])

    def visible_positions(self) -> tuple[Array, Array]:
        """Returns the first and last base that each chunk shows, counted from the site."""
        bounds, site = self._segments.bounds, self._segments.site
        first = (bounds > bounds[:, :1]).argmax(axis=1) - 1
        return first - site, bounds.argmax(axis=1) - 1 - site

    def finished(self) -> CroppedBatch:
        batch = self._batch
        return replace(
            batch,
            signal=None if batch.signal is None else self._signal.applied(),
            features=self._features.applied(),
            kmer=self._kmer,
            segments=batch.segments and self._segments,
        )


def _even_segmentation(batch: CroppedBatch, spec: ChunkSpec, view: View) -> Segmentation:
    """Invents a map for chunks that have none, in which every base has the mean dwell."""
    count, width = len(batch.features), sum(view.window)
    dwell = np.full(count, max(width / batch.features.shape[2], 1))
    before, after = view.feature_bases
    if batch.signal is not None:
        if spec.window_bases:
            dwell[:] = width / (sum(spec.window_bases) + 1)
        elif "dwell" in spec.channels:
            dwell = np.maximum(batch.features[:, spec.channels.index("dwell")].mean(axis=1), 2)
        before = after = int(width / dwell.min()) + 1
    bounds = batch.focus[:, None] + (np.arange(-before, after + 2) - 0.5) * dwell[:, None]
    even = Segmentation.of_unknown_bases(bounds.astype(np.int32), np.full(count, before, np.int32))
    return even.with_bounds(even.bounds, width)


def _fill(rows: Array, starts: Array, lengths: Array, value: int) -> None:
    """Sets a span of each row, as far as it lies within the row."""
    count, width = rows.shape
    first, end = np.clip(starts, 0, width), np.clip(starts + lengths, 0, width)
    rows.put(ragged_indices(first + width * np.arange(count), end - first), value)
