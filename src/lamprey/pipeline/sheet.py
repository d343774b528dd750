"""The sample sheet."""

import os
import unicodedata
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.pipeline.names import require_distinct
from lamprey.settings.reads import ReadFiles
from lamprey.settings.split import SPLITS
from lamprey.tables import Row, read_table, require_one_spelling

REQUIRED = ("sample", "label", "pod5", "bam")
OPTIONAL = ("reference", "run", "split", "moves_bam", "bed", "anchors", "read_labels")


@dataclass(frozen=True)
class Sample:
    name: str
    label: str
    pod5: tuple[Path, ...]
    bam: tuple[Path, ...]
    moves_bam: tuple[Path, ...] = ()
    reference: Path | None = None
    run: str = ""
    split: str = ""
    bed: Path | None = None
    anchors: Path | None = None
    read_labels: Path | None = None

    @property
    def is_labelled(self) -> bool:
        return bool(self.label or self.read_labels)

    def files(self, skip_bad_files: bool) -> ReadFiles:
        return ReadFiles(
            pod5=self.pod5, bam=self.bam, moves_bam=self.moves_bam, skip_bad_files=skip_bad_files
        )


def read_sheet(path: Path) -> list[Sample]:
    """Rows with one sample name add files to that sample. No data file is opened."""
    samples: dict[str, Sample] = {}
    for row in read_table(path, *REQUIRED):
        sample = _sample(row)
        samples[sample.name] = _join(samples.get(sample.name, sample), sample, row)
    if not samples:
        raise LampreyError(f"{path}: it lists no sample; add a line for each under the header")
    require_distinct(samples, "sample", path)
    require_one_spelling((sample.label for sample in samples.values()), path)
    return list(samples.values())


def _sample(row: Row) -> Sample:
    _refuse_misspelt_columns(row)
    if len(row.cells) == 1:
        raise row.error("it is all one cell; put tabs or commas between cells, as in the header")
    for column in ("sample", "pod5", "bam"):
        if not row[column]:
            raise row.error(f"the {column} cell is empty; fill it in, or start the line with #")
    if row["split"].lower() not in ("", *SPLITS):
        raise row.error(f"split is {row['split']!r}; write train, val, test or nothing")
    if row["label"] and row["read_labels"]:
        raise row.error("it has a label and read_labels; give one of them")

    def paths(column: str) -> tuple[Path, ...]:
        path = row.path.parent / os.path.expanduser(row[column])  # noqa: PTH111
        return (path,) if row[column] else ()

    def path(column: str) -> Path | None:
        return next(iter(paths(column)), None)

    return Sample(
        name=unicodedata.normalize("NFC", row["sample"]),
        label=row.label(),
        pod5=paths("pod5"),
        bam=paths("bam"),
        moves_bam=paths("moves_bam"),
        reference=path("reference"),
        run=row["run"],
        split=row["split"].lower(),
        bed=path("bed"),
        anchors=path("anchors"),
        read_labels=path("read_labels"),
    )


def _refuse_misspelt_columns(row: Row) -> None:
    """Extra columns are ignored, but an ignored `splits` would leak test reads into training."""
    absent = [column for column in OPTIONAL if column not in row.cells]
    for column in row.cells.keys() - {*REQUIRED, *OPTIONAL}:
        if near := get_close_matches(column, absent, 1, cutoff=0.8):
            raise LampreyError(f"{row.path}: column {column} looks like {near[0]}; rename it")


def _join(known: Sample, new: Sample, row: Row) -> Sample:
    if replace(new, pod5=known.pod5, bam=known.bam, moves_bam=known.moves_bam) != known:
        raise row.error(f"sample {new.name} is listed above with other settings; rename one")
    return replace(
        known,
        pod5=tuple(dict.fromkeys(known.pod5 + new.pod5)),
        bam=tuple(dict.fromkeys(known.bam + new.bam)),
        moves_bam=tuple(dict.fromkeys(known.moves_bam + new.moves_bam)),
    )
