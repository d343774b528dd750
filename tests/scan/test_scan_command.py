"""`lamprey scan` on simulated reads."""

import json
from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import pysam
import pytest
import yaml
from support import reads as made
from support.commands import lamprey
from support.scans import Scanned, row, scan
from support.simulated import experiment, inputs

from lamprey.common.arrays import scramble
from lamprey.common.extension import native
from lamprey.errors import LampreyError
from lamprey.reads.sparing import used_by_scan
from lamprey.scan import samples
from lamprey.scan.sums import Sums
from lamprey.simulate.design import TRNAS
from lamprey.simulate.pore import SITE

NAMES = ("ala_1", "ala_2", "uncharged_1", "uncharged_2")
EVERY_READ = "--test-fraction", 1e-6


def rows(*names):
    return [row(experiment(), name, name.split("_")[0]) for name in names]


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    return scan(tmp_path_factory.mktemp("scan"), rows(*NAMES), "--threads", 1)


def test_each_trna_has_one_peak_at_its_amino_acid(scanned):
    peaks = scanned.peaks
    assert sorted(peaks.reference) == sorted(trna.name for trna in TRNAS)
    assert (abs(peaks.position - SITE) <= 2).all()
    assert peaks.effect.is_monotonic_decreasing
    assert (peaks.q_value <= 0.05).all()
    assert len(peaks.merge(scanned.positions)) == len(peaks)
    assert scanned.record.warnings == ()


def test_the_tables_have_the_promised_columns_and_the_bed_has_the_peaks(scanned):
    positions, peaks = scanned.positions, scanned.peaks
    coverages = ["coverage_ala", "coverage_uncharged"]
    promised = ["reference", "position", "strand", *coverages, "effect", "p_value", "q_value"]
    assert list(positions)[:8] == list(peaks)[:8] == promised
    assert positions.sort_values("p_value").q_value.is_monotonic_increasing
    assert (positions.q_value >= positions.p_value).all()
    bed = pd.read_csv(scanned.folder / "peaks.bed", sep="\t", header=None)
    assert bed[[0, 1, 5]].values.tolist() == peaks[promised[:3]].values.tolist()
    assert (bed[2] == bed[1] + 1).all()


def test_coverage_and_fates_agree_with_the_bams(scanned):
    covered = Counter()
    for name in ("ala_1", "ala_2"):
        records = list(pysam.AlignmentFile(experiment() / f"{name}.bam"))
        used = [r for r in records if r.is_mapped and not r.is_secondary]
        parents = [r.get_tag("pi") if r.has_tag("pi") else r.query_name for r in used]
        used = list(compress(used, scramble(native.read_keys(parents), 1) >= 0.15 * 2**64))
        for r in used:
            covered.update(
                (r.reference_name, at) for at in range(r.reference_start, r.reference_end)
            )
        sample = scanned.record.samples[name]
        assert sample.records == sum(sample.fates.values()) == len(records)
        assert sample.fates["extracted"] == len(used)
    found = scanned.positions.set_index(["reference", "position"]).coverage_ala.to_dict()
    assert len(found) > 700
    assert found.items() <= covered.items()


def test_threads_shards_and_order_change_no_byte(scanned, tmp_path):
    assert scan(tmp_path, rows(*NAMES[::-1]), "--threads", 3).contents() == scanned.contents()
    folders = []
    for name in NAMES:
        bams = [tmp_path / f"{name}.{shard}.bam" for shard in range(3)]
        lamprey("shard", *inputs(name), "--out", *bams)
        for bam in bams:
            folders.append(bam.with_suffix(".sums"))
            files = "--pod5", experiment() / f"{name}.pod5", "--bam", bam
            lamprey("tally", *files, "--sample", name, "--label", name[:-2], "--out", folders[-1])
    lamprey("scan", "--sums", *folders[::-1], "--out", tmp_path / "joined")
    assert Scanned(tmp_path / "joined").contents() == scanned.contents()

    damaged = folders[0] / "0.sums"
    damaged.write_bytes(damaged.read_bytes()[:-3])
    with pytest.raises(LampreyError, match=r"0\.sums: damaged"):
        lamprey("scan", "--sums", *folders, "--out", tmp_path / "joined")
    assert Scanned(tmp_path / "joined").contents() == scanned.contents()


