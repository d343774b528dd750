"""Positions of the reference as sortable keys, and as a table's columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lamprey.common.arrays import Array
from lamprey.corpus.columns import coded_text, numbers

# Of a share in a table.
DECIMALS = 6
# The key of all sites that are not aligned. Others hold reference, position and strand.
UNALIGNED = 2**63


def position_keys(reference: Array, position: Array, is_reverse: Array) -> Array:
    """Returns keys that sort by reference, position and strand. A reference below 0 is none."""
    keys = reference.astype(np.uint64) << 32 | position.astype(np.uint64) << 1 | is_reverse
    return np.where(reference < 0, np.uint64(UNALIGNED), keys)


def positions_of(keys: Array) -> Array:
    return (keys & 0xFFFFFFFF).astype(np.int64) >> 1


def place_columns(keys: Array, references: pa.Array) -> dict[str, pa.Array]:
    """Spells keys out. The last of `references` is empty, for the sites that are not aligned."""
    is_aligned = keys != UNALIGNED
    return {
        "reference": coded_text(np.where(is_aligned, keys >> 32, len(references) - 1), references),
        "position": present_where(is_aligned, positions_of(keys)),
        "strand": coded_text(np.where(is_aligned, keys & 1, 2), ["+", "-", ""]),
    }


def present_where(is_present: Array, values: Array) -> pa.Array:
    """Returns a column that is empty elsewhere."""
    column = numbers(values)
    return pc.if_else(numbers(is_present), column, pa.nulls(len(column), column.type))
