"""The outputs that need a sample's BAM records: the tagged BAM, copied tags and charging table."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.columns import texts
from lamprey.common.extension import native
from lamprey.common.external_sort import END
from lamprey.common.messages import warn
from lamprey.common.table_files import Append, Columns
from lamprey.errors import LampreyError
from lamprey.model.runtime import charged_probabilities, cl_values
from lamprey.predict.calls import Block, ModelCard, SampleCalls, read_fates_file
from lamprey.reads.files import Alignments
from lamprey.settings.calls import BASE_OF_CODE
from lamprey.version import VERSION

# The longest reference that a .bai can index.
BAI_LIMIT = 2**29 - 1

# What each of the annotator's counts means, where it is not 0.
NOTICES = {
    "calls_without_base": "calls are not in MM tags, as their base is deleted or miscalled in the "
    "read; a pileup of the BAM lacks them, so take fractions from the summary's estimate",
    "repeated_calls": "calls are not in MM tags, as an earlier model called the same code there",
    "replaced_records": "records already had calls of the code {codes} at scored sites, and "
    "these were replaced; calls at all other bases are kept",
    "rescaled_bases": "bases had calls of several codes that summed to over 1 in ML, and these "
    "were lowered, older ones first; the table holds the model's own probabilities",
    "calls_on_other_base": "calls are not in MM tags, as the site's base cannot have the "
    "modification {codes}; check the model's offset and the strands of the sites",
    "stale_records": "records got no MM calls, as their own MM and ML do not fit their SEQ; "
    "remove those tags with samtools view -x MM,ML,MN",
}

COLUMNS = ("read_id", "reference", "p_charged", "cl", "reason")
BELOW_THRESHOLD, NO_SITE, REPEATED = "below_threshold", "no_site", "repeated"
# These fates are plain from a record and its sites, so they need not be held in memory.
EVIDENT_FATES = {"extracted", "secondary", "supplementary", "unmapped", NO_SITE}
ROWS_AT_ONCE = 10_000
# numpy's type for each of a BAM's numeric ones.
TAG_TYPES = dict(
    zip("cCsSiIfd", ("i1", "u1", "<i2", "<u2", "<i4", "<u4", "<f4", "<f8"), strict=True)
)


class TaggedBam:
    def __init__(
        self, bams: Alignments, out: Path, models: Sequence[ModelCard], threads: int
    ) -> None:
        self._first_bam, self._out, self._models, self._threads = bams.bam[0], out, models, threads
        tagging = json.dumps([_tagging(model) for model in models])
        records = all_records(bams, out.parent, threads)
        self._annotator = native.Annotator(records, out, _program(models), tagging)
        # The counts of `Written` in rust/core/src/calls/mod.rs.
        self._written: dict[str, int] = {}

    def copy_until(self, end: int, blocks: Sequence[Block]) -> None:
        self._annotator.copy_until(end, list(map(_arrays, blocks, self._models)))

    def finish(self, records: int, name: str) -> None:
        """Takes the number of records that were called, and the BAM's final name."""
        written = self._written = json.loads(self._annotator.finish())
        require_record_count(self._first_bam, written["records"], records)
        codes = sorted({code for model in self._models for code in model.classes_by_code()})
        for key, text in NOTICES.items():
            if written[key]:
                warn(key, f"{name}: {written[key]:,} {text.format(codes=' or '.join(codes))}")
        charging = [model.name for model in self._models if model.tagging.uncharged_class]
        if len(charging) > 1:
            text = f"{len(charging)} models can write cl; it holds {charging[0]}'s calls"
            warn("several_cl", f"{name}: {text}")

    def index_suffix(self) -> str | None:
        """Returns the kind of index that the BAM can have: None unless it is aligned and sorted."""
        longest = self._written["longest_reference"]
        if not longest or self._written["out_of_order"]:
            return None
        return ".csi" if longest > BAI_LIMIT else ".bai"

    def write_index(self, path: Path) -> None:
        import pysam
        from pysam.utils import SamtoolsError

        kind = "-c" if path.suffix == ".csi" else "-b"
        # An absolute path cannot be taken for an option, or for an address.
        files = "-o", str(path.absolute()), str(self._out.absolute())
        try:
            pysam.index(kind, "-@", str(self._threads - 1), *files, catch_stdout=False)
        except SamtoolsError as error:
            cause = " ".join(str(error).split())
            raise LampreyError(f"{path}: not written ({cause}); check the free space") from None


