"""Arrow columns from numpy arrays and back, and reference positions as sortable keys.

pyarrow's own conversions import pandas, which takes longer than preparing a small sample.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, offsets_of

# The decimal places of a share in a table.
DECIMALS = 6
# The key of all sites that are not aligned. Others hold reference, position and strand.
UNALIGNED = 2**63


def numbers(values: Array) -> pa.Array:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def packed_text(letters: Array, lengths: Array) -> pa.Array:
    """Texts that lie end to end in `letters`."""
    buffers = [None, pa.py_buffer(offsets_of(lengths).astype(np.int32)), pa.py_buffer(letters)]
    return pa.Array.from_buffers(pa.string(), len(lengths), buffers)


def texts(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    lengths = np.array([len(value) for value in encoded], np.int64)
    return packed_text(np.frombuffer(b"".join(encoded), np.uint8), lengths)


def coded_text(codes: Array, names: Sequence[str] | pa.Array) -> pa.DictionaryArray:
    """Returns the text `names[code]` for each code."""
    dictionary = names if isinstance(names, pa.Array) else texts(names)
    return pa.DictionaryArray.from_arrays(numbers(codes.astype(np.int32)), dictionary, safe=False)


def repeated_text(text: str, count: int) -> pa.DictionaryArray:
    return coded_text(np.zeros(count, np.int32), [text])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    """Returns a column of numbers as an array. None may be missing."""
    return np.from_dlpack(column.combine_chunks() if hasattr(column, "chunks") else column)


def position_keys(reference: Array, position: Array, is_reverse: Array) -> Array:
    """Returns keys that sort by reference, position and strand. A reference below 0 is none."""
    keys = reference.astype(np.uint64) << 32 | position.astype(np.uint64) << 1 | is_reverse
    return np.where(reference < 0, np.uint64(UNALIGNED), keys)


def site_keys(sites: Array) -> Array:
    """Returns the `position_keys` of rows that have those three fields."""
    return position_keys(sites["reference"], sites["position"], sites["reverse"])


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
    # Prepare imports this module, and has no other use for pyarrow.compute.
    import pyarrow.compute as pc

    column = numbers(values)
    return pc.if_else(numbers(is_present), column, pa.nulls(len(column), column.type))


def finite_numbers(values: Array) -> pa.Array:
    """Returns the values, flattened, as a column that is empty in place of NaN."""
    return present_where(np.isfinite(values.ravel()), values.ravel())
