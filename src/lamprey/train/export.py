"""The `export` stage: writes the model file with its verdict, once it has been checked."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
import onnx
from pydantic import Field, model_validator

from lamprey.arms.graph import calibrated_graph, graph_digest, model_bytes, verify, verify_arm
from lamprey.arms.trained import (
    MOST_SEEN_KEYS,
    Calibration,
    SelectedArms,
    SelectionFiles,
    load_seen_keys,
)
from lamprey.common.arrays import Array
from lamprey.common.messages import log
from lamprey.common.outputs import refuse_overwrite, whole_file
from lamprey.control.scores import VerdictInputs
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.split import TRAIN, VAL
from lamprey.dorado.export import DoradoFolder
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import Metrics
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import ModelFile, read_metadata
from lamprey.model.trained_on import Seen, SeenReads, describe_training
from lamprey.model.verdict import Verdict
from lamprey.settings.base import UserPath
from lamprey.settings.calls import Tagging
from lamprey.settings.flags import Command
from lamprey.stats.scoring import Scores
from lamprey.version import VERSION

PROBABILITY_TOLERANCE = 1e-4


class ExportCommand(Command):
    """
    lamprey export --selection selection.json --calibration calibration.json \\
        --metrics metrics.json --corpus corpus --control control --out model.onnx
    """

    selected: SelectionFiles
    calibration: UserPath = Field(description="The output of `lamprey calibrate`.")
    evidence: VerdictInputs
    tagging: Tagging
    part_of: str = Field(
        "", description="MODEL:CLASS that holds all its labels. Alone, it then gives no estimate."
    )
    out: UserPath = Field(
        description="The ONNX file to write. Its metadata goes beside it as JSON."
    )
    out_verdict: UserPath | None = Field(None, description="Also write its verdict, as JSON.")
    out_dorado: UserPath | None = Field(
        None, description="Also write this model folder for Dorado, from an arm of --model dorado."
    )

    def run(self) -> None:
        evidence, out = self.evidence, self.out
        inputs = [self.selected.selection, self.calibration, evidence.metrics, evidence.control]
        refuse_overwrite([out, out.with_suffix(".json"), self.out_verdict, self.out_dorado], inputs)
        calibration, selected = Calibration.load(self.calibration), self.selected.open()
        metrics, verdict = evidence.judge(selected.comparison.corpus.spec)
        metadata = model_metadata(selected, calibration, metrics, self.tagging)
        metadata = metadata.model_copy(update={"verdict": verdict, "part_of": self.part_of})
        # A model that Dorado cannot run is refused before anything is written.
        codes = self.tagging.mod_codes
        dorado = DoradoFolder.of(selected, calibration, codes) if self.out_dorado else None
        export(selected, calibration, metrics, metadata, out)
        if dorado and self.out_dorado:
            dorado.save(self.out_dorado, verdict)
        if self.out_verdict:
            verdict.as_file(metrics.comparison).save(self.out_verdict)
        log.info("wrote %s; it agrees with the trained model on real chunks", self.out)


def export(
    selected: SelectedArms,
    calibration: Calibration,
    metrics: Metrics,
    metadata: ModelMetadata,
    out: Path,
) -> None:
    """Writes the model file, once it has been opened and checked against the trained arms."""
    corpus, rows = selected.comparison.corpus, selected.comparison.rows(VAL)
    graph = calibrated_graph(selected, calibration)
    for arm, _ in selected.members:
        verify_arm(arm, corpus, rows)
    with _model_file(graph, metrics, metadata, out) as partial:
        model, wanted = ModelFile.open(partial), calibration.probabilities(selected.fitted_logits())
        chunks = ModelChunks(corpus, model.metadata.baseline)
        verify(model.classifier, chunks, rows, wanted, PROBABILITY_TOLERANCE, "the exported model")


class VerdictCommand(Command):
    """
    lamprey verdict --metrics metrics.json --corpus corpus --control control \\
        --model exported.onnx --out verdict.json --out-model model.onnx
    """

    evidence: VerdictInputs
    corpus: UserPath = Field(description="The corpus that the model was trained on.")
    model: UserPath | None = Field(None, description="The output of `lamprey export`.")
    out: UserPath = Field(description="The JSON file to write.")
    out_model: UserPath | None = Field(
        None, description="A copy of that model to write, which states this verdict."
    )

    @model_validator(mode="after")
    def _copies_a_model(self) -> Self:
        if bool(self.model) != bool(self.out_model):
            raise ValueError("give --model and --out-model together")
        return self

    def run(self) -> None:
        evidence, copy = self.evidence, self.out_model
        outputs = [self.out, copy, copy and copy.with_suffix(".json")]
        refuse_overwrite(outputs, [evidence.metrics, evidence.control, self.model])
        metrics, verdict = evidence.judge(Manifest.load(self.corpus / MANIFEST_FILE).spec)
        if self.model and copy:
            copy_with_verdict(self.model, metrics, verdict, copy)
        verdict.as_file(metrics.comparison).save(self.out)
        log.info("%s", "\n".join([f"{verdict.word}: {verdict.headline}", *verdict.reasons]))


def copy_with_verdict(model: Path, metrics: Metrics, verdict: Verdict, out: Path) -> None:
    """Writes a copy of a model that states this verdict, and gives the same calls."""
    metadata, data = read_metadata(model), model.read_bytes()
    source = metadata.exported_sha256 or hashlib.sha256(data).hexdigest()
    metadata = metadata.model_copy(update={"verdict": verdict, "exported_sha256": source})
    with _model_file(onnx.load_from_string(data), metrics, metadata, out) as partial:
        ModelFile.open(partial)


@contextmanager
def _model_file(
    graph: onnx.ModelProto, metrics: Metrics, metadata: ModelMetadata, out: Path
) -> Iterator[Path]:
    """Yields the model's file to be checked. It then appears, with its metadata beside it."""
    if graph_digest(graph) != metrics.graph_digest:
        raise LampreyError(f"{out}: the metrics are of another model; evaluate again")
    with whole_file(out) as partial:
        partial.write_bytes(model_bytes(graph, metadata))
        yield partial
        metadata.save(out.with_suffix(".json"))


