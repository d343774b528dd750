"""Scores the calibrated graph, which is the one that ships, on the test rows."""

from dataclasses import dataclass

import numpy as np

from lamprey.arrays import Array, blocks, softmax
from lamprey.corpus.split import TEST
from lamprey.corpus.store import TensorCorpus
from lamprey.model import scoring
from lamprey.model.bootstrap import intervals
from lamprey.model.confounds import confound_warnings, sequence_alone_auroc
from lamprey.model.graph import arm_classifier, calibrated_graph, classifier_of, graph_digest
from lamprey.model.importance import importance
from lamprey.model.metrics import ArmResult, ClassResult, Curve, Group, Metrics
from lamprey.model.records import Calibration
from lamprey.model.runtime import NO_CALL, Classifier, calls
from lamprey.model.trained import Chosen
from lamprey.progress import progress, warn

BLOCK = 4096
CURVE_POINTS = 100
ROWS_PER_BIN = 50
# The deepest samples, runs or references that are listed.
MOST_GROUPS = 500


@dataclass(frozen=True)
class Evaluating:
    name: str
    seed: int
    threads: int


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: Array
    targets: Array
    probabilities: Array
    calls: Array


def evaluate(
    chosen: Chosen, calibration: Calibration, how: Evaluating
) -> tuple[Metrics, Predictions]:
    comparison, corpus = chosen.comparison, chosen.comparison.corpus
    graph, prior = calibrated_graph(chosen, calibration), np.array(calibration.prior)
    model, rows = classifier_of(graph, chosen.members, how.threads), comparison.rows(TEST)
    targets, reads = comparison.targets[rows], comparison.reads(rows)
    probabilities = _outputs(model, corpus, rows)
    found = Predictions(rows, targets, probabilities, calls(probabilities, calibration.thresholds))
    weights, sequence_auroc = (
        scoring.prior_weights(targets, prior),
        sequence_alone_auroc(comparison),
    )
    metrics = Metrics(
        **dict(scoring.Scorer(probabilities, targets).scores(weights)),
        comparison=how.name,
        classes=comparison.classes,
        chunks=len(rows),
        reads=reads.max() + 1,
        intervals=intervals(probabilities, targets, reads, prior, how.seed),
        confusion=scoring.confusion(targets, probabilities.argmax(axis=1), len(prior)).tolist(),
        no_calls=comparison.counts(rows[found.calls == NO_CALL]).tolist(),
        by_class={
            name: _class_result(found, weights, at) for at, name in enumerate(comparison.classes)
        },
        by_sample=_groups(found, corpus, "sample"),
        by_run=_groups(found, corpus, "run"),
        by_reference=_groups(found, corpus, "reference"),
        arms=_arm_results(chosen, found, how.threads),
        importance=importance(model, corpus, rows, targets, how.seed),
        sequence_alone_auroc=sequence_auroc,
        warnings=warn(confound_warnings(comparison, sequence_auroc)),
        graph_digest=graph_digest(graph),
    )
    return metrics, found


def _outputs(classifier: Classifier, corpus: TensorCorpus, rows: Array) -> Array:
    parts: list[Array] = []
    with progress("scoring test chunks", len(rows)) as report:
        for own in blocks(rows, BLOCK):
            report(len(parts) * BLOCK)
            parts.append(classifier.outputs(corpus.chunks.take(own)))
    return np.concatenate(parts)


def _arm_results(chosen: Chosen, found: Predictions, threads: int) -> list[ArmResult]:
    results = []
    for arm, candidate in zip(chosen.arms, chosen.selection.candidates, strict=True):
        logits = _outputs(arm_classifier(arm, threads), chosen.comparison.corpus, found.rows)
        test_auroc = scoring.auroc(softmax(logits.astype(np.float64)), found.targets)
        known = candidate.model_dump(include=set(ArmResult.model_fields))
        results.append(ArmResult(**known, test_auroc=test_auroc))
    return results


def _class_result(found: Predictions, weights: Array, own: int) -> ClassResult:
    ranking = scoring.class_ranking(found.probabilities, found.targets, own)
    hits, misses = ranking.totals(weights)
    recall = hits / hits[-1]
    bins = int(np.clip(len(weights) // ROWS_PER_BIN, 3, scoring.BINS))
    _, stated, observed = scoring.binned(
        found.probabilities[:, own], found.targets == own, weights, bins
    )
    is_own, called = found.targets == own, weights * (found.calls == own)
    return ClassResult(
        precision=called[is_own].sum() / called.sum() if called.any() else None,
        false_positive_rate=called[~is_own].sum() / weights[~is_own].sum(),
        chunks=np.count_nonzero(found.targets == own),
        auroc=ranking.areas(weights)[0],
        roc=_curve(np.r_[0, misses / misses[-1]], np.r_[0, recall]),
        precision_recall=_curve(recall, scoring.ratio(hits, hits + misses)),
        reliability=_curve(stated, observed),
    )


def _curve(x: Array, y: Array) -> Curve:
    """A few points, spread evenly along the line."""
    length = np.r_[0, np.cumsum(np.hypot(np.diff(x), np.diff(y)))]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)))
    return tuple(zip(x[kept].round(4).tolist(), y[kept].round(4).tolist(), strict=True))


def _groups(found: Predictions, corpus: TensorCorpus, column: str) -> list[Group]:
    codes, names = corpus.table.codes(column)
    codes = codes[found.rows]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    deepest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    return [
        _group(found, names[at], order[starts[at] :][: sizes[at]]) for at in deepest if sizes[at]
    ]


def _group(found: Predictions, name: str, own: Array) -> Group:
    probabilities, targets = found.probabilities[own], found.targets[own]
    return Group(
        name=name,
        chunks=len(own),
        accuracy=np.mean(probabilities.argmax(axis=1) == targets),
        no_call_share=np.mean(found.calls[own] == NO_CALL),
        auroc=scoring.auroc(probabilities, targets) if np.ptp(targets) else None,
    )
