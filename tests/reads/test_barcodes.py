"""A barcode's records give what a BAM of those records alone would give."""

import re
import shutil

import pod5
import pytest
from support.commands import lamprey
from support.prediction import linear_model, predict, read_bam
from support.reads import (
    make_reads,
    prepare,
    scatter_signal_rows,
    write_bam,
    write_pod5,
    write_sample,
)

from lamprey.errors import LampreyError

READS = make_reads(24)
MINE = READS[1::4]
GROUP = "4f2a_dna_r10.4.1_e8.2_400bps_sup@v5.0.0"
KIT = "SQK-RBK114-96"


def in_turn(tag, names, reads=READS):
    return [read.tagged(**{tag: names[n % len(names)]}) for n, read in enumerate(reads)]


def barcodes(prefix=""):
    return [f"{prefix}barcode70", f"{prefix}barcode07", f"{prefix}barcode17", None]


TAGGED = in_turn("BC", barcodes(f"{KIT}_"))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    files = write_sample(folder, MINE)
    return prepare(folder, *files), files


def assert_mine(found, alone):
    assert found.fates == alone[0].fates == {"extracted": len(MINE)}
    assert found.by_site() == alone[0].by_site()


@pytest.mark.parametrize(
    ("reads", "asked"),
    [
        (TAGGED, "barcode07"),
        (TAGGED, f"{KIT}_barcode07".lower()),
        (TAGGED, "7"),
        (in_turn("BC", ["wt_2", "ko_2", "2", None]), "KO_2"),
        (in_turn("RG", barcodes(f"{GROUP}_{KIT}_")), "barcode07"),
        (in_turn("RG", barcodes(f"{GROUP}_")), f"{KIT}_barcode07"),
        (in_turn("BC", ["a", None, "b", "c"]), "unclassified"),
    ],
)
def test_a_barcode_is_found_in_the_tags(tmp_path, alone, reads, asked):
    assert_mine(prepare(tmp_path, *write_sample(tmp_path, reads), "--barcode", asked), alone)


def test_a_read_group_that_ends_in_an_alias_has_its_barcode_in_the_header(tmp_path, alone):
    files = write_sample(tmp_path, READS)
    header = f"@RG\tID:{GROUP}_ko\tSM:barcode07\n@RG\tID:{GROUP}_wt\tSM:barcode08\n"
    groups = [f"{GROUP}_{alias}" for alias in ("wt", "ko", "wt", "wt")]
    write_bam(files[3], in_turn("RG", groups), header=header)
    assert_mine(prepare(tmp_path, *files, "--barcode", "barcode07"), alone)


@pytest.mark.parametrize("is_in_moves", [True, False])
def test_the_barcode_may_be_in_either_of_two_bams(tmp_path, alone, is_in_moves):
    plain, grouped = in_turn("RG", [GROUP]), in_turn("RG", barcodes(f"{GROUP}_"))
    aligned, moves = (READS, TAGGED) if is_in_moves else (grouped, plain)
    files = write_sample(tmp_path, in_turn("mv", [None], aligned))
    moves_bam = write_bam(tmp_path / "moves.bam", moves)
    assert_mine(prepare(tmp_path, *files, "--moves-bam", moves_bam, "--barcode", 7), alone)


def test_a_folder_of_tables_overrules_the_tags(tmp_path, alone):
    files, tables = write_sample(tmp_path, in_turn("BC", ["barcode07"])), tmp_path / "predictions"
    tables.mkdir()
    rows = [f"{read.name},{[3, 7, -1, ''][n % 4]},0.9\n" for n, read in enumerate(READS)]
    for number, part in enumerate([rows[:10], rows[10:]]):
        header = "#read_id,predicted_barcode,confidence_score\n"
        (tables / f"{number}.csv").write_text("".join([header, *part]))
    asked = "--barcode", "barcode07"
    assert_mine(prepare(tmp_path, *files, "--barcode-table", tables, *asked), alone)
    lamprey("demux", *files[2:], "--barcode-table", tables, "--out", tmp_path / "dealt")
    assert_mine(prepare(tmp_path, *files[:3], tmp_path / "dealt", *asked), alone)
    with pytest.raises(LampreyError, match="but no barcode"):
        prepare(tmp_path, *files, "--barcode-table", tables)


