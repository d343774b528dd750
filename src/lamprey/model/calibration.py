"""Calibrates the chosen arms to a class prior, and sets each class's threshold."""

from collections.abc import Sequence

import numpy as np

from lamprey.arrays import Array, softmax
from lamprey.corpus.split import VAL
from lamprey.errors import LampreyError
from lamprey.model.records import Calibration
from lamprey.model.scaling import LEAST_SCALE, fit_scaling
from lamprey.model.scoring import Ranking, prior_weights, uniform
from lamprey.model.trained import Chosen
from lamprey.progress import warn
from lamprey.settings.calls import CalibrationSettings

FEW_READS = 20
# A rate of errors is known only from rows enough to show a few.
ERRORS_TO_EXPECT = 3
NEVER = 2.0


def calibrate_chosen(chosen: Chosen, settings: CalibrationSettings) -> Calibration:
    comparison = chosen.comparison
    rows, names = comparison.rows(VAL), list(comparison.classes)
    fitted = calibrate(chosen.val_logits(), comparison.targets[rows], names, settings)
    reads, warnings = comparison.reads_by_class(rows), list(fitted.warnings)
    if reads.min() < FEW_READS:
        warnings.append(
            f"class {names[reads.argmin()]} has only {reads.min()} validation read(s), so "
            "probabilities, thresholds and called fractions are rough; train on more reads"
        )
    target = settings.target_fpr or 1 - (settings.target_precision or 0)
    if reads.min() * target < ERRORS_TO_EXPECT and target < 1:
        warnings.append(
            f"{reads.min():,} validation read(s) of a class are too few to place thresholds for an "
            f"error rate of {target:.2g}, so new reads may miss it; relax it, or add reads"
        )
    found = {"warnings": warn(warnings), "selection_digest": chosen.selection.digest}
    return fitted.model_copy(update=found)


def calibrate(
    logits: Array, targets: Array, names: Sequence[str], settings: CalibrationSettings
) -> Calibration:
    prior = _prior(settings, names)
    scale, even_bias = fit_scaling(logits, targets)
    bias = even_bias + np.log(prior * len(names))
    probabilities, weights = softmax(scale * logits + bias), prior_weights(targets, prior)
    thresholds = [
        _threshold(probabilities, targets, weights, own, settings) for own in range(len(names))
    ]
    warnings = [
        f"no threshold gives class {name} its target on the validation rows, so it is never "
        "called; relax target_precision or target_fpr"
        for name, threshold in zip(names, thresholds, strict=True)
        if threshold == NEVER
    ]
    if scale <= LEAST_SCALE or not np.ptp(probabilities, axis=0).any():
        warnings.append("the model does no better than chance on the validation rows")
    return Calibration(
        method="platt" if len(names) == 2 else "temperature",
        temperature=1 / scale,
        bias=bias.tolist(),
        prior=prior.tolist(),
        thresholds=thresholds,
        target_precision=settings.target_precision,
        target_fpr=settings.target_fpr,
        warnings=warnings,
    )


def _prior(settings: CalibrationSettings, names: Sequence[str]) -> Array:
    if not settings.prior:
        return uniform(len(names))
    if absent := [name for name in names if name not in settings.prior]:
        given = ", ".join(settings.prior)
        raise LampreyError(f"the prior ({given}) has no share for class {absent[0]}; give it one")
    shares = np.array([settings.prior[name] for name in names])
    return shares / shares.sum()


def _threshold(
    probabilities: Array, targets: Array, weights: Array, own: int, settings: CalibrationSettings
) -> float:
    """The lowest that meets the target among the rows whose likeliest class this is."""
    if not (settings.target_precision or settings.target_fpr):
        return 0.0
    is_likeliest = probabilities.argmax(axis=1) == own
    ranking = Ranking.of(probabilities[is_likeliest, own], targets[is_likeliest] == own)
    hits, misses = ranking.totals(weights[is_likeliest])
    if settings.target_precision:
        meets = hits >= settings.target_precision * (hits + misses)
    else:
        meets = misses <= settings.target_fpr * weights[targets != own].sum()
    if not (meets & (hits > 0)).any():
        return NEVER
    last = np.flatnonzero(meets)[-1]
    # Halfway to the next row, so that the graph's rounding moves no row across it.
    return 0.0 if meets[-1] else float(ranking.thresholds[last : last + 2].mean())
