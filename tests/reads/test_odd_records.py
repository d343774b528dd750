"""Records that would give wrong chunks, and oddities that must change nothing."""

import array
from dataclasses import replace

import numpy as np
import pytest
from support.commands import lamprey
from support.prediction import read_bam
from support.reads import (
    make_read,
    make_reads,
    prepare,
    read_id,
    write_bam,
    write_fasta,
    write_sample,
)

from lamprey.errors import LampreyError

READS = make_reads(6)
ODD, REVERSE = make_read(9), make_read(9, reverse=True)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The flags of a sound sample, and its chunks."""
    folder = tmp_path_factory.mktemp("plain")
    files = write_sample(folder, READS)
    return files, prepare(folder, *files).by_site()


def copied(**tags):
    return replace(ODD, first_tags=tags)


RECORDS = {
    "U as N": (replace(ODD, seq=ODD.seq.replace("T", "N")), "u_stored_as_n"),
    "U as N, turned": (replace(REVERSE, seq=REVERSE.seq.replace("A", "N")), "u_stored_as_n"),
    "one N": (replace(ODD, seq="N" + ODD.seq[1:]), "extracted"),
    "no ts": (ODD.tagged(ts=None), "no_ts_tag"),
    "no ts or ns": (ODD.tagged(ts=None, ns=None), "no_ts_tag"),
    "only the aligner's ts": (ODD.tagged(ts=("+", "A")), "no_ts_tag"),
    "two ts": (copied(ts=9), "conflicting_tags"),
    "two mv": (copied(mv=array.array("b", [5, *ODD.tags["mv"][:0:-1]])), "conflicting_tags"),
    "two sp": (copied(sp=0).tagged(sp=3), "conflicting_tags"),
    "two MD": (copied(MD="60A59" if ODD.seq[60] != "A" else "60C59"), "conflicting_tags"),
    "an MD of another alignment": (copied(MD="77"), "extracted"),
    "equal copies": (copied(ts=(10, "I"), mv=array.array("h", ODD.tags["mv"])), "extracted"),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_doubtful_record_gets_the_fate_that_names_its_cause(tmp_path, kind):
    record, fate = RECORDS[kind]
    fates = prepare(tmp_path, *write_sample(tmp_path, [*READS[:2], record])).fates
    assert fates == ({"extracted": 3} if fate == "extracted" else {"extracted": 2, fate: 1})


def test_a_fasta_settles_two_md_tags(tmp_path):
    files = write_sample(tmp_path, [RECORDS["two MD"][0]])
    assert prepare(tmp_path, *files, "--reference", write_fasta(tmp_path / "ref.fa")).by_site()


def test_the_parts_of_a_split_read_fail_if_they_overlap_even_an_unused_one(tmp_path):
    parts = make_reads(4)
    signal = np.concatenate([part.signal for part in parts])
    starts = np.cumsum([0, *(len(part.signal) for part in parts)]).tolist()
    # The second lacks the parent's trim, which is harmless. The last lies within the third.
    offsets = [0, starts[1] - 20, starts[2], starts[2] + 300]
    parts = [
        replace(part, signal=signal).tagged(pi=read_id(50), sp=offset)
        for part, offset in zip(parts, offsets, strict=True)
    ]
    parts[2] = replace(parts[2], mapq=0)
    prepared = prepare(tmp_path, *write_sample(tmp_path, parts), "--min-mapq", 1)
    assert prepared.fates == {"filtered": 1, "overlapping_split": 1, "extracted": 2}
    assert {row["read_id"] for row in prepared.rows} == {parts[0].name, parts[1].name}


def as_sam(folder, edit):
    """Writes the reads as SAM, with `edit` applied to each record's line."""
    path = write_bam(folder / "reads.sam", READS, sam=True)
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"".join((li if li[:1] == b"@" else edit(li)) + b"\n" for li in lines))
    return path


ODDITIES = [
    b"qs:f:12,5",
    "fn:Z:5\N{MICRO SIGN}g.pod5".encode(),
    b"runid=abc read=7",
    b"",
    b"CO:Z:a note",
    b"XX:i:99999999999",
    b"XB:B:f,1.5,-2",
    b"XH:H:1AE3",
    b"XN:i:-70000",
]


def test_oddities_in_unused_sam_fields_change_nothing_and_are_kept(tmp_path, plain):
    def spoil(line):
        return b"\t".join([line.replace(b"\t*\t0\t0\t", b"\tnowhere\t-1\tNA\t"), *ODDITIES])

    files = *plain[0][:3], as_sam(tmp_path, spoil)
    assert prepare(tmp_path, *files).by_site() == plain[1]
    lamprey("shard", *files, "--out", tmp_path / "copy.bam")
    tag = read_bam(tmp_path / "copy.bam")[0].get_tag
    assert [tag(name) for name in ("qs", "fn", "XH", "XN")] == [12.5, "5µg.pod5", "1AE3", -70000]
    assert tag("CO") == "runid=abc read=7 a note XX:i:99999999999"
    assert list(tag("XB")) == [1.5, -2]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda line: line.replace(b"ts:i:10", b"ts:i:1O"),
            'line 3 has a malformed tag, "ts:i:1O"',
        ),
        (lambda line: line.replace(b"\t120M", b"\t120Q"), 'line 3 is not SAM .*CIGAR "120Q"'),
        (lambda line: line + b"\n[M::main] done", r'line 4 is not SAM.*"\[M::main\] done"'),
        (lambda line: line + b"\n@HD\tVN:1.6", "line 4 is a header .*joined with cat"),
    ],
)
def test_a_bad_sam_line_is_quoted(tmp_path, plain, edit, message):
    with pytest.raises(LampreyError, match=message):
        prepare(tmp_path, *plain[0][:3], as_sam(tmp_path, edit))


def test_names_that_are_no_read_ids_are_quoted_unless_others_are_ids(tmp_path, plain):
    renamed = [replace(read, name=f"SRR1.{number}") for number, read in enumerate(READS)]
    with pytest.raises(LampreyError, match=r'such as "SRR1\.0", are not read ids'):
        prepare(tmp_path, *plain[0][:3], write_bam(tmp_path / "renamed.bam", renamed))
    some = write_bam(tmp_path / "some.bam", [*renamed, *READS])
    assert prepare(tmp_path, *plain[0][:3], some).by_site() == plain[1]
