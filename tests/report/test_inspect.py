import pytest
from support import simulated
from support.commands import lamprey

from lamprey.arms.trained import History
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.report.inspect import describe


def facts(path):
    lines = (line.partition(":") for line in describe(path).splitlines())
    return {name: value.strip() for name, _, value in lines}


def test_a_prepared_sample_has_its_settings_and_its_yield(capsys):
    folder = simulated.prepared("ala_1")
    shown = facts(folder)
    assert shown["sites"] == "CC[A]GGC (offset 2)"
    assert shown["chemistry"].startswith("RNA (rna004")
    assert shown["split"].startswith("none yet")
    assert "signal_kmer" in shown["maps"]
    assert "read yield" in shown["ala_1"]
    lamprey("inspect", folder / "corpus.json")
    assert capsys.readouterr().out == describe(folder) + "\n"


def test_a_merged_corpus_is_counted_by_sample_and_split():
    rows = TensorCorpus.open(simulated.corpus()).table.to_pandas()
    splits = rows[rows["sample"] == "gly_2"]["split"]
    counts = [
        str(n)
        for n in (len(splits), *((splits == split).sum() for split in ("train", "val", "test")))
    ]
    assert ["gly_2", "gly", *counts] in map(str.split, describe(simulated.corpus()).splitlines())
    assert facts(simulated.corpus())["size"].startswith(f"{len(rows)} chunks")


def test_a_corpus_without_maps_says_so():
    assert facts(simulated.prepared("ala_1", "--no-maps"))["maps"].startswith("none")


def test_a_corpus_of_leech(real_data):
    shown = facts(real_data / "leech_npz/wt/all.npz")
    assert (shown["size"], shown["cut by"]) == ("180 chunks of 180 reads", "leech")
    assert facts(real_data / "leech_npz/wt") == shown


def test_a_trained_arm(staged):
    shown = facts(staged / "models/charging/arms/trees")
    assert shown["classes"] == "uncharged, charged (ala, gly)"
    assert "--trees 20" in shown["flags"]
    assert shown["validation"].startswith("AUROC 0.")
    assert shown["corpus digest"] == facts(staged / "corpus")["digest"]


def test_an_arm_that_was_passed_over_says_why(tmp_path):
    history = History(epochs=(), kept_epoch=0, device="", passed_over="too few chunks")
    history.save(tmp_path / "history.json")
    assert facts(tmp_path)["not trained"] == "too few chunks"


@pytest.mark.parametrize("name", ["model.onnx", "model.json", "."])
def test_a_model(staged, name):
    shown = facts(staged / "models/charging" / name)
    assert shown["model"].startswith("charging (")
    assert shown["BAM tags"] == "cl, the probability of any class but uncharged"
    assert shown["calls"].startswith("uncharged from probability")
    assert shown["arm"] == "trees (trees)"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "not found"),
        (".", "not a corpus, a trained arm or a model"),
        ("reads.bam", "lamprey check"),
        ("model.onnx", "not an ONNX model"),
        ("other.json", "not a lamprey model"),
        ("all.npz", "no prepare_config.json"),
    ],
)
def test_anything_else_gets_a_message(tmp_path, name, message):
    if name not in ("absent", "."):
        (tmp_path / name).write_text("something else")
    with pytest.raises(LampreyError, match=message):
        describe(tmp_path / name)
