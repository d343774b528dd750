"""A run destroys no file of the user's and no finished model, and reads one state of its inputs."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from support.simulated import experiment
from support.trained import charging_model
from support.workflow import (
    ROOT,
    SCRIPTS,
    SITES,
    Outcome,
    job_writing,
    run,
    snakemake,
    write_project,
)

from lamprey.errors import LampreyError
from lamprey.pipeline.inventory import Inventory
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.planning import make_plan
from lamprey.pipeline.record import earlier_run, record_run
from lamprey.pipeline.sources import FrozenSheet
from lamprey.samples.per_read import read_labels
from lamprey.samples.sheet import read_sheet

SETTINGS = {"sites": SITES, "arms": {"trees": {"trees": 10}}, "threads": 1, "control_sites": {}}
ABSENT = [(name, name, f"{name}.pod5", f"{name}.bam") for name in ("wt", "mut")]
MODEL = Path("models/all/model.onnx")


def row(name, label):
    return name, label, experiment() / f"{name}.pod5", experiment() / f"{name}.bam"


def put(folder, *names):
    """Writes a file of the user's at each name, which is also its text."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return names


def kept(results, name):
    return [path.read_bytes() for path in sorted(results.glob(f"superseded/*/{name}"))]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_runs_in_the_users_own_folder_lose_nothing(tmp_path):
    rows = [row("ala_1", "ala"), row("uncharged_1", "uncharged"), row("mixed", "")]
    config = write_project(tmp_path, rows, outdir=".", filter=False, **SETTINGS)
    mine = put(tmp_path, "corpus/thesis/one.txt", "report.html", str(MODEL), "logs/merge.log")
    mine += put(tmp_path, "benchmarks/merge.tsv", "run.json", "recipes.json")
    mine += put(tmp_path, "predictions/mixed/calls.bam.csi")
    put(tmp_path, "models/notes.txt")
    assert "Would move to superseded the files" in snakemake(config, "-n").text
    assert not (tmp_path / "superseded").exists()
    assert "Moved to superseded/" in snakemake(config, "--cores=2").text
    assert [kept(tmp_path, name) for name in mine] == [[name.encode()] for name in mine]
    assert (tmp_path / "models/notes.txt").exists()
    assert not snakemake(config, "-n").jobs

    # Only these are in the way of jobs that run again.
    mine = put(tmp_path, "corpus/mine.txt", "models/all/arms/trees/mine.txt", "fractions.tsv")
    first, before = (tmp_path / MODEL).read_bytes(), contents(tmp_path / "superseded")
    (tmp_path / "corpus/features.npy").unlink()
    assert "merge" in snakemake(config, "all_train", "--cores=2").rules
    assert (tmp_path / "corpus/features.npy").exists()
    snakemake(config, "--cores=2", "--config", "calibration={prior: {ala: 0.2, uncharged: 0.8}}")
    added = contents(tmp_path / "superseded").keys() - before.keys()
    model_files = {"model.onnx", "model.json", "verdict.json", "metrics.json"}
    assert sorted(p.name for p in added) == sorted([*model_files, *(Path(n).name for n in mine)])
    assert kept(tmp_path, MODEL)[-1] == first != (tmp_path / MODEL).read_bytes()

    same = "--config", "calibration={prior: {ala: 0.2, uncharged: 0.8}}"
    (tmp_path / "predictions/mixed/calls.bam.bai").unlink()
    dry = snakemake(config, "-n", *same)
    assert "gather" in dry.rules and "Partly deleted: results of gather." in dry.text
    for _ in range(2):
        (tmp_path / "models/all/model.json").unlink()
        assert snakemake(config, "all_export", "--cores=1", *same).rules["export"] == 1
    assert len(set(kept(tmp_path, MODEL))) == len(kept(tmp_path, MODEL)) == 3


# Stands in for a user who edits files while the first job runs, and later tries a dry run.
EDITOR = """
import os, shutil, subprocess, sys
if sys.argv[1:2] == ["quantify"]:
    words = ["lamprey", "run", "config.yaml", "-n", "--config", "predict={threshold: 0.9}"]
    subprocess.run(words, stdout=open("dry.txt", "w"), stderr=subprocess.STDOUT, check=True)
if sys.argv[1:2] == ["check"]:
    shutil.copyfile("swapped.tsv", "samples.tsv")
    os.utime("mixed.bam", (1, 1))
"""


