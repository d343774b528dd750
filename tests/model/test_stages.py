"""Select, calibrate, evaluate and export, on quick arms of planted corpora."""

import json
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import planted
from support.commands import lamprey
from support.stages import finish, stage_flags, train_trees

from lamprey.arms.trained import ArmConfig, Selection
from lamprey.common.messages import collected_warnings
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluate.confounds import sequence_alone_auroc, warn_of_confounds
from lamprey.evaluate.metrics import Metrics
from lamprey.model.runtime import ModelFile
from lamprey.train import selection

ARMS = {"good": (), "twin": ("--trees", 21), "blind": ("--use-channels", "dwell")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    corpus = planted.saved(planted.planted(800, effect=2), folder / "corpus")
    arms = [train_trees(corpus, folder / name, *flags) for name, flags in ARMS.items()]
    return finish(folder, corpus, *arms, calibration=("--target-precision", 0.95))


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "moved")


def chosen(folder, *flags):
    out = folder / "selection.json"
    arms = (folder / arm for arm in ARMS)
    lamprey("select", *arms, "--corpus", folder / "corpus", *flags, "--out", out)
    return [candidate.name for candidate in Selection.load(out).candidates if candidate.weight]


def test_few_reads_average_the_arms_that_are_not_clearly_worse(copy):
    assert chosen(copy) == ["good", "twin"]


def test_a_handful_of_reads_rule_no_arm_out(copy, monkeypatch):
    monkeypatch.setattr(selection, "READS_TO_RULE_OUT", 81)
    assert chosen(copy) == list(ARMS)


def test_enough_reads_leave_out_arms_that_add_little_and_a_control_follows(copy, monkeypatch):
    monkeypatch.setattr(selection, "ROWS_TO_FIT", 80)
    monkeypatch.setattr(selection, "LEAST_GAIN", 0.2)
    picked = chosen(copy)
    candidates = Selection.load(copy / "selection.json").candidates
    assert picked == [min(candidates, key=lambda candidate: candidate.val_log_loss).name]
    monkeypatch.undo()
    assert (
        chosen(copy, "--like", shutil.copy(copy / "selection.json", copy / "main.json")) == picked
    )


@pytest.mark.usefixtures("few_draws")
def test_nothing_before_evaluate_looks_at_a_test_row(run, tmp_path):
    corpus = TensorCorpus.open(run / "corpus")
    features = corpus.chunks.features.copy()
    features[np.arange(len(corpus)) % 10 >= 8] *= -1
    other = planted.saved(planted.with_values(corpus, features=features), tmp_path / "corpus")
    arms = [train_trees(other, tmp_path / name, *flags) for name, flags in ARMS.items()]
    finish(tmp_path, other, *arms, calibration=("--target-precision", 0.95))
    for name in ("selection.json", "calibration.json"):
        assert (tmp_path / name).read_text() == (run / name).read_text()
    assert Metrics.load(tmp_path / "metrics.json").auroc < 0.6


def test_the_metrics_are_those_of_the_file_that_ships(run):
    scores, metrics = pd.read_parquet(run / "scores.parquet"), Metrics.load(run / "metrics.json")
    model, corpus = ModelFile.open(run / "model.onnx"), TensorCorpus.open(run / "corpus")
    rows = corpus.table.to_pandas().query("split == 'test'")
    assert scores.row.tolist() == rows.index.tolist()
    assert scores.read_id.tolist() == rows.read_id.tolist()
    shipped = model.probabilities(corpus.chunks.take(scores.row.to_numpy()))
    np.testing.assert_array_equal(shipped, scores[["p_a", "p_b"]])
    wanted = roc_auc_score(scores.label == "b", scores.p_b)
    assert json.loads((run / "metrics.json").read_text())["auroc"] == pytest.approx(wanted)
    assert metrics.intervals["auroc"][0] < wanted < metrics.intervals["auroc"][1]
    assert sum(metrics.no_calls) == (scores.call == "no_call").sum() > 0
    assert metrics.confusion == tuple(
        map(tuple, pd.crosstab(scores.label, scores.p_b > 0.5).values)
    )
    called = scores[scores.call == "b"]
    assert metrics.by_class["b"].precision == pytest.approx((called.label == "b").mean())
    assert model.metadata.test_metrics.auroc == metrics.auroc
    assert (run / "model.json").read_text() == model.metadata.to_json()


