"""What a section of the report is made from, and what it gives.

Only what a run's record names is loaded. Other folders may be left from an earlier config.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from lamprey.arms.trained import HISTORY_FILE, Calibration, History, Selection
from lamprey.common.messages import Notice, counted
from lamprey.control.scores import CONTROL_SCORES_FILE, ControlScores
from lamprey.corpus.fates import Fates
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import ControlResult, Metrics
from lamprey.evaluate.validation import ScoredValidation, Validation, load_validation
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import read_metadata
from lamprey.model.verdict import Verdict, VerdictFile
from lamprey.pipeline.layout import Layout, filled
from lamprey.pipeline.record import RunRecord, load_own
from lamprey.reads.check import Check
from lamprey.reads.level_tables import LevelsFile
from lamprey.report.summaries import Calls, Place, Site, summary_file
from lamprey.samples.names import name_of
from lamprey.scan.regions import FinishedScan
from lamprey.settings.document import JobWarnings

# Of positions shown: for one sample and model, and on the whole page.
SITES_PER_TABLE, SITES_IN_ALL = 60, 2_000
# In place of a table's name. A background often fits no model, and nothing is then amiss.
BACKGROUNDS = "the backgrounds' rows"


@dataclass(frozen=True)
class Controls:
    # In words.
    sites: str
    found: ControlScores
    corpus: Path | None = None
    # Of sites that the user named, which are cut from all the reads.
    manifest: Manifest | None = None

    @classmethod
    def load(cls, out: Layout, record: RunRecord) -> Self:
        if record.chooses_control_sites:
            folder = Path(out.chosen_control)
            found = ControlScores.load(folder / CONTROL_SCORES_FILE)
            if not found.scores:
                return cls("none was found", found)
            return cls(f"chosen by lamprey: {found.sites}", found, folder)
        if not record.comparisons or record.control_sites is None:
            return cls("none", ControlScores())
        files = {name: filled(out.control.metrics, comparison=name) for name in record.comparisons}
        found, corpus = ControlScores.at_named_sites(files), Path(out.control.corpus)
        return cls(record.control_sites, found, corpus, Manifest.load(corpus / MANIFEST_FILE))

    @property
    def scores(self) -> Mapping[str, ControlResult]:
        return self.found.scores


@dataclass(frozen=True)
class Comparison:
    name: str
    folder: Path
    selection: Selection
    calibration: Calibration
    metrics: Metrics
    control: ControlResult | None
    verdict: Verdict
    for_dorado: Metrics | None

    @classmethod
    def load(
        cls, out: Layout, name: str, controls: Controls, on_reference: bool, has_dorado: bool
    ) -> Self:
        def path(pattern: str) -> Path:
            return filled(pattern, comparison=name)

        metrics, folder = Metrics.load(path(out.metrics)), path(out.selection).parent
        control = controls.found.of(metrics)
        selection = Selection.load(path(out.selection))
        calibration = Calibration.load(path(out.calibration))
        # Release 0.1.0 stored no verdict.
        stored = VerdictFile.load(path(out.verdict)) if path(out.verdict).exists() else None
        verdict = stored or controls.found.verdict_on(metrics, on_reference)
        for_dorado = Metrics.load(path(out.dorado.metrics)) if has_dorado else None
        return cls(name, folder, selection, calibration, metrics, control, verdict, for_dorado)

    def histories(self, most: int) -> dict[str, History]:
        """Loads the training histories of the chosen arms, then of the best of the others."""
        arms = sorted(self.selection.candidates, key=lambda arm: (-arm.weight, arm.val_log_loss))
        return {a.name: History.load(self.folder / a.folder / HISTORY_FILE) for a in arms[:most]}


@dataclass(frozen=True)
class SampleSummary:
    sample: str
    fates: Fates
    calls: Calls


@dataclass(frozen=True)
class ModelCalls:
    name: str
    classes: tuple[str, ...]
    # Of a model that this run did not train.
    metadata: ModelMetadata | None
    samples: tuple[SampleSummary, ...]

    @property
    def verdict(self) -> Verdict | None:
        """Returns the verdict that an earlier run stored in the model file."""
        return self.metadata.verdict if self.metadata else None

    def across_samples(self) -> dict[Place, list[Site | None]]:
        """Returns the best covered positions, each with what every sample has there."""
        by_sample = [{site.place: site for site in sample.calls.sites} for sample in self.samples]
        coverage: Counter[Place] = Counter()
        for sites in by_sample:
            coverage.update({place: site.coverage for place, site in sites.items()})
        best = sorted(place for place, _ in coverage.most_common(SITES_PER_TABLE))
        return {place: [sites.get(place) for sites in by_sample] for place in best}


@dataclass(frozen=True)
class Results:
    out: Layout
    record: RunRecord
    checks: dict[str, Check]
    levels: LevelsFile | None
    manifest: Manifest | None
    controls: Controls
    comparisons: dict[str, Comparison]
    predictions: tuple[ModelCalls, ...]
    # By model, in a run that scores existing models on labelled samples.
    validations: dict[str, Validation]

    @classmethod
    def load(cls, folder: Path) -> Self:
        out = Layout(folder)
        if not out.record.is_file():
            raise LampreyError(f"{folder}: holds no {out.record.name}; give the outdir of a run")
        record = RunRecord.load(out.record)
        manifest = Manifest.load(Path(out.corpus, MANIFEST_FILE)) if record.comparisons else None
        on_reference = bool(manifest and manifest.spec.anchor == "reference")
        controls, has_dorado = Controls.load(out, record), record.config.get("dorado", False)
        return cls(
            out=out,
            record=record,
            checks={
                sample.name: Check.load(filled(out.check, sample=sample.name))
                for sample in record.samples
            },
            levels=LevelsFile.load(Path(out.levels)) if record.has_levels else None,
            manifest=manifest,
            controls=controls,
            comparisons={
                name: Comparison.load(out, name, controls, on_reference, has_dorado)
                for name in record.comparisons
            },
            predictions=tuple(_predictions(out, record)),
            validations={
                name: load_validation(filled(out.validation, model=name))
                for name in (record.models if record.validates else ())
            },
        )

    @property
    def classes_of(self) -> dict[str, tuple[str, ...]]:
        return {model.name: model.classes for model in self.predictions}

    @property
    def scored_validations(self) -> dict[str, ScoredValidation]:
        found = self.validations.items()
        return {name: scored for name, scored in found if isinstance(scored, ScoredValidation)}

    @cached_property
    def scans(self) -> dict[str, FinishedScan]:
        folders = {name: filled(self.out.scan, comparison=name) for name in self.record.scans}
        return {name: FinishedScan.open(folder.absolute()) for name, folder in folders.items()}

    def warnings(self) -> Iterator[tuple[str, Notice]]:
        """Yields each warning with its source, which is mostly a job, such as `train all cnn`."""
        yield from (("sample sheet", Notice(text, text)) for text in self.record.warnings)
        folder = self.out.warnings
        # Snakemake leaves an empty file for a job that failed or was only touched.
        paths = [path for path in sorted(folder.rglob("[!.]*.json")) if path.stat().st_size]
        for path in paths:
            job = " ".join(map(name_of, path.relative_to(folder).with_suffix("").parts))
            if said := load_own(JobWarnings, path, "delete it, and see that job's log"):
                yield from ((job, notice) for notice in said.warnings)
        # Every run since 0.3.0 begins with checks, which leave such files.
        if folder / "check" not in {path.parent for path in paths}:
            yield from ((source, Notice(text, text)) for source, text in self._stored_warnings())

    def _stored_warnings(self) -> Iterator[tuple[str, str]]:
        """Yields those that the results themselves hold, which have no code."""
        if self.out.logs.is_dir():
            yield "report", f"further warnings may stand in the jobs' logs, in {self.out.logs}"
        for name, comparison in self.comparisons.items():
            texts = *comparison.metrics.warnings, *comparison.calibration.warnings
            yield from ((f"model {name}", text) for text in texts)
        for name, validation in self.validations.items():
            yield from ((f"model {name}", text) for text in validation.warnings)
        for name, scan in self.scans.items():
            yield from ((f"scan {name}", text) for text in scan.record.warnings)
        for name, manifest in ("corpus", self.manifest), ("control sites", self.controls.manifest):
            yield from ((name, text) for text in (manifest.warnings if manifest else ()))
        for name, check in self.checks.items():
            yield from ((f"sample {name}", text) for text in check.warnings or ())
        for called in self.predictions[0].samples if self.predictions else ():
            path = filled(self.out.call_warnings, sample=called.sample)
            lines = path.read_text(encoding="utf-8").splitlines()
            yield from ((f"calls on {called.sample}", line) for line in lines if line)
        # Only summaries of lamprey 0.2 or older count the sites of training reads.
        for model in self.predictions:
            for called in (called for called in model.samples if called.calls.trained_on):
                sites = counted(called.calls.coverage, "site")
                yield (
                    f"calls on {called.sample}",
                    f"model {model.name} trained on {called.calls.trained_on:,} of the {sites} in "
                    f"{called.sample}, so its calls there look better than they would on new reads",
                )


def _predictions(out: Layout, record: RunRecord) -> Iterator[ModelCalls]:
    samples = [sample.name for sample in record.called]
    for name, path in record.models.items() if samples else ():
        most_sites = min(SITES_PER_TABLE, SITES_IN_ALL // (len(samples) * len(record.models)))
        metadata = None if name in record.comparisons else read_metadata(out.root / path)
        classes = metadata.classes if metadata else tuple(record.comparisons[name])
        predictions = [
            SampleSummary(
                sample,
                Fates.load(filled(out.call_fates, sample=sample, model=name)),
                Calls.read(summary_file(out, sample, name), classes, most_sites),
            )
            for sample in samples
        ]
        yield ModelCalls(name, classes, metadata, tuple(predictions))


@dataclass(frozen=True)
class Section:
    """What a feature adds to the report: its part of the page, the opening and the methods."""

    # The name of its template and the id of its <section>, and its name in the page's menu.
    anchor: str
    title: str
    # The template's own variables. It also has `results`, `record` and the macros of `parts`.
    shown: Mapping[str, object] = field(default_factory=dict)
    # For the opening: what was found, the most important first, and what to do next.
    findings: Sequence[str] = ()
    next_steps: Sequence[str] = ()
    # By the name of each table that it shows: the number of rows of each status, `ok` included.
    statuses: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # Sentences for a paper, in the past tense, with this run's settings.
    methods: str = ""
