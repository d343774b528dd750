"""What a run records about itself, as `run.json`. The report opens only what it names."""

import json
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, added
from lamprey.settings.classes import Classes, Nesting
from lamprey.settings.document import Document

Stored = TypeVar("Stored", bound=Document)


def load_own(kind: type[Stored], path: Path, remedy: str) -> Stored | None:
    """Reads a record of the results folder. Returns None if it is absent, or the user's file."""
    if not path.is_file():
        return None
    text, start = path.read_bytes(), f'{{"format":"{kind.FORMAT}"'.replace(" ", "").encode()
    # A crash may leave less than the start, or zeros.
    if not start.startswith(b"".join(text[:100].strip(b"\0").split())[: len(start)]):
        return None
    try:
        json.loads(text)
    except ValueError:
        raise LampreyError(f"{path}: cut off or damaged; {remedy}") from None
    return kind.from_json(text, path)


class SampleEntry(Settings):
    """Every sample has a check. A predicted one has the calls of each of the run's `models`."""

    name: str
    # Empty for a sample that is only predicted on, or that has a label for each read.
    label: str
    in_corpus: bool
    predicted: bool
    condition: str = added("")
    batch: str = added("")
    background: str = added("")


class InputFile(Settings):
    path: str
    # None for a file that the run itself makes.
    bytes: int | None
    modified: str | None


class RunRecord(Document):
    FORMAT: ClassVar[str] = "lamprey run"

    started: str
    command: str
    # The working directory.
    directory: str = ""
    # Only 0.1.0 and 0.2.0 filled it.
    directory_mark: str = ""
    # Every setting, with the preset and the defaults filled in.
    config: dict[str, Any]
    seed: int
    versions: dict[str, str]
    inputs: tuple[InputFile, ...]
    samples: tuple[SampleEntry, ...]
    # Empty in a run that only predicts; it then has no level table and no corpus.
    comparisons: dict[str, Classes]
    arms: dict[str, dict[str, Any]] = Field({})
    has_levels: bool = False
    # In words. Where given, every comparison also has a model at these sites.
    control_sites: str | None = None
    chooses_control_sites: bool = added(False)
    # The models that predict: each one's name, and its file relative to the results folder.
    models: dict[str, str] = Field({})
    # Whether each of those models is scored on the labelled samples.
    validates: bool = added(False)
    # Under `sites: scan`, the comparisons that were scanned.
    scans: tuple[str, ...] = added(())
    # The baseline first.
    conditions: tuple[str, ...] = added(())
    nestings: tuple[Nesting, ...] = added(())
    # About the sheet and its tables.
    warnings: tuple[str, ...] = added(())

    @property
    def called(self) -> list[SampleEntry]:
        return [sample for sample in self.samples if sample.predicted]