def test_where_blocks_end_changes_no_result(scanned, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "PAGES_AT_ONCE", 1)
    again = scan(tmp_path, rows(*NAMES))
    pd.testing.assert_frame_equal(again.positions, scanned.positions)
    pd.testing.assert_frame_equal(again.peaks, scanned.peaks)


def test_two_runs_of_one_label_give_no_peak(tmp_path, capsys):
    null = scan(tmp_path, [row(experiment(), name, name) for name in ("ala_1", "ala_2")])
    assert null.peaks.empty
    assert (null.folder / "peaks.bed").read_text() == ""
    assert "sites:" not in capsys.readouterr().out


def test_three_classes_and_the_line_that_trains_on_their_peaks(tmp_path, capsys):
    found = scan(tmp_path / "it's: #1", rows(*NAMES, "gly_1", "gly_2"))
    assert (abs(found.peaks.position - SITE) <= 2).tolist() == [True] * len(TRNAS)
    assert "coverage_gly" in found.peaks
    line = yaml.safe_load(capsys.readouterr().out.splitlines()[-1])
    assert line == {"sites": {"bed": str(found.folder / "peaks.bed")}}


def test_a_peak_has_a_bound_of_the_share_that_differs(scanned):
    assert scanned.peaks.share_low.between(0.25, 1).all()
    assert [peak.share_low for peak in scanned.record.top_peaks] == scanned.peaks.share_low.tolist()


def test_the_sheets_batches_and_those_given_with_sums_are_used_alike(scanned, tmp_path):
    batches = {name: f"day_{name[-1]}" for name in NAMES}
    found = scan(tmp_path, [each | {"batch": batches[each["sample"]]} for each in rows(*NAMES)])
    assert found.record.batches == batches
    assert len(found.peaks) == len(TRNAS)
    assert not found.positions.p_value.equals(scanned.positions.p_value)
    sums = [summed(tmp_path, name, name[:-2]) for name in NAMES]
    lamprey("scan", "--sums", *sums, "--batches", json.dumps(batches), "--out", tmp_path / "again")
    assert Scanned(tmp_path / "again").positions.equals(found.positions)


def test_joined_scans_list_each_peak_once_and_keep_their_reads_out_of_a_test(scanned, tmp_path):
    other = scan(tmp_path, rows("gly_1", "uncharged_1"))
    lamprey("scan", "--join", scanned.folder, other.folder, scanned.folder, "--out", tmp_path)
    bed = pd.read_csv(tmp_path / "peaks.bed", sep="\t", header=None)
    places = pd.concat([scanned.peaks, other.peaks])[["reference", "position"]].drop_duplicates()
    assert bed[[0, 1]].values.tolist() == places.values.tolist()
    used = {*used_by_scan(scanned.folder / "peaks.bed"), *used_by_scan(other.folder / "peaks.bed")}
    assert len(used) == 2
    assert set(used_by_scan(tmp_path / "peaks.bed")) == used


def test_labels_by_read_give_what_separate_files_do(tmp_path):
    pair = ("ala_1", "uncharged_1")
    truth = pd.read_csv(experiment() / "true_reads.tsv", sep="\t")
    truth[truth["sample"].isin(pair)].to_csv(tmp_path / "labels.tsv", sep="\t", index=False)
    pooled = {"sample": "pool", "label": "", "read_labels": tmp_path / "labels.tsv"}
    together = scan(
        tmp_path / "a", [each | pooled for each in rows(*pair, "gly_1")], "--read-fates"
    )
    assert together.positions.equals(scan(tmp_path / "b", rows(*pair)).positions)
    listed = pd.read_csv(together.folder / "read_fates.tsv", sep="\t")
    assert Counter(listed.fate) == Counter(together.record.samples["pool"].fates)


