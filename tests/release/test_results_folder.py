"""A project that a release ran to its end, on simulated reads: each of its files still serves."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from support import interface
from support.commands import lamprey
from support.page import Page
from support.prediction import read_bam
from support.workflow import run

from lamprey.corpus.store import TensorCorpus
from lamprey.evaluate.validation import ScoredValidation

ARCHIVES = sorted(Path(__file__).parent.glob("project-*.tar.xz"))
MODEL = Path("results/models/charging")
CHOSEN = "--selection", MODEL / "selection.json", "--corpus", "results/corpus"


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def unpacked(request, tmp_path_factory):
    """It is an archive because Snakemake goes by the files' times, which git does not keep."""
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("unpacked"), filter="data")
    return folder / "project"


@pytest.fixture
def project(unpacked, tmp_path, monkeypatch):
    shutil.copytree(unpacked, tmp_path / "project", symlinks=True)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def fields_of(path):
    return json.loads(Path(path).read_text())


def holds(now, then):
    """Whether every value is still there. A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def assert_same_table(now, then):
    """A later release may add columns after the old ones."""
    now, then = (pd.read_csv(path, sep="\t") for path in (now, then))
    assert len(then)
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_a_file_of_every_format_opens_and_keeps_its_fields(project):
    kinds, opened = interface.documents() | {ScoredValidation.FORMAT: ScoredValidation}, set()
    for path in [*project.rglob("*.json"), *interface.RECORDS.rglob("*.json")]:
        stored = fields_of(path)
        again = json.loads(kinds[stored["format"]].load(path).to_json())
        assert holds(again, stored), path
        opened.add(stored["format"])
    # Checkpoints and evidence are no JSON files; test_formats.py opens them.
    assert opened | {"lamprey checkpoint", "lamprey evidence"} == kinds.keys()


@pytest.mark.parametrize("records", [*interface.RECORDS.iterdir()], ids=lambda folder: folder.name)
def test_stored_sums_give_the_same_positions_and_a_stored_scan_is_drawn(records, tmp_path):
    sums = records / "sums/uncharged", records / "sums/ala"
    lamprey("scan", "--sums", *sums, "--out", tmp_path / "scan")
    now, then = (pd.read_csv(at / "scan/positions.tsv.gz", sep="\t") for at in (tmp_path, records))
    # A release may test the sums in another way.
    counted = then.columns.difference(["effect", "p_value", "q_value"])
    pd.testing.assert_frame_equal(now[counted], then[counted], atol=1e-4)
    assert now.effect.corr(then.effect) > 0.7
    reference = then.reference[0]
    lamprey("draw", records / "scan", "--region", reference, "--out", tmp_path / "region.png")
    assert (tmp_path / "region.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_folder_has_nothing_to_redo(project):
    assert run(["snakemake", "--cores", 1, "--dry-run"], project).jobs == {}


@pytest.mark.slow
def test_a_changed_or_forced_run_is_redone(project):
    dry_run = ["snakemake", "--cores", 1, "--dry-run"]
    assert "merge" in run([*dry_run, "--config", "seed=2"], project).jobs
    assert "merge" in run([*dry_run, "--config", "train={width: 16}"], project).jobs
    assert "merge" in run([*dry_run, "--forcerun", "merge"], project).jobs
    os.utime("reads/mixed.bam", (0, 0))
    assert "gather sample=mixed" in run(dry_run, project).jobs


def test_the_prepared_samples_merge_into_the_same_corpus(project):
    prepared, then = project.glob("results/prepared/*/1of1"), TensorCorpus.open("results/corpus")
    folds = "--cross-validate", "auto" if then.manifest.cv_folds else "never"
    lamprey("merge", *sorted(prepared), *folds, "--out", "again")
    for name in ("chunks.parquet", "features.npy"):
        assert Path("again", name).read_bytes() == Path("results/corpus", name).read_bytes()
    assert holds(fields_of("again/corpus.json"), fields_of("results/corpus/corpus.json"))


def test_the_level_table_cuts_the_same_chunks(project):
    reads = "--pod5", "reads/ala_1.pod5", "--bam", "reads/ala_1.bam", "--label", "ala"
    tables = "--reference", "reads/reference.fa", "--levels", "results/levels.json"
    then = TensorCorpus.open("results/prepared/ala_1/1of1")
    features = "--channels", *then.spec.channels, "--feature-bases", *then.spec.feature_bases
    sites = "--motif", "CCAGGC", "--offset", 2
    lamprey("prepare", *reads, *tables, *features, *sites, "--out", "again")
    for name in ("signal.npy", "features.npy"):
        assert Path("again", name).read_bytes() == (then.path / name).read_bytes()


def test_the_arms_are_selected_and_calibrated_as_they_were(project):
    arms = MODEL / "arms/trees", MODEL / "arms/kernel"
    lamprey("select", *arms, "--corpus", "results/corpus", "--out", MODEL / "again.json")
    now, then = (fields_of(MODEL / name)["candidates"] for name in ("again.json", "selection.json"))
    assert [arm["weight"] for arm in now] == pytest.approx([arm["weight"] for arm in then])
    lamprey("calibrate", *CHOSEN, "--out", "calibration.json")
    now, then = fields_of("calibration.json"), fields_of(MODEL / "calibration.json")
    assert now["temperature"] == pytest.approx(then["temperature"], rel=1e-4)


def test_the_arms_evaluate_as_they_did(project):
    calibration = "--calibration", MODEL / "calibration.json"
    lamprey("evaluate", *CHOSEN, *calibration, "--name", "charging", "--out", "metrics.json")
    now, then = fields_of("metrics.json"), fields_of(MODEL / "metrics.json")
    assert now["graph_digest"] == then["graph_digest"]
    assert (now["auroc"], now["log_loss"]) == pytest.approx((then["auroc"], then["log_loss"]), 1e-4)


def test_the_arms_export_a_model_that_calls_as_the_old_one_did(project):
    records = "--calibration", MODEL / "calibration.json", "--metrics", MODEL / "metrics.json"
    lamprey("export", *CHOSEN, *records, "--out", "model.onnx")
    reads = "--pod5", "reads/mixed.pod5", "--bam", "reads/mixed.bam"
    for model in ("model.onnx", MODEL / "model.onnx"):
        marked = "--corpus", "results/corpus", "--out-table", "calls.tsv"
        lamprey("predict", "--model", model, *reads, *marked)
        assert_same_table("calls.tsv", "results/predictions/mixed/charging.calls.tsv.gz")


def test_the_calls_gather_into_the_same_outputs(project):
    then = Path("results/predictions/mixed")
    shards = sorted(project.glob("results/calls/mixed/*"))
    outputs = "--out-table", "calls.tsv", "--out-summary", "summary.tsv", "--out-bam", "calls.bam"
    lamprey("gather", *shards, "--bam", "reads/mixed.bam", "--corpus", "results/corpus", *outputs)
    assert_same_table("calls.tsv", then / "charging.calls.tsv.gz")
    assert_same_table("summary.tsv", then / "charging.summary.tsv")
    assert read_bam("calls.bam") == read_bam(then / "calls.bam")


def test_the_report_is_made_again_from_the_old_records(project):
    lamprey("report", "results", "--out", "report.html", "--out-table", "comparisons.tsv")
    assert_same_table("comparisons.tsv", "results/comparisons.tsv")
    assert "mixed" in Page(Path("report.html")).text()


def test_the_simulated_folder_is_still_known_as_simulated(project):
    shutil.copy("reads/ala_1.bam", "before.bam")
    lamprey("simulate", "--reads", 2, "--out", "reads")
    assert Path("reads/ala_1.bam").read_bytes() != Path("before.bam").read_bytes()