@pytest.mark.slow
def test_inputs_that_change_during_a_run(tmp_path):
    design = {"contrasts": {"rise": ["low", "high"]}, "families": "anticodon"}
    config = write_project(tmp_path, [], model=str(charging_model()), threads=1, **design)
    bam = Path(shutil.copy(experiment() / "mixed.bam", tmp_path))
    samples = [row("uncharged_1", ""), row("ala_1", ""), (*row("mixed", "")[:3], bam)]
    for name, conditions in {
        "samples": ("low", "high", ""),
        "swapped": ("high", "low", ""),
    }.items():
        lines = [("sample", "label", "pod5", "bam", "condition", "background")]
        more = zip(samples, conditions, ("", "", "uncharged_1"), strict=True)
        lines += [(*cells, *others) for cells, *others in more]
        (tmp_path / f"{name}.tsv").write_text("".join("\t".join(map(str, x)) + "\n" for x in lines))
    sheet, stat = (tmp_path / "samples.tsv").read_text(), bam.stat()
    (tmp_path / "editor.py").write_text(EDITOR)
    (line,) = [line for line in snakemake(config, "-n").commands if "lamprey quantify" in line]
    done = snakemake(
        config,
        "all_quantify",
        "--cores=2",
        succeeds=False,
        BEFORE_COMMAND=str(tmp_path / "editor.py"),
    )
    assert (tmp_path / "samples.tsv").read_text() != sheet
    assert "mixed.bam changed during the run" in done.text
    assert Outcome(0, (tmp_path / "dry.txt").read_text()).rules["gather"] == 3

    table = tmp_path / "results/differences.tsv"
    differences = pd.read_csv(table, sep="\t").query("`class` == 'charged'")
    rise = differences["condition_estimate"] - differences["baseline_estimate"]
    assert set(differences["condition"]) == {"high"} and rise.mean() > 0.5
    families = pd.read_csv(tmp_path / "results/family_differences.tsv", sep="\t")
    assert set(families["contrast"]) == set(differences["contrast"]) == {"rise"}
    assert "tRNA-Ala-AGC" in set(families["family"])
    sites = pd.read_csv(tmp_path / "results/sites.tsv", sep="\t")
    assert set(sites["sample"]) == {"mixed"} and (sites["q_value"] < 0.05).any()
    before = table.read_bytes()
    table.unlink()
    subprocess.run(["bash", "-c", f"{SCRIPTS}/{line}"], cwd=tmp_path, check=True)
    assert table.read_bytes() == before

    (tmp_path / "samples.tsv").write_text(sheet)
    os.utime(bam, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    redone = snakemake(config, "all_predict", "-n").jobs
    assert "gather sample=mixed" in redone and all("sample=mixed" in job for job in redone)


def test_a_table_of_labels_is_frozen_and_the_order_of_rows_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, table = write_project(tmp_path, [], sites=SITES), Path("labels.tsv")
    table.write_text("read_id\tlabel\none\twt\n")
    rows = ["sample,label,pod5,bam,read_labels", "a,,a.pod5,a.bam,labels.tsv", "b,ko,b.pod5,b.bam,"]

    def freeze(*order):
        Path("samples.tsv").write_text("\n".join(rows[n] for n in order))
        return FrozenSheet(make_plan([config]))

    frozen = freeze(0, 1, 2)
    frozen.write()
    # A cluster job freezes the stored plan again.
    assert freeze(0, 2, 1).sheet == frozen.sheet == FrozenSheet(frozen.plan).sheet
    table.write_text("read_id\tlabel\ntwo\twt\n")
    assert read_labels(read_sheet(frozen.sheet)[0].read_labels) == {"one": "wt"}
    assert freeze(0, 1, 2).plan.samples != frozen.plan.samples


@pytest.mark.slow
def test_no_job_names_the_live_sheet_or_table(tmp_path):
    config = write_project(tmp_path, [], sites=SITES)
    (tmp_path / "labels.tsv").write_text("read_id\tlabel\none\twt\ntwo\tko\n")
    rows = "sample,label,pod5,bam,read_labels\na,,a.pod5,a.bam,labels.tsv\nb,,b.pod5,b.bam,\n"
    (tmp_path / "samples.tsv").write_text(rows)
    dry = snakemake(config, "-n")
    assert {"levels", "control", "quantify"} <= dry.rules.keys()
    assert {"samples.tsv", "labels.tsv"}.isdisjoint(" ".join(dry.commands).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("levels", "results/levels.json"),
        ("comparisons", "results/comparisons.tsv"),
        ("reference", "results/corpus/ref.fa"),
    ],
)
def test_an_input_at_an_outputs_path_is_refused_by_the_dry_run(tmp_path, key, name):
    config = write_project(tmp_path, ABSENT, sites=SITES, **{key: name})
    put(tmp_path, name)
    (tmp_path / name).write_text("wt\twt\tmut\tmut\n")
    text = snakemake(config, "-n", succeeds=False).text
    assert f"error: {name}: the run reads it, but also writes" in text