def test_samples_pinned_to_test_or_in_no_class_are_not_read(scanned, tmp_path):
    absent = [row(tmp_path, "held", "ala", split="test"), row(tmp_path, "other", "gly")]
    classes = '{"ala": ["ala"], "uncharged": ["uncharged"]}'
    found = scan(tmp_path, [*rows(*NAMES), *absent], "--classes", classes)
    assert found.positions.equals(scanned.positions)
    assert found.record.samples == scanned.record.samples


def dna_sample(folder, name, reads):
    own = [replace(read, name=made.read_id(name + read.name)) for read in reads]
    made.write_sample(folder, own, name=name)
    return row(folder, name, name)


def raised(read, base):
    """The read with a higher current at this one of its bases, counted along the read."""
    stride, *flags = read.tags["mv"]
    start, end = read.tags["ts"] + stride * np.flatnonzero(flags)[base : base + 2]
    signal = read.signal.copy()
    signal[start:end] += 70
    return replace(read, signal=signal)


def test_a_site_beyond_an_intron_is_found_on_its_own_strand_alone(tmp_path):
    def both_strands(first):
        return [made.make_read(first + n, "90M100N90M", reverse=n % 2) for n in range(120)]

    def modified(read):
        return raised(raised(raised(read, 39), 40), 41) if read.flag else read

    plain = dna_sample(tmp_path, "plain", both_strands(0))
    found = scan(
        tmp_path, [plain, dna_sample(tmp_path, "mod", [*map(modified, both_strands(200))])]
    )
    exons = [*range(20, 110), *range(210, 300)]
    assert found.positions.position.tolist() == exons * 2
    (peak,) = found.peaks.itertuples()
    assert peak.strand == "-"
    assert abs(peak.position - exons[-1 - 39]) <= 1
    assert peak.base == made.reverse_complement(made.REFERENCE[peak.position])


def test_what_lies_beyond_the_ends_of_the_reads_gives_no_peak(tmp_path):
    others = [raised(raised(raised(read, 0), 1), 2) for read in made.make_reads(120)[60:]]
    sheet = [dna_sample(tmp_path, "a", made.make_reads(60)), dna_sample(tmp_path, "b", others)]
    assert scan(tmp_path, sheet).peaks.empty


OTHER_BASES = made.random_bases(np.random.default_rng(9), 400)


@pytest.mark.parametrize(
    ("reads", "message"),
    [
        ([*map(made.unaligned, made.make_reads(6))], "needs reads that are aligned.*6 unaligned"),
        (made.make_reads(4), "coverage of 5 reads.*b covers 120 positions.*at best .* has 4"),
        (made.make_reads(6, start=200), "no position and strand is covered by every class"),
        (made.make_reads(6, reverse=True), "no position and strand is covered by every class"),
        (made.make_reads(6, bases=OTHER_BASES), "other bases at .* align all samples to one FASTA"),
        ([read.tagged(ts=900) for read in made.make_reads(6)], "none of the 6 .*stale_moves"),
    ],
)
def test_reads_that_cannot_be_scanned_say_why(tmp_path, reads, message):
    sheet = [dna_sample(tmp_path, "a", made.make_reads(6)), dna_sample(tmp_path, "b", reads)]
    with pytest.raises(LampreyError, match=message):
        scan(tmp_path, sheet, *EVERY_READ)
    assert not [*tmp_path.glob("scan/*"), *tmp_path.glob(".*")]


def test_one_label_and_two_chemistries_are_refused(tmp_path):
    with pytest.raises(LampreyError, match=r"a scan needs two labels.*found: ala"):
        scan(tmp_path, rows("ala_1", "ala_2"))
    with pytest.raises(LampreyError, match="one chemistry at a time"):
        scan(tmp_path, [*rows("ala_1"), dna_sample(tmp_path, "dna", made.make_reads(6))])


