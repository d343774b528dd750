"""The six augmentations. Each takes one parameter a chunk and keeps all inputs in register."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lamprey.arrays import Array, ragged_indices
from lamprey.settings.chunks import UNKNOWN_BASE, ChunkSpec
from lamprey.settings.training import AugmentConfig
from lamprey.settings.view import View
from lamprey.views.frame import KMER_POSITIONS, BaseMap, Frame, feature_positions

# Time is stretched in fixed point, so that samples and map bounds round alike.
STRETCH_BITS = 10
NOISE_STARTS = 1 << 18
SCALED_BY_TIME = ("dwell", "dwell_mean", "dwell_std")


@dataclass(frozen=True, eq=False)
class Augmenter:
    config: AugmentConfig
    spec: ChunkSpec
    view: View
    feature_sd: Array

    def __call__(self, frame: Frame, random: np.random.Generator) -> Frame:
        """Uses the frame up. Zeroing comes last, so that no noise fills what it clears."""
        config, count = self.config, len(frame.features)
        if config.shift or config.time_mask:
            frame = with_some_map(frame, self.spec)
        if config.time_stretch != (1, 1):
            frame = time_stretch(frame, random.uniform(*config.time_stretch, count), self.spec)
        if config.scale != (1, 1):
            frame = scale(frame, random.uniform(*config.scale, count))
        if config.jitter:
            frame = jitter(frame, config.jitter, random.integers(NOISE_STARTS, size=count))
        if config.feature_noise:
            deviations = config.feature_noise * self.feature_sd
            frame = feature_noise(frame, deviations, random.integers(NOISE_STARTS, size=count))
        if config.time_mask:
            lengths = random.integers(1, config.time_mask + 1, count)
            first, last = _visible_positions(frame, self.view)
            starts = first + (random.random(count) * np.maximum(last - first - lengths + 2, 1)) // 1
            frame = time_mask(frame, starts.astype(np.int32), lengths, self.view)
        if config.shift:
            frame = shift(frame, random.integers(-config.shift, config.shift + 1, count))
        return frame


def jitter(frame: Frame, deviation: float, starts: Array) -> Frame:
    """Every signal channel gets the same noise, since the residual derives from the signal."""
    if frame.signal is not None:
        noise = _noise(starts, frame.signal.shape[2])
        noise *= deviation
        np.add(frame.signal, noise[:, None], out=frame.signal)
    return frame


def feature_noise(frame: Frame, deviations: Array, starts: Array) -> Frame:
    noise = _noise(starts, frame.features[0].size).reshape(frame.features.shape)
    np.add(frame.features, noise * deviations[:, None], out=frame.features)
    return frame


def scale(frame: Frame, factors: Array) -> Frame:
    """The residual channel gains what the signal gains, since expected levels stay."""
    if frame.signal is not None:
        gain = frame.signal[:, :1] * (factors.astype(np.float32) - 1)[:, None, None]
        np.add(frame.signal, gain, out=frame.signal)
    return frame


def shift(frame: Frame, bases: Array) -> Frame:
    """Moves everything toward 3'. The base at `-bases` comes to lie where the site lay."""
    features, kmer = _moved(frame.features, bases, 0), _moved(frame.kmer, bases, UNKNOWN_BASE)
    if frame.signal is None or frame.map is None:
        return replace(frame, features=features, kmer=kmer)
    bound_at, site = frame.map.bound_at, np.zeros_like(bases)
    samples = (bound_at(site) + bound_at(site + 1) - bound_at(-bases) - bound_at(1 - bases)) // 2
    moved = frame.map.with_bounds(frame.map.bounds + samples[:, None], frame.signal.shape[2])
    base_map = replace(moved, site=moved.site - bases)
    return Frame(_moved(frame.signal, samples, 0), features, kmer, frame.focus, base_map)


def time_mask(frame: Frame, starts: Array, lengths: Array, view: View) -> Frame:
    """Zeroes the bases from `starts`, which count from the site."""

    def covers(positions: Array) -> Array:
        return (positions >= starts[:, None]) & (positions < (starts + lengths)[:, None])

    np.multiply(frame.features, ~covers(feature_positions(view))[:, None], out=frame.features)
    frame.kmer[covers(KMER_POSITIONS)] = UNKNOWN_BASE
    if frame.signal is not None and frame.map:
        in_context = covers(frame.map.context_positions())
        frame.map.context[in_context] = UNKNOWN_BASE
        margin = (in_context.shape[1] - frame.map.hidden.shape[1]) // 2
        np.logical_or(frame.map.hidden, in_context[:, margin:-margin], out=frame.map.hidden)
        first = frame.map.bound_at(starts)
        counts = frame.map.bound_at(starts + lengths) - first
        frame.signal[np.repeat(np.arange(len(first)), counts), :, ragged_indices(first, counts)] = 0
    return frame