def all_records(bams: Alignments, scratch: Path, threads: int) -> str:
    """Describes to the extension the records that were called."""
    # The basecaller's tags are taken only where they may hold the barcode.
    return (bams if bams.barcode else replace(bams, moves_bam=())).all_records(scratch, threads)


def require_record_count(bam: Path, found: int, called: int) -> None:
    if found != called:
        raise LampreyError(
            f"{bam}: it has {found:,} records, but {called:,} were called; give the BAMs that "
            "were called, unchanged and in the same order, with any --barcode"
        )


def _escaped(name: str) -> str:
    """Percent-encodes a name. Tags hold only ASCII, and `lc` gives `,`, `;` and `*` a meaning."""
    return quote(name, safe="")


def _tagging(model: ModelCard) -> dict[str, Any]:
    return {
        "classes": [_escaped(name) for name in model.classes],
        "mod_codes": [
            {"code": code, "letter": BASE_OF_CODE.get(code), "classes": classes}
            for code, classes in model.classes_by_code().items()
        ],
        "writes_cl": bool(model.tagging.uncharged_class),
    }


def _program(models: Sequence[ModelCard]) -> str:
    """Returns the fields of the `@PG` line, whose description says how to read the tags."""
    described = ";".join(
        f"model={_escaped(model.name)} classes={','.join(map(_escaped, model.classes))} "
        f"tags={'MM' if model.tagging.mod_codes else 'lc'} sha256={model.sha256}"
        + (f" across_chemistries={_escaped(note)}" if (note := model.across_chemistries) else "")
        for model in models
    )
    command = shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])
    printable = command.encode("unicode_escape").decode()
    return f"PN:lamprey\tVN:{VERSION}\tDS:{described}\tCL:{printable}"


def _arrays(block: Block, model: ModelCard) -> dict[str, Array]:
    """Returns the fields of `Calls` in rust/core/src/calls/mod.rs."""
    sites, cl = block.sites, np.zeros(0, np.uint8)
    if model.tagging.uncharged_class:
        cl = cl_values(charged_probabilities(sites["probabilities"], model.classes, model.tagging))
    # A copy of a field is aligned and contiguous, even where it has one row.
    fields = "position", "called_base", "base", "probabilities"
    return {field: sites[field].flatten() for field in fields} | {
        "record": sites["key"].flatten(),
        "name": sites["name"].flatten().view(np.uint8),
        "call": block.calls,
        "trained_on": ~block.is_new,
        "cl": cl,
    }


class Record(NamedTuple):
    name: str
    is_primary: bool
    reference: str
    # The start and end of the alignment. None if the read is unmapped.
    span: tuple[int, int] | None
    # Each copied tag's type and value, as the BAM stores them. Empty if the record lacks it.
    tags: list[bytes]


class RecordCursor:
    """Goes once through a sample's records, beside the blocks of its sites."""

    def __init__(
        self, bams: Alignments, count: int, tags: Sequence[str], scratch: Path, threads: int
    ) -> None:
        """`count` is the number of records that were called."""
        self._bam, self._count, self.tags = bams.bam[0], count, tuple(dict.fromkeys(tags))
        reader = native.RecordReader(all_records(bams, scratch, threads), self.tags)
        self._records, self._next_key = map(Record._make, iter(reader.read, None)), 0
        self._scored: dict[int, Record] = {}
        self._unseen_tags = set(tags)

    def before(self, end: int, blocks: Sequence[Block]) -> Iterator[tuple[int, Record]]:
        """Yields the next records with their keys, and checks them against each model's sites."""
        names = dict(pair for block in blocks for pair in block.sites[["key", "name"]].tolist())
        self._scored = {}
        for record in islice(self._records, None if end == END else end - self._next_key):
            if names.get(self._next_key) == record.name.encode():
                del names[self._next_key]
                self._scored[self._next_key] = record
            yield self._next_key, record
            self._next_key += 1
        for name in names.values():
            raise LampreyError(
                f"the read {name.decode()} is not where it was called; give --bam the whole "
                "sample's files, unchanged and in the same order, and not one shard"
            )
        if end == END:
            require_record_count(self._bam, self._next_key, self._count)

    def tag_columns(self, block: Block) -> Columns:
        """Returns the copied tags of a block whose records `before` has just yielded."""
        rows = [self._scored[key].tags for key in block.sites["key"].tolist()]
        values = {tag: [row[at] for row in rows] for at, tag in enumerate(self.tags)}
        self._unseen_tags -= {tag for tag in self.tags if any(values[tag])}
        return {tag: texts(list(map(_tag_text, values[tag]))) for tag in self.tags}

    def warn_of_tags(self) -> None:
        for tag in sorted(self._unseen_tags):
            text = f"no scored read has the tag {tag}, so its column is empty; letter case matters"
            warn("absent_tag", text)


