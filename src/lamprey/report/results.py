"""Loads what a run's record names. Other folders may be left from an earlier config."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.errors import LampreyError
from lamprey.facts import counted
from lamprey.model.contract import Contract
from lamprey.model.metrics import Metrics
from lamprey.model.records import HISTORY_FILE, Calibration, History, Selection
from lamprey.model.runtime import read_contract
from lamprey.pipeline.names import folder_name
from lamprey.pipeline.record import RECORD_FILE, RunRecord
from lamprey.reads.check import Check
from lamprey.reads.fates import Fates
from lamprey.reads.level_tables import SettledLevels
from lamprey.report.predictions import Calls, Place, Site
from lamprey.report.verdict import Verdict, judge

# Of positions shown: for one sample and model, and on the whole page.
SITES_PER_TABLE, SITES_IN_ALL = 60, 2_000


@dataclass(frozen=True)
class Comparison:
    name: str
    folder: Path
    selection: Selection
    calibration: Calibration
    metrics: Metrics
    control: Metrics | None
    verdict: Verdict

    @classmethod
    def load(cls, results: Path, name: str, controlled: bool, on_reference: bool) -> Self:
        place = Path("models", folder_name(name))
        folder = results / place
        metrics = Metrics.load(folder / "metrics.json")
        control = Metrics.load(results / "control" / place / "metrics.json") if controlled else None
        selection = Selection.load(folder / "selection.json")
        calibration = Calibration.load(folder / "calibration.json")
        verdict = judge(metrics, control, on_reference)
        return cls(name, folder, selection, calibration, metrics, control, verdict)

    def histories(self, most: int) -> dict[str, History]:
        """Of the arms in the model, and then of the best of the others."""
        arms = sorted(self.selection.candidates, key=lambda arm: (-arm.weight, arm.val_log_loss))
        return {a.name: History.load(self.folder / a.folder / HISTORY_FILE) for a in arms[:most]}


@dataclass(frozen=True)
class Prediction:
    sample: str
    fates: Fates
    calls: Calls


@dataclass(frozen=True)
class ModelCalls:
    name: str
    classes: tuple[str, ...]
    # Of a model that this run did not train.
    contract: Contract | None
    samples: tuple[Prediction, ...]

    def across_samples(self) -> dict[Place, list[Site | None]]:
        """The best covered positions, each with what every sample has there."""
        by_sample = [{site.place: site for site in own.calls.sites} for own in self.samples]
        coverage: Counter[Place] = Counter()
        for sites in by_sample:
            coverage.update({place: site.coverage for place, site in sites.items()})
        best = sorted(place for place, _ in coverage.most_common(SITES_PER_TABLE))
        return {place: [sites.get(place) for sites in by_sample] for place in best}


@dataclass(frozen=True)
class Results:
    folder: Path
    record: RunRecord
    checks: dict[str, Check]
    levels: SettledLevels | None
    manifest: Manifest | None
    control_manifest: Manifest | None
    comparisons: dict[str, Comparison]
    predictions: tuple[ModelCalls, ...]

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / RECORD_FILE).is_file():
            raise LampreyError(f"{folder}: holds no {RECORD_FILE}; give the outdir of a run")
        record = RunRecord.load(folder / RECORD_FILE)
        controlled = bool(record.comparisons) and record.control_sites is not None
        manifest = Manifest.load(folder / "corpus" / MANIFEST_FILE) if record.comparisons else None
        on_reference = bool(manifest and manifest.spec.anchor == "reference")
        control = Manifest.load(folder / "control/corpus" / MANIFEST_FILE) if controlled else None
        return cls(
            folder=folder,
            record=record,
            checks={
                sample.name: Check.load(folder / "checks" / f"{folder_name(sample.name)}.json")
                for sample in record.samples
            },
            levels=SettledLevels.load(folder / "levels.json") if record.has_levels else None,
            manifest=manifest,
            control_manifest=control,
            comparisons={
                name: Comparison.load(folder, name, controlled, on_reference)
                for name in record.comparisons
            },
            predictions=tuple(_predictions(folder, record)),
        )

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Each with its source. Those about the models come first."""
        for name, own in self.comparisons.items():
            texts = *own.metrics.warnings, *own.calibration.warnings
            yield from ((f"model {name}", text) for text in texts)
        said = self.manifest.warnings if self.manifest else ()
        yield from (("corpus", text) for text in said)
        if self.control_manifest:
            further = (text for text in self.control_manifest.warnings if text not in said)
            yield from (("control sites", text) for text in further)
        for name, check in self.checks.items():
            yield from ((f"sample {name}", text) for text in check.warnings)
        yield from self._prediction_warnings()

    def _prediction_warnings(self) -> Iterator[tuple[str, str]]:
        for own in self.predictions[0].samples if self.predictions else ():
            path = _calls_folder(self.folder, own.sample) / "warnings.txt"
            lines = path.read_text(encoding="utf-8").splitlines()
            yield from ((f"calls on {own.sample}", line) for line in lines if line)
        for model in self.predictions:
            for own in (own for own in model.samples if own.calls.trained_on):
                sites = counted(own.calls.coverage, "site")
                yield (
                    f"calls on {own.sample}",
                    f"model {model.name} trained on {own.calls.trained_on:,} of the {sites} in "
                    f"{own.sample}, so its calls there look better than they would on new reads",
                )


def _calls_folder(results: Path, sample: str) -> Path:
    return results / "predictions" / folder_name(sample)


def _predictions(results: Path, record: RunRecord) -> Iterator[ModelCalls]:
    samples = [sample.name for sample in record.samples if sample.predicted]
    for name, path in record.models.items() if samples else ():
        most_sites = min(SITES_PER_TABLE, SITES_IN_ALL // (len(samples) * len(record.models)))
        contract = None if name in record.comparisons else read_contract(results / path)
        classes = contract.classes if contract else tuple(record.comparisons[name])
        stems = {sample: _calls_folder(results, sample) / folder_name(name) for sample in samples}
        predictions = [
            Prediction(
                sample,
                Fates.load(Path(f"{stem}.fates.json")),
                Calls.read(Path(f"{stem}.summary.tsv"), classes, most_sites),
            )
            for sample, stem in stems.items()
        ]
        yield ModelCalls(name, classes, contract, tuple(predictions))
