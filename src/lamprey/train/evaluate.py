"""Scores the calibrated graph that ships on the test rows, or pools the scores of its folds."""

import numpy as np
from pydantic import Field

from lamprey.arms.graph import arm_classifier, calibrated_graph, classifier_of, graph_digest
from lamprey.arms.trained import Calibration, SelectedArms, SelectionFiles
from lamprey.common.arrays import Array, softmax
from lamprey.common.messages import log, warnings_so_far
from lamprey.common.outputs import refuse_overwrite, whole_file
from lamprey.corpus.split import TEST, VAL
from lamprey.corpus.trnas import TrnaRows, lacks_baselines
from lamprey.evaluate.confounds import (
    check_trnas,
    classes_share_runs,
    odd_samples,
    sequence_alone_auroc,
    warn_of_confounds,
)
from lamprey.evaluate.measure import Predictions, importance, measure, score_rows, write_scores
from lamprey.evaluate.metrics import ArmResult, Metrics, TrnaCheck
from lamprey.evaluate.purity import warn_of_purities
from lamprey.model.runtime import calls
from lamprey.settings.base import Seed, Threads, UserPath
from lamprey.settings.calls import CalibrationSettings
from lamprey.settings.classes import AUTO, Purities, SamplePurity
from lamprey.settings.flags import Command
from lamprey.stats import scoring
from lamprey.train.calibration import calibrate
from lamprey.train.selection import weigh_arms


class EvaluateCommand(Command):
    """
    lamprey evaluate --selection selection.json --calibration calibration.json \\
        --corpus corpus --out metrics.json --out-scores scores.parquet
    """

    selected: SelectionFiles
    calibration: UserPath = Field(description="The output of `lamprey calibrate`.")
    name: str = Field("all", description="The comparison's name, which the model will carry.")
    seed: Seed = 1
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file of metrics to write.")
    out_scores: UserPath | None = Field(None, description="A Parquet table of each test chunk.")

    def run(self) -> None:
        inputs = [self.selected.selection, self.calibration]
        refuse_overwrite([self.out, self.out_scores], inputs)
        selected, calibration = self.selected.open(), Calibration.load(self.calibration)
        metrics, found = evaluate(selected, calibration, self.name, self.seed, self.threads)
        if self.out_scores:
            with whole_file(self.out_scores) as partial:
                write_scores(found, selected.comparison, partial)
        metrics.save(self.out)
        log.info("test AUROC %.3f on %s chunks", metrics.auroc, f"{metrics.chunks:,}")


def evaluate(
    selected: SelectedArms, calibration: Calibration, name: str, seed: int, threads: int
) -> tuple[Metrics, Predictions]:
    comparison, corpus = selected.comparison, selected.comparison.corpus
    graph, prior = calibrated_graph(selected, calibration), np.array(calibration.prior)
    model, is_pooled = classifier_of(graph, selected.members, threads), corpus.manifest.is_pooled
    if is_pooled:
        found = _pooled_predictions(selected, calibration)
    else:
        rows = comparison.rows(TEST)
        probabilities = score_rows(model, selected.chunks, rows)
        called = calls(probabilities, calibration.thresholds)
        found = Predictions(rows, comparison.targets[rows], probabilities, called)
    labelled, sequence_auroc = selected.labelled(found.rows), sequence_alone_auroc(comparison)
    held_out = _held_out_purities(selected, calibration, found)
    purities = calibration.purities | held_out
    performance = measure(found, labelled, purities, prior, name, seed)
    # At a scan's sites a mixture is expected, and no sign of a wrong label.
    is_scanned = corpus.manifest.has_scanned_sites
    expected: Purities = dict.fromkeys(purities if is_scanned else (), AUTO)
    # The warnings are about a model that ships, and none ships from control sites.
    if not selected.selection.follows_another:
        warn_of_confounds(comparison, sequence_auroc)
        warn_of_purities({} if is_scanned else held_out, labelled.stated, len(prior))
    metrics = Metrics(
        **dict(performance),
        arms=_arm_results(selected, found, labelled.with_found(purities).mixing(), threads),
        importance=importance(model, selected.chunks, found.rows, found.targets, seed),
        sequence_alone_auroc=sequence_auroc,
        warnings=warnings_so_far(),
        graph_digest=graph_digest(graph),
        odd_samples=odd_samples(found, labelled.with_stated(expected), purities, selected.chunks),
        shares_runs=classes_share_runs(corpus.table, comparison.targets, corpus.manifest.sources),
        pooled_folds=comparison.fold_count if is_pooled else 0,
        trna_check=_trna_check(selected, calibration),
        lacks_baselines=not selected.chunks.baseline and lacks_baselines(comparison),
    )
    return metrics, found


