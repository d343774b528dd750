"""Models of amino acids that each sit on their own tRNAs, from simulated reads to fractions."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import lamprey
from support.stages import finish, task_of

from lamprey import Model
from lamprey.arms.trained import History, Selection
from lamprey.arms.view import short_of
from lamprey.common.messages import collected_warnings
from lamprey.control.scores import ControlScores, run_control
from lamprey.control.sites import ControlOptions
from lamprey.corpus.model_inputs import crop_batch
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import Metrics
from lamprey.model.runtime import ModelFile

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_draws")]

LABELS = ("Ala", "Arg", "Asn")
AMINO_ACIDS = {label: (label,) for label in LABELS}
CHARGING = {"uncharged": ("uncharged",), "charged": LABELS}
MISCHARGED = {"tRNA-Arg-CCT-1-1": ("Ala", 1.0), "tRNA-Ala-TGC-1-1": ("Asn", 0.5)}
UNSET = {"pins": {}, "view": {}, "sampling": {}, "threads": 1}
CHUNKS = "--motif", "CCAGGC", "--offset", 2, "--adapter-bases", 3, "--feature-bases", 7, 12


@dataclass(frozen=True)
class Experiment:
    folder: Path

    def reads(self, sample):
        pod5, bam = (self.folder / f"{sample}.{kind}" for kind in ("pod5", "bam"))
        return "--pod5", pod5, "--bam", bam, "--reference", self.folder / "reference.fa"

    @cache  # noqa: B019 (the experiments last as long as the tests)
    def prepared(self, label, without=()):
        """Leaves out the reads of the tRNAs whose names hold any of `without`."""
        sample, out = f"{label}_1", self.folder / "prepared" / "_".join([label, *without])
        reads = pd.read_csv(self.folder / "true_reads.tsv", sep="\t").query("sample == @sample")
        kept = reads[[not any(part in name for part in without) for name in reads.reference]]
        kept[["read_id"]].assign(label=label).to_csv(table := f"{out.parent}.csv", index=False)
        flags = "--sample", sample, "--read-labels", table, "--levels", self.folder / "levels.txt"
        lamprey("prepare", *self.reads(sample), *CHUNKS, *flags, "--threads=1", "--out", out)
        return out

    def corpus(self, out, uncharged_without=(), labels=("uncharged", *LABELS)):
        parts = [self.prepared(n, uncharged_without * (n == "uncharged")) for n in labels]
        lamprey("merge", *parts, "--out", out / "corpus")
        return out / "corpus"

    def summary(self, model, out):
        lamprey("predict", "--model", model, *self.reads("mixed"), "--out-summary", out / "s.tsv")
        return pd.read_csv(out / "s.tsv", sep="\t").set_index(["reference", "class"])


def simulated(folder, reads, *flags):
    lamprey("simulate", "--amino-acids", 3, "--reads", reads, *flags, "--out", folder)
    return Experiment(folder)


def trained(corpus, classes=AMINO_ACIDS, arms=("linear",), flags=()):
    for arm in arms:
        settings = "--classes", json.dumps(classes), "--model", arm, *flags
        lamprey("train", corpus, *settings, "--threads=1", "--out", corpus.parent / arm)
    return finish(corpus.parent, corpus, *(corpus.parent / arm for arm in arms)) / "model.onnx"


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    asked = [f"{name}:{label}:{share}" for name, (label, share) in MISCHARGED.items()]
    return simulated(tmp_path_factory.mktemp("reads"), 150, "--mischarging", *asked)


@pytest.fixture(scope="module")
def model(experiment, tmp_path_factory):
    return trained(experiment.corpus(tmp_path_factory.mktemp("model")), arms=("linear", "kernel"))


def test_mischarging_is_found_among_partly_uncharged_reads(experiment, model, tmp_path):
    found = experiment.summary(model, tmp_path)
    truth = pd.Series([float(name[5:8] == label) for name, label in found.index], found.index)
    for name, (label, share) in MISCHARGED.items():
        truth[name, label], truth[name, name[5:8]] = share, 1 - share
        assert found.estimate_low[name, label] > 0
    assert set(found.status) == {"ok"} and (found.estimate - truth).abs().max() < 0.15
    assert truth.between(found.estimate_low, found.estimate_high).mean() > 0.9
    assert not found.estimate_low[truth == 0].any()


def test_the_verdict_goes_by_the_uncharged_reads_and_not_by_the_sequence(model):
    metrics = Metrics.load(model.with_name("metrics.json"))
    verdict, check = ModelFile.open(model).metadata.verdict, metrics.trna_check
    assert metrics.sequence_alone_auroc > 0.8 and not verdict.by_sequence and verdict.is_usable
    assert check.of_uncharged.auroc < 0.6 and check.on_other_trnas.auroc > 0.9
    assert check.on_one_trna == ("Asn",) and not verdict.knows_trnas
    assert any("gives uncharged reads" in reason for reason in verdict.reasons)


def test_an_arm_that_knows_the_trnas_is_ruled_out_or_else_named_in_the_verdict(model, tmp_path):
    selection = Selection.load(model.with_name("selection.json"))
    assert [arm.name for arm in selection.candidates if arm.weight] == ["linear"]
    assert "uncharged reads apart: kernel" in selection.reason
    alone = finish(tmp_path, model.with_name("corpus"), model.with_name("kernel")) / "model.onnx"
    assert ModelFile.open(alone).metadata.verdict.knows_trnas


def test_no_fold_trains_on_a_trna_or_a_baseline_read_that_it_scores(model):
    task = task_of(TensorCorpus.open(model.with_name("corpus")), AMINO_ACIDS, model="linear")
    table, scored = task.corpus.table.to_pandas().astype({"reference": str}), []
    for fold in task.folds():
        used, tried = table.iloc[fold.train_rows], table.iloc[fold.val_rows]
        families = [set(t.reference[t.label != "uncharged"].str[:12]) for t in (used, tried)]
        assert families[0] & families[1] == {"tRNA-Asn-GTT"}
        in_baselines = sum(trna.reads for trna in fold.config.baseline.trnas)
        assert in_baselines + sum(tried.label == "uncharged") == sum(table.label == "uncharged")
        scored += fold.val_rows.tolist()
    assert sorted(scored) == list(range(len(table)))


def test_a_network_is_kept_from_signal_and_sequence(model):
    with collected_warnings() as said:
        task = task_of(TensorCorpus.open(model.with_name("corpus")), AMINO_ACIDS, model="cnn")
    view, batch = task.config.view, task.dataset().__getitems__(task.train_rows)
    assert view.inputs == ("features",) and "raw signal, sequence" in said.texts[0]
    assert all(name.startswith(("level_", "dwell_log")) for name in view.channels)
    # Seven bases before the site, only the tRNA itself shows.
    by_trna = task.corpus.table.codes("reference")[0][task.train_rows]
    far = pd.DataFrame(batch["features"][:, :, 0]).groupby(by_trna).mean()
    assert far.abs().max(axis=None) < 0.25


def test_the_default_arms_that_cannot_win_are_passed_over(model, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.symlink_to(model.with_name("corpus"))
    trained(corpus, arms=("linear", "trees", "kernel", "cnn"), flags=("--only-if-useful",))
    passed_over = Selection.load(tmp_path / "selection.json").passed_over
    assert list(passed_over) == ["trees", "kernel", "cnn"]
    assert "2,000 chunks a class" in History.load(tmp_path / "cnn/history.json").passed_over


def test_python_gets_the_same_baselines_and_bare_chunks_are_refused(model):
    corpus = TensorCorpus.open(model.with_name("corpus"))
    labels = corpus.table.to_pandas().label.to_numpy()
    found = Model.open(model).probabilities(corpus)
    assert np.mean((np.array(LABELS)[found.argmax(axis=1)] == labels)[labels != "uncharged"]) > 0.85
    with pytest.raises(LampreyError, match="takes off each tRNA's own signal"):
        ModelFile.open(model).probabilities(corpus.chunks)


def test_another_trna_of_the_same_name_has_no_baseline(model):
    baseline = ModelFile.open(model).metadata.baseline
    own = baseline.trnas[1]
    kmers = np.tile(["ACGT".index(base) for base in own.bases], (5, 1))
    kmers[1, 0], kmers[2, 0] = 4, (kmers[2, 0] + 1) % 4
    positions, references = own.position + np.array([0, 0, 0, 1, 0]), np.array([0, 0, 0, 0, 1])
    places = baseline.places([own.reference, "other"], references, positions, kmers)
    assert places.tolist() == [1, 1, -1, -1, -1]


def test_a_trna_or_a_class_with_too_few_uncharged_reads_gets_a_status(experiment, tmp_path):
    model = trained(experiment.corpus(tmp_path, ("Arg-TCT", "Asn")))
    found = experiment.summary(model, tmp_path).reset_index()
    lacks = found.reference.str.contains("Arg-TCT|Asn") | (found["class"] == "Asn")
    assert set(found.status[lacks]) == {"no_background"} and found.estimate[lacks].isna().all()
    assert set(found.status[~lacks]) == {"ok"}
    assert found.query("reference == 'tRNA-Arg-CCT-1-1' and `class` == 'Ala'").estimate.item() > 0.8


def test_with_no_uncharged_reads_every_row_gets_a_status(experiment, tmp_path):
    model = trained(experiment.corpus(tmp_path, labels=LABELS))
    assert "label uncharged" in " ".join(ModelFile.open(model).metadata.verdict.reasons)
    assert set(experiment.summary(model, tmp_path).status) == {"confounded"}


def test_neither_control_takes_the_trnas_for_a_run_effect(experiment, tmp_path):
    """Arginine's tRNAs are most of the uncharged reads, and none of the charged ones."""
    corpus = experiment.corpus(tmp_path, labels=("uncharged", "Ala", "Asn"))
    pair = {"Ala": ["Ala"], "Asn": ["Asn"]}
    comparisons = {"charging": {"uncharged": ["uncharged"], "charged": list(pair)}, "pair": pair}
    files = {"samples": "samples.tsv", "reference": "reference.fa"}
    files = {key: experiment.folder / name for key, name in files.items()}
    run_control(ControlOptions(corpus=corpus, **files, **UNSET, out=tmp_path / "c"), comparisons)
    scores = ControlScores.load(tmp_path / "c/scores.json").scores
    assert scores["charging"].auroc < 0.62 and scores["pair"].auroc < 0.7


