"""The networks that `settings.training.MODELS` names, and their first weights."""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import silu

from lamprey.arms.features import FeatureScaling, capped_rows, features_of
from lamprey.arms.network.blocks import (
    BaseBranch,
    BaseConvolutions,
    Lstm,
    NetworkShape,
    OneHot,
    Residual,
    SampleStem,
    ScaleFeatures,
    ScaleSignal,
    as_track,
    base_branch,
    convolution,
    strided,
)
from lamprey.arms.task import TrainingTask
from lamprey.arms.trained import CONFIG_FILE, WEIGHTS_FILE, ArmConfig, load_seen_keys
from lamprey.common.messages import warn
from lamprey.corpus.dataset import MOMENT_ROWS
from lamprey.corpus.model_inputs import input_shapes
from lamprey.corpus.split import TEST
from lamprey.errors import LampreyError
from lamprey.settings.training import require_network_folder
from lamprey.settings.view import CLOSE_REACH, DORADO_STEPS, DoradoWindow

# Steps that a track is pooled to before the head, so that a wide window adds no weights.
POOLED_STEPS = 16
# A network quickly overfits a whole window of bases or of raw signal, so those start at this gain.
LOW_GAIN = 0.1


def _dorado_convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0
) -> nn.Module:
    """Returns a convolution with batch normalisation, which the export for Dorado folds into it."""
    layer = nn.Conv1d(inputs, outputs, size, stride, bias=False)
    norm = nn.BatchNorm1d(outputs)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(layer, norm, nn.SiLU())


@torch.no_grad()
def _remembering_lstm(width: int) -> Lstm:
    """Returns an LSTM whose units at first remember for 1 to `DORADO_STEPS` steps.

    What it saw at the site must last through the second half of the window.
    """
    lstm = Lstm(width)
    lstm.get_parameter("bias_hh_l0").zero_()
    input_gate, forget_gate, _, _ = lstm.get_parameter("bias_ih_l0").chunk(4)
    input_gate.copy_(-forget_gate.uniform_(1, DORADO_STEPS).log_())
    return lstm