def model_metadata(
    selected: SelectedArms, calibration: Calibration, metrics: Metrics, tagging: Tagging
) -> ModelMetadata:
    config = selected.arms[0].config
    for name in (*tagging.mod_codes, tagging.uncharged_class):
        if name is not None and name not in config.classes:
            classes = ", ".join(config.classes)
            raise LampreyError(f"tagging names {name}, which is no class; choose from {classes}")
    comparison, views = selected.comparison, [arm.config.view for arm, _ in selected.members]
    # Validation rows choose the epoch and the arms, and fit the calibration.
    seen = np.union1d(comparison.rows(TRAIN), comparison.rows(VAL))
    seen_keys = comparison.table.numbers("parent_key")[seen]
    return ModelMetadata(
        name=metrics.comparison,
        made_by=f"lamprey {VERSION}",
        classes=tuple(config.classes),
        labels=config.classes,
        members=[arm.member(weight) for arm, weight in selected.members],
        spec=config.spec,
        motifs=config.motifs,
        listed_sites=config.listed_sites,
        origin=config.origin,
        prior=calibration.prior,
        thresholds=calibration.thresholds,
        tagging=tagging,
        test_metrics=Scores(**{name: getattr(metrics, name) for name in Scores.model_fields}),
        corpus_digest=config.corpus_digest,
        error_rates=calibration.error_rates,
        seen=Seen.of(comparison),
        target_precision=calibration.target_precision,
        target_fpr=calibration.target_fpr,
        familiar=describe_training(comparison, seen, views),
        seen_reads=SeenReads.of(seen_keys),
        earlier_reads=_earlier_reads(selected, seen_keys),
        baseline=config.baseline,
        uncharged=calibration.uncharged,
    )


def _earlier_reads(selected: SelectedArms, own_keys: Array) -> SeenReads | None:
    """Returns the further reads that the selected arms inherited through `start_from`."""
    started = [arm.folder for arm, _ in selected.members if arm.config.arm.network.start_from]
    stored = [load_seen_keys(folder) for folder in started]
    if not stored or not len(keys := np.setdiff1d(np.concatenate(stored), own_keys)):
        return None
    record, is_cut_off = SeenReads.of(keys), max(map(len, stored)) == MOST_SEEN_KEYS
    return record.model_copy(update={"count": record.count + is_cut_off})
