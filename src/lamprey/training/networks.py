"""The networks that `settings.training.MODELS` names."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lamprey.arms.records import CONFIG_FILE, WEIGHTS_FILE, ArmConfig
from lamprey.errors import LampreyError
from lamprey.settings.view import CLOSE_REACH
from lamprey.training.blocks import (
    BaseBranch,
    BaseConvolutions,
    Lstm,
    NetworkShape,
    Residual,
    SampleStem,
    as_track,
    base_branch,
    convolution,
    strided,
)
from lamprey.training.dorado import DoradoNetwork
from lamprey.views.encode import input_shapes

# Steps that a track is pooled to before the head, so that a wide window adds no weights.
POOLED_STEPS = 16
# A whole window of raw signal is quickly learned by heart, so such a branch starts at this gain.
QUIET = 0.1


class BranchedNetwork(nn.Module):
    """Joins what its branches make of the inputs, and gives logits."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        branches = self.make_branches(shape)
        self.branches = nn.ModuleList(branches)
        self.hidden = nn.Sequential(
            nn.Dropout(shape.dropout),
            nn.Linear(sum(branch.size for branch in branches), 2 * shape.width),
            nn.ReLU(inplace=True),
        )
        self.output = nn.Linear(2 * shape.width, shape.classes)
        nn.init.zeros_(self.output.weight)

    def make_branches(self, shape: NetworkShape) -> "list[Branch]":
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
            layers.append(nn.AvgPool2d((1, pool), ceil_mode=True, count_include_pad=False))
        self.stem, self.layers = stem, nn.Sequential(*layers, nn.Flatten())
        self.gain, self.size = nn.Parameter(torch.tensor([gain])), width * strided(steps, pool)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.gain * self.layers(self.stem(inputs))


Branch = BaseBranch | BaseConvolutions | SampleBranch


class FeatureNet(BranchedNetwork):
    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        return [base_branch(shape)]


class CompactCnn(BranchedNetwork):
    """It looks closely at the site, and coarsely at a window that is wider."""

    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        if shape.has_base_channels and max(shape.window) <= CLOSE_REACH:
            return [base_branch(shape), SampleBranch(SampleStem(shape, stride=4), 1, gain=1.0)]
        whole, close = (
            SampleStem(shape, stride=10),
            SampleStem(shape, stride=2, reach=CLOSE_REACH),
        )
        return [base_branch(shape), SampleBranch(whole, 2), SampleBranch(close, 2, gain=1.0)]


class TwoWayLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = Lstm(width, bidirectional=True)

    def forward(self, track: Tensor) -> Tensor:
        both, width = self.lstm(track.flatten(2).permute(0, 2, 1)), self.lstm.hidden_size
        return as_track((both[:, :, :width] + both[:, :, width:]).permute(0, 2, 1))


class ConvLstm(BranchedNetwork):
    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        lstm = Residual(TwoWayLstm(shape.width))
        return [base_branch(shape), SampleBranch(SampleStem(shape, stride=3), 2, lstm)]


class Tcn(BranchedNetwork):
    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        dilated = (convolution(shape.width, shape.width, 3, gap=2**level) for level in range(5))
        stem = SampleStem(shape, stride=4)
        return [base_branch(shape), SampleBranch(stem, 0, *map(Residual, dilated))]


Network = BranchedNetwork | DoradoNetwork
NETWORKS: dict[str, type[Network]] = {
    "feature_net": FeatureNet,
    "cnn": CompactCnn,
    "conv_lstm": ConvLstm,
    "tcn": Tcn,
    "dorado": DoradoNetwork,
}


def build_network(config: ArmConfig) -> Network:
    shape = NetworkShape(
        inputs=input_shapes(config.spec, config.view),
        window=config.view.window,
        encoding=config.view.seq_encoding,
        classes=len(config.classes),
        width=config.arm.network.width,
        dropout=config.arm.network.dropout,
        has_base_channels=config.view.has_base_channels,
        molecule=config.spec.molecule,
    )
    return NETWORKS[config.arm.model](shape)


def load_network(folder: Path) -> Network:
    """Rebuilds a trained network from its config and weights alone."""
    network = build_network(ArmConfig.load(folder / CONFIG_FILE))
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    except (SafetensorError, RuntimeError):
        raise LampreyError(f"{folder / WEIGHTS_FILE}: damaged; train that arm again") from None
    return network.eval()
