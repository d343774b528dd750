"""What train, select and calibrate record."""

from typing import ClassVar, Literal

from lamprey.corpus.manifest import Origin
from lamprey.settings.base import Settings, added
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.classes import Classes
from lamprey.settings.document import Document
from lamprey.settings.purity import Purities, SamplePurity
from lamprey.settings.training import SizedArm
from lamprey.settings.view import View
from lamprey.stats.error_rates import ErrorRates

CONFIG_FILE = "config.json"
HISTORY_FILE = "history.json"
WEIGHTS_FILE = "weights.safetensors"
LOGITS_FILE = "logits.onnx"
SCORES_FILE = "scores.safetensors"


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


class Candidate(Settings):
    name: str
    # Relative to the selection file.
    folder: str
    # Of its validation logits, so that an arm trained again is noticed.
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
    # Of the impure samples among the validation rows.
    purities: dict[str, SamplePurity] = added({})