@pytest.mark.parametrize("classes", [CHARGING, AMINO_ACIDS])
def test_inputs_stop_short_of_adapters_that_differ(other_adapter, classes):
    """The table's 5-mers reach two bases on, and the sequence input four."""
    with collected_warnings() as said:
        task = task_of(other_adapter, classes, model="tcn")
    view = task.config.view
    assert view.feature_bases == (7, 4) and "differ from base 9" in said.texts[-1]
    assert bool(task.config.baseline) == (classes is AMINO_ACIDS)
    if not task.config.baseline:
        segments = crop_batch(other_adapter.chunks, other_adapter.spec, view).segments
        assert np.mean(segments.bound_at(np.array(5)) < sum(view.window)) < 0.01
        assert view.window[1] > 30


def test_one_adapter_crops_nothing_and_one_that_differs_at_once_is_refused(model, other_adapter):
    same = TensorCorpus.open(model.with_name("corpus"))
    assert task_of(same, CHARGING, model="kernel").config.view.feature_bases == (7, 12)
    view = task_of(other_adapter, CHARGING, model="kernel").config.view
    with pytest.raises(LampreyError, match="adapters differ from base 4"):
        short_of(view, other_adapter, 4)


@pytest.fixture(scope="module")
def other_adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return TensorCorpus.open(simulated(folder, 60, "--other-adapter", 9).corpus(folder))


def test_an_impure_sample_is_taken_to_be_partly_uncharged(experiment, model, tmp_path):
    """Its reads are not relabelled as other amino acids, and each counts for more of its own."""
    (tmp_path / "corpus").symlink_to(model.with_name("corpus"))
    impure = trained(tmp_path / "corpus", flags=("--purity", '{"Ala_1": 0.8}'))
    assert not Metrics.load(impure.with_name("metrics.json")).purities
    unmixing = np.array(ModelFile.open(impure).metadata.uncharged.error_rates.unmixing)
    assert unmixing[0].max() == pytest.approx(1 / 0.8)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:2]])
def test_a_trna_whose_own_amino_acid_is_no_class_gets_a_status(experiment, tmp_path, labels):
    corpus = experiment.corpus(tmp_path, labels=("uncharged", *labels))
    found = experiment.summary(trained(corpus, {"Ala": ["Ala"], "Arg": ["Arg"]}), tmp_path)
    withheld = found.status[found.status != "ok"]
    assert set(withheld) == {"unfamiliar"}
    assert set(withheld.index.get_level_values(0)) == {"tRNA-Asn-GTT-1-1"}
