"""What train, select and calibrate record, and trained arms as later stages read them."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lamprey.common.arrays import Array, softmax
from lamprey.corpus.baseline import Baseline, ModelChunks
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.manifest import Origin
from lamprey.corpus.model_inputs import KMER, input_shapes
from lamprey.corpus.store import TensorCorpus, choose_encoding
from lamprey.corpus.trnas import comparison_rows
from lamprey.errors import LampreyError
from lamprey.evaluate.purity import LabelledRows
from lamprey.model.error_rates import ErrorRates, UnchargedClass
from lamprey.model.metadata import Input, Member
from lamprey.settings.base import Settings, UserPath, added
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.classes import Classes, Purities, SamplePurity
from lamprey.settings.document import Document
from lamprey.settings.training import SizedArm
from lamprey.settings.view import InputKind, View

CONFIG_FILE = "config.json"
HISTORY_FILE = "history.json"
WEIGHTS_FILE = "weights.safetensors"
LOGITS_FILE = "logits.onnx"
SCORES_FILE = "scores.safetensors"

# An arm stores the lowest keys of its reads. They are hashes, so any overlap that matters shows.
MOST_SEEN_KEYS = 8192


class ArmConfig(Document):
    """All that it takes to rebuild a trained arm and feed it."""

    FORMAT: ClassVar[str] = "lamprey arm"

    arm: SizedArm
    view: View
    classes: Classes
    seed: int
    spec: ChunkSpec
    motifs: tuple[tuple[str, int], ...]
    listed_sites: bool
    origin: Origin
    corpus_digest: str
    training_chunks: tuple[int, ...]
    purity: Purities = added({})
    baseline: Baseline | None = added(None)

    @property
    def class_purity(self) -> Purities:
        """Returns `purity`, or nothing if mislabelled reads are uncharged, and so of no class."""
        labels = {label for its in self.classes.values() for label in its}
        return {} if self.baseline and self.baseline.label not in labels else self.purity

    def comparison(self, corpus: TensorCorpus) -> ComparisonRows:
        return comparison_rows(corpus, self.classes, self.baseline.label if self.baseline else "")


class Epoch(Settings):
    """One pass of a network, or some rounds of boosting."""

    epoch: int
    train_loss: float
    val_log_loss: float
    val_auroc: float
    val_balanced_accuracy: float


class History(Document):
    FORMAT: ClassVar[str] = "lamprey training history"

    epochs: tuple[Epoch, ...]
    kept_epoch: int
    device: str
    resumed: bool = False
    # Why a default arm was not trained. Its folder then holds nothing else.
    passed_over: str = added("")


class Candidate(Settings):
    name: str
    # Relative to the selection file.
    folder: str
    # The digest of its validation logits, which shows if the arm was trained again.
    digest: str = ""
    model: str
    val_auroc: float
    val_log_loss: float
    # Its logits' weight in the model; 0 for an arm that is left out.
    weight: float


class Selection(Document):
    FORMAT: ClassVar[str] = "lamprey selection"

    candidates: tuple[Candidate, ...]
    val_reads: int
    reason: str
    # Whether the arms are those that another selection chose.
    follows_another: bool = added(False)
    # The default arms that were not trained, each with the reason.
    passed_over: dict[str, str] = added({})

    @property
    def digest(self) -> str:
        return " ".join(f"{arm.digest}*{arm.weight:.6g}" for arm in self.candidates if arm.weight)


class Calibration(Document):
    """Probabilities are softmax(logits / temperature + bias). Lists are in class order."""

    FORMAT: ClassVar[str] = "lamprey calibration"

    method: Literal["platt", "temperature"]
    temperature: float
    bias: tuple[float, ...]
    prior: tuple[float, ...]
    # The likeliest class is called when it reaches its threshold; above 1, it never is.
    thresholds: tuple[float, ...]
    target_precision: float | None = None
    target_fpr: float | None = None
    warnings: tuple[str, ...] = ()
    selection_digest: str = ""
    error_rates: ErrorRates | None = added(None)
    # The purities of the impure samples among the validation rows.
    purities: dict[str, SamplePurity] = added({})
    uncharged: UnchargedClass | None = added(None)

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits / self.temperature + np.array(self.bias))


def load_arrays(path: Path) -> dict[str, Array]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise LampreyError(f"{path}: damaged ({error}); train that arm again") from None


def load_seen_keys(folder: Path) -> Array:
    return load_arrays(folder / SCORES_FILE)["seen_reads"]


@dataclass(frozen=True, eq=False)
class TrainedArm:
    folder: Path
    config: ArmConfig
    val_logits: Array
    """The validation rows' logits, from the library that trained the arm."""
    fitted_logits: Array
    """What the arm's graph gives those rows. It differs under cross-validation."""
    uncharged_logits: Array | None = None
    """With baselines, the out-of-fold logits of the comparison's `scored_uncharged`."""

    @classmethod
    def open(cls, folder: Path, corpus: TensorCorpus) -> Self:
        """Opens an arm, and refuses any corpus but the one that it was trained on.

        Only the arm's own corpus will do: another split would put training reads in the test.
        """
        config = ArmConfig.load(folder / CONFIG_FILE)
        if encoding := config.view.seq_encoding:
            choose_encoding(corpus.mapped_count, len(corpus), encoding, False, corpus)
        if config.corpus_digest != corpus.digest:
            raise LampreyError(
                f"{folder}: trained on other chunks or another split than {corpus} has; give the "
                "corpus that it was trained on, or train again"
            )
        scores = load_arrays(folder / SCORES_FILE)
        fitted = scores.get("fitted_logits", scores["val_logits"])
        return cls(folder, config, scores["val_logits"], fitted, scores.get("uncharged_logits"))

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.folder)).name  # noqa: PTH100 (a link keeps its own name)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.val_logits.data).hexdigest()[:16]

    def member(self, weight: float) -> Member:
        view = self.config.view
        inputs = tuple(map(self._input, view.inputs))
        model = self.config.arm.model
        return Member(arm=self.name, model=model, weight=weight, view=view, inputs=inputs)

    def _input(self, kind: InputKind) -> Input:
        spec, view = self.config.spec, self.config.view
        encoding = view.seq_encoding if kind == "sequence" else None
        channels = {
            "signal": ("signal", "residual")[: spec.signal_shape[0]],
            "signal_kmer": tuple(f"{at - KMER // 2:+d}" for at in range(KMER)),
            "base_onehot": tuple("ACGT"),
            "features": view.feature_names,
        }
        return Input(
            name=f"{self.name}.{kind}",
            kind=kind,
            shape=input_shapes(spec, view)[kind],
            dtype="uint8" if encoding == "signal_kmer" else "float32",
            encoding=encoding,
            channels=channels[encoding or kind],
        )


