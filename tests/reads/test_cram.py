"""A CRAM, as htslib writes it, gives what its BAM gives."""

import gzip
from dataclasses import replace

import pysam
import pytest
from support.commands import lamprey
from support.prediction import linear_model, predict, read_bam
from support.reads import (
    REFERENCE,
    make_read,
    prepare,
    reverse_complement,
    unaligned,
    write_bam,
    write_fasta,
    write_pod5,
)

from lamprey.errors import LampreyError

REFERENCES = {"ref": REFERENCE, "other": REFERENCE[:300].lower() + "NNRY" + REFERENCE[304:]}
CIGARS = ["120M", "5S40M2I30M3D40M4S", "6H50M1X50M", "40M60N60M"]
READS = [
    *(
        make_read(number, CIGARS[number % 4], 10 + number, reverse=number % 3 == 0).tagged(RG="g")
        for number in range(12)
    ),
    replace(make_read(12, start=30), qualities=()),
    replace(make_read(13, start=31), first_tags={"ts": ("+", "A")}),
    replace(make_read(0, start=40), flag=256, seq="", qualities=()),
    make_read(14, start=250, reference="other"),
    unaligned(make_read(15)),
]
# No PL that the specification lists, and a date that is none.
HEADER = "@RG\tID:first\n@RG\tID:g\tPL:nanopore\tDT:today\n"


def to_cram(bam, fasta, *options):
    cram = bam.with_suffix(".cram")
    settings = [word for option in options for word in ("--output-fmt-option", option)]
    pysam.view("-C", "-T", str(fasta), *settings, "-o", str(cram), str(bam), catch_stdout=False)
    return cram


@pytest.fixture
def files(tmp_path):
    pod5 = write_pod5(tmp_path / "reads.pod5", [read for read in READS if read.seq])
    bam = write_bam(tmp_path / "reads.bam", READS, REFERENCES, HEADER)
    return pod5, bam, write_fasta(tmp_path / "ref.fa", REFERENCES)


@pytest.mark.parametrize(
    "options",
    [
        ["version=3.0"],
        ["version=3.1"],
        ["version=3.1", "archive", "seqs_per_slice=3"],
        ["version=3.0", "multi_seq_per_slice=1", "use_bzip2=1", "use_lzma=1"],
    ],
)
def test_a_cram_gives_the_chunks_of_its_bam(tmp_path, files, options):
    pod5, bam, fasta = files
    cram = to_cram(bam, fasta, *options)
    zipped = tmp_path / "ref.fa.gz"
    zipped.write_bytes(gzip.compress(fasta.read_bytes()))
    expected = prepare(tmp_path, "--pod5", pod5, "--bam", bam, "--reference", fasta)
    found = prepare(tmp_path, "--pod5", pod5, "--bam", cram, "--reference", zipped, "--threads", 3)
    assert found.fates == expected.fates and found.fates["extracted"] == 14
    assert found.by_site() == expected.by_site()


def test_a_cram_may_be_written_against_rna(tmp_path, files):
    pod5, bam, fasta = files
    write_fasta(fasta, {name: bases.replace("T", "U") for name, bases in REFERENCES.items()})
    expected, found = (
        prepare(tmp_path, "--pod5", pod5, "--bam", path, "--reference", fasta)
        for path in (bam, to_cram(bam, fasta))
    )
    assert found.by_site() == expected.by_site()


def fields(bam):
    """Each record, less what a CRAM does not keep: MD, the tags' order, and X apart from M."""
    return [
        (
            (record.query_name, record.flag, record.mapq, record.query_sequence, record.qual),
            (record.reference_name, record.get_aligned_pairs(), record.infer_read_length()),
            sorted(repr(tag) for tag in record.get_tags() if tag[0] != "MD"),
        )
        for record in read_bam(bam)
    ]


def test_every_stage_takes_a_cram_and_the_output_keeps_its_records(tmp_path, files):
    pod5, bam, fasta = files
    folder = tmp_path / "crams"
    folder.mkdir()
    to_cram(bam, fasta).rename(folder / "reads.cram")
    of_bam, of_cram = (("--pod5", pod5, "--bam", b, "--reference", fasta) for b in (bam, folder))
    model = (
        "--model",
        linear_model(tmp_path / "m.onnx", prepare(tmp_path, *of_bam).corpus.path).path,
    )
    predict(*model, *of_bam, "--out-bam", tmp_path / "expected.bam")
    lamprey("check", *of_cram)
    lamprey("bam-filter", *of_cram, "--out", tmp_path / "kept.pod5")
    lamprey("shard", *of_cram, "--out", tmp_path / "shard.bam")
    of_shard = "--pod5", tmp_path / "kept.pod5", "--bam", tmp_path / "shard.bam", *of_cram[4:]
    predict(*model, *of_shard, "--out-calls", tmp_path / "calls")
    lamprey("gather", tmp_path / "calls", *of_cram[2:], "--out-bam", tmp_path / "found.bam")
    assert fields(tmp_path / "found.bam") == fields(tmp_path / "expected.bam")


def test_without_its_fasta_a_cram_says_so_though_its_header_names_one(tmp_path, files):
    pod5, bam, fasta = files
    cram = to_cram(bam, fasta)
    assert f"UR:{fasta}" in pysam.view("-H", str(cram))
    with pytest.raises(LampreyError, match=r"reads\.cram: a CRAM is read only with the FASTA"):
        prepare(tmp_path, "--pod5", pod5, "--bam", cram)


def test_an_unaligned_cram_needs_no_fasta(tmp_path, files):
    pod5, bam, fasta = files
    cram = to_cram(write_bam(bam, map(unaligned, READS[:2]), {}), fasta)
    found = prepare(tmp_path, "--pod5", pod5, "--bam", cram, "--anchor", "basecall")
    assert found.fates == {"extracted": 2}


@pytest.mark.parametrize("options", [[], ["multi_seq_per_slice=1"]])
@pytest.mark.parametrize(
    ("references", "cause"),
    [
        (REFERENCES | {"ref": reverse_complement(REFERENCE)}, "was written against other bases"),
        (REFERENCES | {"ref": REFERENCE[1:]}, "ref has 399 bases here"),
        ({"other": REFERENCE}, "it lacks ref"),
    ],
)
def test_another_fasta_is_refused(tmp_path, files, options, references, cause):
    pod5, bam, fasta = files
    cram, wrong = to_cram(bam, fasta, *options), write_fasta(tmp_path / "wrong.fa", references)
    with pytest.raises(LampreyError, match=rf"wrong\.fa: .*{cause}"):
        prepare(tmp_path, "--pod5", pod5, "--bam", cram, "--reference", wrong)


def test_a_cut_or_changed_cram_is_refused(tmp_path, files):
    pod5, bam, fasta = files
    cram = to_cram(bam, fasta)
    whole = cram.read_bytes()
    places = range(len(whole) // 2, len(whole) - 40, 131)
    changed = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in places]
    for damaged in [whole[:-38], whole[:5], whole + whole, *changed]:
        cram.write_bytes(damaged)
        with pytest.raises(LampreyError, match=r"reads\.cram: (damaged|it is several)"):
            prepare(tmp_path, "--pod5", pod5, "--bam", cram, "--reference", fasta)
