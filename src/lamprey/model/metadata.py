"""A model file's metadata: all that is needed to cut its chunks and read its output."""

from typing import ClassVar, Literal

from lamprey.corpus.baseline import Baseline
from lamprey.corpus.manifest import Origin
from lamprey.model.error_rates import ErrorRates, UnchargedClass
from lamprey.model.status import Status
from lamprey.model.trained_on import Familiar, Seen, SeenReads
from lamprey.model.verdict import Verdict
from lamprey.settings.base import Settings, added
from lamprey.settings.calls import Tagging
from lamprey.settings.chunks import CHANNELS, ChunkSpec
from lamprey.settings.classes import Classes
from lamprey.settings.document import Document
from lamprey.settings.view import Encoding, InputKind, View
from lamprey.stats.scoring import Scores

METADATA_KEY = "lamprey"
OUTPUT = "probabilities"


class Input(Settings):
    name: str
    kind: InputKind
    # Without the batch dimension, which comes first.
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"]
    encoding: Encoding | None = None
    channels: tuple[str, ...]


class Member(Settings):
    """One arm in the model. Its inputs are cut from the chunk by its view."""

    arm: str
    model: str
    weight: float
    view: View
    inputs: tuple[Input, ...]


class Recalibration(Settings):
    """The reads that a model's probabilities, thresholds and error rates were fitted to anew."""

    samples: tuple[str, ...]
    reads: SeenReads
    # Says which chemistries differed, if the reads were of another than the training reads.
    across_chemistries: str = ""


class ModelMetadata(Document):
    FORMAT: ClassVar[str] = "lamprey model"
    VERSION: ClassVar[int] = 2
    REFUSES_UNKNOWN_KEYS: ClassVar[bool] = True

    name: str
    made_by: str
    # The columns of the output.
    classes: tuple[str, ...]
    labels: Classes
    output: str = OUTPUT
    members: tuple[Member, ...]
    spec: ChunkSpec
    # Empty for a model that was trained on listed sites alone.
    motifs: tuple[tuple[str, int], ...]
    # Whether training sites came from a BED file or per-read anchors, with or without motifs.
    listed_sites: bool = False
    origin: Origin
    prior: tuple[float, ...]
    thresholds: tuple[float, ...]
    tagging: Tagging
    test_metrics: Scores
    corpus_digest: str
    # What corrects fractions. None in older models, and in those no better than chance.
    error_rates: ErrorRates | None = added(None)
    # What the thresholds were placed for.
    target_precision: float | None = added(None)
    target_fpr: float | None = added(None)
    # Older models record neither what their training chunks were like nor their reads.
    familiar: Familiar | None = added(None)
    seen_reads: SeenReads | None = added(None)
    recalibration: Recalibration | None = added(None)
    # The further reads of the model that this one's training started from.
    earlier_reads: SeenReads | None = added(None)
    # The class of another model that holds all this one's labels, as MODEL:CLASS.
    part_of: str = added("")
    verdict: Verdict | None = added(None)
    seen: Seen | None = added(None)
    # The checksum of the file that `lamprey verdict` copied this one from. Both call alike.
    exported_sha256: str = added("")
    # Each tRNA's own signal. It is taken off a chunk's features before the graph sees them.
    baseline: Baseline | None = added(None)
    uncharged: UnchargedClass | None = added(None)

    def version_needed(self) -> int:
        """Version 2 added level tables of terms, refined channels and the channels of bases."""
        has_terms = self.spec.levels is not None and bool(self.spec.levels.terms)
        channels = [CHANNELS[name] for name in self.spec.channels]
        is_new = has_terms or any(c.is_refined or c.source == "sequence" for c in channels)
        return 2 if is_new else 1


def model_status(metadata: ModelMetadata, crossing: str | None = None) -> Status:
    """Returns the status that applies to all of a model's estimates.

    `crossing` is the note of `judge_chemistry` on the reads to be called, if they are known.
    """
    verdict, recalibration = metadata.verdict, metadata.recalibration
    if verdict and verdict.word == "confounded":
        return "confounded"
    if verdict and verdict.odd_samples:
        return "mislabelled"
    if verdict and verdict.word == "none":
        return "chance"
    measured_on = recalibration.across_chemistries if recalibration else ""
    if crossing not in (None, *measured_on.split("; ")):
        return "chemistry"
    return "ok" if metadata.error_rates else "uncalibrated"