def test_the_same_few_bases_in_both_classes_give_a_warning_and_no_peak(tmp_path):
    sheet = [dna_sample(tmp_path, name, made.make_reads(6, cigar="30M")) for name in "ab"]
    found = scan(tmp_path, sheet, *EVERY_READ)
    assert found.peaks.empty
    assert found.positions.effect.median() == 0
    assert "only 30 positions" in found.record.warnings[-1]


def test_any_region_can_be_drawn(scanned, tmp_path):
    name, out = TRNAS[0].name, tmp_path / "region.svg"
    lamprey("draw", scanned.folder, "--region", f"{name}:{SITE - 1}-{SITE + 4}", "--out", out)
    texts = [text.rpartition(">")[2] for text in out.read_text().split("</text>")]
    assert "".join(text for text in texts if text in tuple("ACGU")) == "CCAGGC"
    for region, message in {
        f"{name}:1,000-2,000": "lie between",
        name.lower(): f"did you mean {name}",
        f"{name}:9-2": "ends before it starts",
    }.items():
        with pytest.raises(LampreyError, match=message):
            lamprey("draw", scanned.folder, "--region", region, "--out", out)


@pytest.mark.parametrize("retained", [0, 15])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_site_at_a_junction_gives_one_peak(tmp_path, monkeypatch, retained, reverse):
    def sample(name, first, is_modified):
        reads = [made.make_read(first + n, "90M100N90M", reverse=reverse) for n in range(80)]
        for base in range(88, 92) if is_modified else ():
            reads = [raised(read, base) for read in reads]
        whole = [made.make_read(first + 80 + n, "280M", reverse=reverse) for n in range(retained)]
        return dna_sample(tmp_path, name, reads + whole)

    sheet = [sample("plain", 0, False), sample("mod", 200, True)]
    found = scan(tmp_path, sheet)
    (position,) = found.peaks.position
    assert position in (107, 108, 109, 210, 211, 212)
    monkeypatch.setattr(samples, "PAGES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(scan(tmp_path / "blocks", sheet).positions, found.positions)


def test_tally_has_the_workflows_limit_on_labels(tmp_path):
    table = tmp_path / "labels.tsv"
    table.write_text("read_id\tlabel\n" + "".join(f"r{n}\tl{n}\n" for n in range(1001)))
    flags = "--sample", "s", "--read-labels", table, "--out", tmp_path / "sums"
    with pytest.raises(LampreyError, match="over the limit of 1,000"):
        lamprey("tally", *inputs("ala_1"), *flags)


def test_a_scan_clears_what_a_killed_one_left(tmp_path):
    (tmp_path / ".scratch.scan/0").mkdir(parents=True)
    scan(tmp_path, rows("ala_1", "uncharged_1"))
    assert not list(tmp_path.glob(".*"))


def summed(folder, name, label, **changes):
    lamprey("tally", *inputs(name), "--sample", name, "--label", label, "--out", folder / name)
    path = folder / name / "sums.json"
    Sums.load(path).model_copy(update=changes).save(path)
    return folder / name


def test_parts_of_one_run_count_as_one_replicate(tmp_path):
    def positions(folder, **changes):
        parts = [summed(folder, name, "ala", **changes) for name in NAMES[:2]]
        lamprey("scan", "--sums", *parts, summed(folder, NAMES[2], "no"), "--out", folder / "scan")
        return Scanned(folder / "scan").positions

    one_run = positions(tmp_path / "a", acquisitions=("one",))
    assert one_run.equals(positions(tmp_path / "b", sample="ala"))


def test_classes_that_were_basecalled_differently_are_refused(tmp_path):
    parts = [summed(tmp_path, name, name, basecallers=(f"model_{name}",)) for name in NAMES[1:3]]
    with pytest.raises(LampreyError, match="the basecaller differs as the label does"):
        lamprey("scan", "--sums", *parts, "--out", tmp_path / "scan")
