"""The networks that `settings.training.MODELS` names."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lamprey.model.records import CONFIG_FILE, WEIGHTS_FILE, ArmConfig
from lamprey.training.blocks import (
    BaseBranch,
    Layout,
    Residual,
    SampleStem,
    convolution,
    strided,
)
from lamprey.views.encode import input_shapes

# Steps that a track is pooled to before the head, so that a wide window adds no weights.
POOLED_STEPS = 16
# A whole window of raw signal is quickly learned by heart, so such a branch starts at this gain.
QUIET = 0.1
# Samples on each side of the focus that the compact network looks at closely: four bases of DNA.
CLOSE_REACH = 48


class Network(nn.Module):
    """Joins what its branches make of the inputs, and gives logits."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        branches = self.make_branches(layout)
        self.branches = nn.ModuleList(branches)
        self.hidden = nn.Sequential(
            nn.Dropout(layout.dropout),
            nn.Linear(sum(branch.size for branch in branches), 2 * layout.width),
            nn.ReLU(inplace=True),
        )
        self.output = nn.Linear(2 * layout.width, layout.classes)
        nn.init.zeros_(self.output.weight)

    def make_branches(self, layout: Layout) -> "list[BaseBranch | SampleBranch]":
        raise NotImplementedError

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        summary = torch.cat([branch(inputs) for branch in self.branches], dim=1)
        return self.output(self.hidden(summary))


class SampleBranch(nn.Module):
    """A stem, strided convolutions that each halve its track, and then any other layers."""

    def __init__(
        self, stem: SampleStem, halvings: int, *others: nn.Module, gain: float = QUIET
    ) -> None:
        super().__init__()
        width, steps = stem.signal.out_channels, strided(stem.steps, 2**halvings)
        layers = [*(convolution(width, width, 5, stride=2) for _ in range(halvings)), *others]
        if (pool := strided(steps, POOLED_STEPS)) > 1:
            layers.append(nn.AvgPool1d(pool, ceil_mode=True))
        self.stem, self.layers = stem, nn.Sequential(*layers, nn.Flatten())
        self.gain, self.size = nn.Parameter(torch.tensor([gain])), width * strided(steps, pool)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.gain * self.layers(self.stem(inputs))


class FeatureNet(Network):
    def make_branches(self, layout: Layout) -> list[BaseBranch | SampleBranch]:
        return [BaseBranch(layout)]


class CompactCnn(Network):
    """It looks at the whole window coarsely, and closely at the site."""

    def make_branches(self, layout: Layout) -> list[BaseBranch | SampleBranch]:
        whole, close = (
            SampleStem(layout, stride=10),
            SampleStem(layout, stride=2, reach=CLOSE_REACH),
        )
        return [BaseBranch(layout), SampleBranch(whole, 2), SampleBranch(close, 2, gain=1.0)]


class TwoWayLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)

    def forward(self, track: Tensor) -> Tensor:
        forward, backward = self.lstm(track.transpose(1, 2))[0].chunk(2, dim=2)
        return (forward + backward).transpose(1, 2)


class ConvLstm(Network):
    def make_branches(self, layout: Layout) -> list[BaseBranch | SampleBranch]:
        lstm = Residual(TwoWayLstm(layout.width))
        return [BaseBranch(layout), SampleBranch(SampleStem(layout, stride=3), 2, lstm)]


class Tcn(Network):
    def make_branches(self, layout: Layout) -> list[BaseBranch | SampleBranch]:
        dilated = (convolution(layout.width, layout.width, 3, gap=2**level) for level in range(5))
        stem = SampleStem(layout, stride=4)
        return [BaseBranch(layout), SampleBranch(stem, 0, *map(Residual, dilated))]


def build_network(config: ArmConfig) -> Network:
    layout = Layout(
        shapes=input_shapes(config.spec, config.view),
        window=config.view.window,
        encoding=config.view.seq_encoding,
        classes=len(config.classes),
        width=config.arm.network.width,
        dropout=config.arm.network.dropout,
    )
    kinds = {kind.__name__: kind for kind in Network.__subclasses__()}
    return kinds[str(config.arm.info.network)](layout)


def load_network(folder: Path) -> Network:
    """A trained arm, from its config and weights alone."""
    network = build_network(ArmConfig.load(folder / CONFIG_FILE))
    network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    return network.eval()
