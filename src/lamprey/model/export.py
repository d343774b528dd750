"""Puts the contract into the calibrated graph, and verifies the result."""

from pathlib import Path

import numpy as np
import onnx

from lamprey.corpus.split import VAL
from lamprey.errors import LampreyError
from lamprey.model.contract import METADATA_KEY, Contract
from lamprey.model.graph import calibrated_graph, graph_digest
from lamprey.model.metrics import Metrics, Scores
from lamprey.model.records import Calibration
from lamprey.model.runtime import Model
from lamprey.model.trained import Chosen
from lamprey.model.verify import verify_arm, verify_model
from lamprey.settings.calls import Tagging
from lamprey.version import VERSION


def export(
    chosen: Chosen, calibration: Calibration, metrics: Metrics, tagging: Tagging, path: Path
) -> Contract:
    """What is verified is the written file, fed as its own contract says."""
    corpus, rows = chosen.comparison.corpus, chosen.comparison.rows(VAL)
    graph = calibrated_graph(chosen, calibration)
    for arm, _ in chosen.members:
        verify_arm(arm, corpus, rows)
    if graph_digest(graph) != metrics.graph_digest:
        raise LampreyError("the metrics are of another model than this one; evaluate again")
    contract = _contract(chosen, calibration, metrics, tagging)
    onnx.helper.set_model_props(graph, {METADATA_KEY: contract.to_json()})
    onnx.checker.check_model(graph)
    path.write_bytes(graph.SerializeToString())
    logits = chosen.val_logits() / calibration.temperature + np.array(calibration.bias)
    verify_model(Model.open(path).classifier, corpus, rows, logits)
    return contract


def _contract(
    chosen: Chosen, calibration: Calibration, metrics: Metrics, tagging: Tagging
) -> Contract:
    config = chosen.arms[0].config
    for name in (*tagging.mod_codes, tagging.uncharged_class):
        if name is not None and name not in config.classes:
            classes = ", ".join(config.classes)
            raise LampreyError(f"tagging names {name}, which is no class; choose from {classes}")
    return Contract(
        name=metrics.comparison,
        made_by=f"lamprey {VERSION}",
        classes=tuple(config.classes),
        labels=config.classes,
        members=[arm.member(weight) for arm, weight in chosen.members],
        spec=config.spec,
        motifs=config.motifs,
        listed_sites=config.listed_sites,
        origin=config.origin,
        prior=calibration.prior,
        thresholds=calibration.thresholds,
        tagging=tagging,
        test_metrics=Scores(**{name: getattr(metrics, name) for name in Scores.model_fields}),
        corpus_digest=config.corpus_digest,
    )
