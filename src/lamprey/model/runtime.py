"""Runs a model file on chunks. Evaluate, export and predict all go through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime

from lamprey.common.arrays import Array, blocks
from lamprey.common.checksum import require_intact
from lamprey.corpus.baseline import UNKNOWN, ModelChunks
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.model_inputs import model_inputs
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.metadata import METADATA_KEY, Member, ModelMetadata
from lamprey.settings.calls import Tagging
from lamprey.settings.chunks import ChunkSpec

NO_CALL = -1
# Small enough for a network's activations to stay in cache.
BATCH = 256
# Batches are filled to whole vectors. In a part of one, sums are rounded in another order.
LANES = 16

HIGHEST_CL = 255


class Session:
    """An ONNX graph with one output."""

    def __init__(self, graph: bytes, threads: int, source: object) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 4
        # Idle threads would spin on the cores that the extractor needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:
            # onnxruntime's errors share no other base class.
            cause = str(error).rsplit(" : ", 1)[-1].strip()
            raise LampreyError(f"{source}: not an ONNX model ({cause}); check the path") from None

    def __call__(self, feeds: Mapping[str, Array]) -> Array:
        return self._session.run(None, feeds)[0]


@dataclass(frozen=True, eq=False)
class Classifier:
    """A graph, and how its inputs are cut from chunks."""

    session: Session
    spec: ChunkSpec
    members: tuple[Member, ...]
    class_count: int

    def outputs(self, chunks: Chunks, batch: int = BATCH) -> Array:
        outputs = np.empty((len(chunks), self.class_count), np.float32)
        for start in range(0, len(chunks), batch):
            rows = slice(start, start + batch)
            outputs[rows] = self._run_filled(chunks.take(rows))
        if not np.isfinite(outputs).all():
            raise LampreyError("the model's output is not finite; check the chunks' normalisation")
        return outputs

    def _run_filled(self, chunks: Chunks) -> Array:
        """Repeats chunks to fill whole vectors, and returns the outputs of those given."""
        count, feeds = len(chunks), self.feeds(chunks)
        if lacking := -count % LANES:
            rows = np.arange(count + lacking) % count
            feeds = {name: array[rows] for name, array in feeds.items()}
        return self.session(feeds)[:count]

    def feeds(self, chunks: Chunks) -> dict[str, Array]:
        feeds: dict[str, Array] = {}
        views = {member.view for member in self.members}
        inputs = {view: model_inputs(chunks, self.spec, view) for view in views}
        for member in self.members:
            feeds |= {tensor.name: inputs[member.view][tensor.kind] for tensor in member.inputs}
        return feeds


@dataclass(frozen=True, eq=False)
class ModelFile:
    metadata: ModelMetadata
    classifier: Classifier

    @classmethod
    def open(cls, path: Path, threads: int = 1) -> Self:
        if path.is_dir():
            raise LampreyError(f"{path}: is a folder; give the model.onnx in it")
        if not path.is_file():
            raise LampreyError(f"{path}: no such file; give the path of a model.onnx")
        data = path.read_bytes()
        require_intact(data, path, "copy it again, or export it again")
        session = Session(data, threads, path)
        if METADATA_KEY not in session.metadata:
            raise LampreyError(f"{path}: has no lamprey metadata; give the model.onnx of a run")
        metadata = ModelMetadata.from_json(session.metadata[METADATA_KEY], path)
        classifier = Classifier(session, metadata.spec, metadata.members, len(metadata.classes))
        return cls(metadata, classifier)

    def probabilities(self, chunks: Chunks) -> Array:
        if self.metadata.baseline:
            raise LampreyError("the model takes off each tRNA's own signal, so it needs a corpus")
        return self.classifier.outputs(chunks)

    def probabilities_in(self, corpus: TensorCorpus, rows: Array) -> Array:
        """A chunk of a tRNA that the model has no baseline of gets NaN."""
        source = ModelChunks(corpus, self.metadata.baseline)
        found = np.empty((len(rows), self.classifier.class_count), np.float32)
        for places in blocks(np.arange(len(rows)), 16 * BATCH):
            found[places] = self.classifier.outputs(source.take(rows[places]))
        if source.baseline:
            found[source.places[rows] == UNKNOWN] = np.nan
        return found


def read_metadata(path: Path) -> ModelMetadata:
    return ModelFile.open(path).metadata


def calls(probabilities: Array, thresholds: tuple[float, ...]) -> Array:
    """Returns the likeliest class where it reaches its threshold, and else `NO_CALL`."""
    likeliest = probabilities.argmax(axis=1)
    is_called = probabilities.max(axis=1) >= np.array(thresholds)[likeliest]
    return np.where(is_called, likeliest, NO_CALL).astype(np.int16)


def charged_probabilities(probabilities: Array, classes: Sequence[str], tagging: Tagging) -> Array:
    """Returns each row's sum over all classes but the uncharged one."""
    total = np.zeros(len(probabilities), np.float32)
    for name, column in zip(classes, probabilities.T, strict=True):
        if name != tagging.uncharged_class:
            total += column
    return total


def cl_values(charged: Array) -> Array:
    """Returns the probabilities of being charged as values of the BAM's cl tag."""
    return np.floor(HIGHEST_CL * charged.astype(np.float64) + 0.5).astype(np.uint8)
