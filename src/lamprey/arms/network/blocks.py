"""The layers that networks are built from.

A track is (chunks, channels, 1, steps): an image one row high. torch and onnxruntime both have much
quicker convolutions for images than for series.
"""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from lamprey.arms.features import FeatureScaling
from lamprey.settings.chunks import Molecule
from lamprey.settings.view import Encoding, InputKind

# Standardised signal is clipped at this many SDs, which bounds the effect of a spike.
SIGNAL_LIMIT = 6.0


@dataclass(frozen=True)
class NetworkShape:
    """All that decides a network's layers."""

    inputs: dict[InputKind, tuple[int, int]]
    # Samples before and after the focus.
    window: tuple[int, int]
    encoding: Encoding | None
    classes: int
    width: int
    dropout: float
    # Whether the features say which base each is of.
    has_base_channels: bool
    molecule: Molecule


class ScaleSignal(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1))
        self.register_buffer("deviation", torch.ones(channels, 1))

    def fit(self, values: Tensor) -> None:
        deviation, mean = torch.std_mean(values, dim=(0, 2), correction=0)
        self.mean.copy_(mean[:, None])
        self.deviation.copy_(torch.where(deviation > 1e-6, deviation, 1)[:, None])

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.deviation).clamp(-SIGNAL_LIMIT, SIGNAL_LIMIT)


