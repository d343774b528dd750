"""Opens and checks a sample's POD5 and BAM files, and picks its records out of them."""

import json
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

from lamprey.common.extension import RunInfo, TrafficCounts, native
from lamprey.common.messages import warn
from lamprey.corpus.manifest import Chemistry
from lamprey.errors import LampreyError
from lamprey.reads.chemistry import detect, models_in
from lamprey.samples.paths import find_bams, find_pod5
from lamprey.samples.per_read import read_barcodes
from lamprey.settings.base import Settings, added
from lamprey.settings.chunks import Molecule
from lamprey.settings.document import Document
from lamprey.settings.reads import Filter, ReadFiles

BARCODES_FILE = "barcodes.json"

# A file's header, and the read group of its first record.
Peek = tuple[str, str]


class BarcodeFile(Settings):
    file: str
    records: int
    # Either may be empty. Release 0.2.0 stored neither, and sorted records by their bare tag.
    name: str | None = added(None)
    alias: str = added("")


class BarcodeIndex(Document):
    """Lists the BAMs in a folder that `lamprey demux` wrote."""

    FORMAT: ClassVar[str] = "lamprey barcodes"

    # The first of the run's own files, which messages name.
    source: Path
    barcodes: dict[str, BarcodeFile]

    def files_of(self, wanted: Sequence[str]) -> list[str]:
        counts = [
            ({"name": key if part.name is None else part.name, "alias": part.alias}, part.records)
            for key, part in self.barcodes.items()
        ]
        are_chosen = native.choose_barcodes(wanted, json.dumps(counts), self.source)
        return [part.file for part in compress(self.barcodes.values(), are_chosen)]

    def misses_aliases(self, folder: Path, scratch: Path) -> bool:
        """Tells whether demux ignored the aliases in the BAM's header, as release 0.2.0 did."""
        part = next(iter(self.barcodes.values()), None)
        if part is None or part.name is not None:
            return False
        header, _ = native.peek_bam(folder / part.file, None, scratch)
        return bool(re.search(r"\tal:(?!barcode\d|unclassified)", header))


@dataclass(frozen=True)
class Alignments:
    bam: tuple[Path, ...]
    moves_bam: tuple[Path, ...] = ()
    # The FASTA that decodes any CRAMs.
    reference: Path | None = None
    # Empty for all records.
    barcode: tuple[str, ...] = ()
    barcode_table: Path | None = None
    # Once they are opened: for each BAM, the barcodes to keep, or none for all its records.
    wanted: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, files: ReadFiles, reference: Path | None) -> Self:
        return cls(files.bam, files.moves_bam, reference, files.barcode, files.barcode_table)

    def opened(self, scratch: Path, skips_bad: bool) -> tuple[Self, list[Peek]]:
        """Returns a copy that names each file, and those files' headers."""
        files, wanted = self._files_and_barcodes(scratch)
        found = {"bam": find_bams(files), "moves_bam": find_bams(self.moves_bam)}
        peeks, problems = {}, []
        for path in (*found["bam"], *found["moves_bam"]):
            try:
                peeks[path] = native.peek_bam(path, self.reference, scratch)
            except LampreyError as error:
                problems.append(str(error))
        bam, moves_bam = (tuple(p for p in paths if p in peeks) for paths in found.values())
        if problems and not (skips_bad and bam):
            raise LampreyError("\n".join(problems))
        warn("skipped_file", *(f"skipped {problem}" for problem in problems))
        # Shards that were made with these barcodes hold no others.
        made_with = f"@CO\tlamprey barcodes {' '.join(self.barcode)}"
        names: tuple[tuple[str, ...], ...] = ()
        if self.barcode and not all(made_with in peeks[path][0].split("\n") for path in bam):
            self._require_paired()
            names = tuple(wanted.get(path.resolve(), ()) for path in bam)
        return replace(self, bam=bam, moves_bam=moves_bam, wanted=names), list(peeks.values())

    def records(
        self, scratch: Path, threads: int, keep: Filter, read_ids: Collection[str] = ()
    ) -> dict[str, Any]:
        """Returns the extension's description of the records to use."""
        return {
            "bam": list(map(str, self.bam)),
            "moves_bam": list(map(str, self.moves_bam)),
            "reference": self.reference and str(self.reference),
            "barcode": " ".join(self.barcode),
            "wanted": self.wanted,
            "barcode_table": self.barcode_table and read_barcodes(self.barcode_table),
            "filter": keep.model_dump(mode="json", include=set(Filter.model_fields))
            | {"read_ids": list(read_ids) or None},
            "scratch": str(scratch),
            "threads": threads,
        }

    def all_records(self, scratch: Path, threads: int) -> str:
        """Returns that description as JSON, with no filter."""
        return json.dumps(self.records(scratch, threads, Filter()))

    def _files_and_barcodes(self, scratch: Path) -> tuple[list[Path], dict[Path, tuple[str, ...]]]:
        """Returns the files, and the barcodes to pick out of each.

        Of a folder that demux wrote, it takes the barcodes' own files, which need no picking.
        """
        files: list[Path] = []
        wanted: dict[Path, tuple[str, ...]] = {}
        for path in self.bam:
            names = tuple(_name_for(path, text) for text in self.barcode if _name_for(path, text))
            if names and not self.barcode_table and (path / BARCODES_FILE).is_file():
                index = BarcodeIndex.load(path / BARCODES_FILE)
                if not index.misses_aliases(path, scratch):
                    files += [path / file for file in index.files_of(names)]
                    continue
            for file in find_bams([path]):
                files.append(file)
                wanted[file.resolve()] = wanted.get(file.resolve(), ()) + names
        return files, wanted

    def _require_paired(self) -> None:
        for text in self.barcode:
            if not any(_name_for(path, text) for path in self.bam):
                raise LampreyError(f"--barcode {text} fits no --bam; write NAME, or BAM=NAME")
        for path in self.bam:
            if not any(_name_for(path, text) for text in self.barcode):
                raise LampreyError(f"{path}: no barcode holds for it; add --barcode {path}=NAME")


