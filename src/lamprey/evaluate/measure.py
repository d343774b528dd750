"""Scores a classifier on labelled rows, and finds the inputs that it relies on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.common.arrays import Array, ArrayRows, blocks
from lamprey.common.columns import coded_text, numbers
from lamprey.common.messages import progress
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.model_inputs import Segmentation
from lamprey.corpus.table import ChunkTable
from lamprey.evaluate.metrics import ClassResult, Curve, Group, Importance, Performance
from lamprey.evaluate.purity import LabelledRows
from lamprey.model.runtime import NO_CALL, Classifier
from lamprey.settings.chunks import BASE_CHANNELS
from lamprey.settings.classes import NO_CALL_NAME, SamplePurity
from lamprey.stats import scoring
from lamprey.stats.intervals import clipped, intervals
from lamprey.stats.scoring import Interval, Scorer, UnmixedRows, losses, prior_weights, uniform

BLOCK = 4096
CURVE_POINTS = 100
ROWS_PER_BIN = 50
# At most this many samples, runs or references are listed: those with the most chunks.
MOST_GROUPS = 500

DESCRIBING_COLUMNS = ("sample", "run", "read_id", "reference", "position", "strand", "label")

# Importance is measured on this many rows. A smaller test set is repeated, shuffled anew.
IMPORTANCE_ROWS = 600


@dataclass(frozen=True, eq=False)
class Predictions(ArrayRows):
    rows: Array
    targets: Array
    probabilities: Array
    calls: Array


def score_rows(classifier: Classifier, source: ModelChunks, rows: Array) -> Array:
    parts: list[Array] = []
    with progress("scoring test chunks", len(rows)) as report:
        for block in blocks(rows, BLOCK):
            report(len(parts) * BLOCK)
            parts.append(classifier.outputs(source.take(block)))
    return np.concatenate(parts)


def measure(
    found: Predictions,
    labelled: LabelledRows,
    purities: dict[str, SamplePurity],
    prior: Array,
    name: str,
    seed: int,
) -> Performance:
    """Scores predictions against the true classes, weighted to the shares in `prior`.

    Counts of chunks, and the scores of samples, runs and references, go by the labels as given.
    """
    labelled = labelled.with_found(purities)
    probabilities, targets, comparison = found.probabilities, found.targets, labelled.comparison
    mixing, reads = labelled.mixing(), comparison.reads(found.rows)
    unmixed, counts = UnmixedRows(targets, prior, mixing), comparison.counts(found.rows)
    spread = intervals(probabilities, targets, reads, prior, seed, mixing)
    if purities and spread:
        as_labelled = intervals(probabilities, targets, reads, prior, seed)
        mixtures = [labelled, *labelled.at_interval_ends(purities)]
        spread = _widened(spread, as_labelled, found, mixtures, prior)
    return Performance(
        **dict(Scorer(probabilities, targets, prior, mixing).scores()),
        purities=purities,
        auroc_of_labels=scoring.auroc(probabilities, targets) if purities else None,
        comparison=name,
        classes=comparison.classes,
        chunks=len(found.rows),
        reads=reads.max() + 1,
        intervals=spread,
        confusion=scoring.confusion(targets, probabilities.argmax(axis=1), len(prior)).tolist(),
        no_calls=comparison.counts(found.rows[found.calls == NO_CALL]).tolist(),
        by_class={
            name: _class_result(found, unmixed, at, counts[at])
            for at, name in enumerate(comparison.classes)
        },
        by_sample=_groups(found, comparison.table, "sample"),
        by_run=_groups(found, comparison.table, "run"),
        by_reference=_groups(found, comparison.table, "reference"),
    )


def _widened(
    spread: dict[str, Interval],
    as_labelled: dict[str, Interval],
    found: Predictions,
    mixtures: list[LabelledRows],
    prior: Array,
) -> dict[str, Interval]:
    """Widens intervals by the noise of correcting for impure labels, and by the purities' own.

    The correction magnifies the noise of the labels' scores. A bootstrap of the corrected scores
    misses that where they are cut off at 1. `mixtures` starts with the likeliest purities.
    """
    plain, *true = (
        dict(Scorer(found.probabilities, found.targets, prior, mixing).scores())
        for mixing in (None, *(rows.mixing() for rows in mixtures))
    )
    gain, widened = 1 / mixtures[0].contrast().mean(), {}
    for name, (low, high) in spread.items():
        values = np.array([scores[name] for scores in true])
        noise = gain * (np.array(as_labelled[name]) - plain[name])
        below, above = np.hypot(noise, [values.min(), values.max()] - values[0])
        widened[name] = clipped(name, min(low, values[0] - below), max(high, values[0] + above))
    return widened


def _class_result(
    found: Predictions, rows: UnmixedRows, class_index: int, chunks: int
) -> ClassResult:
    probabilities, weights = found.probabilities[rows.places], rows.weights()
    ranking = scoring.class_ranking(probabilities, rows.targets, class_index)
    hits, misses = ranking.totals(weights)
    recall, is_of_class = hits / hits[-1], rows.targets == class_index
    bins = int(np.clip(len(weights) // ROWS_PER_BIN, 3, scoring.BINS))
    _, stated, observed = scoring.binned(probabilities[:, class_index], is_of_class, weights, bins)
    called = np.where(found.calls[rows.places] == class_index, weights, 0)
    rightly, wrongly = called[is_of_class].sum(), called[~is_of_class].sum()
    return ClassResult(
        precision=scoring.as_share(rightly / called.sum()) if called.sum() > 0 else None,
        false_positive_rate=scoring.as_share(wrongly / weights[~is_of_class].sum()),
        chunks=chunks,
        auroc=ranking.areas(weights)[0],
        roc=_curve(np.r_[0, misses / misses[-1]], np.r_[0, recall]),
        precision_recall=_curve(recall, scoring.ratio(hits, hits + misses)),
        reliability=_curve(stated, observed),
    )


def _curve(x: Array, y: Array) -> Curve:
    """Returns a few points, spread evenly along the line."""
    x, y = x.clip(0, 1), y.clip(0, 1)
    length = np.r_[0, np.cumsum(np.hypot(np.diff(x), np.diff(y)))]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)))
    return tuple(zip(x[kept].round(4).tolist(), y[kept].round(4).tolist(), strict=True))


def _groups(found: Predictions, table: ChunkTable, column: str) -> list[Group]:
    codes, names = table.codes(column)
    codes = codes[found.rows]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    deepest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    return [
        _group(found, names[at], order[starts[at] :][: sizes[at]]) for at in deepest if sizes[at]
    ]


def _group(found: Predictions, name: str, places: Array) -> Group:
    probabilities, targets = found.probabilities[places], found.targets[places]
    return Group(
        name=name,
        chunks=len(places),
        accuracy=np.mean(probabilities.argmax(axis=1) == targets),
        no_call_share=np.mean(found.calls[places] == NO_CALL),
        auroc=scoring.auroc(probabilities, targets) if np.ptp(targets) else None,
    )


def write_scores(found: Predictions, comparison: ComparisonRows, path: Path) -> None:
    names, parts, start = list(comparison.classes), [], 0
    for batch in comparison.corpus.table.batches(*DESCRIBING_COLUMNS):
        first, end = np.searchsorted(found.rows, [start, start + len(batch)])
        parts.append(batch.take(numbers(found.rows[first:end] - start)))
        start += len(batch)
    described = pa.Table.from_batches(parts)
    columns = {
        "row": numbers(found.rows),
        **{name: described[name] for name in DESCRIBING_COLUMNS},
        "class": coded_text(found.targets, names),
        "call": coded_text(found.calls % (len(names) + 1), [*names, NO_CALL_NAME]),
        **{f"p_{name}": numbers(found.probabilities[:, at]) for at, name in enumerate(names)},
    }
    pq.write_table(pa.table(columns), path)


def importance(
    model: Classifier, source: ModelChunks, rows: Array, targets: Array, seed: int
) -> Importance:
    """Measures how the loss rises when each chunk gets part of a random partner's input."""
    random, classes = np.random.default_rng(seed), model.class_count
    places = [np.flatnonzero(targets == target) for target in range(classes)]
    drawn = np.concatenate(
        [np.resize(random.permutation(p), IMPORTANCE_ROWS // classes + 1) for p in places]
    )
    chunks, targets = source.take(rows[drawn]), targets[drawn]
    partners = chunks.take(random.permutation(len(drawn)))
    weights = prior_weights(targets, uniform(classes))

    def loss(scored: Chunks) -> float:
        return float(weights @ losses(model.outputs(scored), targets))

    intact, spec = loss(chunks), model.spec
    views = [member.view for member in model.members]
    used = {name for view in views for name in (*view.inputs, *view.channels)}
    if any(view.templates for view in views):
        used.add("dwell")
    if not used.isdisjoint(BASE_CHANNELS):
        used.add("sequence")
    swapped = {
        name: _swap_features(chunks, partners, np.s_[:, at])
        for at, name in enumerate(spec.channels)
        if name not in BASE_CHANNELS
    }
    swapped["signal"] = replace(chunks, signal=partners.signal)
    letters = [at for at, name in enumerate(spec.channels) if name in BASE_CHANNELS]
    respelt = _swap_features(chunks, partners, (slice(None), letters)).features
    swapped["sequence"] = replace(partners, signal=chunks.signal, features=respelt)
    before, after = np.max([view.feature_bases for view in views], axis=0).tolist()
    return Importance(
        channels={
            name: loss(shuffled) - intact for name, shuffled in swapped.items() if name in used
        },
        positions={
            at: loss(_swap_base(chunks, partners, at, spec.feature_bases[0])) - intact
            for at in range(-before, after + 1)
        },
    )


def _swap_features(
    chunks: Chunks, partners: Chunks, where: tuple[slice | int | list[int], ...]
) -> Chunks:
    features = chunks.features.copy()
    features[where] = partners.features[where]
    return replace(chunks, features=features)


def _swap_base(chunks: Chunks, partners: Chunks, position: int, site_column: int) -> Chunks:
    """Gives each chunk its partner's features at one base, and moves its signal to that level.

    The samples themselves cannot be swapped, because the two dwells differ.
    """
    swapped = _swap_features(chunks, partners, np.s_[:, :, site_column + position])
    if chunks.count_mapped() < len(chunks):
        return swapped
    inside, level = _samples_and_level(chunks, position)
    theirs, their_level = _samples_and_level(partners, position)
    step = np.where(theirs.any(axis=1, keepdims=True), their_level - level, 0)
    return replace(swapped, signal=chunks.signal + np.where(inside[:, None], step[:, :, None], 0))


def _samples_and_level(chunks: Chunks, position: int) -> tuple[Array, Array]:
    bound_at, samples = Segmentation.of(chunks).bound_at, np.arange(chunks.signal.shape[2])
    first, end = bound_at(np.array(position)), bound_at(np.array(position + 1))
    inside = (samples >= first[:, None]) & (samples < end[:, None])
    sums = np.where(inside[:, None], chunks.signal.astype(np.float32), 0).sum(axis=2)
    return inside, sums / np.maximum(end - first, 1)[:, None]