class ScaleFeatures(nn.Module):
    """`FeatureScaling` as a layer."""

    centre: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        for field in fields(FeatureScaling):
            self.register_buffer(field.name, torch.ones(shape))

    def take(self, scaling: FeatureScaling) -> None:
        self.load_state_dict(
            {name: torch.from_numpy(array) for name, array in vars(scaling).items()}
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.gain * self.squashed(features)

    def squashed(self, features: Tensor) -> Tensor:
        return torch.tanh((features - self.centre) / self.spread)


def as_track(series: Tensor) -> Tensor:
    """Turns (chunks, channels, steps) into a track, with a step's channels adjacent in memory."""
    return series.unsqueeze(2).contiguous(memory_format=torch.channels_last)


class TrackConvolution(nn.Conv1d):
    def forward(self, track: Tensor) -> Tensor:
        stride, padding, gap = (1, *self.stride), (0, int(self.padding[0])), (1, *self.dilation)
        return torch.conv2d(track, self.weight.unsqueeze(2), None, stride, padding, gap)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, gap: int = 1) -> nn.Module:
    layer = TrackConvolution(inputs, outputs, size, stride, gap * (size // 2), gap, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def strided(steps: int, stride: int) -> int:
    return -(-steps // stride)


class Residual(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, track: Tensor) -> Tensor:
        return track + self.inner(track)


class Lstm(nn.LSTM):
    """Takes (chunks, steps, channels), and computes in float32 under mixed precision too.

    cuDNN would take float16 in place of bfloat16, and the unscaled gradients are too small for it.
    """

    def __init__(self, width: int, bidirectional: bool = False) -> None:
        super().__init__(width, width, batch_first=True, bidirectional=bidirectional)

    def forward(self, steps: Tensor) -> Tensor:  # type: ignore[override]
        with torch.autocast(steps.device.type, enabled=False):
            return super().forward(steps.float())[0]


class OneHot(nn.Module):
    """Turns the k base codes of the last axis into 4k values. An unknown base gives only zeros."""

    copies: Tensor
    bases: Tensor

    def __init__(self, places: Tensor, bases: Tensor) -> None:
        """Takes, for each value, the place in the k-mer and the base that make it 1."""
        super().__init__()
        self.register_buffer("copies", torch.eye(len(places) // 4)[places], persistent=False)
        self.register_buffer("bases", bases.float(), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        # A product of matrices is the quickest way to make four copies of each code.
        return linear(codes.float(), self.copies).eq_(self.bases)


class KmerWeights(nn.Conv1d):
    """Adds up a weight for each base at each place of a step's k-mer, and gives a track."""

    def __init__(self, k: int, width: int) -> None:
        super().__init__(4 * k, width, 1, bias=False)
        self.one_hot = OneHot(torch.arange(4 * k) % k, torch.arange(4 * k) // k)

    def forward(self, codes: Tensor) -> Tensor:
        return _from_steps(linear(self.one_hot(codes), self.weight.flatten(1)))


class SignalConvolution(nn.Conv1d):
    """From signal to a track. With so few channels in, a product of matrices is twice as quick."""

    def forward(self, signal: Tensor) -> Tensor:
        padded = nn.functional.pad(signal, [int(self.padding[0])] * 2)
        windows = padded.unfold(2, self.kernel_size[0], self.stride[0]).transpose(1, 2).flatten(2)
        return _from_steps(linear(windows.contiguous(), self.weight.flatten(1)))


def _from_steps(values: Tensor) -> Tensor:
    """Takes (chunks, steps, channels), and gives a track."""
    return values.unsqueeze(1).permute(0, 3, 1, 2)


class SampleStem(nn.Module):
    """Signal, and the 9-mer under it, as one track with a step every few samples."""

    def __init__(self, shape: NetworkShape, stride: int, reach: int | None = None) -> None:
        """With a `reach`, it sees only that many samples on each side of the focus."""
        super().__init__()
        channels, focus = shape.inputs["signal"][0], shape.window[0]
        before, after = (min(side, reach or side) for side in shape.window)
        self.span = slice(focus - before, focus + after)
        self.stride, self.steps = stride, strided(before + after, stride)
        self.scale = ScaleSignal(channels)
        size = 2 * stride + 1
        self.signal = SignalConvolution(channels, shape.width, size, stride, stride, bias=False)
        self.sequence = None
        if shape.encoding == "signal_kmer":
            self.sequence = KmerWeights(shape.inputs["sequence"][1], shape.width)
        self.finish = nn.Sequential(nn.BatchNorm2d(shape.width), nn.ReLU(inplace=True))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        track = self.signal(self.scale(inputs["signal"][:, :, self.span]))
        if self.sequence is not None:
            codes = inputs["sequence"][:, self.span.start : self.span.stop : self.stride]
            track = track + self.sequence(codes)
        return self.finish(track)


class BaseBranch(nn.Module):
    """Per-base features, and the bases around the site where they come as base_onehot."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.has_bases, self.size = shape.encoding == "base_onehot", 8 * shape.width
        kinds: list[InputKind] = ["features", "sequence"] if self.has_bases else ["features"]
        self.scale = ScaleFeatures(shape.inputs["features"])
        self.layers = nn.Sequential(
            nn.Dropout(shape.dropout),
            nn.Linear(sum(math.prod(shape.inputs[kind]) for kind in kinds), self.size),
            nn.ReLU(inplace=True),
        )

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        # Twice the scaled features have about the variance that the layer's first weights suit.
        values = 2 * self.scale(inputs["features"]).flatten(1)
        if self.has_bases:
            values = torch.cat([values, inputs["sequence"].flatten(1)], dim=1)
        return self.layers(values)


class BaseConvolutions(nn.Module):
    """Reads features that name their bases, with the same small filters at every base.

    What a k-mer's signal should look like is then learned from all bases, not from one place.
    """

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        (channels, bases), width = shape.inputs["features"], shape.width
        self.has_bases = shape.encoding == "base_onehot"
        self.size = width * bases + (math.prod(shape.inputs["sequence"]) if self.has_bases else 0)
        self.scale = ScaleFeatures((channels, bases))
        self.layers = nn.Sequential(
            nn.Dropout(shape.dropout / 2),
            convolution(channels, width, 3),
            *(Residual(convolution(width, width, 3)) for _ in range(2)),
            nn.Flatten(),
        )

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        # A filter must find a channel on one scale at every base, so no gain is applied.
        summary = self.layers(as_track(self.scale.squashed(inputs["features"])))
        if self.has_bases:
            summary = torch.cat([summary, inputs["sequence"].flatten(1)], dim=1)
        return summary


def base_branch(shape: NetworkShape) -> BaseBranch | BaseConvolutions:
    return BaseConvolutions(shape) if shape.has_base_channels else BaseBranch(shape)