@pytest.mark.slow
def test_simulating_moves_real_reads_out_of_its_way(tmp_path):
    rows = [(n, n, f"reads/{n}_1.pod5", f"reads/{n}_1.bam") for n in ("ala", "gly")]
    config = write_project(tmp_path, rows, sites=SITES, simulate={"reads": 2, "out": "reads"})
    (name,) = put(tmp_path, "reads/ala_1.pod5")
    for _ in range(2):
        snakemake(config, "--cores=1", "-R", "simulate", "--until", "simulate")
    assert list(contents(tmp_path / "results/superseded").values()) == [name.encode()]


def test_after_a_killed_run_only_what_its_jobs_wrote_is_lampreys(tmp_path):
    out, corpus, benchmark = Layout(tmp_path), tmp_path / "corpus", tmp_path / "corpus.tsv"
    Inventory(out).save_at_start([job_writing(corpus)])
    put(tmp_path, "corpus/signal.npy", "corpus.tsv")
    assert Inventory(out).foreign_files(corpus) == []
    # Now the job ended before that file was written.
    os.utime(benchmark, (1, 1))
    assert Inventory(out).foreign_files(corpus) == [corpus / "signal.npy"]


@pytest.mark.parametrize("size", [0, 10, 45])
def test_a_cut_off_record_names_its_remedy(tmp_path, monkeypatch, size):
    monkeypatch.chdir(tmp_path)
    plan = make_plan([write_project(tmp_path, ABSENT, sites=SITES)])
    out = Layout(plan.config.outdir)
    put(out.root, "levels.json")
    record_run(plan)
    Inventory(out).save_at_end()
    for path in (out.record, out.inventory):
        os.truncate(path, size)
    with pytest.raises(LampreyError, match=r"recipes\.json: cut off.*--touch.*superseded"):
        Inventory(out)
    (copy,) = out.earlier_records.iterdir()
    with pytest.raises(LampreyError, match=rf"run\.json: cut off or damaged; copy {copy} over it"):
        earlier_run(out.root)


@pytest.mark.slow
def test_a_folder_of_an_earlier_release_is_kept_and_not_passed_off_as_current(tmp_path):
    with tarfile.open(ROOT / "tests/release/project-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    project, words = tmp_path / "project", ["snakemake", "--cores=1"]
    before = contents(project / "results")
    assert (
        "carry no status" in run([*words, "--config", "threads=2"], project).text.splitlines()[-1]
    )
    assert contents(project / "results") == before

    with (project / "config.yaml").open("a") as config:
        config.write("predict: {threshold: 0.9}\n")
    assert {"prepare", "train", "quantify"} <= run([*words, "-n"], project).rules.keys()
    for bam in project.glob("reads/*.bam"):
        bam.write_bytes(b"")
    run(words, project, succeeds=False)
    for name in ("model.onnx", "model.json", "verdict.json", "metrics.json"):
        path = f"models/charging/{name}"
        assert kept(project / "results", path) == [before[project / "results" / path]]
