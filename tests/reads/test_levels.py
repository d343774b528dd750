"""The learned level table, on a made-up pore whose levels are known."""

from dataclasses import replace

import numpy as np
import pytest
from support.commands import lamprey
from support.reads import (
    LEVELS,
    make_read,
    random_bases,
    run_info,
    write_bam,
    write_levels,
    write_pod5,
)

from lamprey.common.arrays import packed
from lamprey.reads import learn_levels
from lamprey.reads import levels as sample
from lamprey.reads.learn_levels import KmerRegression
from lamprey.reads.level_tables import LevelsFile, kmer_numbers, level_values
from lamprey.settings.chunks import LevelTable, LevelTerm

LENGTH = 500
GENOME = random_bases(np.random.default_rng(3), 12 * LENGTH)
CODES = np.array(["ACGT".index(base) for base in GENOME], np.uint8)
TRUE = np.array([LEVELS.get(GENOME[at - 1 : at + 2], np.nan) for at in range(len(GENOME))])
IS_CPG = np.array([GENOME.startswith("CG", at) for at in range(len(GENOME))])
# In the units of `LEVELS`, whose SD is 1.2.
SHIFT = 0.7


def reads_of(first_number, is_modified=False, **more):
    """Twelve reads that cover the genome. A modified C of a CpG is called right."""
    reads = []
    for place, start in enumerate(range(0, len(GENOME), LENGTH)):
        read = make_read(first_number + place, f"{LENGTH}M", start, bases=GENOME, **more)
        moves = np.array(read.tags["mv"])
        base_at = np.repeat(np.cumsum(moves[1:]) - 1, moves[0])
        signal = read.signal.copy()
        if is_modified:
            signal[read.tags["ts"] + np.flatnonzero(IS_CPG[start + base_at])] += round(60 * SHIFT)
        reads.append(replace(read, signal=signal))
    return reads


def row(folder, name, reads_by_run, **cells):
    (folder / name).mkdir()
    for run, reads in reads_by_run.items():
        write_pod5(folder / name / f"{run}.pod5", reads, run_info(name=run))
    reads = [read for reads in reads_by_run.values() for read in reads]
    bam = write_bam(folder / f"{name}.bam", reads, {"ref": GENOME})
    return {"sample": name, "pod5": folder / name, "bam": bam, "label": name} | cells


def settle(folder, rows, *flags):
    """Every label has a test sample, which is never opened, so the table may use all others."""
    labels = {cells["label"] or "x" for cells in rows}
    absent = {"pod5": "none", "bam": "none", "split": "test", "run": "held"}
    rows = [*rows, *({"sample": f"held_{label}", "label": label} | absent for label in labels)]
    columns = list(dict.fromkeys(key for cells in rows for key in cells))
    lines = [columns, *([str(cells.get(key, "")) for key in columns] for cells in rows)]
    (folder / "samples.tsv").write_text("\n".join(map("\t".join, lines)))
    lamprey("levels", "--samples", folder / "samples.tsv", *flags, "--out", folder / "levels.json")
    return LevelsFile.load(folder / "levels.json").model_copy(update={"used_reads": ()})


def errors(table):
    """The table's level less the pore's at each base, on the pore's scale."""
    kmers = kmer_numbers(CODES, table.k, table.centre)
    learned, plain = level_values(table)[kmers], (kmers >= 0) & ~IS_CPG & np.isfinite(TRUE)
    fitted = np.polyval(np.polyfit(learned[plain], TRUE[plain], 1), learned)
    return np.where(kmers >= 0, fitted - TRUE, np.nan)


def test_the_table_is_of_unmodified_bases_whatever_the_labels(tmp_path):
    rows = [row(tmp_path, "a", {"r1": reads_of(0)}), row(tmp_path, "b", {"r2": reads_of(50, True)})]
    sites = "--motif", "CG", "--offset", 0
    table = settle(tmp_path, rows, *sites).table
    assert abs(np.nanmean(errors(table)[IS_CPG])) < SHIFT / 10
    assert np.nanmean(errors(settle(tmp_path, rows).table)[IS_CPG]) > SHIFT / 4
    relabelled = [rows[0] | {"label": "z"}, rows[1] | {"label": "a"}]
    assert settle(tmp_path, relabelled, *sites).table == table
    assert (tmp_path / "levels.json").stat().st_size < 15_000


