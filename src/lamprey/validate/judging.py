"""Scores a model's calls on labelled samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.messages import counted, listing, warn
from lamprey.corpus.compatibility import loss_warnings, uneven_yields
from lamprey.corpus.manifest import PreparedSample
from lamprey.evaluate.measure import Predictions, measure
from lamprey.evaluate.metrics import Performance
from lamprey.evaluate.purity import LabelledRows, warn_of_purities
from lamprey.evaluate.validation import Cutoff, SampleResult, ScoredValidation, Validation, cutoffs
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import NO_CALL, calls, charged_probabilities, cl_values
from lamprey.model.trained_on import TrainingReads
from lamprey.settings.classes import class_by_label, one_class_a_label
from lamprey.validate.collecting import Collector, LabelledCalls, holds_any

FEW_READS = 30
# A call of a class that no sample has.
ABSENT_CLASS = -2


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The rows that a validation scored."""

    labelled: LabelledRows
    logits: Array
    # Each class's share of reads that reach the model, if those differ.
    yields: dict[str, float]
    # The model's own, of all its classes, and each row's true class among those.
    probabilities: Array
    true_classes: Array


def validate(
    collector: Collector, samples: Sequence[LabelledCalls], cl_rates: Sequence[float], seed: int
) -> tuple[Validation, ScoredRows | None]:
    """Returns the record, and the scored rows if at least two classes have new reads."""
    metadata = collector.metadata
    results = [result for sample in samples for result in collector.count(sample)]
    trained_on, chunks = sum(result.trained_on for result in results), _by_class(metadata, results)
    _warn_of_training_reads(collector.training, metadata.name, trained_on)
    if metadata.recalibration and holds_any(samples, metadata.recalibration.reads):
        warn(
            "recalibration_reads",
            f"the model {metadata.name} was recalibrated on some of these reads, so all its scores "
            "but the AUROC may look better than on new ones",
        )
    notes = dict.fromkeys(sample.card.across_chemistries for sample in samples)
    known = {
        "model": metadata.name,
        "model_sha256": samples[0].card.sha256,
        "test_metrics": metadata.test_metrics,
        "samples": results,
        "trained_on": trained_on if collector.training.records else None,
        "across_chemistries": "; ".join(note for note in notes if note),
    }
    if len(chunks) < 2:
        alone = Validation(**known)
        _warn_of_one_class(metadata, alone)
        return alone, None
    scored, performance = _score(collector, samples, chunks, seed)
    found = _cl_cutoffs(metadata, scored, cl_rates)
    validation = ScoredValidation(**known, **dict(performance), cl_cutoffs=found)
    _warn_of_rows(metadata, scored, performance)
    _warn_of_shortfall(validation)
    return validation, scored


def _cl_cutoffs(
    metadata: ModelMetadata, scored: ScoredRows, rates: Sequence[float]
) -> tuple[Cutoff, ...]:
    """Returns the cl that meets each false-positive rate, if the model writes that tag."""
    if not (uncharged := metadata.tagging.uncharged_class):
        return ()
    charged = charged_probabilities(scored.probabilities, metadata.classes, metadata.tagging)
    is_charged = scored.true_classes != metadata.classes.index(uncharged)
    return cutoffs(cl_values(charged), is_charged, rates)


def _by_class(metadata: ModelMetadata, results: Sequence[SampleResult]) -> dict[str, int]:
    """Counts the chunks of each class that has any, in the model's order."""
    chunks: Counter[str] = Counter()
    for result in results:
        chunks[result.true_class] += result.chunks
    return {name: chunks[name] for name in metadata.classes if chunks[name]}


def _score(
    collector: Collector, samples: Sequence[LabelledCalls], chunks: dict[str, int], seed: int
) -> tuple[ScoredRows, Performance]:
    """Scores the model as if it had only the classes that these samples have."""
    metadata = collector.metadata
    classed, of_all = collector.gather(samples, chunks)
    present = [metadata.classes.index(name) for name in chunks]
    probabilities = np.maximum(of_all[:, present], np.finfo(np.float32).tiny)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    renumbered = np.full(len(metadata.classes) + 1, ABSENT_CLASS)
    renumbered[present], renumbered[NO_CALL] = range(len(present)), NO_CALL
    called, rows = renumbered[calls(of_all, collector.thresholds)], np.arange(len(of_all))
    stated = {s.sample.name: s.sample.purity for s in samples if s.sample.purity}
    logits, yields = np.log(probabilities, dtype=np.float64), _uneven_yields(metadata, samples)
    truth = np.array(present)[classed.targets]
    scored = ScoredRows(LabelledRows(classed, rows, stated), logits, yields, of_all, truth)
    purities, prior = scored.labelled.purities(scored.logits), np.array(metadata.prior)[present]
    found = Predictions(rows, classed.targets, probabilities, called)
    prior /= prior.sum()
    return scored, measure(found, scored.labelled, purities, prior, metadata.name, seed)


