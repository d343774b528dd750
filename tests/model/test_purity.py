"""Impure labels, on planted corpora whose true classes are known."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import planted
from support.commands import lamprey
from support.stages import finish

from lamprey.arms.trained import Calibration
from lamprey.common.arrays import softmax
from lamprey.corpus.comparison import ClassedRows
from lamprey.errors import LampreyError
from lamprey.evaluate.measure import Predictions, measure
from lamprey.evaluate.metrics import Metrics
from lamprey.evaluate.purity import LabelledRows, fit_mixture, purity_interval
from lamprey.model.error_rates import EVEN
from lamprey.model.runtime import ModelFile
from lamprey.settings.classes import SamplePurity, parse_purity
from lamprey.settings.split import UsedReads
from lamprey.stats.scoring import LabelGroups, Scorer, uniform

EFFECT = 3.0


def corpus_with(purity, count=600, effect=EFFECT, seed=0):
    """Sample a is pure, and this share of sample b is truly b."""
    random = np.random.default_rng(seed)
    bases, _, dwells = planted.telltale_reads(count, seed)
    labels = np.arange(count) // 10 % 2
    levels = random.normal(size=bases.shape)
    levels[(labels == 1) & (random.random(count) < purity), planted.SITE] += effect
    return planted.corpus_of(planted.chunks_of(bases, levels, dwells), labels)


def trained(folder, corpus, purity=None):
    lamprey(
        "merge",
        planted.saved(corpus, folder / "plain"),
        *("--cross-validate", "auto", "--out", folder / "corpus"),
    )
    flags = "--model", "kernel", "--purity", json.dumps({"b": purity} if purity else {})
    lamprey("train", folder / "corpus", *flags, "--threads", 1, "--out", folder / "kernel")
    return finish(folder, folder / "corpus", folder / "kernel")


def on_pure_reads(run):
    """The AUROC on new pure reads, and the mean probability of b in each class."""
    new = corpus_with(1.0, count=1000, seed=9)
    chances = ModelFile.open(run / "model.onnx").probabilities(new.chunks)[:, 1]
    labels = new.table.codes("label")[0]
    return roc_auc_score(labels, chances), [chances[labels == at].mean() for at in (0, 1)]


def scores_of(purity, count, separation=3.0, seed=0):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    true = np.where(random.random(count) < purity, labels, 0)
    scores = random.normal(separation * true)
    groups = LabelGroups(labels, np.arange(2), np.array([1, purity]), 2)
    return np.stack([0 * scores, scores], axis=1), groups, true


@pytest.mark.parametrize(
    ("text", "purity"),
    [
        ("0.6", 0.6),
        ("60%", 0.6),
        (" 60 % ", 0.6),
        ("0,6", 0.6),
        (".6", 0.6),
        ("1", 1),
        ("Auto", "auto"),
    ],
)
def test_a_purity_as_people_write_it(text, purity):
    assert parse_purity(text) == purity


@pytest.mark.parametrize("text", ["60", "1.2", "0", "-0.2", "120%", "nan", "high", "0.6%%"])
def test_a_purity_that_is_no_share_is_refused(text):
    with pytest.raises(ValueError, match="above 0 and up to 1"):
        parse_purity(text)


def test_calibration_recovers_the_true_log_odds():
    logits, groups, _ = scores_of(0.6, 6000)
    fit = fit_mixture(logits, groups)
    # Two unit normals 3 apart have the log odds 3 x - 4.5.
    assert (fit.scale, np.diff(fit.bias)[0]) == pytest.approx((3, -4.5), rel=0.15)


@pytest.mark.slow
def test_the_interval_holds_the_purity_and_is_wide_where_scores_say_little():
    found = [purity_interval(*scores_of(0.6, 500, seed=seed)[:2], 1, 500) for seed in range(12)]
    assert len([1 for _, low, high in found if low < 0.6 < high]) >= 10
    assert max(high - low for _, low, high in found) < 0.35
    _, low, high = purity_interval(*scores_of(0.6, 500, separation=0.5)[:2], 1, 500)
    assert high - low > 0.5


def test_the_auroc_of_the_true_classes_comes_from_impure_labels():
    logits, groups, true = scores_of(0.6, 20_000, separation=1.5)
    found = Scorer(softmax(logits), groups.of_row, uniform(2), groups.shares).scores().auroc
    assert found == pytest.approx(roc_auc_score(true, logits[:, 1]), abs=0.015)
    assert roc_auc_score(groups.of_row, logits[:, 1]) < found - 0.1


@pytest.mark.slow
def test_a_given_purity_gives_nearly_the_model_of_pure_labels(tmp_path):
    pure, _ = on_pure_reads(trained(tmp_path / "pure", corpus_with(1.0)))
    run = trained(tmp_path / "impure", corpus_with(0.6), 0.6)
    auroc, (of_a, of_b) = on_pure_reads(run)
    assert auroc > pure - 0.02 and of_a + of_b == pytest.approx(1, abs=0.1)
    low, high = Metrics.load(run / "metrics.json").intervals["auroc"]
    assert 0.8 < low < auroc <= high
    for folder in (tmp_path / "pure", run):
        assert "mixture" not in " ".join(Calibration.load(folder / "calibration.json").warnings)


@pytest.mark.slow
@pytest.mark.usefixtures("few_draws")
def test_auto_estimates_the_purity(tmp_path):
    run = trained(tmp_path, corpus_with(0.6), "auto")
    found = Metrics.load(run / "metrics.json").purities["b"]
    assert 0.4 < found.interval[0] < 0.6 < found.interval[1] < 0.8


@pytest.mark.usefixtures("few_draws")
def test_a_mixture_at_a_scans_sites_is_no_cause_for_a_warning(tmp_path, caplog):
    corpus, scan = corpus_with(0.6), UsedReads(sources=(), chose_sites=True)
    scanned = replace(corpus, manifest=corpus.manifest.model_copy(update={"used_reads": (scan,)}))
    calibration = Calibration.load(trained(tmp_path, scanned) / "calibration.json")
    assert calibration.purities["b"].share < 0.8 and "mixture" not in caplog.text


@pytest.mark.slow
@pytest.mark.usefixtures("few_draws")
def test_auto_says_when_the_reads_cannot_tell(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "lamprey")
    trained(tmp_path, corpus_with(0.6, count=200, effect=1.0), "auto")
    assert "the reads cannot tell how pure sample b is" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("true", "stated", "said"),
    [(0.6, None, "looks like a mixture"), (1.0, 0.5, "contradicts its purity")],
)
def test_the_reads_overrule_a_sheet_that_they_contradict(tmp_path, true, stated, said):
    run = trained(tmp_path, corpus_with(true), stated)
    calibration, scores = (
        Calibration.load(run / "calibration.json"),
        Metrics.load(run / "metrics.json"),
    )
    assert any(text.startswith(f"sample b {said}") for text in calibration.warnings)
    assert scores.purities["b"].share == pytest.approx(true, abs=0.1) and not scores.odd_samples
    model, new = ModelFile.open(run / "model.onnx"), corpus_with(1.0, count=1000, seed=9)
    read_estimates = calibration.error_rates.read_estimates(model.probabilities(new.chunks), [1])[
        :, 0, EVEN
    ]
    assert read_estimates.mean() == pytest.approx(0.5, abs=0.08)
    low, high = scores.intervals["auroc"]
    assert low < on_pure_reads(run)[0] < high


@pytest.mark.usefixtures("few_draws")
def test_a_purity_of_1_is_believed(tmp_path):
    assert not Metrics.load(trained(tmp_path, corpus_with(0.6), 1) / "metrics.json").purities


def test_a_corrected_score_is_no_surer_than_its_labels():
    """The rows hold more of b than the stated 0.6, which pushes the corrected score past 1."""
    logits, _, _ = scores_of(0.72, 300, separation=2.5)
    rows, table = np.arange(300), corpus_with(1.0, 300).table
    labels = table.codes("label")[0]
    logits = np.concatenate([logits[0::2], logits[1::2]])[
        np.argsort(np.argsort(labels, kind="stable"))
    ]
    labelled = LabelledRows(ClassedRows(table, {"a": ("a",), "b": ("b",)}, labels, True), rows, {})
    found = Predictions(rows, labels, softmax(logits), logits.argmax(axis=1))
    scores = measure(found, labelled, {"b": SamplePurity(share=0.6)}, np.full(2, 0.5), "", 1)
    assert scores.auroc > 0.99 and scores.intervals["auroc"][0] < 0.93


def test_purities_that_leave_the_labels_alike_are_refused(tmp_path):
    corpus = planted.saved(corpus_with(0.6, count=100), tmp_path / "corpus")
    for purity, message in (({"a": 0.5, "b": 0.5}, "hold no more of"), ({"c": 0.5}, "sample c")):
        with pytest.raises(LampreyError, match=message):
            lamprey("train", corpus, "--purity", json.dumps(purity), "--out", tmp_path / "arm")
