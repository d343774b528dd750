"""Which chunks of one corpus lie near the sites of another."""

import zlib

import numpy as np

from lamprey.common.arrays import Array, scramble
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import ChunkTable
from lamprey.errors import LampreyError
from lamprey.settings.reads import OVERLAP_BASES


class SitePlaces:
    """The distinct places of a table's chunks."""

    def __init__(self, table: ChunkTable) -> None:
        self._keys = np.unique(_place_keys(table))

    def are_near(self, table: ChunkTable, bases: int) -> Array:
        """Marks the rows that are at most this many bases from one of the places, on its strand."""
        keys, reach = _place_keys(table), np.uint64(bases)
        first = self._keys.searchsorted(keys - reach)
        return self._keys.searchsorted(keys + reach, "right") > first


def require_apart(control: TensorCorpus, real: TensorCorpus) -> None:
    """Refuses control sites that overlap the real ones."""
    near = np.flatnonzero(SitePlaces(real.table).are_near(control.table, OVERLAP_BASES))
    if not len(near):
        return
    codes, names = control.table.codes("reference")
    position, reference = control.table.numbers("position")[near[0]], names[codes[near[0]]]
    raise LampreyError(
        f"{len(near):,} of {len(control):,} control chunks lie within {OVERLAP_BASES} bases of a "
        f"site, where the pore still feels them, such as at position {position} of "
        f"{reference or 'a read'}; choose control_sites further away, or leave that key out and "
        "lamprey chooses them"
    )


def _place_keys(table: ChunkTable) -> Array:
    """Returns each row's position, plus a hash of its reference and strand or else of its read."""
    codes, names = table.codes("reference")
    molecules = np.array([zlib.crc32(name.encode()) for name in names], np.uint64)[codes]
    strands, signs = table.codes("strand")
    is_reverse = np.array([sign == "-" for sign in signs], bool)[strands]
    molecules[is_reverse] = ~molecules[is_reverse]
    if "" in names:
        is_unaligned = codes == names.index("")
        molecules[is_unaligned] = table.numbers("read_key")[is_unaligned]
    return scramble(molecules, 0) + table.numbers("position").astype(np.uint64)
