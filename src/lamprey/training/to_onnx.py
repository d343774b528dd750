"""A trained network as an ONNX graph."""

import logging
import warnings

import onnx
import torch

from lamprey.model.graph import LOGITS, OPSET, as_model
from lamprey.training.networks import Network
from lamprey.training.task import Task


def network_graph(network: Network, task: Task) -> onnx.ModelProto:
    kinds = task.config.view.inputs
    # Tracing would take a batch of one for a constant.
    sample = task.dataset().__getitems__(task.train_rows[[0, 1, 0]])
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            kwargs={"inputs": {kind: torch.from_numpy(sample[kind]) for kind in kinds}},
            input_names=kinds,
            output_names=[LOGITS],
            dynamic_shapes={"inputs": {kind: {0: batch} for kind in kinds}},
            opset_version=OPSET,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("torch exported no graph")
    graph = program.model_proto.graph
    # torch's notes hold paths of the machine that trained the network.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return as_model(graph)
