"""Level tables: reading published ones, and looking levels up."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from lamprey.common.arrays import Array, packed
from lamprey.common.extension import native
from lamprey.common.tables import read_text
from lamprey.settings.base import added
from lamprey.settings.chunks import UNKNOWN_BASE, LevelTable
from lamprey.settings.document import Document
from lamprey.settings.split import UsedReads


class LevelsFile(Document):
    """The output of the `levels` stage."""

    FORMAT: ClassVar[str] = "lamprey level table"

    origin: str
    fit: float
    table: LevelTable
    # Beside an imported table's fit: that of a table learned from the same reads.
    learned_fit: float | None = added(None)
    used_reads: tuple[UsedReads, ...] = added(())


def used_by_table(path: Path | None) -> tuple[UsedReads, ...]:
    return LevelsFile.load(path).used_reads if path and is_levels_file(path) else ()


def level_values(table: LevelTable) -> Array:
    return np.frombuffer(table.decode_values(), "<f4")


def make_table(values: Array, centre: int) -> LevelTable:
    encoded = packed((values - values.mean()) / values.std())
    return LevelTable(k=len(values).bit_length() // 2, centre=centre, values=encoded)


def is_levels_file(path: Path) -> bool:
    """Whether the file is the `levels` stage's JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def load_table(path: Path) -> LevelTable:
    """Loads the `levels` stage's output, or a published table centred on its dominant position."""
    if is_levels_file(path):
        return LevelsFile.load(path).table
    values = native.parse_levels(read_text(path), path)
    by_position = values.reshape((4,) * (len(values).bit_length() // 2))
    axes = range(by_position.ndim)
    spread = [by_position.mean(axis=tuple(a for a in axes if a != at)).var() for at in axes]
    return make_table(values, int(np.argmax(spread)))


def kmer_numbers(bases: Array, k: int, centre: int) -> Array:
    """Returns each base's k-mer as its place in a table; -1 where it is incomplete or ambiguous."""
    padded = np.pad(bases, (centre, k - 1 - centre), constant_values=UNKNOWN_BASE)
    numbers, is_unknown = np.zeros(len(bases), np.int64), np.zeros(len(bases), bool)
    for shift in range(k):
        letters = padded[shift : shift + len(bases)]
        numbers = 4 * numbers + letters
        is_unknown |= letters == UNKNOWN_BASE
    return np.where(is_unknown, -1, numbers)


def distinct_kmers(numbers: Array) -> int:
    """Counts the different whole k-mers among `kmer_numbers`."""
    return len(np.unique(numbers[numbers >= 0]))