def _tag_text(tag: bytes) -> str:
    """Returns a tag's value as SAM shows it."""
    kind, value = (tag[1:2], tag[6:]) if tag.startswith(b"B") else (tag[:1], tag[1:])
    if not (dtype := TAG_TYPES.get(kind.decode())):
        return value.removesuffix(b"\0").decode(errors="replace")
    numbers = np.frombuffer(value, dtype).tolist()
    return ",".join(f"{n:g}" if isinstance(n, float) else str(n) for n in numbers)


class ChargingTable:
    """One row for each read that reaches the junction: its call, or why it has none."""

    def __init__(self, append: Append, sample: SampleCalls, tags: Sequence[str]) -> None:
        """Takes the calls of the first model with an uncharged class, as the cl tag does."""
        cards = sample.first.models
        number = next(at for at, card in enumerate(cards) if card.tagging.uncharged_class)
        self._append, self._number, self._model, self._tags = append, number, cards[number], tags
        self._junctions = _junctions(sample, number)
        self._fates: dict[str, str] = {}
        # Whether each read with several primary records has had its first.
        self._is_met: dict[str, bool] = {}
        for name, fate in _listed_fates(sample, self._model.recipe):
            if fate == REPEATED:
                self._is_met[name] = False
            elif fate not in EVIDENT_FATES:
                self._fates[name] = fate
        self._write([])

    def add(self, records: Iterator[tuple[int, Record]], blocks: Sequence[Block]) -> None:
        """Writes the rows of these records, given every model's sites on them."""
        called = self._called_cells(blocks[self._number])
        rows = (
            [record.name, record.reference, *cells, *map(_tag_text, record.tags)]
            for key, record in records
            if record.is_primary and not self._is_repeat(record.name)
            if (cells := called.get(key) or self._unscored_cells(record))
        )
        while some := list(islice(rows, ROWS_AT_ONCE)):
            self._write(some)

    def _write(self, rows: Sequence[Sequence[str]]) -> None:
        names = (*COLUMNS, *self._tags)
        columns = {name: texts([row[at] for row in rows]) for at, name in enumerate(names)}
        if note := self._model.across_chemistries:
            columns["across_chemistries"] = texts([note] * len(rows))
        self._append(columns)

    def _called_cells(self, block: Block) -> dict[int, list[str]]:
        """Returns by key each record's last site, which is nearest its 3' end, as in the cl tag."""
        model, sites = self._model, block.sites
        charged = charged_probabilities(sites["probabilities"], model.classes, model.tagging)
        fields = sites["key"], charged, cl_values(charged), block.calls
        return {
            key: [f"{p:.6f}", str(cl), ""] if call >= 0 else ["", "", BELOW_THRESHOLD]
            for key, p, cl, call in zip(*(field.tolist() for field in fields), strict=True)
        }

    def _is_repeat(self, name: str) -> bool:
        was_met = self._is_met.get(name, False)
        if name in self._is_met:
            self._is_met[name] = True
        return was_met

    def _unscored_cells(self, record: Record) -> list[str] | None:
        """Returns None if the read did not reach the junction.

        Where no read of its tRNA was scored, the junction's place is not known. The read is then
        listed unless it was searched for a site and had none.
        """
        if not record.span:
            return None
        fate, (start, end) = self._fates.get(record.name, NO_SITE), record.span
        junction = self._junctions.get(record.reference)
        has_reached = fate != NO_SITE if junction is None else start <= junction < end
        return ["", "", fate] if has_reached else None


def _junctions(sample: SampleCalls, model: int) -> dict[str, int]:
    """Returns the last position that was scored on each reference."""
    names = sample.first.references
    # The extra place takes the sites that are not aligned.
    last = np.full(len(names) + 1, -1)
    for sites in sample.sites(model):
        np.maximum.at(last, sites["reference"], sites["position"])
    return {name: at for name, at in zip(names, last.tolist(), strict=False) if at >= 0}


def _listed_fates(sample: SampleCalls, recipe: int) -> Iterator[list[str]]:
    for folder in sample.folders:
        with read_fates_file(folder, recipe).open(encoding="utf-8") as listing:
            yield from (line.rstrip("\n").split("\t") for line in islice(listing, 1, None))
