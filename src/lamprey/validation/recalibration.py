"""Writes a model anew, with probabilities, thresholds and error rates that fit other reads."""

from pathlib import Path

import onnx

from lamprey.arms.calibration import calibrate_rows
from lamprey.arms.graph import model_bytes, recalibrated_graph
from lamprey.common.outputs import whole_file
from lamprey.common.progress import warn
from lamprey.common.words import listing
from lamprey.errors import LampreyError
from lamprey.evaluation.validation_record import Validation
from lamprey.model.contract import Contract, Recalibration
from lamprey.model.runtime import ModelFile
from lamprey.model.seen_reads import SeenReads
from lamprey.settings.calls import CalibrationSettings
from lamprey.stats.scaling import LEAST_SCALE
from lamprey.validation.judging import Scored


def settle_calibration(
    asked: CalibrationSettings, contract: Contract, model: Path
) -> CalibrationSettings:
    """Fills in the model's own prior and target, where no other is asked for."""
    if asked.prior and set(asked.prior) != set(contract.classes):
        raise LampreyError(
            f"--prior names {listing(list(asked.prior))}; give a share for each of "
            f"{listing(contract.classes)}"
        )
    targets = asked if asked.target_precision or asked.target_fpr else contract
    if any(contract.thresholds) and not (targets.target_precision or targets.target_fpr):
        raise LampreyError(
            f"{model}: it does not record what its thresholds were placed for; give "
            "--target-precision or --target-fpr"
        )
    return CalibrationSettings(
        prior=asked.prior or dict(zip(contract.classes, contract.prior, strict=True)),
        target_precision=targets.target_precision,
        target_fpr=targets.target_fpr,
    )


def recalibrated(
    model: Path,
    contract: Contract,
    validation: Validation,
    scored: Scored,
    settings: CalibrationSettings,
) -> bytes:
    """Returns the new model's file. It ranks reads as the old one did."""
    classed = scored.labelled.comparison
    if absent := [name for name in contract.classes if name not in classed.classes]:
        raise LampreyError(
            f"{model}: recalibration needs new reads of every class; add some of {listing(absent)}"
        )
    fitted = calibrate_rows(scored.labelled, scored.logits, settings, scored.losses)
    if fitted.temperature * LEAST_SCALE >= 1 or not fitted.error_rates:
        raise LampreyError(
            f"{model}: it does no better than chance on these reads, which recalibration cannot "
            "mend; check their labels, or train on them"
        )
    warn(fitted.warnings)
    fresh = {"prior", "thresholds", "target_precision", "target_fpr", "error_rates"}
    origin = Recalibration(
        samples=tuple(dict.fromkeys(each.sample for each in validation.samples if each.chunks)),
        reads=SeenReads.of(classed.table.numbers("parent_key")),
        across_chemistries=validation.across_chemistries,
    )
    changes = {key: getattr(fitted, key) for key in fresh}
    # Its calls are no longer those of the file that it was stamped from.
    changes |= {"recalibration": origin, "exported_sha256": ""}
    graph = recalibrated_graph(onnx.load_from_string(model.read_bytes()), fitted)
    return model_bytes(graph, contract.model_copy(update=changes))


def write_model(data: bytes, out: Path) -> None:
    """Writes a model file, once it has been seen to open."""
    with whole_file(out) as partial:
        partial.write_bytes(data)
        ModelFile.open(partial)