def open_arms(folders: Sequence[Path], corpus: TensorCorpus) -> list[TrainedArm]:
    """Opens arms, and refuses any that are not of one comparison."""
    arms = [TrainedArm.open(folder, corpus) for folder in folders]
    for arm in arms:
        if list(arm.config.classes.items()) != list(arms[0].config.classes.items()):
            raise LampreyError(
                f"{arms[0].folder} and {arm.folder} have other classes; give arms of one comparison"
            )
        if arm.config.purity != arms[0].config.purity:
            raise LampreyError(
                f"{arms[0].folder} and {arm.folder} were trained with other purities; train again"
            )
        if arm.config.baseline != arms[0].config.baseline:
            raise LampreyError(
                f"{arms[0].folder} and {arm.folder} have other baselines of tRNAs; train both again"
            )
        if sum(other.name == arm.name for other in arms) > 1:
            raise LampreyError(f"{arm.folder}: two arms are named {arm.name}; rename a folder")
    return arms


@dataclass(frozen=True, eq=False)
class SelectedArms:
    """A selection with its arms, and their comparison."""

    selection: Selection
    arms: list[TrainedArm]
    comparison: ComparisonRows

    @classmethod
    def open(cls, path: Path, corpus: TensorCorpus) -> Self:
        selection = Selection.load(path)
        arms = open_arms([path.parent / each.folder for each in selection.candidates], corpus)
        for arm, candidate in zip(arms, selection.candidates, strict=True):
            if arm.digest != candidate.digest:
                raise LampreyError(
                    f"{arm.folder}: trained again since {path} was made; select again"
                )
        return cls(selection, arms, arms[0].config.comparison(corpus))

    @property
    def members(self) -> list[tuple[TrainedArm, float]]:
        """Returns the arms that are part of the model, each with its weight."""
        pairs = zip(self.arms, self.selection.candidates, strict=True)
        return [(arm, candidate.weight) for arm, candidate in pairs if candidate.weight]

    def labelled(self, rows: Array) -> LabelledRows:
        """Returns the rows with their samples' stated purities.

        With baselines none is estimated, as a class's scores on other tRNAs would look impure.
        """
        config = self.arms[0].config
        samples = self.comparison.table.codes("sample")[1] if config.baseline else ()
        return LabelledRows(
            self.comparison, rows, {**dict.fromkeys(samples, 1.0), **config.class_purity}
        )

    @cached_property
    def chunks(self) -> ModelChunks:
        return ModelChunks(self.comparison.corpus, self.arms[0].config.baseline)

    def val_logits(self) -> Array:
        return self._weighted_sum(lambda arm: arm.val_logits)

    def fitted_logits(self) -> Array:
        return self._weighted_sum(lambda arm: arm.fitted_logits)

    def uncharged_logits(self) -> Array:
        return self._weighted_sum(lambda arm: arm.uncharged_logits)

    def _weighted_sum(self, logits_of: Callable[[TrainedArm], Array | None]) -> Array:
        return np.sum([w * np.array(logits_of(arm), float) for arm, w in self.members], axis=0)


class SelectionFiles(Settings):
    selection: UserPath = Field(description="The output of `lamprey select`.")
    corpus: UserPath = Field(description="The corpus that the arms were trained on.")

    def open(self) -> SelectedArms:
        return SelectedArms.open(self.selection, TensorCorpus.open(self.corpus))
