"""Puts a verdict into a copy of a model file."""

import hashlib
from pathlib import Path

import onnx

from lamprey.arms.graph import graph_digest, model_bytes
from lamprey.common.outputs import whole_file
from lamprey.errors import LampreyError
from lamprey.evaluation.metrics import Metrics
from lamprey.model.runtime import read_contract
from lamprey.model.verdict import Verdict


def stamp(model: Path, metrics: Metrics, verdict: Verdict, out: Path) -> None:
    """Writes the copy, and its contract beside it. The graph stays as it is."""
    contract, data = read_contract(model), model.read_bytes()
    graph = onnx.load_from_string(data)
    if graph_digest(graph) != metrics.graph_digest:
        raise LampreyError(f"{model}: the metrics are of another model; give those of this one")
    source = contract.exported_sha256 or hashlib.sha256(data).hexdigest()
    contract = contract.model_copy(update={"verdict": verdict, "exported_sha256": source})
    with whole_file(out) as partial:
        partial.write_bytes(model_bytes(graph, contract))
        contract.save(out.with_suffix(".json"))
