"""What Snakemake makes of the workflow before any data exists."""

import os
import re
import shlex
import shutil

import pytest
from support.commands import lamprey
from support.simulated import experiment
from support.trained import charging_model
from support.workflow import ROOT, SITES, run, snakemake, write_project

from lamprey.cli import load_command
from lamprey.errors import LampreyError
from lamprey.pipeline.bundle import PRESETS
from lamprey.pipeline.planning import make_plan
from lamprey.pipeline.rules import JobTable
from lamprey.pipeline.sources import InputStates
from lamprey.settings.flags import command_parser, parse

ROWS = [(name, name, f"{name}.pod5", f"{name}.bam") for name in ("wt", "mut")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    words = ["snakemake", "-n", "--profile", "slurm", "--directory", folder]
    return folder, run(words, cold=True, PYTHONPROFILEIMPORTTIME="1")


@pytest.mark.slow
def test_a_dry_run_of_the_demo_shows_every_job_and_writes_no_result(demo):
    folder, outcome = demo
    assert outcome.rules["check"] == 11 and outcome.rules["gather"] == 5
    assert outcome.rules["quantify"] == 1
    assert outcome.rules["train"] > 2 and outcome.rules["control"] == 1
    for job, fields in outcome.jobs.items():
        assert "reason" in fields and "TBD" not in fields["resources"]
        assert job == "checks_passed" or {"log", "benchmark"} <= fields.keys()
    assert len(outcome.commands) == len(outcome.jobs) - 1
    assert {path.name for path in folder.iterdir()} == {".snakemake", "config"}


@pytest.mark.parametrize("named", [False, True], ids=["chosen controls", "named controls"])
def test_the_rules_write_what_the_table_of_jobs_guards(demo, named, tmp_path, monkeypatch):
    folder, outcome = demo
    config = folder / "config/config.yaml"
    if named:
        folder, config = tmp_path, shutil.copytree(config.parent, tmp_path / "config") / config.name
        config.write_text(config.read_text() + "control_sites: {motif: GTTCGA, offset: 2}\n")
        outcome = run(["snakemake", "-n", "--directory", folder])
        assert outcome.rules["train"] == outcome.rules["control_train"]
    monkeypatch.chdir(folder)
    plan = make_plan([config])
    guarded = {frozenset(job.written) for job in JobTable(plan).all_jobs(InputStates(plan))}
    jobs = (fields for job, fields in outcome.jobs.items() if job != "checks_passed")
    assert guarded == {
        frozenset("{output}, {log}, {benchmark}".format_map(job).split(", ")) for job in jobs
    }


def test_a_dry_run_imports_nothing_that_reads_or_trains(demo):
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", demo[1].text, re.M))
    assert "lamprey.pipeline.plan" in imported
    assert not imported & {"torch", "pod5", "pysam", "onnxruntime", "sklearn", "lamprey._native"}


def test_each_printed_command_can_be_pasted(demo):
    for line in demo[1].commands:
        _, name, *words, flag, _, redirect, _ = shlex.split(line)
        assert (flag, redirect) == ("--job-warnings", "&>")
        options = load_command(name)
        assert parse(command_parser(name, name, options), options, words)


def test_with_no_site_settings_slurm_trains_on_the_cpu_of_the_default_partition(demo):
    outcome = demo[1]
    asked = outcome.resources("train comparison=charging, arm=cnn")
    assert asked["device"] == "cpu" and int(asked["mem_mb"]) > 0 and int(asked["runtime"]) > 0
    assert not {"gpu", "slurm_partition", "slurm_account"} & asked.keys()


def test_only_a_network_asks_for_a_gpu(tmp_path):
    cluster = {"account": "lab", "partition": "short", "gpu_partition": "fast", "gpus": 2}
    config = write_project(tmp_path, ROWS, sites=SITES, cluster=cluster, arms=["trees", "cnn"])
    outcome = snakemake(config, "-n", "--profile", "slurm", "--cores", 16)
    assert "warning: mut.pod5, mut.bam, wt.pod5, wt.bam: not found" in outcome.text
    network = "train comparison=all, arm=cnn"
    wanted = {"gpu": "2", "device": "cuda", "ranks": "2", "slurm_partition": "fast"}
    assert wanted.items() <= outcome.resources(network).items()
    assert (outcome.jobs[network]["threads"], outcome.resources(network)["mem_mb"]) == ("8", "6000")
    assert [job for job in outcome.jobs if "gpu" in outcome.resources(job)] == [network]
    for job in ("train comparison=all, arm=trees", "merge"):
        wanted = {"slurm_partition": "short", "slurm_account": "lab"}
        assert wanted.items() <= outcome.resources(job).items()


def test_a_site_profile_keeps_its_partition(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/config.yaml").write_text("default-resources: {slurm_partition: theirs}")
    config = write_project(tmp_path, ROWS, sites=SITES)
    outcome = snakemake(config, "-n", "--profile", "slurm", "--profile", tmp_path / "site")
    assert outcome.resources("merge")["slurm_partition"] == "theirs"


@pytest.mark.slow
def test_all_pairs_of_twenty_labels(tmp_path):
    rows = [(f"s{n}", f"aa{n // 2}", f"{n}.pod5", f"{n}.bam") for n in range(40)]
    config = write_project(
        tmp_path, rows, sites=SITES, comparisons="all_pairs", arms=["trees", "cnn"]
    )
    rules = snakemake(config, "-n").rules
    assert (rules["prepare"], rules["merge"], rules["train"], rules["export"]) == (40, 1, 380, 190)


def test_only_a_sample_with_a_background_waits_for_all_of_its_calls(tmp_path):
    config = write_project(tmp_path, [], sites=SITES, sample_shards={"in vitro": 2})
    rows = [
        *(f"{','.join(row)}," for row in ROWS),
        "in vitro,,i.pod5,i.bam,",
        "n,,n,n.bam,in vitro",
    ]
    (tmp_path / "samples.tsv").write_text("\n".join(["sample,label,pod5,bam,background", *rows]))
    outcome = snakemake(config, "-n")
    calls = "results/calls/in+20vitro/1of2", "results/calls/in+20vitro/2of2"
    assert set(calls) <= set(outcome.jobs["gather sample=n"]["input"].split(", "))
    (line,) = [line for line in outcome.commands if "--background" in line]
    assert "--background {} --background {} ".format(*calls) in line and "calls/n/1of1" in line
    assert outcome.jobs["sites"]["input"].endswith("s, results/summaries/n/all.evidence.parquet")
    assert "results/sites.json" in outcome.jobs["report"]["input"]


def test_a_bad_config_stops_with_one_line(tmp_path):
    config = write_project(tmp_path, ROWS, sites=SITES, train={"epoch": 5})
    text = snakemake(config, "-n", succeeds=False).text
    assert f"error: {config}: train.epoch: unknown key; did you mean epochs?" in text
    assert "Traceback" not in text


@pytest.mark.slow
def test_a_real_run_stops_at_once_for_a_missing_file(tmp_path):
    outcome = snakemake(write_project(tmp_path, ROWS, sites=SITES), "--cores=1", succeeds=False)
    assert "error: mut.pod5, mut.bam, wt.pod5, wt.bam: not found" in outcome.text
    assert "Traceback" not in outcome.text and not (tmp_path / "results").exists()


@pytest.mark.slow
def test_older_files_and_copied_results_are_not_taken_for_current(tmp_path):
    settings = {"sites": {"bed": "sites.bed"}, "levels": "none", "filter": False}
    config = write_project(tmp_path, ROWS, **settings)
    for name in ("sites.bed", *(name for row in ROWS for name in row[2:])):
        (tmp_path / name).write_text("a")
    for name in ("checks/{}.json", "prepared/{}/1of1/corpus.json"):
        for path in (tmp_path / "results" / name.format(row[0]) for row in ROWS):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    snakemake(config, "all_prepare", "--touch", "--forceall", "--cores=1")
    assert not snakemake(config, "all_prepare", "-n").rules

    os.utime(tmp_path / "sites.bed", (0, 0))
    assert snakemake(config, "all_prepare", "-n").rules == {"check": 2, "prepare": 2}

    shutil.copytree(tmp_path / "results", tmp_path / "copy")
    outcome = snakemake(config, "-n", "--config", "outdir=copy", succeeds=False)
    assert "copy: these results were made as results" in outcome.text


@pytest.mark.slow
def test_a_file_that_no_job_of_this_run_makes_is_an_input(tmp_path):
    """Each lies where some rule would write."""
    model, reads = "models/all/model.onnx", ("filtered/day1/new.pod5", "calls/day1/new.bam")
    for name in (model, *reads, "corpus/corpus.json"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    shutil.copy(charging_model(), tmp_path / model)
    shutil.copy(experiment() / "mixed.pod5", tmp_path / reads[0])
    shutil.copy(experiment() / "mixed.bam", tmp_path / reads[1])
    settings = {"outdir": ".", "model": model, "predict": {"corpus": "corpus"}}
    config = write_project(tmp_path, [("new", "", *reads)], **settings)
    rules = snakemake(config, "-n", "--forceall").rules
    assert rules.keys() == {"check", "predict", "gather", "quantify", "report"}
    assert "ask for no such merge job" in snakemake(config, "-n", "merge", succeeds=False).text


def test_the_docs_show_the_current_rule_graph(tmp_path):
    dot = run(["snakemake", "--rulegraph", "--directory", tmp_path]).text
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', dot))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", dot)}
    picture = (ROOT / "docs/images/rulegraph.svg").read_text()
    assert set(re.findall(r">(\w+)</text>", picture)) == set(names.values())
    assert {("check", "bam_filter"), ("levels", "prepare"), ("export", "predict")} <= edges


@pytest.mark.slow
def test_a_new_project_holds_the_demo_and_runs_in_place(tmp_path, demo):
    lamprey("init", tmp_path)
    outcome = run(["snakemake", "-n", "--profile", "slurm"], cwd=tmp_path)
    assert outcome.jobs.keys() == demo[1].jobs.keys()
    assert outcome.jobs["merge"]["output"] == "results/corpus"
    with pytest.raises(LampreyError, match=r"config\.yaml: exists already"):
        lamprey("init", tmp_path, "--preset", "blank")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_project_from_a_preset_spells_it_out(tmp_path, preset):
    lamprey("init", tmp_path, "--preset", preset)
    labels = ("uncharged", "canonical", "5mC", "unmodified", "modified")
    with (tmp_path / "samples.tsv").open("a") as sheet:
        sheet.writelines(f"{label}\t{label}\ta.pod5\t{label}.bam\n" for label in labels)
    (tmp_path / "short.yaml").write_text(f"samples: samples.tsv\npreset: {preset}")
    written, short = (make_plan([tmp_path / name]) for name in ("config.yaml", "short.yaml"))
    assert written.config.model_copy(update={"preset": preset}) == short.config


@pytest.mark.slow
def test_lamprey_run_works_from_anywhere_on_a_config_that_snakemake_cannot_read(tmp_path):
    config = write_project(tmp_path / "my project", ROWS, sites=SITES)
    config.write_text(config.read_text(), encoding="utf-16")
    words = ["lamprey", "run", "my project/config.yaml", "all_merge", "-n", "--profile", "slurm"]
    outcome = run([*words, "--config", "shards=2"], cwd=tmp_path)
    assert (outcome.rules["prepare"], outcome.rules["train"]) == (4, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["my project"]
