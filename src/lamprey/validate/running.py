"""The whole of `lamprey validate`. Mistakes in the flags and the sheet are found first."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from lamprey.common.messages import counted, listing, log, warnings_so_far
from lamprey.common.outputs import refuse_overwrite, scratch_folder, whole_file
from lamprey.errors import LampreyError
from lamprey.evaluate.validation import SampleResult, ScoredValidation, Validation
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import read_metadata
from lamprey.model.trained_on import TrainingReads
from lamprey.predict.caller import reads_in_corpora
from lamprey.predict.calls import SampleCalls
from lamprey.predict.scoring import Scoring, SiteScorer
from lamprey.reads.barcodes import demultiplexed
from lamprey.reads.preparation import ReadLabels
from lamprey.samples.checks import require_separate_reads
from lamprey.samples.names import folder_name
from lamprey.samples.per_read import read_labels
from lamprey.samples.sheet import Sample, read_sheet
from lamprey.settings.base import Seed, Settings, Several, Share, Threads, UserPath
from lamprey.settings.calls import (
    AcrossChemistries,
    CalibrationSettings,
    Calling,
    OpenShare,
    SiteChoice,
)
from lamprey.settings.chunks import Molecule
from lamprey.settings.classes import class_by_label, require_known_labels
from lamprey.settings.flags import Command
from lamprey.settings.reads import Filter, ReferencePath, SkipBadFiles
from lamprey.validate.collecting import Collector, LabelledCalls, holds_any
from lamprey.validate.judging import no_scores_message, validate

SHOWN_CONTEXTS = 5


class SheetReading(Settings):
    """What decides each sample's sites and scores, beside its line in the sheet."""

    reference: ReferencePath = None
    molecule: Molecule | None = Scoring.model_fields["molecule"]  # type: ignore[assignment]
    across_chemistries: AcrossChemistries = False
    sites: SiteChoice = SiteChoice()
    filter: Filter = Filter()
    skip_bad_files: SkipBadFiles = False
    max_failure_fraction: Share = Scoring.model_fields["max_failure_fraction"]  # type: ignore[assignment]

    def scoring(self, model: Path, sample: Sample) -> Scoring:
        """Returns how to score a sample. Its own lists of sites hold unless others are given."""
        listed = SiteChoice(bed=sample.bed, anchors=sample.anchors)
        return Scoring(
            model=(model,),
            files=sample.files(self.skip_bad_files),
            reference=sample.reference or self.reference,
            molecule=self.molecule,
            across_chemistries=self.across_chemistries,
            sites=listed if self.sites == SiteChoice() else self.sites,
            filter=self.filter,
            read_labels=sample.read_labels,
            max_failure_fraction=self.max_failure_fraction,
        )


class ValidateCommand(Command):
    """
    lamprey validate --model model.onnx --samples labelled.tsv --reference ref.fa \\
        --out metrics.json --out-model recalibrated.onnx
    """

    model: UserPath = Field(description="The ONNX model.")
    samples: UserPath = Field(description="The sample sheet. Its labelled samples are scored.")
    reading: SheetReading
    threshold: Share | None = Calling.model_fields["threshold"]  # type: ignore[assignment]
    corpus: Several[UserPath] = Field(
        (), description="The model's corpus, where its file does not record all training reads."
    )
    cl_fpr: Several[OpenShare] = Field(
        (0.05, 0.01, 0.001),
        description="For a charging model: the false-positive rates to give the lowest cl for.",
    )
    seed: Seed = 1
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file of scores to write.")
    out_model: UserPath | None = Field(
        None, description="Also write the model, recalibrated on these reads."
    )
    calibration: CalibrationSettings
    calls: Several[UserPath] = Field(
        (), description="For the workflow: score these calls folders, each named SAMPLE/SHARD."
    )

    def run(self) -> None:
        validation = run_validation(self)
        for result in validation.samples:
            log.info("%s", _sample_line(result))
            if len(result.by_context) > 1 and (worst := result.worst_contexts(SHOWN_CONTEXTS)):
                shares = (
                    f"{c.context} {c.false_calls / c.calls:.0%} of {c.calls:,}" for c in worst
                )
                log.info("  most false calls in %s", ", ".join(shares))
        if isinstance(validation, ScoredValidation):
            log.info("%s", validation.finding())
            for cutoff in validation.cl_cutoffs:
                log.info("%s", cutoff.finding())
        if self.out_model:
            log.info("wrote %s, recalibrated on these reads", self.out_model)


def _sample_line(result: SampleResult) -> str:
    parts = [f"{counted(result.chunks, 'site')} in {counted(result.reads, 'new read')}"]
    if result.right_share is not None:
        parts.append(f"{result.right_share:.0%} of calls are {result.true_class}")
    if result.unfamiliar:
        parts.append(f"{result.unfamiliar:,} unfamiliar")
    return f"{result.sample} ({result.label}): {', '.join(parts)}"


