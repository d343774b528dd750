"""Checks ONNX graphs against the models that torch or scikit-learn trained, on real chunks."""

import numpy as np

from lamprey.arms.graph import arm_classifier
from lamprey.arms.trained import TrainedArm
from lamprey.common.arrays import Array, softmax, spread_out
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.runtime import Classifier

ROWS = 256
BATCH_SIZES = (1, 7, ROWS)
PROBABILITY_TOLERANCE = 1e-4
# Relative to the largest logit.
LOGIT_TOLERANCE = 1e-4


def verify_arm(arm: TrainedArm, corpus: TensorCorpus, val_rows: Array) -> None:
    tolerance = LOGIT_TOLERANCE * max(float(np.abs(arm.fitted_logits).max()), 1)
    difference = largest_difference(arm_classifier(arm, 1), corpus, val_rows, arm.fitted_logits)
    _require_close(difference, tolerance, arm.folder)


def verify_model(model: Classifier, corpus: TensorCorpus, val_rows: Array, logits: Array) -> None:
    """Checks the model's probabilities against `logits`: the arms' stored ones, calibrated."""
    difference = largest_difference(model, corpus, val_rows, softmax(logits))
    _require_close(difference, PROBABILITY_TOLERANCE, "the exported model")


def largest_difference(
    graph: Classifier, corpus: TensorCorpus, rows: Array, wanted: Array
) -> float:
    chunks, wanted = corpus.chunks.take(spread_out(rows, ROWS)), spread_out(wanted, ROWS)
    return max(float(np.abs(graph.outputs(chunks, size) - wanted).max()) for size in BATCH_SIZES)


def _require_close(difference: float, tolerance: float, source: object) -> None:
    if not difference <= tolerance:
        raise LampreyError(
            f"{source}: its ONNX graph differs from the trained model by {difference:.2g} on real "
            f"chunks (at most {tolerance:.2g} is allowed), so nothing is written; train again"
        )
