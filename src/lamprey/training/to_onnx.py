"""A trained network as an ONNX graph.

torch.fx lists the network's operations, and `onnx_operations.py` spells each. torch's own exporter
takes longer than training does on a small corpus. Every train job checks the result against torch.
"""

from typing import Any

import onnx
import torch
from onnx import helper
from torch import fx, nn

from lamprey.arms.graph import LOGITS, as_model
from lamprey.training.networks import Network
from lamprey.training.onnx_operations import OPERATIONS, Graph, Name
from lamprey.training.task import Task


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
def network_graph(network: Network, task: Task) -> onnx.ModelProto:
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
