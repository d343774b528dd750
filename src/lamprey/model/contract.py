"""What a model file says about itself: enough to cut its chunks and read its output."""

from typing import ClassVar, Literal

from lamprey.corpus.manifest import Origin
from lamprey.model.comparisons import Classes
from lamprey.model.metrics import Scores
from lamprey.settings.base import Settings
from lamprey.settings.calls import Tagging
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.view import Encoding, InputKind, View
from lamprey.storage import Document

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


class Contract(Document):
    FORMAT: ClassVar[str] = "lamprey model"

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