@pytest.mark.parametrize("is_dealt", [False, True])
def test_a_barcode_that_matches_nothing_lists_those_that_are_there(tmp_path, is_dealt):
    there = rf"{KIT}_barcode07 \(6\), {KIT}_barcode17 \(6\), .*70 \(6\), unclassified \(6\)"
    for reads, message in [(TAGGED, there), (READS, "no record has a barcode; .* rename")]:
        files = write_sample(tmp_path, reads, name=f"run{len(message)}")
        if is_dealt:
            lamprey("demux", *files[2:], "--out", tmp_path / "dealt")
            files[3] = tmp_path / "dealt"
        with pytest.raises(LampreyError, match=rf"run\d+\.bam: .*barcode01.*{message}"):
            lamprey("check", *files, "--barcode", "barcode01")


def test_check_looks_past_the_records_of_other_barcodes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lamprey.reads.check.RECORDS", 5)
    files = write_sample(tmp_path, in_turn("BC", ["a"] * 18 + ["b"] * 6))
    lamprey("check", *files, "--barcode", "b")
    assert "100% of the first 5 records" in capsys.readouterr().out


def test_every_output_holds_only_the_barcodes_records(tmp_path, alone):
    files = [*write_sample(tmp_path, TAGGED), "--barcode", "barcode07"]
    model = "--model", linear_model(tmp_path / "m.onnx", alone[0].corpus.path).path

    def outputs(name):
        return "--out-bam", tmp_path / f"{name}.bam", "--out-summary", tmp_path / f"{name}.tsv"

    def written(name):
        calls = [(r.query_name, r.get_tag("lc")) for r in read_bam(tmp_path / f"{name}.bam")]
        return calls, (tmp_path / f"{name}.tsv").read_text()

    predict(*model, *alone[1], *outputs("alone"))
    predict(*model, *files, *outputs("whole"))
    shards = [tmp_path / f"{number}.bam" for number in range(2)]
    lamprey("shard", *files, "--out", *shards)
    for shard in shards:
        predict(*model, *files[:3], shard, *files[4:], "--shard", "--out-calls", f"{shard}.calls")
    lamprey("gather", *(f"{shard}.calls" for shard in shards), *files[2:], *outputs("gathered"))
    assert written("whole") == written("gathered") == written("alone")
    lamprey("bam-filter", *files, "--out", tmp_path / "kept.pod5")
    with pod5.Reader(tmp_path / "kept.pod5") as kept:
        signals = {str(read.read_id): read.signal.tolist() for read in kept.reads()}
    assert signals == {read.name: read.signal.tolist() for read in MINE}


@pytest.mark.parametrize("is_compressed", [True, False])
def test_a_barcodes_signal_may_lie_in_many_rows_in_any_order(tmp_path, alone, is_compressed):
    signal = write_pod5(tmp_path / "rows.pod5", READS, row_samples=100, compressed=is_compressed)
    scatter_signal_rows(signal, seed=1)
    files = "--pod5", signal, "--bam", write_bam(tmp_path / "reads.bam", TAGGED)
    assert_mine(prepare(tmp_path, *files, "--barcode", 7), alone)


def test_many_barcodes_together_read_the_files_about_once(tmp_path, caplog):
    caplog.set_level("INFO", "lamprey")
    names = [f"barcode{number:02}" for number in range(1, 13)]
    files = write_sample(tmp_path, in_turn("BC", names, make_reads(240, cigar="380M")))
    lamprey("demux", *files[2:], "--out", tmp_path / "dealt")
    # A sample opens no file but its own.
    shutil.copy(files[1], next((tmp_path / "dealt").glob("*barcode12.bam")))
    for name in names[:-1]:
        lamprey(
            "bam-filter",
            *files[:3],
            tmp_path / "dealt",
            "--barcode",
            name,
            "--out",
            tmp_path / "kept.pod5",
        )
    megabytes = [float(size) for size in re.findall(r"POD5 signal: ([\d.]+) MB", caplog.text)]
    assert len(megabytes) == 11 and sum(megabytes) < 1.5 * files[1].stat().st_size / 1e6
