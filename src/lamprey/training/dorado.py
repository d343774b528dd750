"""Dorado's `conv_lstm` network. Its layers have the names that Dorado gives their files."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lamprey.errors import LampreyError
from lamprey.settings.dorado import NORM_EPSILON, STEPS, DoradoWindow
from lamprey.training.blocks import Lstm, NetworkShape, OneHot

# A window's bases are quickly learned by heart, so their track starts at this gain.
QUIET_SEQUENCE = 0.1


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0
) -> nn.Module:
    """Dorado has no batch normalisation, so the export folds it into the convolution."""
    layer = nn.Conv1d(inputs, outputs, size, stride, bias=False)
    norm = nn.BatchNorm1d(outputs, NORM_EPSILON)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(layer, norm, nn.SiLU())


@torch.no_grad()
def _remembering_lstm(width: int) -> Lstm:
    """Returns an LSTM whose units start out keeping their memory for 1 to `STEPS` steps.

    What it saw at the site must last through the second half of the window.
    """
    lstm = Lstm(width)
    lstm.get_parameter("bias_hh_l0").zero_()
    admit, forget, _cell, _emit = lstm.get_parameter("bias_ih_l0").chunk(4)
    admit.copy_(-forget.uniform_(1, STEPS).log_())
    return lstm


class FirstStep(nn.Module):
    """An LSTM's first step from a zero state, in which its memory plays no part."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 4 * width)

    def forward(self, values: Tensor) -> Tensor:
        gates, width = self.gates(values), self.gates.in_features
        admit, cell, emit = (gates[:, at * width : (at + 1) * width] for at in (0, 2, 3))
        return emit.sigmoid() * (admit.sigmoid() * cell.tanh()).tanh()


class DoradoNetwork(nn.Module):
    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        if shape.encoding != "signal_kmer" or shape.inputs["signal"][0] != 1:
            raise LampreyError(
                "Dorado's network takes one signal channel and signal_kmer; prepare with maps "
                "and without signal_residual, and leave seq_encoding out"
            )
        window, width = DoradoWindow.within(shape.window, shape.molecule), shape.width
        self.span = slice(shape.window[0] - window.reach, shape.window[0] + window.reach)
        self.sig_conv1 = _convolution(1, 4, 5)
        self.sig_conv2 = _convolution(4, 16, 5)
        self.sig_conv3 = _convolution(16, width, 9, window.stride)
        channels = torch.arange(4 * shape.inputs["sequence"][1])
        self.one_hot = OneHot(channels // 4, channels % 4)
        self.seq_conv1 = _convolution(len(channels), 16, 5)
        self.seq_conv2 = _convolution(16, width, 13, window.stride, QUIET_SEQUENCE)
        self.merge_conv1 = _convolution(2 * width, width, 5)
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
