"""Reads small tables and configs as people and spreadsheets save them."""

import codecs
import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import eq
from pathlib import Path

from lamprey.errors import LampreyError

DELIMITERS = "\t,;|"
LINES_ABOVE_HEADER = 50
_END = "\N{END OF TEXT}"


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> LampreyError:
        return LampreyError(f"{self.path}, line {self.line}: {problem}")

    def label(self) -> str:
        if not self["label"].isprintable():
            raise self.error(
                f"the label {self['label']!r} holds an invisible character; type it again"
            )
        return unicodedata.normalize("NFC", self["label"])

    def number(self, column: str) -> float:
        return self._plain_number(column, "a plain number, such as 12.5")

    def integer(self, column: str) -> int:
        wanted = "a whole number, such as 1200"
        value = self._plain_number(column, wanted)
        # 1.000 is a thousand in some countries.
        if not value.is_integer() or re.search(r"\.\d{3}$", self[column]):
            raise self.error(f"{column} is {self[column]!r}; write {wanted}")
        return int(value)

    def _plain_number(self, column: str, wanted: str) -> float:
        text = self[column].replace("\N{MINUS SIGN}", "-")
        if not re.fullmatch(r"[+-]?(\d{1,99}(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?", text):
            raise self.error(f"{column} is {self[column]!r}; write {wanted}")
        return float(text)


def require_one_spelling(labels: Iterable[str], path: Path) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise LampreyError(f"{path}: labels {other} and {label} differ only in case; use one")


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, gzipped or not, with any line ends."""
    if not path.exists() or path.is_dir():
        raise LampreyError(f"{path}: no such file; check the path")
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise LampreyError(f"{path}: damaged or truncated ({error}); copy it again") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LampreyError(f"{path}: a spreadsheet, not text; save it as CSV or tab-separated text")
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LampreyError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:4:2] == b"\0\0" else "utf-8-sig"


def read_table(path: Path, *required: str | tuple[str, ...]) -> Iterator[Row]:
    """The rows under the first line that names the required columns.

    A tuple gives other names for a column; rows use the first.
    """
    names = [(name,) if isinstance(name, str) else name for name in required]
    lines = read_text(path).split("\n")
    start, delimiter, header = _find_header(path, lines, names)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise LampreyError(f"{path}, line {start + 1}: column {twice[0]} occurs twice; keep one")
    for line, cells in _records(path, lines, start + 1, delimiter):
        row = Row(path, line, dict(zip(header, cells, strict=False)))
        if any(cells[len(header) :]):
            raise row.error("more cells than the header has; put quotes round a cell's separators")
        # Tables that were joined repeat their header.
        is_header = len(cells) > 1 and all(map(eq, map(_column_name, cells), header))
        if any(cells) and not is_header:
            yield row


def _records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    body = ("" if _is_comment(line) else line for line in lines[start:])
    # An unclosed quote would swallow the rows after it, and this last one too.
    ended = (line + "\n" for line in chain(body, [_END]))
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if reader.line_num > len(lines) - start:
                break
            yield line, [_clean(cell) for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error:
        # The cell has outgrown the module's limit.
        pass
    raise LampreyError(f"{path}, line {line}: a quote is never closed; close or remove it")


def _is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith("#")


def _find_header(
    path: Path, lines: list[str], required: Sequence[tuple[str, ...]]
) -> tuple[int, str, list[str]]:
    nearest: list[str] = []
    # A header may start with #, but so may a comment that lists the columns.
    first_lines = sorted(enumerate(lines[:LINES_ABOVE_HEADER]), key=lambda n: _is_comment(n[1]))
    for number, line in first_lines:
        for delimiter in DELIMITERS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            header = [_column_name(cell) for cell in cells]
            for first, *others in required:
                header = [first if c in others and first not in header else c for c in header]
            found = [names[0] for names in required if names[0] in header]
            if len(found) == len(required):
                return number, delimiter, header
            nearest = max(nearest, found, key=len)
    missing = ", ".join(names[0] for names in required if names[0] not in nearest)
    raise LampreyError(
        f"{path}: no header with the column {missing}; start with a line that names "
        f"{', '.join(names[0] for names in required)}, with tabs or commas between"
    )


def _clean(cell: str) -> str:
    return cell.strip().strip("\u200b\ufeff").strip()


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", _clean(cell).lstrip("# ").lower())