def _uneven_yields(metadata: ModelMetadata, samples: Sequence[LabelledCalls]) -> dict[str, float]:
    classes = class_by_label(metadata.labels)
    sources = [
        PreparedSample(sample=s.sample.name, label=classes[label], **dict(s.calls.fates(s.card)))
        for s in samples
        if (label := s.sample.label) in classes
    ]
    return uneven_yields(sources, one_class_a_label(source.label for source in sources))


def no_scores_message(metadata: ModelMetadata, results: Sequence[SampleResult]) -> str:
    chunks, trained_on = _by_class(metadata, results), sum(each.trained_on for each in results)
    left_out = f" (it trained on {trained_on:,} of these reads)" if trained_on else ""
    found = f"only its class {next(iter(chunks))} has" if chunks else "none of its classes has"
    return (
        f"the model {metadata.name} cannot be scored, as {found} reads that are new to it"
        f"{left_out}; give new samples of at least two of {listing(metadata.classes)}"
    )


def _warn_of_one_class(metadata: ModelMetadata, validation: Validation) -> None:
    if validation.trained_on or not any(result.chunks for result in validation.samples):
        warn("no_scores", no_scores_message(metadata, validation.samples))
    for result in filter(validation.is_called_worse, validation.samples):
        warn(
            "false_calls",
            f"the model {metadata.name} calls only {result.right_share:.0%} of the sites of "
            f"{result.sample} {result.true_class}, far fewer than in its own test, so its error "
            "rates do not hold for such reads; use the sample as a background, or train on it",
        )


def _warn_of_training_reads(training: TrainingReads, model: str, trained_on: int) -> None:
    if not training.records:
        warn(
            "unknown_training_reads",
            f"the model {model} does not record its training reads, so any among these samples "
            "flatter its scores; give its corpus to leave them out",
        )
    elif training.incomplete:
        warn(
            "training_reads",
            f"these samples hold reads that the model {model} trained on. Its file records "
            f"only some of its {training.incomplete[0].count:,} reads, so only reads that are "
            "surely new were scored; give its corpus to score all new reads",
        )
    elif trained_on:
        warn(
            "left_out", f"left out {counted(trained_on, 'read')} that the model {model} trained on"
        )


def _warn_of_rows(metadata: ModelMetadata, scored: ScoredRows, performance: Performance) -> None:
    names = list(performance.classes)
    if absent := [name for name in metadata.classes if name not in names]:
        warn(
            "absent_class",
            f"no new read is of {listing(absent)}, so the scores are those of the model "
            f"{metadata.name} without them; each sample's calls still count them",
        )
    reads = scored.labelled.comparison.reads_by_class(scored.labelled.rows)
    if reads.min() < FEW_READS:
        warn(
            "few_new_reads",
            f"class {names[reads.argmin()]} has only {counted(reads.min(), 'new read')}, so the "
            f"scores of the model {metadata.name} are rough",
        )
    warn("uneven_loss", *loss_warnings(scored.yields))
    warn_of_purities(performance.purities, scored.labelled.stated, len(names))


def _warn_of_shortfall(validation: ScoredValidation) -> None:
    """Warns where the model surely does worse here than in its own test."""
    tested, name = validation.test_metrics, validation.model
    if validation.intervals and validation.intervals["auroc"][1] < 0.5:
        warn(
            "reversed",
            f"the model {name} ranks these samples the wrong way round (AUROC "
            f"{validation.auroc:.2f}); check that their labels or files are not swapped",
        )
    elif validation.falls_short("auroc"):
        warn(
            "worse_auroc",
            f"the model {name} does worse on these samples (AUROC {validation.auroc:.2f}) than "
            f"in its own test ({tested.auroc:.2f}), so its error rates and corrected fractions do "
            "not hold for them; recalibrate it with lamprey validate --out-model, or train on them",
        )
    elif validation.falls_short("balanced_accuracy"):
        warn(
            "worse_accuracy",
            f"the model {name} ranks these samples about as well as its test reads, but classes "
            f"fewer rightly ({validation.balanced_accuracy:.0%} against "
            f"{tested.balanced_accuracy:.0%}); recalibrate it with lamprey validate --out-model",
        )
