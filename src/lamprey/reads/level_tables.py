"""Level tables: reading published ones, and looking levels up."""

import base64
import re
from pathlib import Path
from typing import ClassVar

import numpy as np

from lamprey.arrays import Array
from lamprey.errors import LampreyError
from lamprey.settings.chunks import UNKNOWN_BASE, LevelTable
from lamprey.storage import Document
from lamprey.tables import read_text

_CODES = np.full(256, UNKNOWN_BASE, np.uint8)
_CODES[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2
_ENTRY = re.compile(r'^ *"?([ACGTU]+)"?[ \t,;]+"?([^\s;"]*?)(?:,(?=.*\.)|["\s;]|,?$)', re.I | re.M)


class SettledLevels(Document):
    """The output of the `levels` stage."""

    FORMAT: ClassVar[str] = "lamprey level table"

    origin: str
    fit: float
    table: LevelTable


def base_codes(letters: Array) -> Array:
    return _CODES[letters]


def level_values(table: LevelTable) -> Array:
    return np.frombuffer(base64.b64decode(table.values), "<f4")


def make_table(values: Array, centre: int) -> LevelTable:
    standardised = ((values - values.mean()) / values.std()).astype("<f4")
    encoded = base64.b64encode(standardised.tobytes()).decode()
    return LevelTable(k=len(values).bit_length() // 2, centre=centre, values=encoded)


def is_settled(path: Path) -> bool:
    """Whether the file is the `levels` stage's JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def load_table(path: Path) -> LevelTable:
    """The `levels` stage's output, or a published table centred on its dominant position."""
    if is_settled(path):
        return SettledLevels.load(path).table
    values = _parse(read_text(path), path)
    by_position = values.reshape((4,) * (len(values).bit_length() // 2))
    axes = range(by_position.ndim)
    spread = [by_position.mean(axis=tuple(a for a in axes if a != at)).var() for at in axes]
    return make_table(values, int(np.argmax(spread)))


def kmer_numbers(bases: Array, k: int, centre: int) -> Array:
    """Each base's k-mer as its place in a table; -1 where it is incomplete or ambiguous."""
    padded = np.pad(bases, (centre, k - 1 - centre), constant_values=UNKNOWN_BASE)
    windows = np.lib.stride_tricks.sliding_window_view(padded, k)
    numbers = windows.astype(np.int64) @ 4 ** np.arange(k - 1, -1, -1)
    return np.where((windows == UNKNOWN_BASE).any(axis=1), -1, numbers)


def _parse(text: str, path: Path) -> Array:
    remedy = "give a table with one k-mer and its level on each line"
    entries = _ENTRY.findall(text)
    k = len(entries[-1][0]) if entries else 0
    letters = "".join(kmer for kmer, _ in entries).encode()
    if not 1 <= k <= 10 or len(letters) != k * len(entries):
        raise LampreyError(f"{path}: not a table of k-mers of one length up to 10; {remedy}")
    try:
        levels = np.array([level for _, level in entries], np.float64)
    except ValueError as error:
        raise LampreyError(f"{path}: {error}; write levels with a decimal point") from None
    codes = base_codes(np.frombuffer(letters, np.uint8)).reshape(-1, k)
    numbers = codes.astype(np.int64) @ 4 ** np.arange(k - 1, -1, -1)
    values = np.full(4**k, np.nan)
    values[numbers] = levels
    if len(entries) != 4**k or not np.isfinite(values).all() or not values.std():
        raise LampreyError(
            f"{path}: its {len(entries):,} lines do not give each of the {4**k:,} {k}-mers one "
            f"level of its own; {remedy}"
        )
    return values
