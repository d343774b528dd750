"""Writes a copy of a model, with probabilities, thresholds and error rates that fit other reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from lamprey.arms.graph import model_bytes, recalibrated_graph
from lamprey.common.arrays import Array, rank_within, softmax
from lamprey.common.messages import counted, listing, log
from lamprey.common.outputs import whole_file
from lamprey.errors import LampreyError
from lamprey.evaluate.confounds import odd_samples
from lamprey.evaluate.measure import Predictions, measure
from lamprey.evaluate.purity import LEAST_SCALE, LabelledRows
from lamprey.evaluate.validation import Validation
from lamprey.evaluate.verdict import judge_again
from lamprey.model.metadata import ModelMetadata, Recalibration
from lamprey.model.runtime import ModelFile, calls, read_metadata
from lamprey.model.trained_on import SeenReads
from lamprey.settings.calls import CalibrationSettings
from lamprey.stats.scoring import Scores
from lamprey.train.calibration import calibrate, calibrate_rows
from lamprey.train.site_rates import with_site_rates
from lamprey.validate.judging import ScoredRows

FOLDS = 5


def resolve_calibration(
    asked: CalibrationSettings, metadata: ModelMetadata, model: Path
) -> CalibrationSettings:
    """Fills in the model's own prior and target, where no other is asked for."""
    if asked.prior and set(asked.prior) != set(metadata.classes):
        raise LampreyError(
            f"--prior names {listing(list(asked.prior))}; give a share for each of "
            f"{listing(metadata.classes)}"
        )
    targets = asked if asked.target_precision or asked.target_fpr else metadata
    if any(metadata.thresholds) and not (targets.target_precision or targets.target_fpr):
        raise LampreyError(
            f"{model}: it does not record what its thresholds were placed for; give "
            "--target-precision or --target-fpr"
        )
    return CalibrationSettings(
        prior=asked.prior or dict(zip(metadata.classes, metadata.prior, strict=True)),
        target_precision=targets.target_precision,
        target_fpr=targets.target_fpr,
    )


def write_recalibrated(
    model: Path,
    out: Path,
    validation: Validation,
    scored: ScoredRows,
    settings: CalibrationSettings,
    shares_runs: bool,
    seed: int,
) -> None:
    """Writes the new model, which ranks reads as the old one did.

    `shares_runs` says whether the new reads' classes were sequenced together.
    """
    metadata = read_metadata(model)
    classed = scored.labelled.comparison
    if absent := [name for name in metadata.classes if name not in classed.classes]:
        raise LampreyError(
            f"{model}: recalibration needs new reads of every class; add some of {listing(absent)}"
        )
    fitted = calibrate_rows(scored.labelled, scored.logits, settings, scored.yields)
    if fitted.temperature * LEAST_SCALE >= 1 or not fitted.error_rates:
        raise LampreyError(
            f"{model}: it does no better than chance on these reads, which recalibration cannot "
            "mend; check their labels, or train on them"
        )
    if metadata.error_rates and metadata.error_rates.sites:
        fitted = with_site_rates(fitted, scored.labelled, scored.logits)
    fresh = {"prior", "thresholds", "target_precision", "target_fpr", "error_rates"}
    origin = Recalibration(
        samples=tuple(dict.fromkeys(each.sample for each in validation.samples if each.chunks)),
        reads=SeenReads.of(classed.table.numbers("parent_key")),
        across_chemistries=validation.across_chemistries,
    )
    changes = {key: getattr(fitted, key) for key in fresh}
    # Its calls are no longer those of the exported file.
    changes |= {"recalibration": origin, "exported_sha256": ""}
    found = _cross_fitted(scored.labelled.with_found(fitted.purities), scored.logits, settings)
    prior, purities = np.array(fitted.prior), fitted.purities
    scores = measure(found, scored.labelled, purities, prior, metadata.name, seed)
    odd = odd_samples(found, scored.labelled, purities)
    verdict = judge_again(metadata.verdict, scores, odd, shares_runs)
    log.info("recalibrated, its evidence is %s", verdict.in_brief())
    tested = Scores(**{name: getattr(scores, name) for name in Scores.model_fields})
    changes |= {"test_metrics": tested, "verdict": verdict}
    graph = recalibrated_graph(onnx.load_from_string(model.read_bytes()), fitted)
    with whole_file(out) as partial:
        partial.write_bytes(model_bytes(graph, metadata.model_copy(update=changes)))
        # It gets its name only once it has been seen to open.
        ModelFile.open(partial)


def _cross_fitted(
    labelled: LabelledRows, logits: Array, settings: CalibrationSettings
) -> Predictions:
    """Scores each fold of the reads by a calibration that was fitted to the other folds."""
    classed, rows, names = labelled.comparison, labelled.rows, list(labelled.comparison.classes)
    if (reads := classed.reads_by_class(rows)).min() < FOLDS:
        raise LampreyError(
            f"class {names[reads.argmin()]} has only {counted(reads.min(), 'new read')}, and "
            f"recalibration needs {FOLDS}; add reads"
        )
    keys = classed.table.numbers("parent_key")
    keys, first, of_row = np.unique(keys, return_index=True, return_inverse=True)
    folds = rank_within(classed.targets[first], keys)[of_row] % FOLDS
    probabilities, called = np.empty_like(logits), np.empty(len(rows), np.int16)
    for is_scored in folds == np.arange(FOLDS)[:, None]:
        others = replace(labelled, rows=rows[~is_scored])
        targets = classed.targets[others.rows]
        fitted = calibrate(logits[others.rows], targets, names, settings, others.groups)
        probabilities[is_scored] = softmax(logits[is_scored] / fitted.temperature + fitted.bias)
        called[is_scored] = calls(probabilities[is_scored], fitted.thresholds)
    return Predictions(rows, classed.targets, probabilities, called)