def _name_for(path: Path, text: str) -> str:
    """Returns the barcode of `NAME`, or of `BAM=NAME` if the path ends in BAM, and else nothing."""
    bam, _, name = text.rpartition("=")
    end = Path(bam).parts
    return name if not end or path.parts[-len(end) :] == end else ""


class OpenReads:
    """A sample's opened files. Its error lists every bad one.

    `files` names each BAM of a folder, and none that was skipped.
    Temporary files go in `scratch`, where they never get a name. `reference` decodes CRAMs.
    """

    def __init__(
        self, files: ReadFiles, scratch: Path, threads: int, reference: Path | None = None
    ) -> None:
        if files.barcode_table and not files.barcode:
            raise LampreyError("a barcode_table is given, but no barcode; name the sample's")
        self.scratch, self.threads = scratch, threads
        self.pod5 = find_pod5(files.pod5)
        self._upgraded: tempfile.TemporaryDirectory[str] | None = None
        scratch.mkdir(parents=True, exist_ok=True)
        problems = []
        try:
            current = [self._in_current_schema(path) for path in self.pod5]
            self.index = native.Pod5Index(current, files.skip_bad_files)
            warn("skipped_file", *(f"skipped {problem}" for problem in self.index.skipped()))
        except LampreyError as error:
            problems.append(str(error))
        try:
            named = Alignments.of(files, reference)
            self.alignments, peeks = named.opened(scratch, files.skip_bad_files)
        except LampreyError as error:
            problems.append(str(error))
        if problems:
            raise LampreyError("\n".join(problems))
        self.files = files.model_copy(
            update={"bam": self.alignments.bam, "moves_bam": self.alignments.moves_bam}
        )
        self.header = "\n".join(header for header, _ in peeks)
        self.read_groups = [group for _, group in peeks]
        self.basecall_models = models_in(self.header, self.read_groups)
        self.runs: list[RunInfo] = json.loads(self.index.runs())
        if repeated := self.index.repeated_ids():
            text = f"{repeated:,} read ids recur in the POD5s; the first of each is used"
            warn("repeated_ids", text)

    def chemistry(self, stated: Molecule | None = None) -> Chemistry:
        """Returns what the files state. `chemistry_of` also asks the reads."""
        found = detect(self.runs, self.basecall_models, stated, self.files.bam[0])
        if found is None:
            raise LampreyError(f"{self.pod5[0]}: holds no reads; give the POD5s of this BAM")
        return found

    @property
    def acquisitions(self) -> tuple[str, ...]:
        return tuple(sorted({run["acquisition_id"] for run in self.runs}))

    @property
    def flow_cells(self) -> dict[str, str]:
        """Returns each run's flow cell, or the run's own id where that is not recorded."""
        return {r["acquisition_id"]: r["flow_cell_id"] or r["acquisition_id"] for r in self.runs}

    def records(self, keep: Filter, read_ids: Collection[str] = ()) -> dict[str, Any]:
        """Returns the extension's description of the records to use."""
        return self.alignments.records(self.scratch, self.threads, keep, read_ids)

    def _in_current_schema(self, path: Path) -> Path:
        """Returns the path to read: the POD5 itself, or an upgraded copy for schemas 0 to 2."""
        if not native.is_legacy_pod5(path):
            return path
        import lib_pod5

        self._upgraded = self._upgraded or tempfile.TemporaryDirectory(prefix="lamprey.")
        copy = Path(tempfile.mkdtemp(dir=self._upgraded.name)) / path.name
        try:
            lib_pod5.update_file(lib_pod5.open_file(str(path)), str(copy))
        except RuntimeError:
            # The index reports it with the other bad files.
            return path
        return copy


def input_files(files: ReadFiles) -> list[Path]:
    """Returns every file of a sample, with those in its folders, so that no output replaces one."""
    bams, table = [*files.bam, *files.moves_bam], filter(None, [files.barcode_table])
    return [*files.pod5, *find_pod5(files.pod5), *find_bams(bams), *table]


def describe_traffic(traffic: TrafficCounts) -> str:
    """Says how the signal was read from disk. Footers and read tables are not counted."""
    return (
        f"POD5 signal: {traffic['bytes'] / 1e6:,.1f} MB in {traffic['reads']:,} disk accesses, "
        f"with {traffic['forward_seeks']:,} forward and "
        f"{traffic['backward_seeks']:,} backward seeks"
    )
