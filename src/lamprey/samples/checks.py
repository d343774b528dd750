"""Refuses samples that cannot be compared: they share reads, or differ in how they were made.

Before any job runs, only the start of each BAM is read. `lowest_keys` covers all of a sample later.
"""

import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from heapq import nsmallest
from itertools import combinations, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from lamprey.common.messages import listing
from lamprey.errors import LampreyError
from lamprey.samples.paths import bam_files, pod5_files
from lamprey.samples.sheet import Sample, in_sheet_order
from lamprey.settings.scan import MOST_DISAGREEING, OTHER_REFERENCES

if TYPE_CHECKING:
    from pysam import AlignedSegment

# How much of a sample's BAMs is read.
HEAD_FILES, HEAD_RECORDS, HEAD_BASES = 3, 200, 2_000
# A POD5 starts with its signature, and a random marker that only its copies share.
POD5_MARKER_BYTES = 24
SAMPLED_READS = 2_048
# Larger FASTAs are compared only by what the BAMs say of them.
MAX_FASTA_BYTES = 20_000_000
FEWEST_POSITIONS = 100
OWN_READS = "samples that are compared each need reads of their own, so list each read once"

Purpose = Literal["train", "scan", "call"]
Source = TypeVar("Source", bound=Hashable)
# An earlier sample, a later one, and what was found about the two.
Finding = tuple[Sample, Sample, str]


@dataclass(frozen=True)
class BamHead:
    # The `@SQ` lines, and all the others.
    references: str
    header: str
    read_ids: tuple[str, ...]
    read_groups: tuple[str, ...]
    # What MD tags say of the reference: its name, a position, and the bases from there on.
    stretches: tuple[tuple[str, int, str], ...]


def heads_of(sample: Sample, column: str = "bam") -> list[BamHead]:
    """Returns the starts of a sample's first BAMs. `lamprey check` reports any that do not open."""
    files = filter(Path.is_file, bam_files(getattr(sample, column))[:HEAD_FILES])
    heads = (_head(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size) for path in files)
    return [head for head in heads if head]


@lru_cache(maxsize=4_096)
def _head(path: Path, *_time_and_size: int) -> BamHead | None:
    # A dry run without BAMs does not wait for this import.
    import pysam

    verbosity = pysam.set_verbosity(0)
    try:
        with pysam.AlignmentFile(str(path), check_sq=False) as bam:
            text = f"\n{bam.header}\n"
            # To decode a CRAM, htslib may try to download its reference.
            records = () if bam.is_cram else islice(bam.fetch(until_eof=True), HEAD_RECORDS)
            primary = [r for r in records if not (r.is_secondary or r.is_supplementary)]
            start = max(text.find("\n@SQ"), 0)
            end = text.find("\n", text.rfind("\n@SQ") + 1)
            return BamHead(
                # These lines take megabytes for a transcriptome, and most samples share them.
                references=sys.intern(text[start:end]),
                header=text[:start] + text[end:],
                read_ids=tuple(str(record.query_name) for record in primary),
                read_groups=tuple({str(r.get_tag("RG")) for r in primary if r.has_tag("RG")}),
                stretches=tuple(_stretches(primary)),
            )
    except (OSError, ValueError, AssertionError):
        return None
    finally:
        pysam.set_verbosity(verbosity)


def _stretches(records: Iterable["AlignedSegment"]) -> Iterator[tuple[str, int, str]]:
    wanted = HEAD_BASES
    for record in records:
        is_unspliced = not record.is_unmapped and "N" not in (record.cigarstring or "N")
        if wanted and is_unspliced and record.has_tag("MD") and record.query_length:
            bases = record.get_reference_sequence()[:wanted]
            wanted -= len(bases)
            yield str(record.reference_name), record.reference_start, bases


def require_separate_reads(
    samples: Sequence[Sample], sheet: Path, purpose: Purpose = "call"
) -> None:
    """Refuses two samples that have reads in common, unless that does no harm to the purpose."""
    for earlier, later, evidence in _sharing_reads(samples):
        if problem := _copied_line(earlier, later):
            raise LampreyError(
                f"{sheet}: {earlier.name} and {later.name} have the same files {problem}; "
                "give each sample its own files, or its own barcode"
            )
        if not _may_share(earlier, later, purpose):
            raise LampreyError(
                f"{sheet}, line {later.line}: {later.name} has the same reads as "
                f"{earlier.name} on line {earlier.line} ({evidence}); {OWN_READS}"
            )


