"""A sample's files, opened and checked."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamprey.errors import LampreyError
from lamprey.extension import native
from lamprey.progress import warn
from lamprey.reads.chemistry import Chemistry, basecall_models, detect
from lamprey.reads.pod5_paths import find_pod5
from lamprey.settings.chunks import Molecule
from lamprey.settings.reads import Filter, ReadFiles


@dataclass(frozen=True)
class Traffic:
    """How the signal was read. Footers and read tables are not counted."""

    reads: int
    bytes: int
    forward_seeks: int
    backward_seeks: int

    def __str__(self) -> str:
        return (
            f"POD5 signal: {self.bytes / 1e6:,.1f} MB in {self.reads:,} reads from disk, with "
            f"{self.forward_seeks:,} forward and {self.backward_seeks:,} backward seeks"
        )


class OpenReads:
    """Lists every bad file at once. `files` lacks the BAMs that were skipped.

    Temporary files go in `scratch`, where they never get a name.
    """

    def __init__(self, files: ReadFiles, scratch: Path, threads: int) -> None:
        self.scratch, self.threads = scratch, threads
        self.pod5 = find_pod5(files.pod5)
        self._upgraded: tempfile.TemporaryDirectory[str] | None = None
        scratch.mkdir(parents=True, exist_ok=True)
        problems = []
        try:
            current = [self._in_current_schema(path) for path in self.pod5]
            self.index = native.Pod5Index(current, files.skip_bad_files)
        except LampreyError as error:
            problems.append(str(error))
        peeks, bad_bams = peek_bams((*files.bam, *files.moves_bam))
        good = {
            field: tuple(path for path in getattr(files, field) if path in peeks)
            for field in ("bam", "moves_bam")
        }
        if problems or (bad_bams and not (files.skip_bad_files and good["bam"])):
            raise LampreyError("\n".join(problems + bad_bams))
        self.files = files.model_copy(update=good)
        self.header = "\n".join(header for header, _ in peeks.values())
        groups = [line for line in self.header.splitlines() if line.startswith("@RG")]
        self.basecall_models = basecall_models(groups + [group for _, group in peeks.values()])
        self.runs: list[dict[str, Any]] = json.loads(self.index.runs())
        self.warnings = warn(self._file_warnings(bad_bams))

    def chemistry(self, stated: Molecule | None = None) -> Chemistry:
        found = detect(self.runs, self.basecall_models, stated, self.files.bam[0])
        if found is None:
            raise LampreyError(f"{self.pod5[0]}: holds no reads; give the POD5s of this BAM")
        return found

    def records(self, keep: Filter, read_ids: Sequence[str] | None = None) -> dict[str, Any]:
        """The extension's description of the records to use."""
        return {
            **self.files.model_dump(mode="json", include={"bam", "moves_bam"}),
            "filter": keep.model_dump(mode="json", include=set(Filter.model_fields))
            | {"read_ids": read_ids},
            "scratch": str(self.scratch),
            "threads": self.threads,
        }

    def _file_warnings(self, bad_bams: list[str]) -> list[str]:
        warnings = [f"skipped {problem}" for problem in self.index.skipped() + bad_bams]
        if repeated := self.index.repeated_ids():
            warnings.append(f"{repeated:,} read ids recur in the POD5s; the first of each is used")
        return warnings

    def _in_current_schema(self, path: Path) -> Path:
        """The `pod5` library rewrites a file of schema 0 to 2 into a temporary one."""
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


def peek_bams(bams: Sequence[Path]) -> tuple[dict[Path, tuple[str, str]], list[str]]:
    """The header and first read group of each BAM that opens, and why the others do not."""
    peeks, problems = {}, []
    for path in bams:
        try:
            peeks[path] = native.peek_bam(path)
        except LampreyError as error:
            problems.append(str(error))
    return peeks, problems