def _trna_check(selected: SelectedArms, calibration: Calibration) -> TrnaCheck | None:
    if not isinstance(selected.comparison, TrnaRows):
        return None
    logits = selected.val_logits(), selected.uncharged_logits()
    return check_trnas(selected.comparison, *map(calibration.probabilities, logits))


def _pooled_predictions(selected: SelectedArms, shipped: Calibration) -> Predictions:
    """Returns out-of-fold predictions of the test rows.

    The shipped weights, calibration and thresholds were fitted on every row. So each fold gets
    its own, and its own purities, from the other folds' scores alone.
    """
    comparison, names = selected.comparison, list(selected.comparison.classes)
    rows, logits = comparison.rows(VAL), np.array([arm.val_logits for arm in selected.arms], float)
    settings = CalibrationSettings(
        prior=dict(zip(names, shipped.prior, strict=True)),
        target_precision=shipped.target_precision,
        target_fpr=shipped.target_fpr,
    )
    is_member = [bool(candidate.weight) for candidate in selected.selection.candidates]
    taken = is_member if selected.selection.follows_another else None
    estimated = [name for name, purity in shipped.purities.items() if purity.interval]
    probabilities, called = np.empty(logits.shape[1:], np.float32), np.empty(len(rows), np.int16)
    for _, inside in comparison.folds():
        others = np.setdiff1d(rows, inside)
        fitted, scored = np.searchsorted(rows, others), np.searchsorted(rows, inside)
        weights = weigh_arms(selected.arms, comparison, others, taken).weights
        joint = np.tensordot(weights, logits, 1)
        groups = selected.labelled(others).with_stated(dict.fromkeys(estimated, AUTO)).groups
        calibration = calibrate(joint[fitted], comparison.targets[others], names, settings, groups)
        probabilities[scored] = calibration.probabilities(joint[scored])
        called[scored] = calls(probabilities[scored], calibration.thresholds)
    tested = comparison.rows(TEST)
    places = np.searchsorted(rows, tested)
    return Predictions(tested, comparison.targets[tested], probabilities[places], called[places])


def _held_out_purities(
    selected: SelectedArms, calibration: Calibration, found: Predictions
) -> dict[str, SamplePurity]:
    """Returns the purities of the samples that calibration did not see."""
    if selected.selection.follows_another:
        return {}
    codes, names = selected.comparison.table.codes("sample")
    seen = {names[code] for code in np.unique(codes[selected.comparison.rows(VAL)])}
    labelled = selected.labelled(found.rows).with_stated(dict.fromkeys(seen, 1.0))
    logits = np.log(np.maximum(found.probabilities, scoring.SMALLEST_PROBABILITY))
    purities = labelled.with_found(calibration.purities).purities(logits)
    return {name: purity for name, purity in purities.items() if name not in seen}


def _arm_results(
    selected: SelectedArms, found: Predictions, mixing: Array, threads: int
) -> list[ArmResult]:
    results, corpus = [], selected.comparison.corpus
    for arm, candidate in zip(selected.arms, selected.selection.candidates, strict=True):
        if corpus.manifest.is_pooled:
            logits = arm.val_logits[np.searchsorted(selected.comparison.rows(VAL), found.rows)]
        else:
            logits = score_rows(arm_classifier(arm, threads), selected.chunks, found.rows)
        probabilities, prior = softmax(logits.astype(np.float64)), scoring.uniform(len(mixing))
        test_auroc = scoring.Scorer(probabilities, found.targets, prior, mixing).scores().auroc
        known = candidate.model_dump(include=set(ArmResult.model_fields))
        results.append(ArmResult(**known, test_auroc=test_auroc))
    return results
