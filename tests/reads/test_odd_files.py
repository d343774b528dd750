"""Folders of BAMs, files of the wrong kind, and what a run does not state about itself."""

import gzip
import json
from dataclasses import replace

import pod5
import pysam
import pytest
from support.commands import lamprey
from support.prediction import linear_model, predict, read_bam, read_table
from support.reads import (
    LEVELS,
    make_reads,
    prepare,
    read_id,
    run_info,
    write_bam,
    write_levels,
    write_pod5,
    write_sample,
)

from lamprey.errors import LampreyError
from lamprey.reads.chemistry import basecall_models

READS = make_reads(20)
CG = "--motif", "CG", "--offset", 0


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample"), READS)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, files):
    return prepare(tmp_path_factory.mktemp("prepared"), *files)


def test_a_folder_stands_for_its_bams(tmp_path, files, prepared):
    folder = tmp_path / "bam_pass"
    (folder / "b").mkdir(parents=True)
    first = write_bam(folder / "a.bam", READS[:7])
    write_bam(folder / "b/more.BAM", READS[7:])
    for name in ("a.bam.bai", "._a.bam", "summary.txt"):
        (folder / name).write_text("no BAM")
    flags = *files[:3], folder
    assert prepare(tmp_path, *flags).by_site() == prepared.by_site()
    model = "--model", linear_model(tmp_path / "m.onnx", prepared.corpus.path).path
    predict(*model, *flags, "--out-calls", tmp_path / "calls")
    lamprey("gather", tmp_path / "calls", "--bam", folder, "--out-bam", tmp_path / "out.bam")
    assert [r.query_name for r in read_bam(tmp_path / "out.bam")] == [r.name for r in READS]
    for words in (("predict", *model, *flags, "--out-bam"), ("shard", *flags, "--out")):
        with pytest.raises(LampreyError, match="would overwrite an input"):
            lamprey(*words, first)


@pytest.mark.parametrize(
    ("kind", "edit", "message"),
    [
        ("pod5", lambda data: data + data, "several POD5 files joined.*give the parts"),
        ("bam", lambda data: data + data, "several BAMs joined.*give the parts"),
        ("pod5", lambda _: b"BLOW5\1\0\2", "BLOW5.*blue-crab s2p"),
        ("pod5", lambda _: b"a,b\n", r'not a POD5 file, as it starts with "a,b\\n"'),
        ("bam", lambda data: b"nohup: x\n" + data, r'starts with "nohup: x\\n\\x1f'),
        ("bam", lambda _: "@HD\tVN".encode("utf-16"), r'starts with "\\xff\\xfe@\\x00H'),
    ],
)
def test_a_spoiled_file_is_named_for_what_it_is(tmp_path, files, kind, edit, message):
    flags, at = list(files), files.index(f"--{kind}") + 1
    flags[at] = tmp_path / f"spoiled.{kind}"
    flags[at].write_bytes(edit(files[at].read_bytes()))
    with pytest.raises(LampreyError, match=message):
        lamprey("check", *flags)


def test_a_damaged_length_is_refused_before_it_is_read(tmp_path, files):
    data, length = files[1].read_bytes(), 3 * 10**9
    with (tmp_path / "huge.pod5").open("wb") as sparse:
        sparse.write(data[:24])
        sparse.seek(length + 100)
        sparse.write(length.to_bytes(8, "little") + data[-24:])
    with pysam.BGZFile(str(tmp_path / "huge.bam"), "wb") as bam:
        bam.write(gzip.decompress(files[3].read_bytes()) + length.to_bytes(4, "little"))
    for signal, records in ((tmp_path / "huge.pod5", files[3]), (files[1], tmp_path / "huge.bam")):
        with pytest.raises(LampreyError, match=f"huge.*damaged.*claims {length} bytes"):
            lamprey("check", "--pod5", signal, "--bam", records)
    (tmp_path / "huge.pod5").unlink()


def test_a_folder_of_blow5_names_the_converter(tmp_path, files):
    (tmp_path / "reads.blow5").touch()
    with pytest.raises(LampreyError, match=r"but \.blow5 files.*blue-crab"):
        lamprey("check", "--pod5", tmp_path, *files[2:])


def test_column_6_must_be_a_strand_only_where_strands_count(tmp_path, files, prepared):
    bed = tmp_path / "sites.bedgraph"
    bed.write_text("ref\t30\t31\t25.0\t5\t15\n")
    with pytest.raises(LampreyError, match='line 1 is not BED: column 6, the strand, is "15"'):
        lamprey("check", *files, "--bed", bed)
    assert prepare(tmp_path, *files, "--region-bed", bed).by_site() == prepared.by_site()


def test_a_level_table_that_runs_backwards_is_refused(tmp_path, files):
    table = write_levels(tmp_path / "t", {kmer[::-1]: level for kmer, level in LEVELS.items()})
    with pytest.raises(LampreyError, match="k-mers run 3' to 5'"):
        prepare(tmp_path, *files, "--levels", table)


def test_check_holds_codes_against_the_sites_bases(tmp_path, files, prepared, caplog):
    def check(code, *sites):
        lamprey("check", *files, *sites, "--mod-codes", json.dumps({"mod": code}))

    for code in ("m", "C", "N", "21839", 123456):
        check(code, *CG)
    position, bed = prepared.rows[0]["position"], tmp_path / "sites.bed"
    bed.write_text(f"ref\t{position}\t{position + 1}\n")
    for sites in (CG, ("--bed", bed), ("--motif", "NG", "--offset", 0, "--bed", bed)):
        with pytest.raises(LampreyError, match=r"17802, a modification of T, but .* are at C;"):
            check("17802", *sites)
    assert "mod_codes" not in caplog.text
    bed.write_text(f"ref\t{position}\t{position + 2}\n")
    check("m", "--bed", bed)
    assert "are at G, which none of mod_codes suits" in caplog.text


