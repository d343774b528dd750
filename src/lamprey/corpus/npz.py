"""Reads an `.npz` file's members piece by piece, which numpy cannot. No pickle is ever loaded."""

from math import prod
from zipfile import ZipFile

import numpy as np

from lamprey.common.arrays import Array


class NpzArray:
    """One array. Damage is a `ValueError`."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._name, self._stream = name, archive.open(f"{name}.npy")
        formats = np.lib.format
        is_short = formats.read_magic(self._stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_short else formats.read_array_header_2_0
        self.shape, is_transposed, self._dtype = read_header(self._stream)
        if self._dtype.hasobject:
            raise ValueError(f"{name} is pickled, and a pickle is never loaded")
        if is_transposed or not self.shape:
            raise ValueError(f"{name} is not stored row by row")

    def read(self, count: int) -> Array:
        """Returns the next rows."""
        shape = (count, *self.shape[1:])
        size = prod(shape) * self._dtype.itemsize
        if count < 0 or len(data := self._stream.read(size)) != size:
            raise ValueError(f"{self._name} is too short")
        return np.frombuffer(data, self._dtype).reshape(shape)