def test_refinement_sharpens_a_table_that_late_moves_blur(tmp_path):
    late = [read.tagged(ts=14) for read in reads_of(0)]
    late = [replace(read, signal=np.r_[read.signal, read.signal[-4:]]) for read in late]
    late = [read.tagged(ns=len(read.signal)) for read in late]
    table = settle(tmp_path, [row(tmp_path, "a", {"r1": late})]).table
    assert np.nanstd(errors(table)) < 0.08


def test_filtered_unlabelled_and_held_out_reads_take_no_part(tmp_path, monkeypatch):
    monkeypatch.setattr(learn_levels, "SHORT_WORDS", learn_levels.SHORT_WORDS[: learn_levels.K])
    good, others = reads_of(0), reads_of(50, True)
    alone = settle(tmp_path, [row(tmp_path, "alone", {"r1": good})])
    listed = tmp_path / "labels.tsv"
    listed.write_text("read_id\tlabel\n" + "".join(f"{read.name}\tx\n" for read in good))
    mixed = row(tmp_path, "mixed", {"r1": good, "r2": others})
    poor = row(tmp_path, "poor", {"r1": good + [replace(read, mapq=3) for read in others]})
    named = row(tmp_path, "named", {"r3": others}, run="tuesday")
    assert settle(tmp_path, [mixed]) != alone
    assert settle(tmp_path, [mixed | {"label": "", "read_labels": listed}]) == alone
    assert settle(tmp_path, [poor], "--min-mapq", 10) == alone
    assert settle(tmp_path, [mixed, named], "--test-runs", "r2", "tuesday") == alone


@pytest.mark.parametrize("copies_first", [0, 150])
def test_a_sorted_bam_is_read_past_a_deep_start(tmp_path, monkeypatch, copies_first):
    monkeypatch.setattr(sample, "BASES", 3000)
    deep = [make_read(100 + n, "30M", 0, bases=GENOME) for n in range(copies_first)]
    cells = row(tmp_path, "a", {"r1": reads_of(0) + deep})
    write_bam(cells["bam"], deep + reads_of(0), {"ref": GENOME})
    settled = settle(tmp_path, [cells])
    assert settled.origin == "learned from 3,000 bases"
    assert np.nanstd(errors(settled.table)) < 0.1


def test_an_imported_table_is_compared_with_a_learned_one(tmp_path):
    rows, rng = [row(tmp_path, "a", {"r1": reads_of(0)})], np.random.default_rng(0)
    rough = {kmer: level + rng.normal(0, 0.5) for kmer, level in LEVELS.items()}
    imported = settle(tmp_path, rows, "--table", write_levels(tmp_path / "rough.txt", rough))
    assert imported.table.k == 3
    assert imported.fit < 0.95 < 0.98 < imported.learned_fit


def test_terms_add_up_to_a_tables_levels():
    def term(start, values):
        return LevelTerm(start=start, values=packed(np.array(values)))

    table = LevelTable(k=2, centre=0, terms=[term(0, [0, 10, 20, 30]), term(1, [1, 2, 3, 4])])
    assert level_values(table).tolist() == [10 * a + b for a in range(4) for b in range(1, 5)]
    with pytest.raises(ValueError, match="do not fit its k"):
        LevelTable(k=2, centre=0, terms=[term(1, range(16))])


def test_a_term_can_skip_bases():
    pair = LevelTerm(start=1, gap=2, values=packed(np.arange(16)))
    levels = level_values(LevelTable(k=6, centre=0, terms=[pair]))
    assert levels.tolist() == [4 * kmer[1] + kmer[4] for kmer in np.ndindex((4,) * 6)]
    with pytest.raises(ValueError, match="do not fit its k"):
        LevelTable(k=4, centre=0, terms=[pair])


def test_the_regression_learns_what_two_distant_bases_do_together():
    def level(kmers):
        return np.where((kmers >> 14) % 4 == (kmers >> 2) % 4, 3, -1) / 3**0.5

    seen = np.random.default_rng(0).integers(4**9, size=20_000)
    model = KmerRegression(seen, np.ones(len(seen)), core_start=2)
    table = model.table(model.fit(level(seen)), centre=4)
    assert np.abs(level_values(table) - level(np.arange(4**9))).max() < 0.1