def test_the_pod5_library_counts_filtered_reads_rightly(tmp_path):
    short = replace(READS[0], signal=READS[0].signal[:5])
    reads = [replace(short, name=read_id(number)) for number in range(1300)]
    parts = [
        write_pod5(tmp_path / f"{name}.pod5", part, run_info(name=name))
        for name, part in (("a", reads[:300]), ("b", reads[300:1200]), ("c", reads[1200:]))
    ]
    bam, out = write_bam(tmp_path / "reads.bam", reads[10:]), tmp_path / "kept.pod5"
    lamprey("bam-filter", "--pod5", *parts, "--bam", bam, "--out", out)
    with pod5.Reader(out) as reader:
        assert reader.num_reads == 1290
        found = [(str(read.read_id), read.run_info.acquisition_id) for read in reader.reads()]
    runs = "a" * 290 + "b" * 900 + "c" * 100
    assert found == [(read.name, run) for read, run in zip(reads[10:], runs, strict=True)]


RNA002 = replace(
    run_info(), sequencing_kit="sqk-rna002", flow_cell_product_code="FLO-MIN106", sample_rate=3012
)
UNSTATED = replace(RNA002, sequencing_kit="", flow_cell_product_code="")


@pytest.mark.parametrize(
    "run",
    [replace(RNA002, sample_rate=3000), replace(RNA002, sequencing_kit=""), UNSTATED],
    ids=["3000 Hz", "no kit", "no kit or flow cell"],
)
def test_runs_that_state_less_or_the_other_rate_are_one_chemistry(tmp_path, run):
    reads = make_reads(16, rna=True)
    halves = {"a": (reads[:8], RNA002), "b": (reads[8:], replace(run, acquisition_id="b"))}
    corpora, sheet = [], "sample,label,pod5,bam\n"
    for name, (part, info) in halves.items():
        signal = write_pod5(tmp_path / f"{name}.pod5", part, info)
        flags = "--pod5", signal, "--bam", write_bam(tmp_path / f"{name}.bam", part)
        corpora.append(prepare(tmp_path, *flags).corpus.path)
        sheet += f"{name},{name},{name}.pod5,{name}.bam\n"
    (tmp_path / "sheet.csv").write_text(sheet)
    lamprey("levels", "--samples", tmp_path / "sheet.csv", "--out", tmp_path / "levels.json")
    lamprey("merge", *corpora, "--out", tmp_path / "merged")
    both = prepare(tmp_path, "--pod5", tmp_path, "--bam", tmp_path).corpus
    assert str(both.manifest.origin.chemistry) == "RNA (rna002, 3012 Hz)"
    model = linear_model(tmp_path / "m.onnx", corpora[0])
    predict("--model", model.path, *flags, "--out-table", tmp_path / "calls.tsv")
    expected = model.expected(corpora[1]).p_yes
    assert read_table(tmp_path / "calls.tsv").p_yes.tolist() == pytest.approx(expected, abs=1e-5)


def test_reads_that_state_no_molecule_are_taken_for_the_models(tmp_path, caplog):
    reads = make_reads(8, rna=True)
    flags = write_sample(tmp_path, reads, "rna")
    model = "--model", linear_model(tmp_path / "m.onnx", prepare(tmp_path, *flags).corpus.path).path
    predict(*model, *flags, "--out-table", tmp_path / "stated.tsv")
    write_pod5(flags[1], reads, replace(UNSTATED, sample_rate=4000))
    predict(*model, *flags, "--out-table", tmp_path / "unstated.tsv")
    assert (tmp_path / "unstated.tsv").read_text() == (tmp_path / "stated.tsv").read_text()
    assert "whether the pore is the same is not known" in caplog.text


def test_only_a_model_that_sees_qualities_needs_them(tmp_path, files, prepared):
    bam = write_bam(tmp_path / "bare.bam", [replace(read, qualities=()) for read in READS])
    flags = *files[:3], bam, "--out-table", tmp_path / "calls.tsv"
    with pytest.raises(LampreyError, match="QUAL is missing"):
        predict("--model", linear_model(tmp_path / "m.onnx", prepared.corpus.path).path, *flags)
    corpus = prepare(tmp_path, *files, "--channels", "dwell").corpus
    predict("--model", linear_model(tmp_path / "m.onnx", corpus.path).path, *flags)
    assert len(read_table(tmp_path / "calls.tsv")) == len(corpus)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("@RG\tID:wt_rna004_rep1\tSM:hek_dna_r2", None),
        ("wt_RNA002_linux", None),
        ("@RG\tID:x\tSM:a_rna002_70bps_hac", None),
        ("wt_rna002_1f_rna004_130bps_sup@v5.1.0_barcode01", "rna004_130bps_sup@v5.1.0"),
        ("2e_dna_r9.4.1_e8_hac@v3.3", "dna_r9.4.1_e8_hac@v3.3"),
        ("@RG\tID:a_dna_r1\tDS:basecall_model=rna002_70bps_hac@v3 runid=1", "rna002_70bps_hac@v3"),
        ("@RG\tID:a\tDS:basecall_model=2021-05-17_dna_r9.4.1_minion_96", "dna_r9.4.1_minion_96"),
    ],
)
def test_a_samples_name_is_no_basecall_model(text, model):
    assert basecall_models([text]) == {model} - {None}
