"""Joins arms and their calibration into one ONNX graph, and checks a graph on real chunks."""

import hashlib
from collections.abc import Sequence

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, numpy_helper

from lamprey.arms.trained import (
    CONFIG_FILE,
    LOGITS_FILE,
    ArmConfig,
    Calibration,
    SelectedArms,
    TrainedArm,
)
from lamprey.common.arrays import Array, blocks, spread_out
from lamprey.common.checksum import BLANK, CHECKSUM_KEY, sealed
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.model_inputs import input_shapes
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.metadata import METADATA_KEY, OUTPUT, ModelMetadata
from lamprey.model.runtime import Classifier, Session

LOGITS = "logits"
# Old enough for any current runtime: onnxruntime reads these from version 1.18.
IR_VERSION, OPSET, ML_OPSET = 10, 18, 3
ML_DOMAIN = "ai.onnx.ml"

VERIFIED_ROWS = 256
BATCH_SIZES = (1, 7, VERIFIED_ROWS)
# Relative to the largest logit.
LOGIT_TOLERANCE = 1e-4


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="lamprey"
    )


def features_model(
    nodes: Sequence[onnx.NodeProto], constants: dict[str, Array], config: ArmConfig
) -> onnx.ModelProto:
    """Returns an arm whose nodes lead from `features` to its logits."""
    shapes = {
        "features": input_shapes(config.spec, config.view)["features"],
        LOGITS: [len(config.classes)],
    }
    features, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        for name, shape in shapes.items()
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return as_model(helper.make_graph(nodes, config.arm.model, [features], [logits], tensors))


def arm_graph(arm: TrainedArm) -> onnx.GraphProto:
    """Loads an arm's graph, with the arm's name before each name in it.

    Refuses a config that misstates the inputs.
    """
    path = arm.folder / LOGITS_FILE
    try:
        graph = compose.add_prefix_graph(onnx.load(path).graph, f"{arm.name}.")
    except DecodeError as error:
        raise LampreyError(f"{path}: damaged ({error}); train again") from None
    taken = {
        tensor.name: tuple(dim.dim_value for dim in tensor.type.tensor_type.shape.dim[1:])
        for tensor in graph.input
    }
    if taken != (stated := {tensor.name: tensor.shape for tensor in arm.member(1).inputs}):
        raise LampreyError(
            f"{arm.folder / CONFIG_FILE}: it states the encoding {arm.config.view.seq_encoding} "
            f"and the inputs {stated}, but the trained model takes {taken}; train again"
        )
    return graph


def calibrated_graph(selected: SelectedArms, calibration: Calibration) -> onnx.ModelProto:
    """Joins the selected arms as softmax(the sum of weight * logits / temperature + bias)."""
    if calibration.selection_digest != selected.selection.digest:
        raise LampreyError("the calibration is of other arms than the selection; calibrate again")
    graphs = [arm_graph(arm) for arm, _ in selected.members]
    nodes = [node for graph in graphs for node in graph.node]
    constants = [constant for graph in graphs for constant in graph.initializer]
    constants.append(_constant("bias", calibration.bias))
    for at, (arm, weight) in enumerate(selected.members):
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
    inputs = [tensor for graph in graphs for tensor in graph.input]
    return as_model(helper.make_graph(nodes, "lamprey", inputs, [output], constants))


def recalibrated_graph(model: onnx.ModelProto, calibration: Calibration) -> onnx.ModelProto:
    """Scales and shifts the input of a model's final softmax once more, in place."""
    graph = model.graph
    softmax = graph.node.pop()
    scale, bias, scaled, shifted = (
        f"recalibration_{len(graph.node)}.{name}" for name in ("scale", "bias", "scaled", "shifted")
    )
    graph.initializer.append(_constant(scale, [1 / calibration.temperature]))
    graph.initializer.append(_constant(bias, calibration.bias))
    graph.node.append(helper.make_node("Mul", [softmax.input[0], scale], [scaled]))
    graph.node.append(helper.make_node("Add", [scaled, bias], [shifted]))
    graph.node.append(helper.make_node("Softmax", [shifted], [OUTPUT], axis=1))
    return model


def graph_digest(model: onnx.ModelProto) -> str:
    return hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()[:32]


def model_bytes(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    """Returns the model's file: its graph, its metadata and a checksum of both."""
    # Networks of release 0.1.0 ask pooling to count padding, though they have none. onnxruntime
    # before 1.29 then gets the last window wrong.
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "count_include_pad":
                attribute.i = 0
    helper.set_model_props(model, {METADATA_KEY: metadata.to_json(), CHECKSUM_KEY: BLANK})
    onnx.checker.check_model(model)
    return sealed(model.SerializeToString())


def classifier_of(
    model: onnx.ModelProto, members: Sequence[tuple[TrainedArm, float]], threads: int
) -> Classifier:
    first = members[0][0]
    session = Session(model.SerializeToString(), threads, first.folder / LOGITS_FILE)
    described = tuple(arm.member(weight) for arm, weight in members)
    return Classifier(session, first.config.spec, described, len(first.config.classes))


def arm_classifier(arm: TrainedArm, threads: int) -> Classifier:
    """Returns a classifier whose output is the arm's logits."""
    return classifier_of(as_model(arm_graph(arm)), [(arm, 1.0)], threads)


def _constant(name: str, values: Sequence[float]) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.float32), name)


def verify_arm(arm: TrainedArm, corpus: TensorCorpus, val_rows: Array) -> None:
    """Checks an arm's graph against the logits of the library that trained it."""
    tolerance = LOGIT_TOLERANCE * max(float(np.abs(arm.fitted_logits).max()), 1)
    chunks = ModelChunks(corpus, arm.config.baseline)
    verify(arm_classifier(arm, 1), chunks, val_rows, arm.fitted_logits, tolerance, arm.folder)


def verify(
    graph: Classifier,
    source: ModelChunks,
    rows: Array,
    wanted: Array,
    tolerance: float,
    name: object,
) -> None:
    """Runs a graph on some of these rows in several batch sizes, and refuses a wrong output."""
    chunks, wanted = source.take(spread_out(rows, VERIFIED_ROWS)), spread_out(wanted, VERIFIED_ROWS)
    # Other programs may give the graph a batch that is not filled, so this does too.
    batches = (block for size in BATCH_SIZES for block in blocks(np.arange(len(chunks)), size))
    errors = [graph.session(graph.feeds(chunks.take(block))) - wanted[block] for block in batches]
    difference = np.abs(np.concatenate(errors)).max()
    if not difference <= tolerance:
        raise LampreyError(
            f"{name}: its ONNX graph differs from the trained model by {difference:.2g} on real "
            f"chunks (at most {tolerance:.2g} is allowed), so nothing is written; train again"
        )
