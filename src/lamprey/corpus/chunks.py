"""The tensors of some chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tokenize import TokenError
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, offsets_of, ragged_indices
from lamprey.errors import LampreyError
from lamprey.settings.chunks import CONTEXT, KMER_FLANK, UNKNOWN_BASE, ChunkSpec

RAGGED = {"map_offsets": "map_values", "context_offsets": "context_values"}

_CODES = np.full(256, UNKNOWN_BASE, np.uint8)
_CODES[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2


@dataclass(frozen=True, eq=False)
class Chunks:
    """Bases are coded 0 to 3 for A, C, G and T or U, and 4 for any other. All runs 5' to 3'."""

    signal: Array
    """(chunks, signal channels, samples)"""
    features: Array
    """(chunks, feature channels, bases)"""
    kmer: Array
    """(chunks, 11): the bases around the site."""
    focus: Array
    """(chunks, 2): the site's base in the map, and the focus sample in the window."""
    map_values: Array
    """The bounds, in the window, of the bases that overlap it."""
    map_offsets: Array
    context_values: Array
    """Those bases, with 4 more on each side."""
    context_offsets: Array

    @classmethod
    def empty(cls, spec: ChunkSpec) -> Self:
        """Returns no chunks, in the types and shapes that a corpus stores."""
        return cls(
            signal=np.zeros((0, *spec.signal_shape), np.float16),
            features=np.zeros((0, *spec.feature_shape), np.float32),
            kmer=np.zeros((0, 2 * KMER_FLANK + 1), np.uint8),
            focus=np.zeros((0, 2), np.uint32),
            map_values=np.zeros(0, np.uint16),
            map_offsets=np.zeros(1, np.int64),
            context_values=np.zeros(0, np.uint8),
            context_offsets=np.zeros(1, np.int64),
        )

    @classmethod
    def mapped(cls, folder: Path) -> Self:
        return cls(
            **{field.name: np.asarray(map_field(folder, field.name)) for field in fields(cls)}
        )

    @classmethod
    def concat(cls, parts: Sequence["Chunks"]) -> Self:
        def join(name: str) -> Array:
            arrays = [getattr(part, name) for part in parts]
            if name in RAGGED:
                return offsets_of(np.concatenate([np.diff(offsets) for offsets in arrays]))
            return np.concatenate(arrays)

        return cls(**{field.name: join(field.name) for field in fields(cls)})

    def __len__(self) -> int:
        return len(self.signal)

    def arrays(self) -> Iterator[tuple[str, Array]]:
        return ((field.name, getattr(self, field.name)) for field in fields(self))

    def take(self, rows: Array | slice) -> Self:
        """Returns some rows. A slice of consecutive rows copies none of their data."""
        ragged = {*RAGGED, *RAGGED.values()}
        taken = {name: array[rows] for name, array in self.arrays() if name not in ragged}
        for name, values_name in RAGGED.items():
            offsets, values = getattr(self, name), getattr(self, values_name)
            starts = offsets[:-1][rows]
            lengths = offsets[1:][rows] - starts
            taken[name] = offsets_of(lengths)
            if isinstance(rows, slice) and rows.step in (None, 1) and len(starts):
                taken[values_name] = values[starts[0] : starts[0] + taken[name][-1]]
            else:
                taken[values_name] = values[ragged_indices(starts, lengths)]
        return type(self)(**taken)

    def without_maps(self) -> Self:
        none = np.zeros(len(self) + 1, np.int64)
        values = {name: getattr(self, name)[:0] for name in RAGGED.values()}
        return replace(self, **values, **dict.fromkeys(RAGGED, none))

    def count_mapped(self) -> int:
        """Counts the rows that have a map of at least one base, with its context."""
        bases = np.diff(self.map_offsets) - 1
        has_context = np.diff(self.context_offsets) == bases + 2 * CONTEXT
        return int(np.count_nonzero((bases > 0) & has_context))


def map_field(folder: Path, name: str) -> np.memmap:
    path = folder / f"{name}.npy"
    try:
        return np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError, SyntaxError, TokenError) as error:
        raise LampreyError(f"{path}: damaged ({error}); make the corpus again") from None


def base_codes(letters: Array) -> Array:
    return _CODES[letters]
