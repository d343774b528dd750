"""Turns a trained network into an ONNX graph.

torch.fx lists the network's operations, and `OPERATIONS` gives the ONNX nodes for each. onnxruntime
takes a third longer over the graph of torch's own exporter, whose layers are laid out for training.
Every train job checks the result against torch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn

from lamprey.arms.graph import LOGITS, as_model
from lamprey.arms.network.networks import Network
from lamprey.arms.task import TrainingTask

# The end of a slice that has none.
NO_END = 2**62
# ONNX has an LSTM's gates as input, output, forget, cell; torch as input, forget, cell, output.
GATE_ORDER = [0, 3, 1, 2]


class Name(str):
    """A tensor in the graph that depends on an input."""


# Tensors and numbers become constants of 32-bit floats, and lists become 64-bit integers.
Operand = Name | Tensor | float | list[int]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, kind: str, *operands: Operand, **attributes: Any) -> Name:
        """Adds a node, and returns its output."""
        output = Name(f"{kind.lower()}_{len(self.nodes)}")
        inputs = [self._name(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, Name):
            return operand
        values = operand.detach().numpy() if isinstance(operand, Tensor) else operand
        array = np.asarray(values, np.int64 if isinstance(operand, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _slice(graph: Graph, values: Name, spans: Sequence[slice]) -> Name:
    """Cuts the last of the axes that `spans` names. The others are taken whole."""
    *others, span = spans
    assert all(other == slice(None) for other in others)
    ends = [span.start or 0], [span.stop or NO_END]
    return graph("Slice", values, *ends, [len(others)], [span.step or 1])


def _flatten(graph: Graph, values: Name, first: int) -> Name:
    # A 0 keeps an axis as it is.
    return graph("Flatten", values) if first == 1 else graph("Reshape", values, [0] * first + [-1])


def _as_float(graph: Graph, values: Name) -> Name:
    return graph("Cast", values, to=onnx.TensorProto.FLOAT)


def _convolve(
    graph: Graph, values: Name, weights: Tensor, bias: Tensor | None, *geometry: Sequence[int]
) -> Name:
    assert bias is None
    strides, padding, gaps = geometry
    return graph("Conv", values, weights, strides=strides, pads=[*padding] * 2, dilations=gaps)


def _convolve_signal(graph: Graph, layer: Any, signal: Name) -> Name:
    track, geometry = graph("Unsqueeze", signal, [2]), [(1, *layer.stride), (0, *layer.padding)]
    return _convolve(graph, track, layer.weight.unsqueeze(2), None, *geometry, (1, 1))


def _weigh_kmers(graph: Graph, layer: Any, codes: Name) -> Name:
    """Lays the k-mers end to end, in a plane for each base: onnxruntime is quickest at that."""
    k, row = layer.in_channels // 4, graph("Unsqueeze", graph("Flatten", codes), [1, 2])
    planes = graph("Equal", _as_float(graph, row), torch.arange(4).view(4, 1, 1))
    weights = layer.weight.view(-1, 4, 1, k)
    return _convolve(graph, _as_float(graph, planes), weights, None, (1, k), (0, 0), (1, 1))


def _normalise(graph: Graph, layer: Any, values: Name) -> Name:
    learned = layer.weight, layer.bias, layer.running_mean, layer.running_var
    return graph("BatchNormalization", values, *learned, epsilon=layer.eps)


def _average(graph: Graph, layer: Any, values: Name) -> Name:
    window = layer.kernel_size
    return graph("AveragePool", values, kernel_shape=window, strides=window, ceil_mode=1)


def _silu(graph: Graph, values: Name, inplace: bool = False) -> Name:
    return graph("Mul", values, graph("Sigmoid", values))


def _lstm(graph: Graph, layer: nn.LSTM, values: Name) -> Name:
    """One layer, from and to (chunks, steps, channels)."""

    def stacked(name: str) -> Tensor:
        ways = ("", "_reverse") if layer.bidirectional else ("",)
        tensors = torch.stack([layer.get_parameter(f"{name}_l0{way}") for way in ways])
        return tensors.unflatten(1, (4, -1))[:, GATE_ORDER].flatten(1, 2)

    by_step = graph(
        "LSTM",
        graph("Transpose", values, perm=[1, 0, 2]),
        stacked("weight_ih"),
        stacked("weight_hh"),
        torch.cat([stacked("bias_ih"), stacked("bias_hh")], dim=1),
        hidden_size=layer.hidden_size,
        direction="bidirectional" if layer.bidirectional else "forward",
    )
    return _flatten(graph, graph("Transpose", by_step, perm=[2, 0, 1, 3]), 2)


def _same_as(kind: str) -> Callable[..., Name]:
    return lambda graph, *operands: graph(kind, *operands)


# By the name of the function or method, or of the layer's class. A layer comes before its input.
OPERATIONS: dict[str, Callable[..., object]] = {
    "add": _same_as("Add"),
    "sub": _same_as("Sub"),
    "mul": _same_as("Mul"),
    "truediv": _same_as("Div"),
    "eq_": lambda graph, left, right: _as_float(graph, graph("Equal", left, right)),
    "linear": lambda graph, values, weights: graph("MatMul", values, weights.T),
    "tanh": _same_as("Tanh"),
    "sigmoid": _same_as("Sigmoid"),
    "clamp": _same_as("Clip"),
    "silu": _silu,
    "conv2d": _convolve,
    "getitem": _slice,
    "flatten": _flatten,
    "cat": lambda graph, parts, dim: graph("Concat", *parts, axis=dim),
    "contiguous": lambda _, values, memory_format: values,
    "float": _as_float,
    "permute": lambda graph, values, *axes: graph("Transpose", values, perm=axes),
    "unsqueeze": lambda graph, values, axis: graph("Unsqueeze", values, [axis]),
    "AvgPool2d": _average,
    "BatchNorm1d": _normalise,
    "BatchNorm2d": _normalise,
    "Conv1d": lambda graph, layer, values: _convolve(
        graph, values, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation
    ),
    "Dropout": lambda _, layer, values: values,
    "Flatten": lambda graph, _, values: _flatten(graph, values, 1),
    "KmerWeights": _weigh_kmers,
    "Linear": lambda graph, layer, values: graph(
        "Gemm", values, layer.weight, layer.bias, transB=1
    ),
    "Lstm": _lstm,
    "ReLU": lambda graph, _, values: graph("Relu", values),
    "SignalConvolution": _convolve_signal,
    "SiLU": lambda graph, _, values: _silu(graph, values),
}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module).__name__ in OPERATIONS


class _Writer(fx.Interpreter):
    """Writes the operations that depend on an input. It works the others out, as constants."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, graph=_Tracer().trace(network))
        self.written = Graph()

    def run_node(self, node: fx.Node) -> Any:
        arguments, options = self.fetch_args_kwargs_from_env(node)
        given: list[object] = []
        fx.node.map_aggregate(arguments, given.append)
        picks_one = node.op == "call_function" and isinstance(arguments[0], dict)
        if node.op == "output" or picks_one or not any(isinstance(value, Name) for value in given):
            return super().run_node(node)
        if node.op == "call_module":
            layer = self.fetch_attr(str(node.target))
            return OPERATIONS[type(layer).__name__](self.written, layer, *arguments)
        name = getattr(node.target, "__name__", str(node.target))
        return OPERATIONS[name](self.written, *arguments, **options)


@torch.no_grad()
def network_graph(network: Network, task: TrainingTask) -> onnx.ModelProto:
    kinds, sample = task.config.view.inputs, task.dataset().__getitems__(task.train_rows[:1])
    writer = _Writer(network)
    logits = writer.run({kind: Name(kind) for kind in kinds})
    nodes = [*writer.written.nodes, helper.make_node("Identity", [logits], [LOGITS])]
    inputs = [
        helper.make_tensor_value_info(
            kind,
            helper.np_dtype_to_tensor_dtype(sample[kind].dtype),
            ["batch", *sample[kind].shape[1:]],
        )
        for kind in kinds
    ]
    shape: list[str | int] = ["batch", len(task.config.classes)]
    output = helper.make_tensor_value_info(LOGITS, onnx.TensorProto.FLOAT, shape)
    name, constants = task.config.arm.model, writer.written.constants
    return as_model(helper.make_graph(nodes, name, inputs, [output], constants))