def _copied_line(one: Sample, other: Sample) -> str | None:
    """Returns what is wrong with two samples whose lines name the very same files and sites."""
    files = {(s.pod5, s.bam, s.bed, s.anchors) for s in (one, other)}
    if len(files) > 1 or one.read_labels or other.read_labels:
        return None
    if one.label and other.label and one.label != other.label:
        return "but different labels"
    if one.barcode and other.barcode:
        return "and the same barcode"
    return "but only one has a barcode" if one.barcode or other.barcode else None


def _may_share(one: Sample, other: Sample, purpose: Purpose) -> bool:
    if one.condition and other.condition:
        return False
    if one.background == other.name or other.background == one.name:
        return False
    if not (one.is_labelled and other.is_labelled):
        return True
    # Merge keeps one copy of each read, so that a part of a sample can be pinned.
    if purpose == "train" and (one.label == other.label or one.read_labels or other.read_labels):
        return True
    # The same reads may have one label at some sites and another elsewhere. A scan reads them all.
    return one.bed != other.bed and purpose != "scan"


def _sharing_reads(samples: Sequence[Sample]) -> Iterator[Finding]:
    """Yields the pairs that have a POD5 in common, and take the same records of a BAM."""
    pod5s = cache(_pod5_identities)
    bams = cache(lambda paths: [path.resolve() for path in bam_files(paths) or paths])
    holders: dict[object, list[Sample]] = {}
    paired = {name for s in samples if s.background for name in (s.name, s.background)}
    for sample in in_sheet_order(part for whole in samples for part in whole.per_barcode):
        found = {
            other.line: (other, f"both read {path}")
            for path in bams(sample.bam)
            for other in holders.get(path, ())
            if not _are_divided(other, sample)
        }
        is_compared = sample.is_labelled or sample.condition or sample.name in paired
        heads = heads_of(sample) if is_compared else []
        reads = [(name, _selection(sample)) for head in heads for name in head.read_ids]
        for read in reads:
            for other in holders.get(read, ()):
                found.setdefault(other.line, (other, f"both hold {read[0]}"))
        for other, evidence in found.values():
            if other.name != sample.name and pod5s(other.pod5) & pod5s(sample.pod5):
                yield other, sample, evidence
        for held in (*bams(sample.bam), *reads):
            holders.setdefault(held, []).append(sample)


def _selection(sample: Sample) -> tuple[object, ...]:
    """Returns what picks the sample's records out of its BAMs."""
    return sample.barcode, sample.barcode_table, sample.read_labels, sample.anchors


def _are_divided(one: Sample, other: Sample) -> bool:
    """Tells whether two samples pick different records out of one BAM."""
    if (one.read_labels, one.anchors) != (other.read_labels, other.anchors):
        return any(_selection(one)) and any(_selection(other))
    if not (one.barcode and other.barcode):
        return False
    # The workflow plans without the extension where it can.
    from lamprey.common.extension import native

    return not native.is_same_barcode(one.barcode, other.barcode)


def _pod5_identities(paths: tuple[Path, ...]) -> set[object]:
    """Returns each file's marker, or its path if it does not exist yet."""
    return {_marker(p) if p.is_file() else p.resolve() for p in pod5_files(paths) or paths}


def _marker(pod5: Path) -> bytes:
    with pod5.open("rb") as file:
        return file.read(POD5_MARKER_BYTES)


def lowest_keys(known: Iterable[int], more: Iterable[int]) -> tuple[int, ...]:
    """Returns a random sample of reads. Keys are hashes, so samples tend to pick the same reads."""
    return tuple(nsmallest(SAMPLED_READS, {*known, *more}))


def require_own_reads(samples: Iterable[tuple[str, Iterable[int]]]) -> None:
    """Refuses a read that two samples have. Each pair is a name and a shard's `lowest_keys`."""
    owners: dict[int, str] = {}
    for name, keys in samples:
        for key in keys:
            if owners.setdefault(key, name) != name:
                raise LampreyError(
                    f"samples {owners[key]} and {name} have some of the same reads; {OWN_READS}"
                )


def require_shared(
    traits: Iterable[tuple[str, Iterable[str]]], what: str, remedy: str, group: str = "label"
) -> None:
    """Refuses two groups with no trait in common. Each pair is a group and a sample's traits."""
    by_group: dict[str, set[str]] = {}
    for name, its in traits:
        by_group.setdefault(name, set()).update(its)
    names = {frozenset(its): name for name, its in by_group.items() if its}
    for pair in combinations(names, 2):
        if pair[0].isdisjoint(pair[1]):
            found = " but ".join(f"{names[its]} has {listing(sorted(its))}" for its in pair)
            raise LampreyError(
                f"the {what} differs as the {group} does ({found}), which alone would tell the "
                f"{group}s apart; {remedy}"
            )