class FirstStep(nn.Module):
    """An LSTM's first step from a zero state, in which its memory plays no part."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 4 * width)

    def forward(self, values: Tensor) -> Tensor:
        gates, width = self.gates(values), self.gates.in_features
        input_gate, cell, output_gate = (
            gates[:, at * width : (at + 1) * width] for at in (0, 2, 3)
        )
        return output_gate.sigmoid() * (input_gate.sigmoid() * cell.tanh()).tanh()


class DoradoNetwork(nn.Module):
    """Dorado's network for modified bases, with the layer names that Dorado loads."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        if shape.encoding != "signal_kmer" or shape.inputs["signal"][0] != 1:
            raise LampreyError(
                "Dorado's network takes one signal channel and signal_kmer; prepare with maps "
                "and without signal_residual, and leave seq_encoding out"
            )
        window, width = DoradoWindow.within(shape.window, shape.molecule), shape.width
        self.span = slice(shape.window[0] - window.reach, shape.window[0] + window.reach)
        self.sig_conv1 = _dorado_convolution(1, 4, 5)
        self.sig_conv2 = _dorado_convolution(4, 16, 5)
        self.sig_conv3 = _dorado_convolution(16, width, 9, window.stride)
        channels = torch.arange(4 * shape.inputs["sequence"][1])
        self.one_hot = OneHot(channels // 4, channels % 4)
        self.seq_conv1 = _dorado_convolution(len(channels), 16, 5)
        self.seq_conv2 = _dorado_convolution(16, width, 13, window.stride, LOW_GAIN)
        self.merge_conv1 = _dorado_convolution(2 * width, width, 5)
        self.dropout = nn.Dropout(shape.dropout)
        self.lstm1 = _remembering_lstm(width)
        # Dorado runs it backwards, and reads only the output that it gives first.
        self.lstm2 = FirstStep(width)
        self.output = nn.Linear(width, shape.classes)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        signal = inputs["signal"][:, :, self.span]
        sequence = self.one_hot(inputs["sequence"][:, self.span]).permute(0, 2, 1)
        tracks = [
            self.sig_conv3(self.sig_conv2(self.sig_conv1(signal))),
            self.seq_conv2(self.seq_conv1(sequence)),
        ]
        track = self.merge_conv1(self.dropout(torch.cat(tracks, dim=1)))
        last = self.lstm1(track.permute(0, 2, 1))[:, -1:].flatten(1)
        return self.output(silu(self.lstm2(silu(last))))


class BranchedNetwork(nn.Module):
    """Joins the outputs of its branches, and turns them into logits."""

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
        self, stem: SampleStem, halvings: int, *others: nn.Module, gain: float = LOW_GAIN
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
    """Reads the signal near the site in small strides, and any wider window in large ones."""

    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        if shape.has_base_channels and max(shape.window) <= CLOSE_REACH:
            return [base_branch(shape), SampleBranch(SampleStem(shape, stride=4), 1, gain=1.0)]
        whole, close = (
            SampleStem(shape, stride=10),
            SampleStem(shape, stride=2, reach=CLOSE_REACH),
        )
        return [base_branch(shape), SampleBranch(whole, 2), SampleBranch(close, 2, gain=1.0)]


class BidirectionalLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = Lstm(width, bidirectional=True)

    def forward(self, track: Tensor) -> Tensor:
        both, width = self.lstm(track.flatten(2).permute(0, 2, 1)), self.lstm.hidden_size
        return as_track((both[:, :, :width] + both[:, :, width:]).permute(0, 2, 1))


class ConvLstm(BranchedNetwork):
    def make_branches(self, shape: NetworkShape) -> list[Branch]:
        lstm = Residual(BidirectionalLstm(shape.width))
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


def initial_network(task: TrainingTask) -> Network:
    """Returns the network before training: an earlier arm's, or new with fitted scaling."""
    torch.manual_seed(task.config.seed)
    network = build_network(task.config)
    if earlier := task.config.arm.network.start_from:
        _take_weights(network, task.config, earlier)
        _require_unseen_test_reads(task, earlier)
        return network
    rows = capped_rows(task, MOMENT_ROWS)
    for layer in network.modules():
        if isinstance(layer, ScaleFeatures):
            layer.take(FeatureScaling.fit(features_of(task, rows), task.targets[rows]))
        elif isinstance(layer, ScaleSignal):
            layer.fit(torch.from_numpy(task.dataset().__getitems__(rows)["signal"]))
    return network


def _require_unseen_test_reads(task: TrainingTask, earlier: Path) -> None:
    tested = task.corpus.table.numbers("parent_key")[task.comparison().rows(TEST)]
    if np.isin(tested, load_seen_keys(earlier)).any():
        raise LampreyError(
            f"{earlier}: it learned from reads that {task.corpus} tests on, which would inflate "
            "the scores; keep its split, or pin other samples as the test"
        )


def _take_weights(network: Network, config: ArmConfig, folder: Path) -> None:
    """Loads an earlier arm's weights and standardisation. Other classes get a new output layer."""
    require_network_folder(folder)
    earlier = ArmConfig.load(folder / CONFIG_FILE)
    ours, theirs = _must_match(config), _must_match(earlier)
    if differing := [key for key in ours if ours[key] != theirs[key]]:
        key = differing[0]
        raise LampreyError(
            f"{folder}: its {key} is {theirs[key]}, not {ours[key]}; start from a like arm"
        )
    if differences := config.spec.differences(earlier.spec):
        warn("other_chunks", f"{folder}: its chunks differed in {'; '.join(differences)}")
    weights = load_network(folder).state_dict()
    if list(earlier.classes) != list(config.classes):
        weights |= {
            f"output.{name}": tensor for name, tensor in network.output.state_dict().items()
        }
    network.load_state_dict(weights)


def _must_match(config: ArmConfig) -> dict[str, object]:
    view = config.view
    return {
        "model": config.arm.model,
        "width": config.arm.network.width,
        "molecule": config.spec.molecule,
        "normalisation": (config.spec.normalisation, config.spec.pa_shift, config.spec.pa_scale),
        "signal_residual": config.spec.signal_residual,
        "window": view.window,
        "feature_bases": view.feature_bases,
        "channels": view.feature_names,
        "seq_encoding": view.seq_encoding,
    }
