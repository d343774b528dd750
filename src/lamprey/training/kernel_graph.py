"""A fitted kernel model as an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lamprey.arms.graph import LOGITS, features_model
from lamprey.arms.records import ArmConfig
from lamprey.common.arrays import Array
from lamprey.training.feature_groups import Forms
from lamprey.training.feature_scaling import FeatureScaling


def kernel_graph(
    scaling: FeatureScaling, all_forms: Sequence[Forms], to_all_classes: Array, config: ArmConfig
) -> onnx.ModelProto:
    node, names = helper.make_node, [f"forms{at}" for at in range(len(all_forms))]
    constants = vars(scaling) | {"to_all_classes": to_all_classes}
    # A sum's order depends on the batch's size. In 64 bits, that never shows in the logits.
    nodes = [
        node("Sub", ["features", "centre"], ["centred"]),
        node("Div", ["centred", "spread"], ["standard"]),
        node("Tanh", ["standard"], ["tamed"]),
        node("Mul", ["tamed", "gain"], ["scaled"]),
        node("Flatten", ["scaled"], ["table"]),
        node("Transpose", ["table"], ["columns"]),
        node("Cast", ["columns"], ["points"], to=onnx.TensorProto.DOUBLE),
    ]
    for name, forms in zip(names, all_forms, strict=True):
        own_nodes, own_constants = _forms_graph(forms, name)
        nodes, constants = nodes + own_nodes, constants | own_constants
    nodes += [
        node("Sum", names, ["leading"]),
        node("Gemm", ["leading", "to_all_classes"], ["wide_logits"], transA=1),
        node("Cast", ["wide_logits"], [LOGITS], to=onnx.TensorProto.FLOAT),
    ]
    values = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return features_model(nodes, values, config)


def _forms_graph(forms: Forms, name: str) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """Returns nodes from `points` (features, chunks) to `name` (classes, chunks), and constants."""
    groups, classes, size = forms.linear.shape
    constants = {
        "members": forms.family.members,
        "fading": np.repeat(-forms.family.sharpness[:, None, None] / 2, size, axis=2),
        "quadratic": forms.quadratic.reshape(groups, classes * size, size),
        "linear": forms.linear.reshape(groups, classes * size, 1),
        "constant": forms.constant[:, :, None],
        "by_class": np.array([groups, classes, size, -1]),
        "as_one_class": np.array([groups, 1, size, -1]),
        "group_axis": np.array([0]),
        "member_axis": np.array([2]),
    }
    steps = [
        ("Gather", ["points", "members"], "x"),
        ("Mul", ["x", "x"], "squares"),
        ("MatMul", ["fading", "squares"], "exponents"),
        ("Exp", ["exponents"], "envelopes"),
        ("MatMul", ["quadratic", "x"], "turned"),
        ("Add", ["turned", "linear"], "slopes"),
        ("Reshape", ["slopes", "by_class"], "class_slopes"),
        ("Reshape", ["x", "as_one_class"], "class_x"),
        ("Mul", ["class_slopes", "class_x"], "products"),
        ("ReduceSum", ["products", "member_axis"], "sums"),
        ("Add", ["sums", "constant"], "polynomials"),
        ("Mul", ["polynomials", "envelopes"], "terms"),
        ("ReduceSum", ["terms", "group_axis"], "total"),
    ]
    named = {"points": "points", "total": name}

    def own(key: str) -> str:
        return named.get(key, f"{name}.{key}")

    attributes: dict[str, dict[str, Any]] = {"ReduceSum": {"keepdims": 0}}
    nodes = [
        helper.make_node(kind, list(map(own, inputs)), [own(output)], **attributes.get(kind, {}))
        for kind, inputs, output in steps
    ]
    return nodes, {own(key): array for key, array in constants.items()}
