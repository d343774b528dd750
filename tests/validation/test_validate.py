"""`lamprey validate` on simulated reads."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import simulated
from support.commands import lamprey
from support.prediction import linear_model, predict, read_table
from support.trained import charging_model, edited_model, of_another_kit

from lamprey import LampreyError, TensorCorpus
from lamprey.evaluate.validation import load_validation
from lamprey.model import trained_on as seen
from lamprey.model.runtime import read_metadata
from lamprey.model.trained_on import SeenReads
from lamprey.simulate import design
from lamprey.stats.scoring import Scores
from lamprey.validate import collecting

LABELS = {"uncharged_1": "uncharged", "ala_1": "ala", "gly_1": "charged"}


def sheet(folder, labels=LABELS, **columns):
    """Lists samples of the training experiment. A model that records no reads scores them all."""
    experiment = simulated.experiment()
    table = pd.DataFrame({"sample": list(labels), "label": list(labels.values()), **columns})
    for kind in ("pod5", "bam"):
        table[kind] = [experiment / f"{name}.{kind}" for name in labels]
    table.to_csv(folder / "labelled.tsv", sep="\t", index=False)
    return folder / "labelled.tsv"


def validate(model, samples, *flags):
    out = samples.with_name("metrics.json")
    reference = "--reference", simulated.experiment() / design.REFERENCE_FILE
    named = "--model", model, "--samples", samples, "--out", out
    lamprey("validate", *named, *reference, "--threads", 1, *flags)
    return json.loads(out.read_text())


def calls_of(model, folder, name):
    reference = "--reference", simulated.experiment() / design.REFERENCE_FILE
    predict("--model", model, *simulated.inputs(name), *reference, "--out-table", folder / "t.tsv")
    return read_table(folder / "t.tsv")


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("lamprey.stats.intervals.DRAWS", 40)


@pytest.fixture(scope="module")
def forgetful(tmp_path_factory):
    """The model without its record of reads, as release 0.1.0 wrote models."""
    return edited_model(tmp_path_factory.mktemp("model") / "old.onnx", seen_reads=None)


@pytest.fixture(scope="module")
def corpus_rows():
    rows = TensorCorpus.open(simulated.corpus()).table.to_pandas()
    return rows[rows["sample"].isin(list(LABELS))]


def test_scores_and_counts_are_those_of_predicts_table(tmp_path, forgetful):
    found = validate(forgetful, sheet(tmp_path, LABELS | {"mixed": ""}))
    tables = {name: calls_of(forgetful, tmp_path, name) for name in LABELS}
    joined = pd.concat(tables)
    is_charged = joined.index.get_level_values(0) != "uncharged_1"
    assert found["auroc"] == pytest.approx(roc_auc_score(is_charged, joined["p_charged"]))
    assert found["chunks"] == len(joined) and found["trained_on"] is None
    assert "does not record its training reads" in found["warnings"][0]
    assert found["test_metrics"]["auroc"] == read_metadata(forgetful).test_metrics.auroc
    for result in found["samples"]:
        assert result["calls"] == tables[result["sample"]]["call"].value_counts().to_dict()
    assert sorted(path.name for path in tmp_path.iterdir() if "scratch" in path.name) == []


def test_training_reads_are_left_out_by_the_models_record_or_by_its_corpus(
    tmp_path, forgetful, corpus_rows
):
    found = validate(charging_model(), sheet(tmp_path))
    is_test = corpus_rows["split"] == "test"
    assert (found["chunks"], found["trained_on"]) == (is_test.sum(), (~is_test).sum())
    assert f"{found['trained_on']} reads that the model all trained on" in found["warnings"][0]
    by_corpus = validate(forgetful, sheet(tmp_path), "--corpus", simulated.corpus())
    assert by_corpus | {"model_sha256": ""} == found | {"model_sha256": ""}


def test_the_reads_of_the_model_that_training_started_from_are_left_out(tmp_path):
    reads = read_metadata(charging_model()).seen_reads
    model = edited_model(tmp_path / "later.onnx", seen_reads=None, earlier_reads=reads)
    expected = validate(charging_model(), sheet(tmp_path))["samples"]
    assert validate(model, sheet(tmp_path))["samples"] == expected


def test_a_partial_record_lets_no_training_read_be_scored(tmp_path, corpus_rows, monkeypatch):
    monkeypatch.setattr(seen, "MOST_READS", 150)
    keys = corpus_rows.groupby(corpus_rows["split"] == "test")["parent_key"].agg(list)
    trained, tested = (np.array(keys[is_test], np.uint64) for is_test in (False, True))
    model = edited_model(tmp_path / "large.onnx", seen_reads=SeenReads.of(trained))
    found = validate(model, sheet(tmp_path))
    assert found["chunks"] == (tested < np.sort(trained)[149]).sum() < len(tested)
    assert "only reads that are surely new" in found["warnings"][0]


def test_a_sheet_of_only_training_reads_is_refused(tmp_path, corpus_rows):
    record = SeenReads.of(corpus_rows["parent_key"].to_numpy())
    with pytest.raises(LampreyError, match=f"trained on {len(corpus_rows)} of these reads"):
        validate(edited_model(tmp_path / "pooled.onnx", seen_reads=record), sheet(tmp_path))
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        (
            {"ala_1": "Ala", "gly_1": "wt"},
            (),
            r"label\(s\) Ala, wt, .* classes uncharged, charged \(ala, gly\)",
        ),
        (
            {"ala_1": "ala", "gly_1": "gly"},
            ("--out-model", "new.onnx"),
            "all its samples are of the class charged",
        ),
        ({"mixed": ""}, (), "no sample has a label"),
        (LABELS, ("--target-fpr", 0.1), "give --out-model"),
        (LABELS, ("--out-model", "new.onnx", "--prior", '{"ala": 1}'), "uncharged, charged"),
    ],
)
def test_mistakes_are_refused_before_any_read(tmp_path, caplog, labels, flags, message):
    with pytest.raises(LampreyError, match=message), caplog.at_level("INFO", "lamprey"):
        validate(charging_model(), sheet(tmp_path, labels), *flags)
    assert "calling sample" not in caplog.text


def test_one_class_alone_gives_its_false_calls_by_context(tmp_path):
    cut = simulated.prepared("mixed", sites=("--motif", "CG", "--offset", 0))
    scores = Scores(**dict.fromkeys(Scores.model_fields, 0.95))
    model = linear_model(tmp_path / "model.onnx", cut, test_metrics=scores)
    found = validate(model.path, sheet(tmp_path, {"mixed": "no"}))
    kmers = TensorCorpus.open(cut).chunks.kmer[:, 3:8]
    contexts = ["".join("ACGTN"[base] for base in kmer) for kmer in kmers]
    wanted = (model.expected(cut).p_yes > 0.5).groupby(contexts).agg(["size", "sum"])
    rows = pd.DataFrame(found["samples"][0]["by_context"]).set_index("context")
    assert "auroc" not in found and rows.sort_index().values.tolist() == wanted.values.tolist()
    shares = rows.false_calls / rows.calls
    assert shares.iloc[0] > shares.median() > shares.iloc[-1]
    assert load_validation(tmp_path / "metrics.json").is_misfit


def test_one_class_that_is_called_as_well_as_in_the_test_is_no_misfit(tmp_path, forgetful):
    found = validate(forgetful, sheet(tmp_path, {"uncharged_1": "uncharged"}))
    assert found["samples"][0]["chunks"] and not found["warnings"][1:]
    assert not load_validation(tmp_path / "metrics.json").is_misfit


def test_the_model_is_never_overwritten(tmp_path, forgetful):
    with pytest.raises(LampreyError, match="would overwrite"):
        validate(forgetful, sheet(tmp_path), "--out-model", forgetful)


def test_swapped_labels_are_named_and_not_recalibrated(tmp_path, forgetful):
    swapped = sheet(tmp_path, {"uncharged_1": "ala", "ala_1": "uncharged"})
    with pytest.raises(LampreyError, match="no better than chance"):
        validate(forgetful, swapped, "--out-model", tmp_path / "new.onnx")
    assert "wrong way round" in json.loads((tmp_path / "metrics.json").read_text())["warnings"][-1]
    assert not (tmp_path / "new.onnx").exists()


def test_labels_by_read_and_purity_give_the_scores_of_the_true_classes(tmp_path, forgetful):
    truth = pd.read_csv(simulated.experiment() / design.TRUE_READS_FILE, sep="\t")
    called = truth.merge(calls_of(forgetful, tmp_path, "mixed"), on="read_id")
    called[["read_id", "label"]].to_csv(tmp_path / "reads.tsv", sep="\t", index=False)
    by_read = validate(forgetful, sheet(tmp_path, {"mixed": ""}, read_labels="reads.tsv"))
    is_charged = called["label"] != "uncharged"
    assert by_read["auroc"] == pytest.approx(roc_auc_score(is_charged, called["p_charged"]))
    labels = {"uncharged_1": "uncharged", "mixed": "charged"}
    naive = validate(forgetful, sheet(tmp_path, labels, purity=[1, 1]))
    allowed = validate(forgetful, sheet(tmp_path, labels, purity=[1, is_charged.mean()]))
    assert naive["auroc"] < 0.85 and allowed["auroc"] == pytest.approx(by_read["auroc"], abs=0.08)


def test_a_purity_that_the_reads_contradict_gives_way(tmp_path, forgetful):
    found = validate(forgetful, sheet(tmp_path, purity=[1, 0.4, 1]))
    assert found["purities"]["ala_1"]["share"] > 0.85 and found["auroc"] < 0.97


def test_many_reads_are_all_counted_and_a_fair_part_is_scored(tmp_path, forgetful, monkeypatch):
    whole = validate(forgetful, sheet(tmp_path))
    monkeypatch.setattr(collecting, "MOST_SCORED_CHUNKS", 200)
    thinned = validate(forgetful, sheet(tmp_path))
    assert thinned["samples"] == whole["samples"]
    assert all(70 < result["chunks"] < 130 for result in thinned["by_class"].values())
    assert thinned["auroc"] == pytest.approx(whole["auroc"], abs=0.03)


def test_classes_without_reads_are_left_out_of_the_scores_but_not_of_the_calls(tmp_path):
    model = linear_model(tmp_path / "m.onnx", simulated.corpus(), ("ala", "gly", "uncharged")).path
    labels = {"uncharged_1": "uncharged", "ala_1": "ala"}
    found = validate(model, sheet(tmp_path, labels))
    joined = pd.concat({name: calls_of(model, tmp_path, name) for name in labels})
    odds, is_ala = joined["p_ala"] / joined["p_uncharged"], joined.index.isin(["ala_1"], 0)
    assert found["auroc"] == pytest.approx(roc_auc_score(is_ala, odds), abs=1e-3)
    assert sum(result["calls"]["gly"] for result in found["samples"]) > 0
    assert any("no new read is of gly" in warning for warning in found["warnings"])


def test_recalibration_mends_a_biased_model_and_keeps_its_ranking(tmp_path, forgetful, capsys):
    biased, mended = tmp_path / "biased.onnx", tmp_path / "mended.onnx"
    skewed = "--prior", '{"uncharged": 200, "charged": 1}'
    plain = validate(forgetful, sheet(tmp_path), "--out-model", biased, *skewed)
    even = "--prior", '{"uncharged": 1, "charged": 1}', "--target-precision", 0.99
    before = validate(biased, sheet(tmp_path), "--out-model", mended, *even)
    after = validate(mended, sheet(tmp_path))
    assert after["auroc"] == pytest.approx(plain["auroc"], abs=1e-4)
    assert after["balanced_accuracy"] > before["balanced_accuracy"] + 0.1
    assert all(result["precision"] >= 0.99 for result in after["by_class"].values())
    assert any("was recalibrated on some of these reads" in text for text in after["warnings"])
    old, new = read_metadata(forgetful), read_metadata(mended)
    assert new.error_rates not in (None, old.error_rates) and any(new.thresholds)
    assert new.recalibration.samples == tuple(sorted(LABELS)) and new.familiar == old.familiar
    assert new.verdict.auroc == new.test_metrics.auroc == pytest.approx(plain["auroc"], abs=0.01)
    assert new.test_metrics != old.test_metrics
    lamprey("inspect", mended)
    assert "reads of ala_1, gly_1, uncharged_1" in capsys.readouterr().out
    mended.write_bytes(mended.read_bytes().replace(b'"all"', b'"ell"'))
    with pytest.raises(LampreyError, match="checksum"):
        read_metadata(mended)


def test_a_recalibrated_model_stays_confounded_and_names_a_swapped_sample(tmp_path):
    verdict = read_metadata(charging_model()).verdict.model_copy(update={"verdict": "confounded"})
    model = edited_model(tmp_path / "old.onnx", seen_reads=None, verdict=verdict)
    samples = sheet(tmp_path, LABELS | {"uncharged_2": "charged"})
    validate(model, samples, "--out-model", tmp_path / "new.onnx")
    new = read_metadata(tmp_path / "new.onnx").verdict
    assert (new.word, new.odd_samples) == ("confounded", ("uncharged_2",))


def test_another_kit_needs_the_flag_and_the_scores_then_say_so(tmp_path):
    model = of_another_kit(tmp_path / "other.onnx")
    with pytest.raises(LampreyError, match="--across-chemistries"):
        validate(model, sheet(tmp_path))
    new = tmp_path / "new.onnx"
    found = validate(model, sheet(tmp_path), "--across-chemistries", "--out-model", new)
    assert "rna002" in found["across_chemistries"] and "rna002" in found["warnings"][0]
    assert read_metadata(new).recalibration.across_chemistries == found["across_chemistries"]


@pytest.mark.slow
def test_it_needs_no_training_library():
    modules = "lamprey.validate.running, lamprey.validate.recalibration"
    probe = f"import sys, {modules}; sys.exit(bool({{'torch', 'sklearn'}} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", probe], check=True)