def time_stretch(frame: Frame, factors: Array, spec: ChunkSpec) -> Frame:
    """Repeats or drops samples. Interpolating would smooth the noise, which carries information."""
    steps = np.maximum(np.rint((1 << STRETCH_BITS) / factors), 1).astype(np.int32)[:, None]
    exact = ((1 << STRETCH_BITS) / steps).astype(np.float32)
    for row, name in enumerate(spec.channels):
        channel = frame.features[:, row]
        if name in SCALED_BY_TIME:
            channel *= exact
        elif name == "dwell_log":
            channel += np.log(exact) * (channel > 0)
    if frame.signal is None:
        return frame
    focus, width = frame.focus[:, None], frame.signal.shape[2]
    base_map = frame.map and frame.map.with_bounds(
        focus - ((focus - frame.map.bounds) << STRETCH_BITS) // steps, width
    )
    return replace(frame, signal=_resampled(frame.signal, focus, steps), map=base_map)


def with_some_map(frame: Frame, spec: ChunkSpec) -> Frame:
    """Gives a chunk without a map bases of equal dwell: its mean, where the features tell it."""
    if frame.signal is None or frame.map:
        return frame
    count, _, width = frame.signal.shape
    dwell = np.full(count, width / frame.features.shape[2])
    if "dwell" in spec.channels:
        dwell = np.maximum(frame.features[:, spec.channels.index("dwell")].mean(axis=1), 2)
    reach = int(width / dwell.min()) + 1
    bounds = frame.focus[:, None] + (np.arange(-reach, reach + 2) - 0.5) * dwell[:, None]
    even = BaseMap.of_unknown_bases(bounds.astype(np.int32), np.full(count, reach, np.int32))
    return replace(frame, map=even.with_bounds(even.bounds, width))


def _visible_positions(frame: Frame, view: View) -> tuple[Array, Array]:
    """The first and last base that each chunk shows, counted from the site."""
    if frame.map is None:
        return np.array(-view.feature_bases[0]), np.array(view.feature_bases[1])
    bounds, site = frame.map.bounds, frame.map.site
    first = (bounds > bounds[:, :1]).argmax(axis=1) - 1
    return first - site, bounds.argmax(axis=1) - 1 - site


def _moved(values: Array, steps: Array, fill: int) -> Array:
    """Each row moved along the last axis by its own number of steps."""
    width, margin = values.shape[-1], int(np.abs(steps).max())
    padded = np.full((*values.shape[:-1], width + 2 * margin), fill, values.dtype)
    padded[..., margin : margin + width] = values
    windows = sliding_window_view(padded, width, axis=-1)
    return np.ascontiguousarray(windows[np.arange(len(steps)), ..., margin - steps, :])


def _resampled(signal: Array, focus: Array, steps: Array) -> Array:
    count, channels, width = signal.shape
    # A zero at each end of each row stands for all that lies outside the window.
    padded = np.zeros((channels, count, width + 2), np.float32)
    padded[:, :, 1:-1] = signal.swapaxes(0, 1)
    sources = np.arange(width, dtype=np.int32) * steps
    sources += ((focus + 1) << STRETCH_BITS) - focus * steps
    sources >>= STRETCH_BITS
    np.clip(sources, 0, width + 1, out=sources)
    sources += np.arange(count, dtype=np.int32)[:, None] * (width + 2)
    taken = [layer.ravel().take(sources, mode="wrap") for layer in padded]
    return np.stack(taken, axis=1)


def _noise(starts: Array, length: int) -> Array:
    """Rows of N(0, 1). Reading them from one long draw is many times faster than drawing anew."""
    return _noise_windows(length)[starts]


@cache
def _noise_windows(length: int) -> Array:
    draws = np.random.default_rng(length).standard_normal(NOISE_STARTS + length, np.float32)
    return sliding_window_view(draws, length)
