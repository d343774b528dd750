"""A compact record of the reads that a model learned from, for its file."""

import base64
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from lamprey.common.arrays import Array, find
from lamprey.settings.base import Settings

# Keys are hashes, so the lowest are a fair sample. This many take 260 kB.
MOST_READS = 32_768
# At six bytes of a key, one new read in eight billion is mistaken for a recorded one.
KEY_BYTES = 6
DROPPED_BITS = np.uint64(8 * (8 - KEY_BYTES))


class SeenReads(Settings):
    count: int
    # Base64 of the high bytes of the lowest keys, in rising order and little-endian.
    keys: str = Field(pattern=r"^([A-Za-z0-9+/]{8})+$", repr=False)

    @classmethod
    def of(cls, parent_keys: Array) -> Self:
        distinct = np.unique(parent_keys >> DROPPED_BITS).astype("<u8")
        kept = distinct[:MOST_READS].view(np.uint8).reshape(-1, 8)[:, :KEY_BYTES]
        return cls(count=len(distinct), keys=base64.b64encode(kept.tobytes()).decode())

    @property
    def is_complete(self) -> bool:
        return len(self._recorded) == self.count

    def holds(self, parent_keys: Array) -> Array:
        """Tells which of these reads are recorded."""
        return find(self._recorded, parent_keys >> DROPPED_BITS)[1]

    def covers(self, parent_keys: Array) -> Array:
        """Tells which of these reads would be recorded, had the model learned from them."""
        return self.is_complete | (parent_keys >> DROPPED_BITS <= self._recorded[-1])

    @cached_property
    def _recorded(self) -> Array:
        stored = np.frombuffer(base64.b64decode(self.keys), np.uint8).reshape(-1, KEY_BYTES)
        return np.pad(stored, ((0, 0), (0, 8 - KEY_BYTES))).view("<u8")[:, 0]
