"""Models go through the real commands, and must see new reads as they saw their test rows."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import pandas as pd
import pytest
from support import manual, simulated
from support.commands import lamprey
from support.prediction import assert_same_sites, predict, read_table

from lamprey import TensorCorpus
from lamprey.arms.trained import Selection
from lamprey.model.runtime import ModelFile, Session
from lamprey.settings.chunks import Normalisation
from lamprey.settings.training import MODELS
from lamprey.settings.view import Encoding

SMALL, SMALL_NETWORK = {"trees": "--trees 8", "kernel": "", "linear": ""}, "--epochs 2 --width 4"
# Prepare's flags, and then each arm's. The arms of one case form an ensemble.
CASES = {
    "levels": (
        "--signal-residual --channels dwell level_mean kmer_expected kmer_residual mismatch "
        "base_quality base_a base_t refined_dwell_log refined_kmer_residual",
        "--model cnn --crop 90 130 --crop-bases 2 4 --mask before",
        "--model trees --mask after --drop-channels dwell --dwell-templates templates.tsv",
        "--model kernel --crop-bases 3 2",
    ),
    "median_mad": (
        "--window-bases 6 3 --window 60 40 --justify start",
        "--model conv_lstm --seq-encoding base_onehot --mask after",
    ),
    "quantile": (
        "--refine --signal-residual --justify end",
        "--model tcn --seq-encoding signal_kmer --crop 40 24",
    ),
    "zscore": (
        "--feature-bases 3 7",
        "--model feature_net --use-channels level_std dwell",
        "--model tcn --seq-encoding signal_kmer --crop 40 24 --mask after",
    ),
    "pa": ("--anchor basecall --pa-shift 80 --pa-scale 15", "--model kernel", "--model linear"),
}


@dataclass(frozen=True)
class Trained:
    corpus: Path
    model: Path
    scores: pd.DataFrame
    fed_in_evaluate: set
    calls: pd.DataFrame
    fed_in_predict: set


def each_chunk(feeds):
    """All of the tensors of each chunk of a batch, in a form that a set can hold."""
    names = sorted(feeds)
    rows = zip(*(feeds[name] for name in names), strict=True)
    return {(*names, *(tensor.tobytes() for tensor in row)) for row in rows}


@contextmanager
def recorded_feeds():
    fed, run = set(), Session.__call__

    def record(session, feeds):
        fed.update(each_chunk(feeds))
        return run(session, feeds)

    with patch.object(Session, "__call__", record):
        yield fed


def select_all(arms, corpus):
    lamprey("select", *arms, "--corpus", corpus, "--out", "selection.json")
    selection = Selection.load(Path("selection.json"))
    equal = [
        candidate.model_copy(update={"weight": 1 / len(arms)}) for candidate in selection.candidates
    ]
    selection.model_copy(update={"candidates": tuple(equal)}).save(Path("selection.json"))


@pytest.fixture(scope="module", params=CASES)
def trained(request, tmp_path_factory):
    cutting, *arms = CASES[request.param]
    corpus = simulated.corpus("--normalisation", request.param, *cutting.split())
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        Path("templates.tsv").write_text("label\tposition\tdwell_mean\na\t0\t31\nb\t-2\t12.3\n")
        for number, flags in enumerate(arms):
            small = SMALL.get(flags.split()[1], SMALL_NETWORK)
            lamprey("train", corpus, *f"{flags} {small} --threads 1 --out arm{number}".split())
        select_all([f"arm{number}" for number in range(len(arms))], corpus)
        chosen = "--selection", "selection.json", "--corpus", corpus
        lamprey("calibrate", *chosen, "--out", "calibration.json")
        chosen += "--calibration", "calibration.json"
        with recorded_feeds() as in_evaluate:
            lamprey("evaluate", *chosen, "--out", "metrics.json", "--out-scores", "scores.parquet")
        lamprey("export", *chosen, "--metrics", "metrics.json", "--out", "model.onnx")
        files = [word for sample in simulated.LABELLED for word in simulated.inputs(sample)]
        with recorded_feeds() as in_predict:
            predict("--model", "model.onnx", *files, "--threads", 2, "--out-table", "calls.parquet")
    scores, calls = (read_table(folder / name) for name in ("scores.parquet", "calls.parquet"))
    return Trained(corpus, folder / "model.onnx", scores, in_evaluate, calls, in_predict)


def test_the_cases_cover_every_model_encoding_and_normalisation():
    words = {word for case in CASES.values() for flags in case for word in flags.split()}
    # test_dorado_folder.py follows that model from its reads to its calls.
    words.add("dorado")
    assert {*MODELS, *get_args(Encoding)} <= words and set(CASES) == set(get_args(Normalisation))


@pytest.mark.slow
def test_predict_feeds_the_tensors_that_evaluate_fed(trained):
    chunks = TensorCorpus.open(trained.corpus).chunks.take(trained.scores["row"].to_numpy())
    test_rows = each_chunk(ModelFile.open(trained.model).classifier.feeds(chunks))
    assert len(test_rows) == len(trained.scores) > 50
    assert test_rows <= trained.fed_in_evaluate and test_rows <= trained.fed_in_predict


def test_predict_gives_the_probabilities_that_evaluate_gave(trained):
    scores = trained.scores.astype(dict.fromkeys(["reference", "strand", "call"], str))
    calls = trained.calls[trained.calls.read_id.isin(scores.read_id)]
    assert_same_sites(calls, scores, tolerance=1e-6)
    assert sorted(zip(calls.read_id, calls.call, strict=True)) == sorted(
        zip(scores.read_id, scores.call, strict=True)
    )
    assert scores.p_ala.nunique() > 5


def test_the_documented_consumer_agrees_with_predict(trained):
    imports = re.findall(r"^\s*(?:import|from) (\w+)", manual.python_code("onnx.md"), re.M)
    assert imports == ["json", "os", "numpy", "onnxruntime"]
    consumer = manual.run_python("onnx.md")
    probabilities, calls = consumer["classify"](
        str(trained.model), consumer["read_chunks"](trained.corpus)
    )
    table = TensorCorpus.open(trained.corpus).table.to_pandas()
    table = table.astype({"reference": str, "strand": str}).assign(call=calls)
    table[[name for name in trained.calls if name.startswith("p_")]] = probabilities
    assert_same_sites(trained.calls, table, tolerance=1e-6)
    assert sorted(trained.calls.call) == sorted(calls)


def test_a_chunks_probabilities_do_not_depend_on_its_batch(trained):
    """Shards and threads change the batches, and must change no result."""
    classifier = ModelFile.open(trained.model).classifier
    chunks = TensorCorpus.open(trained.corpus).chunks.take(slice(0, 40))
    for size in (1, 7):
        assert (classifier.outputs(chunks, size) == classifier.outputs(chunks)).all()