def run_validation(options: ValidateCommand) -> Validation:
    """Writes the scores, and then any new model.

    Given calls may be shared by several models, so with those a model may lack labels or scores.
    """
    metadata, sheet = read_metadata(options.model), _labelled_samples(options)
    inputs = [path for s in sheet for path in options.reading.scoring(options.model, s).inputs()]
    refuse_overwrite([options.out, options.out_model], [options.samples, *options.corpus, *inputs])
    calibration = _calibration(options, metadata)
    labels = [ReadLabels(s.label, read_labels(s.read_labels)) for s in sheet]
    with whole_file(options.out) as out, scratch_folder(options.out) as scratch:
        out.touch()
        if options.calls:
            calls = [SampleCalls.open(_folders_of(sample, options.calls)) for sample in sheet]
        else:
            _require_labels(options, metadata, labels)
            calls = _call_samples(options, sheet, scratch)
        numbers = [_model_number(options.model, called) for called in calls]
        samples = list(map(LabelledCalls, sheet, labels, calls, numbers))
        collector = _collector(options, metadata, samples)
        validation, scored = validate(collector, samples, options.cl_fpr, options.seed)
        is_counted = any(result.chunks for result in validation.samples) and not options.out_model
        if not (scored or is_counted or options.calls):
            raise LampreyError(
                f"{options.samples}: {no_scores_message(metadata, validation.samples)}"
            )
        validation = validation.model_copy(update={"warnings": warnings_so_far()})
        out.write_text(validation.to_json(), encoding="utf-8")
    if options.out_model and calibration and scored:
        from lamprey.validate.recalibration import write_recalibrated

        files, shares_runs = (options.model, options.out_model), _are_barcodes_of_one_run(sheet)
        write_recalibrated(*files, validation, scored, calibration, shares_runs, options.seed)
    return validation


def _labelled_samples(options: ValidateCommand) -> list[Sample]:
    sheet = sorted(read_sheet(options.samples), key=lambda sample: sample.name)
    require_separate_reads(sheet, options.samples)
    if options.calls:
        sheet = [sample for sample in sheet if _folders_of(sample, options.calls)]
    if not any(sample.is_labelled for sample in sheet):
        raise LampreyError(f"{options.samples}: no sample has a label; fill in the label column")
    if unlabelled := [sample.name for sample in sheet if not sample.is_labelled]:
        log.info("left out, as they have no label: %s", listing(unlabelled))
    return [sample for sample in sheet if sample.is_labelled]


def _folders_of(sample: Sample, calls: Sequence[Path]) -> list[Path]:
    return [folder for folder in calls if folder.parent.name == folder_name(sample.name)]


def _are_barcodes_of_one_run(sheet: list[Sample]) -> bool:
    runs = {(frozenset(sample.pod5), sample.run) for sample in sheet}
    return len(runs) == 1 and all(sample.barcode for sample in sheet)


def _calibration(options: ValidateCommand, metadata: ModelMetadata) -> CalibrationSettings | None:
    if options.out_model:
        # Only recalibration needs onnx, which is slow to import.
        from lamprey.validate.recalibration import resolve_calibration

        return resolve_calibration(options.calibration, metadata, options.model)
    if options.calibration != CalibrationSettings():
        raise LampreyError("a prior or a target is for the recalibrated model; give --out-model")
    return None


def _require_labels(
    options: ValidateCommand, metadata: ModelMetadata, labels: Sequence[ReadLabels]
) -> None:
    names, sheet = {name for of_sample in labels for name in of_sample.names}, options.samples
    require_known_labels(names, {metadata.name: metadata.labels}, sheet)
    classes = {class_by_label(metadata.labels)[name] for name in names}
    if options.out_model and len(classes) < 2:
        raise LampreyError(
            f"{sheet}: all its samples are of the class {classes.pop()}, and recalibration needs "
            f"each of {listing(metadata.classes)}; add samples, or leave out --out-model"
        )


def _call_samples(
    options: ValidateCommand, sheet: list[Sample], scratch: Path
) -> list[SampleCalls]:
    """Returns each sample's calls. A poor yield stops it."""
    reading, threads, found = options.reading, options.threads, []
    with demultiplexed(
        sheet, reading.reference, options.out, reading.skip_bad_files, threads
    ) as split:
        for number, sample in enumerate(split):
            log.info("calling sample %s", sample.name)
            (folder := scratch / str(number)).mkdir()
            scorer = SiteScorer(reading.scoring(options.model, sample))
            found.append(calls := scorer.write(folder, threads, lists_fates=False))
            calls.judge_yield(calls.first.bams[0])
    return found


def _model_number(model: Path, calls: SampleCalls) -> int:
    sha256 = hashlib.sha256(model.read_bytes()).hexdigest()
    for number, card in enumerate(calls.first.models):
        if card.sha256 == sha256:
            return number
    raise LampreyError(f"{calls.folders[0]}: called with another model file; run predict again")


def _collector(
    options: ValidateCommand, metadata: ModelMetadata, samples: Sequence[LabelledCalls]
) -> Collector:
    in_corpus = reads_in_corpora(options.corpus, samples[0].calls.first.models)[samples[0].number]
    records = in_corpus or metadata.seen_reads, metadata.earlier_reads
    thresholds = metadata.thresholds
    if options.threshold is not None:
        thresholds = (options.threshold,) * len(thresholds)
    return Collector(metadata, thresholds, TrainingReads(records, partial(holds_any, samples)))
