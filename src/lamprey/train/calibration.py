"""Calibrates the selected arms to a class prior, and sets each class's threshold."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import scipy  # It imports `optimize`, which is slow, only on use.
from pydantic import Field

from lamprey.arms.trained import Calibration, SelectedArms, SelectionFiles
from lamprey.arms.view import lone_rows
from lamprey.common.arrays import Array, softmax, thin_classes
from lamprey.common.messages import collected_warnings, counted, log, warn, warnings_so_far
from lamprey.common.outputs import refuse_overwrite
from lamprey.corpus.compatibility import loss_warnings, uneven_yields
from lamprey.corpus.split import VAL
from lamprey.corpus.trnas import has_junctions
from lamprey.errors import LampreyError
from lamprey.evaluate.purity import (
    GREATEST_SCALE,
    LEAST_SCALE,
    LabelledRows,
    fit_mixture,
    warn_of_purities,
)
from lamprey.model.error_rates import fit_error_rates
from lamprey.settings.base import UserPath
from lamprey.settings.calls import CalibrationSettings
from lamprey.settings.flags import Command
from lamprey.stats.scoring import LabelGroups, Ranking, UnmixedRows, prior_weights, uniform
from lamprey.train.site_rates import with_site_rates
from lamprey.train.uncharged import fit_uncharged

FEW_READS = 20
# An error rate can be measured only on enough reads to show this many errors.
ERRORS_TO_EXPECT = 3
# No probability reaches this threshold.
NEVER = 2.0
MOST_ROWS = 200_000


class CalibrateCommand(Command):
    """
    lamprey calibrate --selection selection.json --corpus corpus \\
        --target-precision 0.99 --out calibration.json
    """

    selected: SelectionFiles
    calibration: CalibrationSettings
    out: UserPath = Field(description="The JSON file to write.")

    def run(self) -> None:
        refuse_overwrite([self.out], [self.selected.selection])
        calibration = calibrate_selected(self.selected.open(), self.calibration)
        calibration.save(self.out)
        thresholds = ", ".join(f"{threshold:.3f}" for threshold in calibration.thresholds)
        log.info("temperature %.3g; thresholds %s", calibration.temperature, thresholds)


def calibrate_selected(selected: SelectedArms, settings: CalibrationSettings) -> Calibration:
    comparison, logits = selected.comparison, selected.val_logits()
    labelled = selected.labelled(comparison.rows(VAL))
    yields = uneven_yields(comparison.corpus.manifest.sources, comparison.classes)
    # At control sites the classes should look alike, and no model ships.
    if is_control := selected.selection.follows_another:
        labelled = labelled.with_stated(dict.fromkeys(comparison.table.codes("sample")[1], 1.0))
    with collected_warnings(quiet=is_control):
        is_trna = has_junctions(comparison.corpus)
        is_lone = None if is_trna else lone_rows(comparison, labelled.rows, logits)
        fitted = calibrate_rows(labelled, logits, settings, yields, is_lone)
        warn("uneven_loss", *loss_warnings(yields))
        # Each of a scan's sites gets its own purity, so a whole sample's would mislead.
        if not (is_scanned := comparison.corpus.manifest.has_scanned_sites):
            warn_of_purities(fitted.purities, labelled.stated, len(comparison.classes))
    if is_scanned and not is_control:
        fitted = with_site_rates(fitted, labelled, logits)
    if selected.chunks.baseline and not is_control:
        fitted = fitted.model_copy(update={"uncharged": fit_uncharged(selected, fitted)})
    digest = selected.selection.digest
    return fitted.model_copy(update={"warnings": warnings_so_far(), "selection_digest": digest})


def calibrate_rows(
    labelled: LabelledRows,
    logits: Array,
    settings: CalibrationSettings,
    yields: dict[str, float],
    is_measured: Array | None = None,
) -> Calibration:
    """Fits probabilities, thresholds, purities and error rates to the logits of held-out rows.

    `yields` are the classes' shares of reads that reach the model, where those differ. Error rates
    are measured only on the rows that `is_measured` marks, if it is given.
    """
    comparison, rows, names = labelled.comparison, labelled.rows, list(labelled.comparison.classes)
    purities = labelled.purities(logits)
    labelled = labelled.with_found(purities)
    targets, groups = comparison.targets[rows], labelled.groups
    fitted = calibrate(logits, targets, names, settings, groups)
    kept = slice(None) if is_measured is None else is_measured
    rates = fit_error_rates(
        fitted.probabilities(logits[kept]),
        targets[kept],
        comparison.reads(rows[kept]),
        np.array(fitted.prior),
        comparison.contexts(rows[kept]),
        replace(groups, of_row=groups.of_row[kept]),
        labelled.purity_errors(purities),
    )
    if rates and yields:
        each = tuple(yields.get(name, fmean(yields.values())) for name in names)
        rates = rates.model_copy(update={"yields": each, "caveats": tuple(loss_warnings(yields))})
    warn_if_useless(fitted, logits, names)
    _warn_of_few_reads(comparison.reads_by_class(rows), names, settings)
    return fitted.model_copy(update={"error_rates": rates, "purities": purities})


def warn_if_useless(fitted: Calibration, logits: Array, names: Sequence[str]) -> None:
    for name, threshold in zip(names, fitted.thresholds, strict=True):
        if threshold == NEVER:
            warn(
                "never_called",
                f"no threshold gives class {name} its target on the validation rows, so it is "
                "never called; relax target_precision or target_fpr",
            )
    is_flat = not np.ptp(fitted.probabilities(logits), axis=0).any()
    if is_flat or fitted.temperature >= 1 / LEAST_SCALE:
        warn("chance", "the model does no better than chance on the validation rows")


def _warn_of_few_reads(reads: Array, names: Sequence[str], settings: CalibrationSettings) -> None:
    fewest = counted(reads.min(), "validation read")
    if reads.min() < FEW_READS:
        warn(
            "few_validation_reads",
            f"class {names[int(reads.argmin())]} has only {fewest}, so "
            "probabilities, thresholds and called fractions are rough; train on more reads",
        )
    target = settings.target_fpr or 1 - (settings.target_precision or 0)
    if reads.min() * target < ERRORS_TO_EXPECT and target < 1:
        warn(
            "rough_thresholds",
            f"a class has only {fewest}, too few to place thresholds for an "
            f"error rate of {target:.2g}, so new reads may miss it; relax it, or add reads",
        )


def calibrate(
    logits: Array,
    targets: Array,
    names: Sequence[str],
    settings: CalibrationSettings,
    groups: LabelGroups | None = None,
) -> Calibration:
    """Fits probabilities and thresholds for the true classes. `groups` gives impure labels."""
    prior, mixing = _prior(settings, names), None
    if groups and (groups.purities != 1).any():
        fit = fit_mixture(logits, groups)
        scale, even_bias, mixing = fit.scale, fit.bias, fit.groups.mixing()
    else:
        scale, even_bias = fit_scaling(logits, targets)
    bias, rows = even_bias + np.log(prior * len(names)), UnmixedRows(targets, prior, mixing)
    probabilities, weights = softmax(scale * logits + bias)[rows.places], rows.weights()
    thresholds = [
        _threshold(probabilities, rows.targets, weights, at, settings) for at in range(len(names))
    ]
    return Calibration(
        method="platt" if len(names) == 2 else "temperature",
        temperature=1 / scale,
        bias=bias.tolist(),
        prior=prior.tolist(),
        thresholds=thresholds,
        target_precision=settings.target_precision,
        target_fpr=settings.target_fpr,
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
    probabilities: Array,
    targets: Array,
    weights: Array,
    class_index: int,
    settings: CalibrationSettings,
) -> float:
    """Returns the lowest threshold that meets the target, on the rows that favour this class."""
    if not (settings.target_precision or settings.target_fpr):
        return 0.0
    is_likeliest = probabilities.argmax(axis=1) == class_index
    ranking = Ranking.of(
        probabilities[is_likeliest, class_index], targets[is_likeliest] == class_index
    )
    hits, misses = ranking.totals(weights[is_likeliest])
    if settings.target_precision:
        meets = hits >= settings.target_precision * (hits + misses)
    else:
        meets = misses <= settings.target_fpr * weights[targets != class_index].sum()
    if not (meets & (hits > 0)).any():
        return NEVER
    last = np.flatnonzero(meets)[-1]
    # Halfway to the next row, so that the graph's rounding moves no row across it.
    return 0.0 if meets[-1] else float(ranking.thresholds[last : last + 2].mean())


def fit_scaling(logits: Array, targets: Array) -> tuple[float, Array]:
    """Fits the scale and bias for classes of equal share. With two classes this is Platt's method.

    As Platt did, it aims at (n + 1) / (n + 2), not at 1, which keeps the fit finite where the
    classes are perfectly separated. Here n is the smallest class's rows for every class, as each
    class's own would favour the deeper ones.
    """
    scales, bias, _ = fit_scales([logits], targets)
    return float(scales[0]), bias


def fit_scales(members: Sequence[Array], targets: Array) -> tuple[Array, Array, float]:
    """Fits a weighted sum of arms' logits. Returns a scale for each arm, the bias and the loss."""
    count, classes = len(members), members[0].shape[1]
    rows = thin_classes(targets, MOST_ROWS)
    logits, targets = np.array([member[rows] for member in members], np.float64), targets[rows]
    logits -= logits.mean(axis=2, keepdims=True)
    doubt = 1 / (np.bincount(targets).min() + 2)
    aims = np.where(targets[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    weights = prior_weights(targets, uniform(classes))[:, None]

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        scaled = (point[:count, None, None] * logits).sum(axis=0) + point[count:]
        logs = scipy.special.log_softmax(scaled, axis=1)
        errors = weights * (np.exp(logs) - aims)
        gradient = np.r_[(errors * logits).sum(axis=(1, 2)), errors.sum(axis=0)]
        return -(weights * aims * logs).sum(), gradient

    spreads = count * logits.std(axis=(1, 2)) + 1e-9
    start = np.r_[np.clip(1 / spreads, LEAST_SCALE, 1), np.zeros(classes)]
    bounds = [(LEAST_SCALE, GREATEST_SCALE)] * count + [(None, None)] * classes
    fit = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12
    )
    return fit.x[:count], fit.x[count:] - fit.x[count:].mean(), float(fit.fun)
