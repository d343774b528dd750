"""Array helpers that several stages share."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class ArrayRows:
    """The base of a dataclass whose fields are arrays with the same rows."""

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))


def offsets_of(lengths: Array) -> Array:
    """Returns where each of some ragged rows starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ragged_indices(starts: Array, lengths: Array) -> Array:
    """Returns the ranges `start..start + length`, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def blocks(rows: Array, size: int) -> Iterator[Array]:
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def scramble(keys: Array, seed: int) -> Array:
    """Returns a seeded hash (SplitMix64) of each key. Stored splits depend on it."""
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def rank_within(groups: Array, keys: Array) -> Array:
    """Returns each row's rank, from 0, among the rows of its group when they are ordered by key."""
    order = np.lexsort((keys, groups))
    ordered = groups[order]
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return ranks


class Groups:
    """Rows grouped by their key, with the groups in ascending order of key."""

    def __init__(self, keys: Array) -> None:
        self._order = np.argsort(keys)
        ordered = keys[self._order]
        self._starts = np.flatnonzero(np.r_[len(keys) > 0, ordered[1:] != ordered[:-1]])

    def first_rows(self) -> Array:
        return np.minimum.reduceat(self._order, self._starts)

    def greatest(self, by_row: Array) -> Array:
        return np.maximum.reduceat(by_row[self._order], self._starts)

    def to_rows(self, by_group: Array) -> Array:
        """Spreads one value a group to each of that group's rows."""
        by_row = np.empty(len(self._order), by_group.dtype)
        by_row[self._order] = np.repeat(by_group, np.diff(self._starts, append=len(by_row)))
        return by_row


def first_rows(keys: Array) -> Array:
    """Returns for each row, the first row that has its key."""
    groups = Groups(keys)
    return groups.to_rows(groups.first_rows())


def find(sorted_keys: Array, keys: Array) -> tuple[Array, Array]:
    """Returns where each key stands in `sorted_keys`, and whether it is there at all."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.intp), np.zeros(len(keys), bool)
    places = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return places, sorted_keys[places] == keys


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def spread_out(rows: Array, most: int) -> Array:
    """Returns at most this many of the rows, evenly spaced."""
    return rows[:: max(-(-len(rows) // most), 1)]


def thin_classes(targets: Array, most: int) -> Array:
    """Returns the places of at most this many rows. Rare classes are thinned last."""
    rows_by_class = [np.flatnonzero(targets == target) for target in np.unique(targets)]
    return np.sort(
        np.concatenate([spread_out(rows, most // len(rows_by_class)) for rows in rows_by_class])
    )


def packed(values: Array) -> str:
    """Returns base64 of little-endian float32, as JSON files store many numbers."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f4")
