"""Writes every summary into one table."""

import csv
import io
from pathlib import Path

from lamprey.common.tables import spreadsheet_text
from lamprey.errors import LampreyError
from lamprey.quantify.study import Study

BLOCK_BYTES = 1 << 22


def write_fractions(study: Study, out: Path) -> None:
    """Copies each summary's lines after their comparison, sample and condition."""
    first: tuple[Path, bytes] | None = None
    with out.open("wb") as table:
        for model, sample in ((m.name, s) for m in study.models for s in study.samples):
            path, names = sample.summaries[model], _cells(model, sample.name, sample.condition)
            with path.open("rb") as summary:
                header = summary.readline()
                if first is None:
                    first = path, header
                    table.write(_cells("comparison", "sample", "condition") + header)
                if header != first[1]:
                    raise LampreyError(
                        f"{path}: its columns are not those of {first[0]}; call both samples with "
                        "one version of lamprey, and both with or without --corpus"
                    )
                while block := summary.read(BLOCK_BYTES) + summary.readline():
                    lines = block.removesuffix(b"\n").replace(b"\n", b"\n" + names)
                    table.writelines((names, lines, b"\n"))


def _cells(*names: str) -> bytes:
    """Returns the start of a line."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\t").writerow(map(spreadsheet_text, names))
    return text.getvalue().encode()
