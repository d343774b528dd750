"""Joins arms' graphs and their calibration into one ONNX graph."""

import hashlib
from collections.abc import Sequence

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, numpy_helper

from lamprey.errors import LampreyError
from lamprey.model.contract import OUTPUT
from lamprey.model.records import CONFIG_FILE, LOGITS_FILE, ArmConfig, Calibration
from lamprey.model.runtime import Classifier, Session
from lamprey.model.trained import Chosen, TrainedArm
from lamprey.views.encode import input_shapes

LOGITS = "logits"
# Old enough for any current runtime: onnxruntime reads these from version 1.18.
IR_VERSION, OPSET, ML_OPSET = 10, 18, 3
ML_DOMAIN = "ai.onnx.ml"


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="lamprey"
    )


def features_model(
    nodes: Sequence[onnx.NodeProto], constants: Sequence[TensorProto], config: ArmConfig
) -> onnx.ModelProto:
    """An arm whose nodes lead from `features` to its logits."""
    shapes = {
        "features": input_shapes(config.spec, config.view)["features"],
        LOGITS: [len(config.classes)],
    }
    features, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        for name, shape in shapes.items()
    )
    return as_model(helper.make_graph(nodes, config.arm.model, [features], [logits], constants))


def arm_graph(arm: TrainedArm) -> onnx.GraphProto:
    """With every name under the arm's own. Refuses a config that misstates the inputs."""
    path = arm.folder / LOGITS_FILE
    try:
        graph = compose.add_prefix_graph(onnx.load(path).graph, f"{arm.name}.")
    except DecodeError as error:
        raise LampreyError(f"{path}: damaged ({error}); train again") from None
    taken = {
        own.name: tuple(dim.dim_value for dim in own.type.tensor_type.shape.dim[1:])
        for own in graph.input
    }
    if taken != (stated := {own.name: own.shape for own in arm.member(1).inputs}):
        raise LampreyError(
            f"{arm.folder / CONFIG_FILE}: it states the encoding {arm.config.view.seq_encoding} "
            f"and the inputs {stated}, but the trained model takes {taken}; train again"
        )
    return graph


def calibrated_graph(chosen: Chosen, calibration: Calibration) -> onnx.ModelProto:
    """softmax(the sum of weight * logits / temperature + bias)"""
    if calibration.selection_digest != chosen.selection.digest:
        raise LampreyError("the calibration is of other arms than the selection; calibrate again")
    graphs = [arm_graph(arm) for arm, _ in chosen.members]
    nodes = [node for graph in graphs for node in graph.node]
    constants = [own for graph in graphs for own in graph.initializer]
    constants.append(_constant("bias", calibration.bias))
    for at, (arm, weight) in enumerate(chosen.members):
        constants.append(_constant(f"weight_{at}", [weight / calibration.temperature]))
        nodes.append(
            helper.make_node("Mul", [f"{arm.name}.{LOGITS}", f"weight_{at}"], [f"term_{at}"])
        )
    terms = [f"term_{at}" for at in range(len(graphs))]
    nodes.append(helper.make_node("Sum", [*terms, "bias"], ["calibrated"]))
    nodes.append(helper.make_node("Softmax", ["calibrated"], [OUTPUT], axis=1))
    output = helper.make_tensor_value_info(
        OUTPUT, TensorProto.FLOAT, ["batch", len(calibration.bias)]
    )
    inputs = [own for graph in graphs for own in graph.input]
    return as_model(helper.make_graph(nodes, "lamprey", inputs, [output], constants))


def graph_digest(model: onnx.ModelProto) -> str:
    return hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()[:32]


def classifier_of(
    model: onnx.ModelProto, members: Sequence[tuple[TrainedArm, float]], threads: int
) -> Classifier:
    first = members[0][0]
    session = Session(model.SerializeToString(), threads, first.folder / LOGITS_FILE)
    described = tuple(arm.member(weight) for arm, weight in members)
    return Classifier(session, first.config.spec, described, len(first.config.classes))


def arm_classifier(arm: TrainedArm, threads: int) -> Classifier:
    """It gives the arm's logits."""
    return classifier_of(as_model(arm_graph(arm)), [(arm, 1.0)], threads)


def _constant(name: str, values: Sequence[float]) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.float32), name)
