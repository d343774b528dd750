"""Absent reads, the failure limit, and results that do not depend on how the work is divided."""

import logging
import random
from collections import Counter
from dataclasses import replace

import pytest
from support.commands import lamprey
from support.reads import (
    make_read,
    make_reads,
    prepare,
    read_id,
    unaligned,
    write_bam,
    write_levels,
    write_pod5,
    write_sample,
)

from lamprey.corpus.chunks import Chunks
from lamprey.errors import LampreyError

FOUND = make_reads(40)


def whole_run(folder, found, absent=4960):
    """A BAM that starts with absent reads, beside a POD5 of the others."""
    others = [replace(FOUND[0], name=read_id(f"absent {number}")) for number in range(absent)]
    signal = write_pod5(folder / "reads.pod5", found)
    return ["--pod5", signal, "--bam", write_bam(folder / "reads.bam", others + found)]


def failing(count):
    return [read.tagged(ns=50) for read in FOUND[:count]] + FOUND[count:]


def test_absent_reads_are_counted_in_one_line_without_a_warning(tmp_path, caplog):
    caplog.set_level(logging.INFO, "lamprey")
    prepared = prepare(tmp_path, *whole_run(tmp_path, FOUND))
    assert prepared.fates == {"missing_from_pod5": 4960, "extracted": 40}
    assert all(record.levelno == logging.INFO for record in caplog.records)
    (line,) = [message for message in caplog.messages if "missing_from_pod5" in message]
    assert "40 extracted, 0 no_site, 4,960 missing_from_pod5, 0 failed" in line


def test_absent_reads_do_not_dilute_failures(tmp_path):
    files = whole_run(tmp_path, failing(25))
    with pytest.raises(LampreyError, match=r"25 of 40 attempted reads failed.*stale_moves"):
        prepare(tmp_path, *files)
    assert prepare(tmp_path, *files, "--max-failure-fraction", 0.7).fates["extracted"] == 15


def test_exactly_half_may_fail(tmp_path):
    assert prepare(tmp_path, *whole_run(tmp_path, failing(20), 9)).fates["stale_moves"] == 20


def test_reads_without_a_site_are_attempted_but_most_sites_failing_warns(tmp_path, caplog):
    siteless = [make_read(100 + number, "1M") for number in range(20)]
    assert prepare(tmp_path, *whole_run(tmp_path, failing(25) + siteless, 0)).fates["no_site"] == 20
    assert "25 of the 40 reads with a site failed" in caplog.text


def test_no_chunks_tells_a_wrong_pod5_from_a_wrong_motif(tmp_path):
    files = whole_run(tmp_path, FOUND, 7)
    with pytest.raises(LampreyError, match=r"7 missing_from_pod5, 40 no_site.*check the motif"):
        prepare(tmp_path, *files, sites=("--motif", "ACGTACGTACGT", "--offset", 0))
    write_pod5(files[1], [make_read(99)])
    with pytest.raises(LampreyError, match=r"47 missing_from_pod5.*POD5 holds none of these"):
        prepare(tmp_path, *files)


def test_corrupt_signal_in_one_read_stops_the_run(tmp_path):
    files = write_sample(tmp_path, FOUND)
    before, _, after = files[1].read_bytes().rpartition(b"\x28\xb5\x2f\xfd")
    files[1].write_bytes(before + b"junk" + after)
    with pytest.raises(LampreyError, match=r"reads\.pod5: damaged.*signal is corrupt"):
        prepare(tmp_path, *files)


def padded(read):
    return read.tagged(XP=random.Random(read.name).randbytes(40_000).hex())


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Every way to be left out, and bytes enough for several steps of both passes."""
    folder = tmp_path_factory.mktemp("mixed")
    reads = [
        replace(FOUND[number % 40], name=read_id(number), mapq=number % 30) for number in range(240)
    ]
    reads += [unaligned(make_read(900)), make_read(901, "1M"), make_read(902).tagged(ns=50)]
    reads += [make_read(903).tagged(pi=read_id("parent"), sp=0)]
    files = write_sample(folder, reads)
    extra = [reads[200], replace(reads[21], flag=256), make_read(904), make_read(904)]
    write_bam(files[3], [padded(read) for read in reads[::-1] + extra])
    flags = ["--min-mapq", 10, "--window", 9000, 9000, "--levels", write_levels(folder / "levels")]
    return files, flags, prepare(folder, *files, *flags, "--read-fates")


def stored(prepared):
    paths = [*prepared.corpus.path.glob("*.npy"), prepared.corpus.path / "fates.json"]
    rows = [row | {"sample": ""} for row in prepared.rows]
    return {path.name: path.read_bytes() for path in paths}, rows


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_filtered_pod5_gives_the_same_bytes_at_any_thread_count(tmp_path, mixed, threads):
    files, flags, whole = mixed
    assert whole.corpus.chunks.signal.nbytes > 20e6
    kept = tmp_path / "kept.pod5"
    lamprey("bam-filter", *files, "--min-mapq", 10, "--threads", threads, "--out", kept)
    filtered = prepare(tmp_path, "--pod5", kept, *files[2:], *flags, "--threads", threads)
    assert stored(filtered) == stored(whole)


@pytest.mark.parametrize("threads", [2, 5])
def test_each_reads_fate_is_listed_in_the_same_order_at_any_thread_count(tmp_path, mixed, threads):
    files, flags, whole = mixed
    assert whole.fates["repeated"] == 2
    again = prepare(tmp_path, *files, *flags, "--read-fates", "--threads", threads)
    listings = [
        (prepared.corpus.path / "read_fates.tsv").read_text() for prepared in (again, whole)
    ]
    assert listings[0] == listings[1]
    assert stored(again) == stored(whole)


def test_shards_give_the_whole_samples_chunks_and_fates(tmp_path, mixed):
    files, flags, whole = mixed
    bams = [tmp_path / f"{number}.bam" for number in range(3)]
    lamprey("shard", *files, "--out", *bams)
    parts = []
    for bam in bams:
        kept = bam.with_suffix(".pod5")
        lamprey("bam-filter", *files[:2], "--bam", bam, "--min-mapq", 10, "--shard", "--out", kept)
        parts.append(prepare(tmp_path, "--pod5", kept, "--bam", bam, *flags, "--shard"))
    assert sum((Counter(part.fates) for part in parts), Counter()) == whole.fates
    joined = Chunks.concat([part.corpus.chunks for part in parts])
    for (_, found), (_, wanted) in zip(joined.arrays(), whole.corpus.chunks.arrays(), strict=True):
        assert found.tobytes() == wanted.tobytes()


def test_a_shard_may_be_empty(tmp_path):
    files = write_sample(tmp_path, FOUND[:1])
    full, empty, kept = tmp_path / "0.bam", tmp_path / "1.bam", tmp_path / "kept.pod5"
    lamprey("shard", *files, "--out", full, empty)
    lamprey("bam-filter", *files[:2], "--bam", empty, "--shard", "--out", kept)
    assert len(prepare(tmp_path, "--pod5", kept, "--bam", empty, "--shard").corpus) == 0
