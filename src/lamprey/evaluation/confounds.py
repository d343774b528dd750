"""Looks for ways to tell the classes apart that have nothing to do with chemistry."""

import numpy as np

from lamprey.common.arrays import Array, find, softmax
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import TEST
from lamprey.stats.scoring import auroc

MOST_ROWS = 200_000
TELLING_AUROC = 0.65
STANDARD_ERRORS = 2.5
FEW_TEST_READS = 30
CODES = 5


def sequence_alone_auroc(comparison: ComparisonRows) -> float:
    """Returns the best test score of counting classes by reference, by 11-mer, or base by base."""
    logits, targets = [], []
    for pair in comparison.tests():
        train, test = (comparison.thinned(rows, MOST_ROWS) for rows in pair)
        logits.append(_sequence_logits(comparison, train, test))
        targets.append(comparison.targets[test])
    by_method: Array = np.concatenate(logits, axis=1)
    return max(auroc(softmax(evidence), np.concatenate(targets)) for evidence in by_method)


def _sequence_logits(comparison: ComparisonRows, train: Array, test: Array) -> list[Array]:
    corpus, rows = comparison.corpus, np.concatenate([train, test])
    kmers = corpus.chunks.kmer[rows].astype(np.int64)

    def evidence(keys: Array) -> Array:
        return _evidence(keys[: len(train)], comparison.targets[train], keys[len(train) :])

    return [
        evidence(corpus.table.codes("reference")[0][rows]),
        evidence(kmers @ CODES ** np.arange(kmers.shape[1])),
        np.sum([evidence(column) for column in kmers.T], axis=0),
    ]


def confound_warnings(comparison: ComparisonRows, sequence_auroc: float) -> list[str]:
    test = comparison.rows(TEST)
    warnings = _single_runs(comparison)
    chance_error = np.sqrt(1 / (6 * comparison.counts(test).min()))
    if sequence_auroc > max(TELLING_AUROC, 0.5 + STANDARD_ERRORS * chance_error):
        warnings.append(
            f"sequence alone predicts the label (AUROC {sequence_auroc:.2f}), so the model may "
            "know the molecule and not its chemistry; split by reference or site to find out"
        )
    reads = comparison.reads_by_class(test)
    if reads.min() < FEW_TEST_READS:
        name = list(comparison.classes)[reads.argmin()]
        warnings.append(
            f"class {name} has only {reads.min()} test read(s), so its scores are rough"
        )
    return warnings


def _single_runs(comparison: ComparisonRows) -> list[str]:
    """Warns of labels that come from a single run, unless that run holds every class."""
    table, rows = comparison.corpus.table, np.flatnonzero(comparison.targets >= 0)
    (runs, run_names), (labels, names) = table.codes("run"), table.codes("label")
    has_label = np.zeros((len(names), len(run_names)), bool)
    has_class = np.zeros((len(comparison.classes), len(run_names)), bool)
    has_label[labels[rows], runs[rows]] = has_class[comparison.targets[rows], runs[rows]] = True
    is_alone = (has_label.sum(axis=1) == 1) & (has_label & ~has_class.all(axis=0)).any(axis=1)
    single = [name for name, alone in zip(names, is_alone, strict=True) if alone]
    if not single:
        return []
    subject = (
        f"label {single[0]} comes" if len(single) == 1 else f"labels {', '.join(single)} each come"
    )
    return [
        f"{subject} from a single run, so the model may know the flow cell and not the chemistry; "
        "control sites measure that, and a second run held out as the test settles it"
    ]


def _evidence(keys: Array, targets: Array, asked: Array) -> Array:
    """Returns each asked key's log frequency in each class; 0 for a key that training never saw."""
    known, codes = np.unique(keys, return_inverse=True)
    counts = np.zeros((len(known), targets.max() + 1))
    np.add.at(counts, (codes, targets), 1)
    places, is_known = find(known, asked)
    frequencies = counts / np.maximum(counts.sum(axis=0), 1) + 1 / len(keys)
    return np.where(is_known[:, None], np.log(frequencies)[places], 0)
