"""A sample's BAM, CRAM or SAM files, with all that it takes to pick its records out of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from lamprey.common.extension import native
from lamprey.errors import LampreyError
from lamprey.reads.paths import find_bams
from lamprey.reads.per_read import read_barcodes
from lamprey.settings.base import Settings
from lamprey.settings.document import Document
from lamprey.settings.reads import Filter, ReadFiles

BARCODES_FILE = "barcodes.json"

# A file's header, and the read group of its first record.
Peek = tuple[str, str]


class BarcodeFile(Settings):
    file: str
    records: int


class BarcodeIndex(Document):
    """Lists the BAMs in a folder that `lamprey demux` wrote."""

    FORMAT: ClassVar[str] = "lamprey barcodes"

    # The first of the run's own files, which messages name.
    source: Path
    barcodes: dict[str, BarcodeFile]

    def files_of(self, barcode: str) -> list[str]:
        named = self.barcodes.items()
        if files := [part.file for name, part in named if native.is_same_barcode(barcode, name)]:
            return files
        census = {name: part.records for name, part in named}
        raise LampreyError(native.absent_barcode_message(barcode, census, self.source))


@dataclass(frozen=True)
class Alignments:
    bam: tuple[Path, ...]
    moves_bam: tuple[Path, ...] = ()
    # The FASTA that decodes any CRAMs.
    reference: Path | None = None
    # Empty for all records.
    barcode: str = ""
    barcode_table: Path | None = None

    @classmethod
    def of(cls, files: ReadFiles, reference: Path | None) -> Self:
        return cls(files.bam, files.moves_bam, reference, files.barcode, files.barcode_table)

    def opened(self, scratch: Path, skips_bad: bool) -> tuple[Self, list[Peek], list[str]]:
        """Returns these with files in place of folders, a look at each, and why any are skipped."""
        found = {"bam": find_bams(self._narrowed()), "moves_bam": find_bams(self.moves_bam)}
        peeks, problems = {}, []
        for path in (*found["bam"], *found["moves_bam"]):
            try:
                peeks[path] = native.peek_bam(path, self.reference, scratch)
            except LampreyError as error:
                problems.append(str(error))
        bam, moves_bam = (tuple(p for p in paths if p in peeks) for paths in found.values())
        if problems and not (skips_bad and bam):
            raise LampreyError("\n".join(problems))
        return replace(self, bam=bam, moves_bam=moves_bam), list(peeks.values()), problems

    def records(
        self, scratch: Path, threads: int, keep: Filter, read_ids: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Returns the extension's description of the records to use."""
        return {
            "bam": list(map(str, self.bam)),
            "moves_bam": list(map(str, self.moves_bam)),
            "reference": self.reference and str(self.reference),
            "barcode": self.barcode,
            "barcode_table": self.barcode_table and read_barcodes(self.barcode_table),
            "filter": keep.model_dump(mode="json", include=set(Filter.model_fields))
            | {"read_ids": read_ids},
            "scratch": str(scratch),
            "threads": threads,
        }

    def all_records(self, scratch: Path, threads: int) -> str:
        """Returns that description as JSON, with no filter."""
        return json.dumps(self.records(scratch, threads, Filter()))

    def _narrowed(self) -> list[Path]:
        """Returns the paths, with only this barcode's files of a folder that demux wrote."""
        paths = []
        for path in self.bam:
            if self.barcode and (path / BARCODES_FILE).is_file():
                names = BarcodeIndex.load(path / BARCODES_FILE).files_of(self.barcode)
                paths += [path / name for name in names]
            else:
                paths.append(path)
        return paths
