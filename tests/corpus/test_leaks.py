"""No test read shapes a level table or a scan's peaks, and no masked base reaches a model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import reads as made
from support.commands import lamprey
from support.numbered import merged
from support.scans import Scanned
from support.stages import finish
from support.workflow import write_project

from lamprey import ChunkDataset
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.model_inputs import resolve_view
from lamprey.corpus.split import TEST
from lamprey.errors import LampreyError
from lamprey.pipeline.planning import make_plan
from lamprey.reads import learn_levels
from lamprey.settings.view import ViewSettings

NAMES, READS = ("a1", "a2", "b1", "b2"), 70
CLASSES = {"a": ("a",), "b": ("b",)}
SITES = "--motif", "CG", "--offset", 0
POOLED = "--cross-validate", "auto"


@pytest.fixture(autouse=True)
def quick_tables(monkeypatch):
    monkeypatch.setattr(learn_levels, "SHORT_WORDS", learn_levels.SHORT_WORDS[: learn_levels.K])
    monkeypatch.setattr(learn_levels, "FIRST_ROUNDS", 1)
    monkeypatch.setattr(learn_levels, "ROUNDS", 1)


def raised(read, first):
    """The read with a higher current at three bases."""
    stride, *flags = read.tags["mv"]
    start, end = read.tags["ts"] + stride * np.flatnonzero(flags)[[first, first + 3]]
    signal = read.signal.copy()
    signal[start:end] += 70
    return replace(read, signal=signal)


@cache
def reads_of(name):
    reads = [made.make_read(100 * NAMES.index(name) + number) for number in range(READS)]
    return [raised(read, 50) if name[0] == "b" else read for read in reads]


def write_samples(folder, changed=(), pinned=()):
    """Each sample is a run that only its POD5 names. Label b is modified."""
    rows = []
    for name in NAMES:
        reads = [raised(read, 80) if read.name in changed else read for read in reads_of(name)]
        files = {kind: folder / f"{name}.{kind}" for kind in ("pod5", "bam")}
        files["pod5"].unlink(missing_ok=True)
        made.write_pod5(files["pod5"], reads, replace(made.run_info(name=name), flow_cell_id=name))
        made.write_bam(files["bam"], reads)
        split = "test" if name in pinned else ""
        rows.append({"sample": name, "label": name[0], "split": split} | files)
    pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    return folder / "samples.tsv"


def prepared(folder, *flags):
    for name in NAMES:
        files = "--pod5", folder / f"{name}.pod5", "--bam", folder / f"{name}.bam"
        lamprey("prepare", *files, "--label", name[0], *flags, "--out", folder / name)
    return [folder / name for name in NAMES]


def scored_reads(corpus):
    return set(corpus.table.to_pandas().read_id[ComparisonRows.of(corpus, CLASSES).rows(TEST)])


SPLITS = [
    ((), ()),
    (POOLED, ()),
    (("--by", "read", "--seed", 4), ()),
    (("--by", "read", *POOLED), ()),
    (("--by", "run"), ()),
    (("--by", "run", "--folds", 2, "--test-fold", 1), ()),
    (("--by", "site"), ()),
    (("--folds", 3), ()),
    (("--test-runs", "a2", "b1"), ()),
    ((), ("a1", "b2")),
]


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "pinned"), SPLITS)
def test_other_signal_in_the_test_reads_changes_no_table_and_no_peak(tmp_path, flags, pinned):
    table, scan = tmp_path / "levels.json", Scanned(tmp_path / "scan")

    def table_and_scan(changed):
        sheet = "--samples", write_samples(tmp_path, changed, pinned)
        lamprey("levels", *sheet, *flags, "--out", table)
        lamprey("scan", *sheet, *flags, "--out", scan.folder)
        return table.read_bytes(), scan.contents()

    before = table_and_scan(())
    assert scan.peaks.position[0] in (70, 71, 72)
    # Two more sites, so that a split by site is possible.
    bed = scan.folder.parent / "scan/more.bed"
    bed.write_text((scan.folder / "peaks.bed").read_text() + "ref\t40\t41\nref\t110\t111\n")
    inputs = prepared(tmp_path, "--bed", bed, "--levels", table)
    bed.unlink()
    pins = ("--test-sample", *pinned) if pinned else ()
    tested = scored_reads(merged(tmp_path / "corpus", *inputs, *flags, *pins))
    is_whole = pinned or "run" in flags or "--test-runs" in flags
    assert len(tested) == 2 * READS if is_whole else len(tested) >= 25
    assert table_and_scan(tested) == before


@pytest.mark.slow
def test_the_tables_reads_train_under_pooling_but_are_not_scored(tmp_path):
    table = tmp_path / "levels.json"
    lamprey("levels", "--samples", write_samples(tmp_path), "--out", table)
    one_site = "--motif", made.REFERENCE[67:75], "--offset", 4
    before, inputs = table.read_bytes(), prepared(tmp_path, *one_site, "--levels", table)
    corpus = merged(tmp_path / "corpus", *inputs, *POOLED)
    lamprey("train", corpus.path, "--model", "kernel", "--threads", 1, "--out", tmp_path / "kernel")
    scored = set(
        pd.read_parquet(
            finish(tmp_path, corpus.path, tmp_path / "kernel") / "scores.parquet"
        ).read_id
    )
    others = set(corpus.table.to_pandas().read_id) - scored
    assert len(corpus.rows("train")) == len(corpus) and 0.1 < len(others) / (4 * READS) < 0.3
    for changed, is_same in ((scored, True), (others, False)):
        lamprey("levels", "--samples", write_samples(tmp_path, changed), "--out", table)
        assert (table.read_bytes() == before) == is_same


def test_a_scan_that_read_everything_leaves_nothing_to_test(tmp_path):
    sheet, scan = write_samples(tmp_path, pinned=("a1", "b1")), tmp_path / "scan"
    lamprey("scan", "--samples", sheet, "--out", scan)
    a1, a2, b1, b2 = prepared(tmp_path, "--bed", scan / "peaks.bed")
    with pytest.raises(LampreyError, match="label a has no read to test on"):
        merged(tmp_path / "corpus", a2, b2)
    corpus = merged(tmp_path / "corpus", a1, a2, b1, b2)
    assert set(corpus.table.to_pandas()["sample"][corpus.rows("test")]) == {"a1", "b1"}


def test_a_dataset_holds_one_split(tmp_path):
    write_samples(tmp_path)
    inputs = prepared(tmp_path, *SITES)
    corpus = merged(tmp_path / "corpus", *inputs)
    dataset, table = ChunkDataset(corpus, split="val"), corpus.table.to_pandas()
    rows = dataset.__getitems__(range(len(dataset)))["row"]
    assert rows.tolist() == table.index[table.split == "val"].tolist()
    with pytest.raises(LampreyError, match="cross-validated, so it has no test rows"):
        ChunkDataset(merged(tmp_path / "pooled", *inputs, *POOLED), split="test")


def test_a_mask_is_refused_on_refined_chunks(tmp_path):
    write_samples(tmp_path)
    flags = *SITES, "--levels", made.write_levels(tmp_path / "levels.txt"), "--refine"
    corpus = merged(tmp_path / "corpus", *prepared(tmp_path, *flags))
    with pytest.raises(LampreyError, match="mask cannot hide bases"):
        resolve_view(ViewSettings(mask="before"), ["features"], corpus)


def plan_of(folder, splits=("",) * 4, **settings):
    rows = [(name, name[0], f"{name}.pod5", f"{name}.bam") for name in NAMES]
    config, sheet = (
        write_project(folder, rows, sites={"motif": "CG", "offset": 0}, **settings),
        folder / "samples.tsv",
    )
    cells = zip(sheet.read_text().splitlines(), ("split", *splits), strict=True)
    sheet.write_text("".join(f"{line}\t{cell}\n" for line, cell in cells))
    return make_plan([config])


def test_the_dry_run_refuses_both_leaks(tmp_path):
    assert plan_of(tmp_path, ("test", "", "", "test"), train={"mask": "before"}).trains
    with pytest.raises(LampreyError, match="but b on reads of the training samples"):
        plan_of(tmp_path, ("test", "", "", ""))
    with pytest.raises(LampreyError, match="mask cannot hide bases"):
        plan_of(tmp_path, train={"mask": "before"}, chunks={"refine": True})
