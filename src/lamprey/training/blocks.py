"""The layers that networks are built from. Tracks are (chunks, channels, steps)."""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from lamprey.settings.view import Encoding, InputKind
from lamprey.training.feature_scaling import FeatureScaling

# Standardised signal is held within this many SDs, so that a spike is no more than that.
LIMIT = 6.0


@dataclass(frozen=True)
class Layout:
    """All that decides a network's layers."""

    shapes: dict[InputKind, tuple[int, int]]
    # Samples before and after the focus.
    window: tuple[int, int]
    encoding: Encoding | None
    classes: int
    width: int
    dropout: float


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
        return ((values - self.mean) / self.deviation).clamp(-LIMIT, LIMIT)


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
        self.load_state_dict({name: torch.from_numpy(own) for name, own in vars(scaling).items()})

    def forward(self, features: Tensor) -> Tensor:
        return self.gain * torch.tanh((features - self.centre) / self.spread)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, gap: int = 1) -> nn.Module:
    layer = nn.Conv1d(inputs, outputs, size, stride, gap * (size // 2), gap, bias=False)
    return nn.Sequential(layer, nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))


def strided(steps: int, stride: int) -> int:
    return -(-steps // stride)


class Residual(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, track: Tensor) -> Tensor:
        return track + self.inner(track)


class SampleStem(nn.Module):
    """Signal, and the 9-mer under it, as one track with a step every few samples."""

    def __init__(self, layout: Layout, stride: int, reach: int | None = None) -> None:
        """With a `reach`, it sees only that many samples on each side of the focus."""
        super().__init__()
        channels, focus = layout.shapes["signal"][0], layout.window[0]
        before, after = (min(side, reach or side) for side in layout.window)
        self.span = slice(focus - before, focus + after)
        self.stride, self.steps = stride, strided(before + after, stride)
        self.scale = ScaleSignal(channels)
        self.signal = nn.Conv1d(channels, layout.width, 2 * stride + 1, stride, stride, bias=False)
        self.sequence = None
        if layout.encoding == "signal_kmer":
            self.sequence = nn.Conv1d(4 * layout.shapes["sequence"][1], layout.width, 1, bias=False)
        self.finish = nn.Sequential(nn.BatchNorm1d(layout.width), nn.ReLU(inplace=True))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        track = self.signal(self.scale(inputs["signal"][:, :, self.span]))
        if self.sequence is not None:
            codes = inputs["sequence"][:, self.span.start : self.span.stop : self.stride]
            codes = codes.transpose(1, 2).float().contiguous()
            bases = torch.arange(4.0, device=codes.device)[:, None, None]
            track = track + self.sequence((codes[:, None] == bases).flatten(1, 2).float())
        return self.finish(track)


class BaseBranch(nn.Module):
    """Per-base features, and the bases around the site where they come as base_onehot."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.has_bases, self.size = layout.encoding == "base_onehot", 8 * layout.width
        kinds: list[InputKind] = ["features", "sequence"] if self.has_bases else ["features"]
        self.scale = ScaleFeatures(layout.shapes["features"])
        self.layers = nn.Sequential(
            nn.Dropout(layout.dropout),
            nn.Linear(sum(math.prod(layout.shapes[kind]) for kind in kinds), self.size),
            nn.ReLU(inplace=True),
        )

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        # Twice the scaled features have about the variance that the layer's first weights suit.
        values = 2 * self.scale(inputs["features"]).flatten(1)
        if self.has_bases:
            values = torch.cat([values, inputs["sequence"].flatten(1)], dim=1)
        return self.layers(values)