def test_breakdowns_arms_and_importance(run):
    scores, metrics = pd.read_parquet(run / "scores.parquet"), Metrics.load(run / "metrics.json")
    for group in metrics.by_reference:
        in_group = scores[scores.reference == group.name]
        assert group.chunks == len(in_group)
        assert group.auroc == pytest.approx(roc_auc_score(in_group.label == "b", in_group.p_b))
    assert [(group.name, group.auroc) for group in metrics.by_sample] == [("a", None), ("b", None)]
    assert [arm.test_auroc > 0.8 for arm in metrics.arms] == [True, True, False]
    channels, positions = metrics.importance.channels, metrics.importance.positions
    assert max(channels, key=channels.get) == "level_mean" and "signal" not in channels
    assert max(positions, key=positions.get) == 0


def test_export_publishes_nothing_on_a_mismatch(copy):
    graph = onnx.load(copy / "good/logits.onnx")
    next(
        attribute for attribute in graph.graph.node[1].attribute if attribute.name == "base_values"
    ).floats[-1] += 0.01
    onnx.save(graph, copy / "good/logits.onnx")
    with pytest.raises(LampreyError, match="differs from the trained model"):
        lamprey("export", *stage_flags(copy, copy / "corpus")[2], "--out", copy / "new.onnx")
    assert not list(copy.glob("*new*"))


def test_stale_stages_are_refused(copy):
    calibrate, evaluate, export = stage_flags(copy, copy / "corpus")
    train_trees(copy / "corpus", copy / "good", "--seed", 3)
    with pytest.raises(LampreyError, match="select again"):
        lamprey("calibrate", *calibrate, "--out", copy / "calibration.json")
    chosen(copy)
    with pytest.raises(LampreyError, match="calibrate again"):
        lamprey("evaluate", *evaluate, "--out", copy / "metrics.json")
    lamprey("calibrate", *calibrate, "--out", copy / "calibration.json")
    with pytest.raises(LampreyError, match="evaluate again"):
        lamprey("export", *export, "--out", copy / "model.onnx")


@pytest.mark.parametrize("stage", ["calibrate", "evaluate"])
def test_another_corpus_is_refused(run, tmp_path, stage):
    other = planted.saved(planted.planted(800, effect=2, per_read=2), tmp_path / "corpus")
    with pytest.raises(LampreyError, match="other chunks or another split"):
        lamprey(
            stage, *stage_flags(run, other)[stage == "evaluate"], "--out", tmp_path / "out.json"
        )


@pytest.mark.parametrize("model", ["trees", "kernel"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.usefixtures("few_draws")
def test_a_planted_effect_is_learned_and_no_encoding_recorded(tmp_path, model, classes):
    corpus = planted.saved(planted.planted(600, classes=classes), tmp_path / "corpus")
    finish(tmp_path, corpus, train_trees(corpus, tmp_path / "trees", "--model", model))
    assert Metrics.load(tmp_path / "metrics.json").auroc > 0.9
    assert ArmConfig.load(tmp_path / "trees/config.json").view.seq_encoding is None


@pytest.mark.parametrize("model", ["trees", "kernel"])
@pytest.mark.usefixtures("few_draws")
def test_shuffled_labels_are_not_learned(tmp_path, model):
    corpus = planted.saved(planted.planted(1000, shuffled=True), tmp_path / "corpus")
    finish(tmp_path, corpus, train_trees(corpus, tmp_path / "trees", "--model", model))
    assert 0.38 < Metrics.load(tmp_path / "metrics.json").auroc < 0.62


def warnings_of(corpus):
    comparison = ComparisonRows.of(corpus, {"a": ("a",), "b": ("b",)})
    with collected_warnings() as said:
        warn_of_confounds(comparison, sequence_alone_auroc(comparison))
    return " ".join(said.texts)


def test_warnings_of_single_runs_and_of_telling_sequence():
    chunks, targets = planted.planted(800).chunks, np.arange(800) // 10 % 2
    assert warnings_of(planted.corpus_of(chunks, targets)) == ""
    assert (
        warnings_of(planted.corpus_of(chunks, targets, runs=2 * targets + np.arange(800) % 2)) == ""
    )
    confounded = planted.corpus_of(chunks, targets, runs=targets * (1 + np.arange(800) % 2))
    assert "label a comes from a single run" in warnings_of(confounded)
    kmer = chunks.kmer.copy()
    kmer[:, 2] = targets
    telling = planted.with_values(planted.corpus_of(chunks, targets), kmer=kmer)
    assert "sequence alone predicts the label (AUROC 1.00)" in warnings_of(telling)
