"""BAM records, tags and files as basecallers and aligners write them."""

import array
import gzip
from dataclasses import replace

import numpy as np
import pysam
import pytest
from support.reads import (
    REFERENCE,
    make_read,
    make_reads,
    prepare,
    read_id,
    unaligned,
    write_bam,
    write_pod5,
    write_sample,
)

from lamprey.errors import LampreyError

READS = [make_read(number, "3S60M2D4I50M", reverse=number % 2) for number in range(8)]
SIGNAL_TAGS = dict.fromkeys(("mv", "ts", "ns"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return prepare(folder, *write_sample(folder, READS)).by_site()


def split_off(read):
    other = np.full(77, 30_000, np.int16)
    whole = replace(read, signal=np.r_[other, read.signal, other])
    return whole.tagged(pi=read_id(read.name), sp=77)


def without_ts(read):
    return replace(read, signal=read.signal[10:]).tagged(ts=None, ns=read.tags["ns"] - 10)


def with_wide_moves(kind):
    return lambda read: read.tagged(mv=array.array(kind, read.tags["mv"]))


SAME_CHUNKS = {
    "split": split_off,
    "own parent": lambda read: read.tagged(pi=read.name),
    "trimmed end": lambda read: replace(read, signal=np.r_[read.signal, read.signal]),
    "no ts": without_ts,
    "no ns": lambda read: read.tagged(ns=None),
    "no ts or ns": lambda read: without_ts(read).tagged(ns=None),
    "narrow integers": lambda read: read.tagged(ts=(10, "c"), ns=(read.tags["ns"], "S")),
    "wide integers": lambda read: read.tagged(ts=(10, "I"), ns=(read.tags["ns"], "i")),
    "text ts": lambda read: replace(read, first_tags={"ts": ("+", "A")}),
    "other tags": lambda read: read.tagged(xd=(0.5, "d"), xf=array.array("f", [1]), xh=("1A", "H")),
    "duplex parent": lambda read: read.tagged(dx=-1),
    "equals signs": lambda read: replace(read, cigar=read.cigar.replace("M", "=")),
    **{f"moves of type {kind}": with_wide_moves(kind) for kind in "BhHiI"},
}


@pytest.mark.parametrize("change", SAME_CHUNKS)
def test_another_form_of_a_record_gives_the_same_chunks(tmp_path, plain, change):
    reads = [SAME_CHUNKS[change](read) for read in READS]
    assert prepare(tmp_path, *write_sample(tmp_path, reads)).by_site() == plain


def test_without_ns_the_moves_tell_where_a_trimmed_read_ends(tmp_path):
    whole_blocks = [read.tagged(ns=10 + 5 * (len(read.tags["mv"]) - 1)) for read in READS]
    longer = [replace(read, signal=np.r_[read.signal, read.signal]) for read in READS]
    found = prepare(tmp_path, *write_sample(tmp_path, [read.tagged(ns=None) for read in longer]))
    assert found.by_site() == prepare(tmp_path, *write_sample(tmp_path, whole_blocks)).by_site()


def test_split_reads_share_their_parents_signal_and_key(tmp_path, plain):
    signal, starts = np.concatenate([r.signal for r in READS]), [0]
    starts += np.cumsum([len(read.signal) for read in READS]).tolist()
    reads = [
        replace(read, signal=signal).tagged(pi=read_id("parent"), sp=start)
        for read, start in zip(READS, starts, strict=False)
    ]
    prepared = prepare(tmp_path, *write_sample(tmp_path, reads))
    assert prepared.by_site() == plain
    assert len({row["parent_key"] for row in prepared.rows}) == 1
    assert len({row["read_key"] for row in prepared.rows}) == len(READS)


def test_hard_clips_give_the_chunks_of_soft_ones(tmp_path, plain):
    reads = [
        replace(
            read, cigar=read.cigar.replace("S", "H"), seq=read.seq[3:], qualities=read.qualities[3:]
        )
        for read in READS
    ]
    assert prepare(tmp_path, *write_sample(tmp_path, reads)).by_site() == plain


@pytest.mark.parametrize("is_absent", [True, False])
def test_a_record_without_qualities_fails_only_if_a_channel_needs_them(tmp_path, is_absent):
    blank = [replace(r, qualities=() if is_absent else (0,) * len(r.seq)) for r in READS]
    files = write_sample(tmp_path, [*READS[:5], *blank[5:]])
    assert prepare(tmp_path, *files).fates == {"no_qualities": 3, "extracted": 5}
    assert prepare(tmp_path, *files, "--channels", "dwell").fates == {"extracted": 8}


def as_sorted(folder):
    pysam.sort("-o", str(folder / "sorted.bam"), str(write_bam(folder / "any.bam", READS[::-1])))
    pysam.index(str(folder / "sorted.bam"))
    return ["--bam", folder / "sorted.bam"]


def as_sam(edit, reads=READS):
    def write(folder):
        path = write_bam(folder / "named.bam", reads, sam=True)
        path.write_bytes(edit(path.read_bytes()))
        return ["--bam", path]

    return write


def with_u(text):
    rows = [line.split(b"\t") for line in text.splitlines()]
    rows = [[*row[:9], *(seq.replace(b"T", b"U") for seq in row[9:10]), *row[10:]] for row in rows]
    return b"\n".join(map(b"\t".join, rows))


def as_two_files(folder):
    other_order = {"other": "ACGT", "ref": REFERENCE}
    second = write_bam(folder / "2.bam", READS[3:], other_order)
    return ["--bam", write_bam(folder / "1.bam", READS[:3]), "--bam", second]


def with_moves_apart(folder):
    bare = write_bam(folder / "bare.bam", [read.tagged(**SIGNAL_TAGS) for read in READS])
    called = write_bam(folder / "called.bam", [unaligned(read) for read in READS[::-1]], {})
    return ["--bam", bare, "--moves-bam", called]


FILES = {
    "sorted and indexed": as_sorted,
    "SAM": as_sam(bytes),
    "gzipped SAM": as_sam(gzip.compress),
    "SAM with CRLF": as_sam(lambda text: text.replace(b"\n", b"\r\n") + b"\r\n"),
    "SAM with U": as_sam(with_u),
    "SAM with a text ts": as_sam(bytes, [SAME_CHUNKS["text ts"](read) for read in READS]),
    "two files": as_two_files,
    "moves in the unaligned BAM": with_moves_apart,
}


@pytest.mark.parametrize("form", FILES)
def test_another_form_of_the_file_gives_the_same_chunks(tmp_path, plain, form):
    signal = write_pod5(tmp_path / "reads.pod5", READS)
    assert prepare(tmp_path, "--pod5", signal, *FILES[form](tmp_path)).by_site() == plain


@pytest.mark.parametrize("order", [1, -1])
def test_the_basecallers_bam_given_as_a_second_bam_points_to_moves_bam(tmp_path, order):
    signal, bams = write_pod5(tmp_path / "reads.pod5", READS), with_moves_apart(tmp_path)[1::2]
    with pytest.raises(LampreyError, match="give it as moves_bam"):
        prepare(tmp_path, "--pod5", signal, "--bam", *bams[::order])


def test_an_unaligned_bam_needs_basecall_anchoring(tmp_path):
    read = make_read(0)
    files = write_sample(tmp_path, [unaligned(read)])
    write_bam(files[3], [unaligned(read)], {})
    with pytest.raises(LampreyError, match="set anchor to basecall"):
        prepare(tmp_path, *files)
    rows = prepare(tmp_path, *files, "--anchor", "basecall").rows
    sites = [at for at in range(len(read.seq)) if read.seq.startswith("CG", at)]
    assert [(row["reference"], row["position"]) for row in rows] == [("", at) for at in sites]


def test_each_kind_of_record_gets_the_first_fate_that_applies(tmp_path):
    read = make_read(0)
    flat = np.full(5000, 7, np.int16)
    records = {
        "extracted": read,
        "secondary": replace(read, flag=256, seq="", qualities=()),
        "supplementary": replace(read, flag=2048),
        "duplex": replace(read, name=f"{read.name};{read_id(1)}").tagged(dx=1, mv=None),
        "repeated": replace(read, mapq=0),
        "unmapped": unaligned(make_read(1)),
        "filtered": make_read(2, mapq=9),
        "missing_from_pod5": make_read(3, "1M"),
        "no_site": make_read(4, "1M").tagged(mv=None),
        "bad_alignment": make_read(5).tagged(MD="7"),
        "too_long": replace(make_read(6), cigar="60M30000000D60M"),
        "no_moves": make_read(7).tagged(mv=None),
        "stale_moves": make_read(8).tagged(mv=read.tags["mv"]),
        "no_split_offset": make_read(9).tagged(pi=read.name),
        "signal_mismatch": replace(make_read(10), signal=flat[:99]),
        "unscalable": replace(make_read(11), signal=flat),
    }
    absent = ("missing_from_pod5", "duplex", "no_split_offset")
    files = write_sample(tmp_path, [r for fate, r in records.items() if fate not in absent])
    write_bam(files[3], records.values())
    flags = ("--min-mapq", 10, "--read-fates", "--max-failure-fraction", 1)
    prepared = prepare(tmp_path, *files, *flags)
    assert prepared.fates == dict.fromkeys(records, 1)
    listed = (prepared.corpus.path / "read_fates.tsv").read_text().splitlines()
    assert listed[0] == "read_id\tfate"
    assert sorted(listed[1:]) == sorted(f"{r.name}\t{fate}" for fate, r in records.items())


def test_supplementary_alignments_are_used_on_request(tmp_path):
    whole = make_read(0, "60M100N60M", 0)
    first = replace(whole, cigar="60M60S").tagged(MD="60")
    cut = {"seq": whole.seq[60:], "qualities": whole.qualities[60:]}
    second = replace(first, cigar="60H60M", start=160, flag=2048, **cut)
    files = write_sample(tmp_path, [first, second])
    both = prepare(tmp_path, *files, "--supplementary", "--channels", "dwell").by_site()
    spliced = prepare(tmp_path, *write_sample(tmp_path, [whole]), "--channels", "dwell").by_site()
    assert any(position >= 160 for _, position, _ in both)
    assert {site: tensors[0] for site, tensors in both.items()} == {
        s: t[0] for s, t in spliced.items()
    }


def test_equals_signs_in_seq_are_not_taken_for_unknown_bases(tmp_path):
    reads = [replace(read, seq="=" * len(read.seq)) for read in make_reads(3)]
    with pytest.raises(LampreyError, match="bad_alignment"):
        prepare(tmp_path, *write_sample(tmp_path, reads))


def test_a_read_with_gigabytes_of_chunks_is_refused_before_it_is_cut(tmp_path):
    read = make_read(0, "30000M", 0, bases="ACGT" * 7500, stride=1)
    files = write_sample(tmp_path, [read])
    write_bam(files[3], [read], {"ref": "ACGT" * 7500})
    with pytest.raises(LampreyError, match="too_long"):
        prepare(tmp_path, *files, "--window", 20_000, 20_000, sites=("--motif=N", "--offset=0"))
