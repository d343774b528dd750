"""The layers that networks are built from. Tracks are (chunks, channels, steps)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lamprey.settings.view import Encoding, InputKind

# Standardised inputs are held within this many SDs: a stalled read dwells a hundred times longer.
LIMIT = 6.0


@dataclass(frozen=True)
class Layout:
    """All that decides a network's layers."""

    shapes: dict[InputKind, tuple[int, int]]
    encoding: Encoding | None
    classes: int
    width: int
    dropout: float


class Standardise(nn.Module):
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

    def __init__(self, layout: Layout, stride: int) -> None:
        super().__init__()
        channels, samples = layout.shapes["signal"]
        self.stride, self.steps = stride, strided(samples, stride)
        self.signal = nn.Conv1d(channels, layout.width, 2 * stride + 1, stride, stride, bias=False)
        self.sequence = None
        if layout.encoding == "signal_kmer":
            self.sequence = nn.Conv1d(4 * layout.shapes["sequence"][1], layout.width, 1, bias=False)
        self.finish = nn.Sequential(nn.BatchNorm1d(layout.width), nn.ReLU(inplace=True))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        track = self.signal(inputs["signal"])
        if self.sequence is not None:
            codes = inputs["sequence"][:, :: self.stride].transpose(1, 2).float().contiguous()
            bases = torch.arange(4.0, device=codes.device)[:, None, None]
            track = track + self.sequence((codes[:, None] == bases).flatten(1, 2).float())
        return self.finish(track)


class BaseBranch(nn.Module):
    """Per-base features, and the bases around the site where they come as base_onehot."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        channels, bases = layout.shapes["features"]
        self.has_bases = layout.encoding == "base_onehot"
        self.layers = nn.Sequential(
            convolution(channels, layout.width, 3), convolution(layout.width, layout.width, 3)
        )
        self.size = layout.width * bases
        if self.has_bases:
            self.size += layout.shapes["sequence"][0] * layout.shapes["sequence"][1]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        summary = self.layers(inputs["features"]).flatten(1)
        if self.has_bases:
            return torch.cat([summary, inputs["sequence"].flatten(1)], dim=1)
        return summary
