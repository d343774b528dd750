"""Arrow columns from numpy arrays and back.

pyarrow's own conversions import pandas, which takes longer than preparing a small sample.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, offsets_of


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


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    """Returns a column of numbers as an array. None may be missing."""
    return np.from_dlpack(column.combine_chunks() if hasattr(column, "chunks") else column)
