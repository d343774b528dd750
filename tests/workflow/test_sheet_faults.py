"""Sheets that would give a wrong number are refused by line and cause, and sound ones are not."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from support import simulated
from support.commands import lamprey
from support.prediction import linear_model
from support.reads import REFERENCE, make_read, write_bam, write_fasta, write_pod5
from support.results import write_verdict
from support.scans import scan
from support.workflow import ROOT, SITES

from lamprey.errors import LampreyError
from lamprey.pipeline.closing import success_message
from lamprey.pipeline.consistency import MAX_BARCODES
from lamprey.pipeline.jobs import JobFlags
from lamprey.pipeline.launch import load_plan
from lamprey.pipeline.planning import make_plan
from lamprey.samples import checks as overlap

READS = [make_read(number) for number in range(24)]
SHIFTED = REFERENCE[5:] + "GGGCC"


def row(sample, label="", **more):
    return {"sample": sample, "label": label, "pod5": "run.pod5", "bam": f"{sample}.bam"} | more


LABELLED = [row("wt", "wt"), row("mut", "mut")]


def write_config(folder, *rows, **settings):
    pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    config = {"samples": "samples.tsv", "sites": SITES} | settings
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def plan_of(folder, *rows, **settings):
    return make_plan([write_config(folder, *rows, **settings)])


def pair(**second):
    """Two conditions, on lines 4 and 5."""
    return *LABELLED, row("a", condition="x"), row("b", condition="y") | second


@pytest.fixture
def run(tmp_path):
    write_pod5(tmp_path / "run.pod5", READS)
    for number, name in enumerate(("wt", "mut", "a", "b")):
        write_bam(tmp_path / f"{name}.bam", READS[number::4])
    return tmp_path


@pytest.mark.parametrize("bam", ["a.bam", "link.bam", "folder", "copy.bam", "overlap.bam"])
@pytest.mark.parametrize("condition", ["x", "y"])
def test_compared_samples_need_reads_of_their_own(run, bam, condition):
    (run / "link.bam").symlink_to("a.bam")
    (run / "folder").mkdir()
    (run / "folder/a.bam").symlink_to("../a.bam")
    shutil.copy(run / "a.bam", run / "copy.bam")
    write_bam(run / "overlap.bam", READS[3::4] + READS[10:11])
    with pytest.raises(LampreyError, match="line 5: b has the same reads as a on line 4"):
        plan_of(run, *pair(bam=bam, condition=condition))


def test_one_path_twice_is_refused_before_it_exists(tmp_path):
    with pytest.raises(LampreyError, match="line 5: b has the same reads"):
        plan_of(tmp_path, *pair(bam="a.bam"))


def test_a_copy_of_both_files_is_the_same_reads(run):
    shutil.copy(run / "a.bam", run / "b.bam")
    shutil.copy(run / "run.pod5", run / "b.pod5")
    with pytest.raises(LampreyError, match="same reads"):
        plan_of(run, *pair(pod5="b.pod5"))


def test_files_may_be_shared_where_no_read_counts_twice(run):
    write_pod5(run / "other.pod5", READS[:2])
    barcoded = [row(f"s{n}", bam="a.bam", barcode=f"bc{n}", condition="x") for n in (1, 2)]
    assert plan_of(run, *pair(), row("again", bam="wt.bam"))
    assert plan_of(run, *pair(bam="a.bam", pod5="other.pod5"))
    assert plan_of(run, *LABELLED, *barcoded)
    assert plan_of(run, *LABELLED, row("part", "wt", bam="wt.bam", split="train"))


def test_a_copy_is_no_other_label_and_no_replicate_of_a_scan(run):
    shutil.copy(run / "wt.bam", run / "a.bam")
    for label, sites in (("mut", SITES), ("wt", "scan")):
        with pytest.raises(LampreyError, match="line 4: a has the same reads as wt"):
            plan_of(run, *LABELLED, row("a", label), sites=sites)
    with pytest.raises(LampreyError, match="line 4: a has the same reads as wt"):
        scan(run, [*LABELLED, row("a", "wt")])


def test_a_scan_stops_on_reads_that_two_samples_hold_anywhere(run, monkeypatch):
    # As if the shared reads lay beyond the start of the BAMs, where the first check ends.
    monkeypatch.setattr(overlap, "HEAD_RECORDS", 0)
    write_bam(run / "a.bam", READS[2::4] + READS[16::4])
    rows = [*LABELLED, row("a", "wt")]
    with pytest.raises(LampreyError, match=r"samples \w+ and \w+ have some of the same reads"):
        scan(run, rows)
    assert not (run / "scan/peaks.tsv").exists()


def test_quantify_stops_on_calls_of_the_same_reads(tmp_path):
    model = linear_model(tmp_path / "m.onnx", simulated.prepared("mixed")).path
    names = {"a": "mixed", "b": "ala_1", "c": "mixed"}
    for name, files in names.items():
        calls, summary = tmp_path / "calls" / name / "1of1", tmp_path / name / "m.summary.tsv"
        lamprey("predict", "--model", model, *simulated.inputs(files), "--out-calls", calls)
        lamprey("gather", calls, "--out-summary", summary)
    write_config(tmp_path, *(row(name, condition="x") for name in names))

    def quantify(samples):
        calls = [tmp_path / "calls" / name / "1of1" for name in samples]
        given = "--samples", tmp_path / "samples.tsv", "--model", model, "--calls", *calls
        out = "--out-fractions", tmp_path / f"{samples}.tsv"
        lamprey("quantify", *(tmp_path / name for name in samples), *given, *out)

    quantify("ab")
    with pytest.raises(LampreyError, match="samples a and c have some of the same reads"):
        quantify("abc")
    assert not (tmp_path / "abc.tsv").exists()


@pytest.mark.parametrize(("name", "line"), [("b", 5), ("mut", 3)])
@pytest.mark.parametrize(
    ("bases", "found"),
    [("GGGCC" + REFERENCE, r"lengths \(ref has 405 and 400"), (SHIFTED, "bases at")],
    ids=["longer", "shifted"],
)
def test_two_releases_of_a_reference(run, name, line, bases, found):
    write_bam(run / f"{name}.bam", [make_read(99, bases=bases)], {"ref": bases})
    with pytest.raises(LampreyError, match=f"line {line}: .*same names, but other {found}"):
        plan_of(run, *pair())


def test_two_releases_with_other_checksums(run):
    for name, digit, reads in (("a", "a", READS[2::4]), ("b", "b", READS[3::4])):
        write_bam(run / f"{name}.bam", reads, header=f"@SQ\tSN:two\tLN:9\tM5:{digit * 32}\n")
    with pytest.raises(LampreyError, match=r"line 5: .*other checksums \(two\)"):
        plan_of(run, *pair())


def test_two_fastas_must_agree_where_they_share_a_name(run):
    write_fasta(run / "ref.fa")
    masked = "NNN" + REFERENCE[3:].lower().replace("t", "u")
    write_fasta(run / "new.fa", {"ref": masked, "other adapter": SHIFTED})
    write_bam(run / "b.bam", READS[3::4], {"ref": REFERENCE, "other": SHIFTED})
    assert plan_of(run, *pair(reference="new.fa"), reference="ref.fa")
    write_fasta(run / "new.fa", {"ref": SHIFTED})
    with pytest.raises(LampreyError, match=r"line 5: .*other bases in ref"):
        plan_of(run, *pair(reference="new.fa"), reference="ref.fa")


def test_one_table_of_families_serves_samples_with_other_references(run):
    def gather_flags():
        jobs = JobFlags(plan_of(run, *pair(), families="f.csv"))
        return jobs.gather(SimpleNamespace(sample="b")).flags

    (run / "f.csv").write_text("reference,family\nref,a\n")
    assert "--shared-families" not in gather_flags()
    write_bam(run / "b.bam", [replace(make_read(99), reference="new")], {"new": SHIFTED})
    assert "--shared-families" in gather_flags()


def test_other_names_and_samples_that_are_not_compared_may_have_other_references(run):
    read = make_read(99, bases=SHIFTED)
    write_bam(run / "b.bam", [replace(read, reference="new")], {"new": SHIFTED})
    write_bam(run / "c.bam", [make_read(98, bases=SHIFTED)], {"ref": SHIFTED + "A"})
    assert plan_of(run, *pair(), row("c"))


def test_a_damaged_bam_is_left_to_its_check(run, capfd):
    (run / "b.bam").write_bytes((run / "a.bam").read_bytes()[:300])
    assert plan_of(run, *pair()) and not capfd.readouterr().err


def basecalled(run, **models):
    for number, name in enumerate(("wt", "mut", "a", "b")):
        group = f"@RG\tID:1\tDS:basecall_model=dna_r10.4.1_e8.2_400bps_{models.get(name)}@v5.0.0\n"
        write_bam(run / f"{name}.bam", READS[number::4], header=group * (name in models))


@pytest.mark.parametrize("sites", [SITES, "scan"])
def test_the_basecaller_may_not_differ_as_the_label_does(run, sites):
    basecalled(run, wt="hac", mut="sup", a="sup")
    with pytest.raises(LampreyError, match=r"as the label does .mut has .*sup.*wt has .*hac"):
        plan_of(run, *LABELLED, sites=sites)
    assert plan_of(run, *LABELLED, row("a", "wt"), sites=sites)
    assert plan_of(run, *LABELLED, row("b", "wt"), sites=sites)


def test_nor_as_the_condition_does(run):
    basecalled(run, a="hac", b="sup")
    with pytest.raises(LampreyError, match="basecaller differs as the condition does"):
        plan_of(run, *pair())


def with_background(**cells):
    """The sample a on line 4, and its background b on line 5."""
    return *LABELLED, row("a", background="b") | cells, row("b")


def test_a_background_and_a_batch_reach_the_plan(run):
    a, b = plan_of(run, *with_background(batch=" day  1")).called
    assert (a.background, a.batch, b.background, b.batch) == ("b", "day 1", "", "")
    assert plan_of(run, *with_background(label="wt"), predict={"samples": "a"})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"background": "B"}, "is B, and no sample has that name .*; did you mean b"),
        ({"background": "a"}, "is a itself"),
        ({"background": "wt"}, "is wt, which has a label on line 2"),
        ({"label": "wt"}, "a has a background, but is not called"),
        ({"batch": "NA"}, "batch is NA"),
    ],
)
def test_a_background_is_another_unlabelled_row(tmp_path, cells, message):
    with pytest.raises(LampreyError, match=f"line 4: .*{message}"):
        plan_of(tmp_path, *with_background(**cells))


def test_a_background_has_other_reads_of_the_same_references_and_basecaller(run):
    def refused(message):
        with pytest.raises(LampreyError, match=message):
            plan_of(run, *with_background())

    basecalled(run, a="hac", b="sup")
    refused("line 4: the basecaller differs")
    shutil.copy(run / "a.bam", run / "b.bam")
    refused("line 5: b has the same reads as a")
    write_bam(run / "b.bam", [replace(make_read(99), reference="new")], {"new": REFERENCE})
    refused("line 4: a is aligned to other references than its background b on line 5 .*new, ref")
    write_bam(run / "b.bam", [make_read(99)], {"ref": REFERENCE, "spike": SHIFTED})
    refused("line 4: .*only one of them has spike")
    write_bam(run / "b.bam", [make_read(99)], {"ref": REFERENCE + "A"})
    refused("line 5: for b, and a on line 4, .*other lengths")


def test_batches_that_look_like_one(tmp_path):
    with pytest.raises(LampreyError, match="line 5: batches 'Day 1' and 'day1' look like one"):
        plan_of(tmp_path, *LABELLED, row("a", batch="Day 1"), row("b", batch="day1"))


def test_a_condition_that_is_its_batch_is_refused_with_the_lines(tmp_path):
    cells = zip("abcd", "xxyy", "1122", strict=True)
    rows = [row(name, condition=condition, batch=batch) for name, condition, batch in cells]
    with pytest.raises(LampreyError, match="lines 6, 7: the condition y cannot be told from its b"):
        plan_of(tmp_path, *LABELLED, *rows)
    assert plan_of(tmp_path, *LABELLED, *rows, row("e", condition="x", batch="2"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contrasts": {"c": ["x", "z"]}}, "contrasts: c: .* no condition z; use x, y"),
        ({"contrasts": {"c": "x"}}, "contrasts.c: write two conditions"),
        ({"linkage": ["all", "psi"]}, "linkage: no model named psi calls the samples; use all"),
        ({"linkage": ["all", "all"]}, "linkage: name two different models"),
        ({"predict": {"background": "a"}}, "predict.background: unknown key"),
        ({"families": "codon"}, "families is anticodon, none or a table: .*codon: no such file"),
        ({"families": "other.csv"}, "none of the reads' references.* such as ref"),
    ],
)
def test_a_design_that_names_what_is_lacking(run, settings, message):
    (run / "other.csv").write_text("reference,family\nchr1,a\n")
    with pytest.raises(LampreyError, match=message):
        plan_of(run, *pair(), **settings)


@pytest.mark.parametrize("preset", ["trna_charging", "amino_acid"])
def test_the_trna_presets_sum_families_and_keep_ties(tmp_path, caplog, preset):
    rows = row("u", "uncharged"), row("ala", "ala"), row("a")
    config = plan_of(tmp_path, *rows, preset=preset).config
    assert (config.families, config.filter.min_mapq, caplog.text) == ("anticodon", 0, "")
    assert plan_of(tmp_path, *rows, preset=preset, families=False).config.families == "none"
    plan_of(tmp_path, *rows, preset=preset, filter={"min_mapq": 1})
    assert "min_mapq drops the reads" in caplog.text


def test_a_fasta_may_not_come_with_one_label_alone(tmp_path):
    rows = row("wt", "wt"), row("mut", "mut", reference="ref.fa")
    with pytest.raises(LampreyError, match="mut has a FASTA but wt has no FASTA"):
        plan_of(tmp_path, *rows)
    assert plan_of(tmp_path, *rows, row("a", "mut"))


def test_a_labelled_sample_with_a_condition_is_a_replicate(tmp_path, caplog):
    plan = plan_of(tmp_path, *pair(label="wt"))
    assert (plan.predicted, plan.conditions) == (("a", "b"), ("x", "y")) and not caplog.text


def test_a_label_in_no_comparison_is_said_to_the_last(tmp_path):
    config = write_config(tmp_path, *LABELLED, row("new", "NA"), comparisons={"m": ["wt", "mut"]})
    plan = load_plan([config], {})
    (warning,) = plan.warnings
    assert re.search(r"new \(line 4\).*nor called.*has the label NA.*empty label", warning)
    write_verdict(tmp_path / "results/models/m")
    (tmp_path / "results/corpus").symlink_to(simulated.corpus())
    assert warning in success_message(plan, has_new_report=True)


def test_the_unused_label_of_a_called_sample_is_said(tmp_path, caplog):
    plan_of(tmp_path, *pair(label="odd"), comparisons={"m": ["wt", "mut"]})
    assert "no comparison has the label odd" in caplog.text


def test_a_label_that_may_stand_for_none_is_said_where_it_is_a_class(tmp_path, caplog):
    assert "NA" in plan_of(tmp_path, *LABELLED, row("new", "NA")).comparisons["all"]
    assert "label NA is trained on as a class" in caplog.text


def test_a_scan_names_each_row_that_it_leaves_out(tmp_path, caplog):
    rows = row("b", "wt", split="test"), row("c", "odd")
    plan_of(tmp_path, *LABELLED, *rows, sites="scan", comparisons={"m": ["wt", "mut"]})
    for said in (r"b \(line 4.*the test", r"c \(line 5.*label odd"):
        assert re.search(said, caplog.text)


def test_a_run_with_a_model_names_each_row_that_it_leaves_out(tmp_path, caplog):
    linear_model(tmp_path / "m.onnx", simulated.prepared("mixed"), ("wt", "mut"))
    settings = {"model": "m.onnx", "predict": {"samples": "wt"}, "sites": {}}
    assert plan_of(tmp_path, *pair(label="mut"), **settings).predicted == ("a", "b", "wt")
    assert "mut (line 3): not called" in caplog.text


@pytest.mark.parametrize(
    ("last", "settings", "message"),
    [
        ({"label": "NA"}, {"comparisons": {"m": {"wt": "wt", "b": "rest"}}}, "takes in .* NA"),
        ({"label": "wt", "condition": "NA"}, {}, "line 4: condition is NA"),
        ({"label": "wt", "run": "NA"}, {}, "line 4: run is NA"),
        ({"label": "odd", "split": "test"}, {}, "line 4: every sample of the class odd is pinned"),
        ({}, {"tagging": {"mod_codes": {"wt": "m"}}}, "code m, .* but the sites are at A"),
        ({}, {"split": {"test_runs": "run3"}}, "no labelled sample is of the run run3"),
        ({}, {"split": {"by": "site"}, "chunks": {"anchor": "basecall"}}, "no chunk has a pos"),
        ({}, {"train": {"use_channels": "dwell_std"}}, "no channel dwell_std"),
        ({}, {"train": {"crop": [9, 9]}, "chunks": {"window_bases": [3, 3]}}, "crop cannot"),
    ],
)
def test_what_a_late_job_would_refuse_or_misread(tmp_path, last, settings, message):
    rows = [each | {"run": "run1"} for each in LABELLED]
    with pytest.raises(LampreyError, match=message):
        plan_of(tmp_path, *rows, row("c") | last, **settings)


def test_more_barcodes_than_demux_writes(tmp_path):
    assert (
        f"MAX_BARCODES: usize = {MAX_BARCODES};"
        in (ROOT / "rust/core/src/bam/demux.rs").read_text()
    )
    rows = [row(f"s{n}", bam="pool.bam", barcode=f"bc{n}") for n in range(MAX_BARCODES + 1)]
    with pytest.raises(LampreyError, match=r"line 804: .*limit of 800 barcodes"):
        plan_of(tmp_path, *LABELLED, *rows)


def test_a_command_takes_no_more_labels_than_the_workflow(run):
    (run / "labels.csv").write_text("read_id,label\n" + "".join(f"r{n},{n}\n" for n in range(1001)))
    files = "--pod5", run / "run.pod5", "--bam", run / "a.bam", "--read-labels", run / "labels.csv"
    with pytest.raises(LampreyError, match="1,001 labels are over the limit"):
        lamprey("tally", *files, "--sample", "a", "--out", run / "sums")


@pytest.mark.parametrize("tagging", [{"uncharged_class": "wt"}, {"mod_codes": {"mut": "a"}}])
def test_the_tags_tell_which_class_is_the_control(tmp_path, tagging):
    plan = plan_of(tmp_path, *LABELLED, comparisons=["all", "all_pairs"], tagging=tagging)
    orders = {name: next(iter(classes)) for name, classes in plan.comparisons.items()}
    assert orders == {"all": "wt", "mut_vs_wt": "wt"}
