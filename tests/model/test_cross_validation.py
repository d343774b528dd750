"""Cross-validation, from merge to the model file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import planted
from support.commands import lamprey
from support.numbered import merged, write_corpus
from support.stages import finish, task_of, train_network

from lamprey.arms.trained import ArmConfig
from lamprey.corpus import cross_validation
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import Metrics
from lamprey.model.runtime import ModelFile
from lamprey.stats.intervals import intervals
from lamprey.stats.scoring import uniform

AUTO = "--cross-validate", "auto"
BY_READ = "--by", "read"


@pytest.fixture
def samples(tmp_path):
    sizes = {"a1": 23, "a2": 12, "b1": 31, "b2": 9}
    return [
        write_corpus(tmp_path / name, range(100 * at, 100 * at + size), name[0])
        for at, (name, size) in enumerate(sizes.items())
    ]


def crossed(corpus, folder):
    lamprey("merge", planted.saved(corpus, folder / "plain"), *AUTO, "--out", folder / "corpus")
    return folder / "corpus"


def run_stages(corpus, folder, arms=("trees", "kernel")):
    corpus = crossed(corpus, folder)
    for arm in arms:
        size = ("--trees", 10) if arm == "trees" else ()
        lamprey("train", corpus, "--model", arm, *size, "--threads", 1, "--out", folder / arm)
    return finish(folder, corpus, *(folder / arm for arm in arms))


def test_every_label_and_sample_is_spread_evenly_over_the_folds(samples, tmp_path):
    corpus = merged(tmp_path / "corpus", *samples, *BY_READ, *AUTO)
    table = corpus.table.to_pandas()
    assert corpus.manifest.is_pooled and set(table.split) == {"train"}
    for column in ("label", "sample"):
        counts = pd.crosstab(table[column], table.cv_fold)
        assert counts.shape[1] == 5 and (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


@pytest.mark.parametrize(
    "chosen",
    [
        ("--test-sample", "a2", "b2"),
        ("--test-runs", "a2", "b2"),
        ("--by", "run"),
        ("--folds", 4, "--test-fold", 2),
        ("--test-fraction", 0.3),
    ],
)
def test_a_chosen_test_keeps_its_rows(samples, tmp_path, chosen):
    plain = merged(tmp_path / "plain", *samples, *chosen).table.to_pandas()
    corpus = merged(tmp_path / "corpus", *samples, *chosen, *AUTO)
    table = corpus.table.to_pandas()
    assert corpus.manifest.cv_folds == 5 and not corpus.manifest.is_pooled
    assert (table.split == "test").tolist() == (plain.split == "test").tolist()
    assert (table.cv_fold == -1).tolist() == (plain.split == "test").tolist()
    assert table.fold.tolist() == plain.fold.tolist()


@pytest.mark.parametrize("chosen", [("--val-sample", "a2", "b2"), ("--val-fraction", 0.2)])
def test_chosen_validation_rows_turn_it_off(samples, tmp_path, chosen):
    plain = merged(tmp_path / "plain", *samples, *chosen)
    assert merged(tmp_path / "corpus", *samples, *chosen, *AUTO).digest == plain.digest


def test_a_large_corpus_is_split_plainly_unless_asked(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "SMALL_CORPUS", 74)
    assert not merged(tmp_path / "auto", *samples, *AUTO).manifest.cv_folds
    assert merged(tmp_path / "asked", *samples, "--cross-validate", "always").manifest.cv_folds


def test_whole_references_are_dealt_to_as_many_folds_as_they_fill(tmp_path):
    references = [f"tRNA{row % 4}" for row in range(40)]
    inputs = [
        write_corpus(tmp_path / label, range(start, start + 40), label, reference=references)
        for label, start in (("a", 0), ("b", 40))
    ]
    table = merged(tmp_path / "corpus", *inputs, "--by", "reference", *AUTO).table.to_pandas()
    assert sorted(map(tuple, table.groupby("reference", observed=True).cv_fold.unique())) == [
        (fold,) for fold in range(4)
    ]


def test_a_label_too_small_for_folds_is_refused_only_when_asked(samples, tmp_path):
    tiny = write_corpus(tmp_path / "c", range(900, 903), "c")
    flags = *samples, tiny, "--test-fraction", 0.3
    assert not merged(tmp_path / "auto", *flags, *AUTO).manifest.cv_folds
    with pytest.raises(LampreyError, match="too small to be in each of 3 folds"):
        merged(tmp_path / "asked", *flags, "--cross-validate", "always")


def test_a_control_keeps_the_test_reads_of_a_cross_validated_corpus(samples, tmp_path):
    flags = "--test-fraction", 0.3, *AUTO
    main = merged(tmp_path / "main", *samples, *flags).table.to_pandas()
    like = "--split-like", tmp_path / "main", "--seed", 2
    control = merged(tmp_path / "control", *samples, *flags, *like).table.to_pandas()
    assert control.split.tolist() == main.split.tolist()


def test_every_read_is_scored_and_the_shipped_model_learns_from_all(tmp_path):
    run = run_stages(planted.planted(200, effect=2.5), tmp_path)
    scores, metrics = pd.read_parquet(run / "scores.parquet"), Metrics.load(run / "metrics.json")
    assert scores.row.tolist() == list(range(200)) and metrics.pooled_folds == 5
    assert metrics.auroc == pytest.approx(roc_auc_score(scores.label == "b", scores.p_b))
    assert sum(ArmConfig.load(run / "trees/config.json").training_chunks) == 200
    new = planted.planted(1000, effect=2.5, seed=1)
    shipped = ModelFile.open(run / "model.onnx").probabilities(new.chunks)[:, 1]
    low, high = metrics.intervals["auroc"]
    assert 0.85 < low < roc_auc_score(new.table.codes("label")[0], shipped) < high


@pytest.mark.slow
@pytest.mark.usefixtures("few_draws")
def test_shuffled_labels_score_at_chance_though_the_shipped_model_knows_them(tmp_path):
    pooled, seen = [], []
    for seed in range(4):
        run = run_stages(planted.planted(200, seed=seed, shuffled=True), tmp_path / str(seed))
        corpus, arm = TensorCorpus.open(run / "corpus"), ModelFile.open(run / "model.onnx")
        pooled.append(Metrics.load(run / "metrics.json").auroc)
        labels = corpus.table.codes("label")[0]
        seen.append(roc_auc_score(labels, arm.probabilities(corpus.chunks)[:, 1]))
    # One AUROC of 200 rows has a standard error of 0.04.
    assert np.mean(pooled) == pytest.approx(0.5, abs=0.06) and np.mean(seen) > 0.7


def test_a_folds_labels_do_not_move_its_arms_scores(tmp_path):
    task = task_of(TensorCorpus.open(crossed(planted.planted(100), tmp_path)), model="feature_net")
    fold = task.folds()[0]
    assert not set(fold.train_rows) & set(fold.val_rows)
    flipped = fold.targets.copy()
    flipped[fold.val_rows] = 1 - flipped[fold.val_rows]
    histories = [
        train_network(version, tmp_path / name)[1]
        for name, version in (("same", fold), ("flipped", replace(fold, targets=flipped)))
    ]
    assert histories[0].kept_epoch == histories[1].kept_epoch
    assert histories[0].epochs[-1].val_auroc > 0.8 > 0.2 > histories[1].epochs[-1].val_auroc


def test_an_earlier_arm_may_not_have_seen_the_pooled_reads(tmp_path):
    corpus = crossed(planted.planted(100), tmp_path)
    flags = "--model", "feature_net", "--epochs", 1, "--threads", 1
    lamprey("train", corpus, *flags, "--out", tmp_path / "first")
    assert not list(tmp_path.glob("*checkpoint*"))
    with pytest.raises(LampreyError, match="learned from reads that"):
        lamprey(
            "train", corpus, *flags, "--start-from", tmp_path / "first", "--out", tmp_path / "b"
        )


@pytest.mark.parametrize("right", [0.99, 0.5])
def test_no_interval_has_zero_width(right):
    targets = np.arange(54) % 2
    probabilities = np.where(targets[:, None] == np.arange(2), right, 1 - right)
    found = intervals(probabilities, targets, np.arange(54), uniform(2), seed=1)
    assert all(high > low for low, high in found.values())
    assert found["auroc"][0] < (0.97 if right > 0.5 else 0.49)
