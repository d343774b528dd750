"""Model files whose probabilities a test can work out itself, and readers of predict's outputs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pysam
from onnx import TensorProto, helper, numpy_helper

from lamprey import TensorCorpus
from lamprey.corpus.model_inputs import resolve_view
from lamprey.model.metadata import METADATA_KEY, OUTPUT, Input, Member, ModelMetadata
from lamprey.settings.calls import Tagging
from lamprey.settings.view import ViewSettings
from lamprey.stats.scoring import Scores
from support import simulated
from support.commands import lamprey

SITE = ["read_id", "reference", "position", "strand"]


@dataclass(frozen=True)
class LinearModel:
    """A softmax of random weights on the features, so that its probabilities vary widely."""

    path: Path
    classes: tuple
    weights: np.ndarray
    bias: np.ndarray

    def expected(self, corpus):
        """The sites of a corpus folder, with the probabilities that this model must give them."""
        opened = TensorCorpus.open(corpus)
        powers = np.exp(_flat_features(opened) @ self.weights + self.bias)
        table = opened.table.to_pandas()[SITE].astype({"reference": str, "strand": str})
        table[[f"p_{name}" for name in self.classes]] = powers / powers.sum(axis=1, keepdims=True)
        return table


def linear_model(path, corpus, classes=("no", "yes"), seed=0, **changes):
    """Writes a model for chunks like the corpus's. `changes` are fields of its metadata."""
    opened = TensorCorpus.open(corpus)
    features = _flat_features(opened)
    weights = np.random.default_rng(seed).normal(size=(features.shape[1], len(classes)))
    weights /= (features.std(axis=0)[:, None] + 0.5) * np.sqrt(len(weights))
    weights = weights.astype(np.float32)
    bias = (-features.mean(axis=0) @ weights).astype(np.float32)
    shape = opened.spec.feature_shape
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["features"], ["flat"]),
            helper.make_node("Gemm", ["flat", "weights", "bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], [OUTPUT]),
        ],
        "linear",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", len(classes)])],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(bias, "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    metadata = ModelMetadata(**_contract_fields(path.stem, opened, classes) | changes)
    helper.set_model_props(model, {METADATA_KEY: metadata.to_json()})
    onnx.save(model, path)
    return LinearModel(path, classes, weights, bias)


def _flat_features(corpus):
    return corpus.chunks.features.reshape(len(corpus), -1).astype(np.float64)


def _contract_fields(name, corpus, classes):
    spec, view = corpus.spec, resolve_view(ViewSettings(), ["features"], corpus)
    features = Input(
        name="features",
        kind="features",
        shape=spec.feature_shape,
        dtype="float32",
        channels=spec.channels,
    )
    return {
        "name": name,
        "made_by": "a test",
        "classes": classes,
        "labels": {label: (label,) for label in classes},
        "members": (Member(arm="linear", model="linear", weight=1, view=view, inputs=(features,)),),
        "spec": spec,
        "motifs": corpus.manifest.motifs,
        "origin": corpus.manifest.origin,
        "prior": (1 / len(classes),) * len(classes),
        "thresholds": (0.0,) * len(classes),
        "tagging": Tagging(),
        "test_metrics": Scores(**dict.fromkeys(Scores.model_fields, 0.5)),
        "corpus_digest": corpus.digest,
    }


def mixed(bam=None):
    """The flags that name the simulated sample without a label, or its signal and another BAM."""
    folder = simulated.experiment()
    return "--pod5", folder / "mixed.pod5", "--bam", bam or folder / "mixed.bam"


def predict(*words):
    lamprey("predict", "--threads", 1, *words)


def read_table(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    table = pd.read_csv(path, sep="\t", keep_default_na=False, na_values={"position": [""]})
    return table.astype({name: np.float32 for name in table if name.startswith("p_")})


def assert_same_sites(table, expected, tolerance=1e-5):
    """In any order."""
    found, wanted = (frame.sort_values(SITE, ignore_index=True) for frame in (table, expected))
    assert len(wanted) and found[SITE].values.tolist() == wanted[SITE].values.tolist()
    columns = [name for name in wanted if name.startswith("p_")]
    np.testing.assert_allclose(found[columns], wanted[columns], rtol=0, atol=tolerance)


def read_bam(path):
    with pysam.AlignmentFile(path, check_sq=False) as bam:
        return list(bam)


def header_of(path):
    with pysam.AlignmentFile(path, check_sq=False) as bam:
        return bam.header.to_dict()


def write_bam(path, header, records):
    with pysam.AlignmentFile(path, "wb", header=header) as bam:
        for record in records:
            bam.write(record)
    return path


def mirrored(bam, fasta, folder):
    """The same reads on the reverse strand of a reverse-complemented reference: BAM and FASTA."""
    with pysam.FastxFile(str(fasta)) as entries:
        references = {entry.name: _reverse_complement(entry.sequence) for entry in entries}
    records = read_bam(bam)
    for record in records:
        if record.is_mapped:
            start = len(references[record.reference_name]) - record.reference_end
            bases, qualities = record.query_sequence, record.query_qualities
            record.reference_start, record.cigartuples = start, record.cigartuples[::-1]
            record.query_sequence = bases and _reverse_complement(bases)
            record.query_qualities = qualities and qualities[::-1]
            record.is_reverse = not record.is_reverse
            record.set_tag("MD", None)
    out = folder / "mirrored.fa"
    out.write_text("".join(f">{name}\n{bases}\n" for name, bases in references.items()))
    return write_bam(folder / "mirrored.bam", header_of(bam), records), out


def _reverse_complement(bases):
    return bases.upper().translate(str.maketrans("ACGTU", "TGCAA"))[::-1]
