"""Each job's flags, read back by its own command's parser, and its resources."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.workflow import ROOT, job_writing

from lamprey.cli import load_command
from lamprey.pipeline import resources
from lamprey.pipeline.closing import failure_message
from lamprey.pipeline.config import Cluster
from lamprey.pipeline.jobs import JobFlags
from lamprey.pipeline.planning import make_plan
from lamprey.pipeline.sources import digest
from lamprey.settings.flags import command_parser, parse
from lamprey.settings.training import Arm

CONFIG = """
samples: samples.csv
reference: ref.fa
seed: 0
sites: {motif: [CG, GATC], offset: [0, 1], bed: shared.bed}
filter: {min_mapq: 5, region: "chr1:1-90"}
reading: {max_failure_fraction: 0}
chunks: {window: [80, 90], refine: true, maps: false}
split: {val_fraction: 0.2}
sample_shards: {big: 2}
comparisons: {one: [-1, wt], two: {x: [-1], y: [wt]}}
train: {seq_encoding: signal_kmer, encoding_fallback: false}
arms: {net: {model: cnn, jitter: 0.1, dwell_templates: dwell.tsv}}
calibration: {prior: {x: 1, y: 9}}
tagging: {mod_codes: {y: m}}
predict: {samples: all, threshold: 0}
"""
SHEET = """sample,label,pod5,bam,moves_bam,reference,split,bed
big,-1,big,big.bam,moves.bam,,,own.bed
small,wt,small.pod5,small.bam,,own.fa,test,
more,wt,more.pod5,more.bam,,,,
tested,-1,tested.pod5,tested.bam,,,test,
"""


@pytest.fixture
def options_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(CONFIG)
    Path("samples.csv").write_text(SHEET)
    jobs = JobFlags(make_plan([Path("config.yaml")]))

    def read_back(stage, *words, **wildcards):
        call = getattr(jobs, stage)(SimpleNamespace(**wildcards))
        options = load_command(stage)
        parser = command_parser(stage, stage, options)
        return parse(parser, options, [*words, *call.flags]), {str(path) for path in call.files}

    return read_back


def test_a_shard_is_prepared_from_its_own_bam_and_pod5(options_of):
    options, files = options_of("prepare", "--out=x", sample="big", shard="2of2")
    cutting = options.cutting
    assert cutting.files.pod5 == (Path("results/filtered/big/2of2.pod5"),)
    assert (cutting.files.bam, cutting.files.moves_bam) == (
        (Path("results/shards/big/2of2.bam"),),
        (),
    )
    assert (options.shard, options.maps, options.labelling.label) == (True, False, "-1")
    assert (cutting.chunks.window, cutting.chunks.refine) == ((80, 90), True)
    assert (cutting.filter.min_mapq, cutting.filter.region) == (5, ("chr1:1-90",))
    assert cutting.sites.motifs == (("CG", 0), ("GATC", 1))
    assert cutting.accounting.max_failure_fraction == 0
    assert files == {"own.bed", "ref.fa", "results/levels.json"}


def test_a_sample_has_its_own_reference_and_the_shared_sites(options_of):
    options, files = options_of("prepare", "--out=x", sample="small", shard="1of1")
    assert not options.shard
    assert files == {"small.bam", "shared.bed", "own.fa", "results/levels.json"}


def test_merge_gets_the_pins_and_the_seed(options_of):
    options, _ = options_of("merge", "prepared", "--out=x")
    assert (options.pins.test_sample, options.split.val_fraction) == (("small", "tested"), 0.2)
    assert options.seed == 0


def test_a_named_encoding_reaches_train_as_named(options_of):
    options, files = options_of("train", "corpus", "--out=x", comparison="one", arm="net")
    assert (
        options.arm.view.seq_encoding,
        options.arm.view.encoding_fallback,
    ) == (
        "signal_kmer",
        False,
    )
    assert (options.classes, options.arm.augment.jitter) == (
        {"-1": ("-1",), "wt": ("wt",)},
        0.1,
    )
    assert files == {"dwell.tsv"}


@pytest.mark.parametrize(
    ("comparison", "prior", "codes"), [("one", {}, {}), ("two", {"x": 1, "y": 9}, {"y": "m"})]
)
def test_a_comparison_gets_only_its_own_classes(options_of, comparison, prior, codes):
    words = ["--selection=s", "--corpus=c", "--out=x"]
    calibrate, _ = options_of("calibrate", *words, comparison=comparison)
    export, _ = options_of(
        "export", *words, "--calibration=k", "--metrics=m", comparison=comparison
    )
    assert (calibrate.calibration.prior, export.tagging.mod_codes) == (prior, codes)


def test_prediction_runs_all_models_and_marks_training_reads(options_of):
    predict, _ = options_of("predict", sample="big", shard="1of2")
    gather, _ = options_of("gather", sample="big")
    assert [path.parent.name for path in predict.scoring.model] == ["one", "two"]
    assert predict.scoring.sites.bed == Path("own.bed")
    assert (gather.calling.corpus, gather.calling.threshold) == ((Path("results/corpus"),), 0)
    assert [path.name for path in gather.outputs.out_bedmethyl] == ["one.bed", "two.bed"]
    assert gather.bam == (Path("big.bam"),) and gather.calling.within == ()
    assert gather.scores == tuple(
        Path(f"results/models/{n}/scores.parquet") for n in ("one", "two")
    )


def test_a_pod5_deep_in_a_folder_is_seen_and_another_file_is_not(tmp_path):
    (tmp_path / "pass").mkdir()
    digests = []
    for name in ("pass/0.pod5", "notes.md", "pass/1.pod5"):
        (tmp_path / name).write_text("a")
        digests.append(digest(tmp_path, holds_pod5=True))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("row", "stage", "size_gb"),
    [
        # Of ten million simulated reads: one of seven samples, the corpus, and it with the calls.
        *((name, name, 6.3) for name in ("levels", "shard", "bam_filter", "prepare", "predict")),
        *((name, name, 18.8) for name in ("merge", "evaluate", "export")),
        ("train cnn", "network", 18.8),
        ("gather", "gather", 19.4),
    ],
)
def test_a_first_attempt_asks_for_well_over_what_the_sizing_table_gives(row, stage, size_gb):
    (line,) = re.findall(rf"^\| {row} \|.*", (ROOT / "benchmarks/README.md").read_text(), re.M)
    minutes, gigabytes = (float(cell.split()[0]) for cell in line.split("|")[-3:-1])
    job = resources.COSTS[stage], size_gb, 1, Cluster()
    assert resources.memory_mb(*job) > 1.5 * 1000 * gigabytes
    assert resources.minutes(*job) > 1.5 * minutes


def test_requests_grow_with_size_and_attempt_up_to_the_limits():
    cost, cluster = resources.Cost(1000, 100, 10, 5), Cluster(max_memory_gb=6, max_hours=2)
    assert [resources.memory_mb(cost, 10, n, cluster) for n in (1, 2, 3)] == [2000, 4000, 6000]
    assert [resources.minutes(cost, 8, n, cluster) for n in (1, 2, 3)] == [50, 100, 120]


@pytest.mark.parametrize(
    ("model", "gpus", "on_cluster", "device", "asked"),
    [
        ("cnn", None, False, "auto", 0),
        ("cnn", None, True, "cpu", 0),
        ("cnn", 0, False, "cpu", 0),
        ("cnn", 2, True, "cuda", 2),
        ("trees", 2, True, "cpu", 0),
    ],
)
def test_one_setting_gives_the_request_and_the_device(model, gpus, on_cluster, device, asked):
    arm, cluster = Arm(model=model), Cluster(gpus=gpus)
    hardware = resources.hardware(arm, cluster, on_cluster)
    assert resources.gpu_count(arm, cluster) == asked
    assert (hardware.device, hardware.ranks) == (device, max(asked, 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("reading\nerror: a.pod5: truncated\nb.pod5: truncated\n", "a.pod5: truncated\n *b.pod5"),
        ("Traceback (most recent call last):\n  ...\nKeyError: 3\n", "KeyError: 3"),
        ("epoch 1\n", "killed and left no message"),
        ("", "killed or refused"),
    ],
)
def test_the_closing_message_finds_the_cause_in_the_log(tmp_path, text, cause):
    log, job = tmp_path / "job.log", job_writing(tmp_path / "job", "", "prepare", ("wt", "1of1"))
    log.write_text(text)
    message = failure_message([job])
    assert message.startswith("Rule prepare failed for wt, 1of1.") and str(log) in message
    assert re.search(f"cause: .*{cause}", message)


@pytest.mark.parametrize(
    ("corpus_gb", "gpus", "threads"), [(0.001, 0, 1), (0, 0, 4), (1, 0, 4), (0.001, 2, 8)]
)
def test_a_network_takes_the_threads_that_it_can_use(corpus_gb, gpus, threads):
    assert resources.training_threads(corpus_gb, 4, gpus) == threads