def require_one_reference(samples: Sequence[Sample], sheet: Path) -> None:
    """Refuses references that have one name but other sequences. Other names are no fault."""
    for other, sample, found in _reference_clashes(in_sheet_order(samples)):
        raise LampreyError(
            f"{sheet}, line {sample.line}: for {sample.name}, and {other.name} on line "
            f"{other.line}, {OTHER_REFERENCES.format(found)}"
        )


def reference_headers(samples: Iterable[Sample]) -> set[str]:
    """Returns each distinct list of references that the samples' BAMs start with."""
    return {head.references for sample in samples for head in heads_of(sample)}


def reference_names(samples: Iterable[Sample]) -> set[str]:
    return {name for header in reference_headers(samples) for name, _ in _sq_tags(header, "LN")}


def require_same_references(sample: Sample, background: Sample, sheet: Path) -> None:
    """Refuses a background whose references have other names or sequences than its sample's."""
    own, theirs = reference_names([sample]), reference_names([background])
    if own and theirs and own != theirs:
        raise LampreyError(
            f"{sheet}, line {sample.line}: {sample.name} is aligned to other references than its "
            f"background {background.name} on line {background.line} (only one of them has "
            f"{listing(sorted(own ^ theirs))}); align both to one FASTA"
        )
    require_one_reference([sample, background], sheet)


def _reference_clashes(samples: Sequence[Sample]) -> Iterator[Finding]:
    headers = {head.references: s for s in reversed(samples) for head in heads_of(s)}
    for other, sample, name, *sizes in _differing(headers, lambda text: _sq_tags(text, "LN")):
        yield other, sample, f"lengths ({name} has {sizes[1]} and {sizes[0]} bases)"
    fastas = {s.reference.resolve(): s for s in reversed(samples) if s.reference}
    small = {p: s for p, s in fastas.items() if p.is_file() and p.stat().st_size < MAX_FASTA_BYTES}
    for other, sample, name, one, two in _differing(small, _sequences):
        if len(one) != len(two) or any(map(_is_other_base, one, two)):
            yield other, sample, f"bases in {name}"
    # A checksum also changes with an N or a U, so it counts only where no FASTAs were compared.
    for other, sample, name, *_ in _differing(headers, lambda text: _sq_tags(text, "M5")):
        if len({s.reference.resolve() for s in (other, sample) if s.reference} & small.keys()) < 2:
            yield other, sample, f"checksums ({name})"
    yield from _by_md_tags(samples)


def _differing(
    sources: Mapping[Source, Sample], read: Callable[[Source], Iterable[tuple[str, str]]]
) -> Iterator[tuple[Sample, Sample, str, str, str]]:
    """Yields two samples, a reference's name and its two values, wherever those differ."""
    known: dict[str, tuple[Sample, str]] = {}
    in_order = sorted(sources.items(), key=lambda item: item[1].line)
    for source, sample in in_order if len(sources) > 1 else ():
        for name, value in read(source):
            other, theirs = known.setdefault(name, (sample, value))
            if theirs != value and other is not sample:
                yield other, sample, name, theirs, value


def _sq_tags(references: str, key: str) -> list[tuple[str, str]]:
    found = re.findall(rf"\n@SQ(?=.*\tSN:([^\t\n]+)).*\t{key}:(\w+)", references)
    return [(name, value.lower()) for name, value in found]


def _sequences(fasta: Path) -> list[tuple[str, str]]:
    """Returns each name and sequence. `lamprey check` reports a FASTA that does not open."""
    import pysam

    try:
        with pysam.FastxFile(str(fasta)) as entries:
            return [(str(entry.name), _plain(str(entry.sequence))) for entry in entries]
    except (OSError, ValueError):
        return []


def _by_md_tags(samples: Sequence[Sample]) -> Iterator[Finding]:
    known: dict[tuple[str, int], tuple[Sample, str]] = {}
    for sample in samples:
        bases = {
            (name, position): base
            for head in heads_of(sample)
            for name, start, stretch in head.stretches
            for position, base in enumerate(_plain(stretch), start)
        }
        shared = [(known[place], base) for place, base in bases.items() if place in known]
        others = [other for (other, theirs), base in shared if _is_other_base(theirs, base)]
        if len(shared) >= FEWEST_POSITIONS and len(others) > MOST_DISAGREEING * len(shared):
            share = len(others) / len(shared)
            yield others[0], sample, f"bases at {share:.0%} of their first reads' positions"
        known.update({place: (sample, bases[place]) for place in bases.keys() - known.keys()})


def _plain(bases: str) -> str:
    return bases.upper().replace("U", "T")


def _is_other_base(one: str, other: str) -> bool:
    return one != other and one in "ACGT" and other in "ACGT"
