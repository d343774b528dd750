"""Deals a corpus's rows to training, validation and test."""

import zlib
from dataclasses import dataclass

import numpy as np

from lamprey.arrays import Array, find, first_rows, scramble
from lamprey.corpus.table import ChunkTable
from lamprey.errors import LampreyError
from lamprey.settings.split import SPLITS, Pins, SplitSettings

TRAIN, VAL, TEST = range(3)
FREE = -1


@dataclass(frozen=True)
class Coded:
    """A text column, as each row's place among the names."""

    codes: Array
    names: list[str]

    def where(self, wanted: set[str], kind: str) -> Array:
        if unknown := sorted(wanted - set(self.names)):
            known = ", ".join(self.names)
            raise LampreyError(f"no chunk is of the {kind} {unknown[0]}; choose from {known}")
        return np.array([name in wanted for name in self.names])[self.codes]


@dataclass(frozen=True)
class Rows:
    """What the split depends on. Rows with one `unit` stay together."""

    unit: Array
    sample: Coded
    label: Coded
    run: Coded


def units(table: ChunkTable, settings: SplitSettings, source: object) -> Array:
    if settings.by == "read":
        return table.numbers("parent_key")
    codes, names = table.codes("reference")
    keys = scramble(np.array([zlib.crc32(name.encode()) for name in names]), 0)[codes]
    if settings.by == "reference":
        return keys
    positions = table.numbers("position")
    if (positions < 0).any():
        raise LampreyError(f"{source}: its chunks have no positions; split by read or by reference")
    return keys + positions.astype(np.uint64)


def assign(
    rows: Rows, settings: SplitSettings, pins: Pins, seed: int, like: ChunkTable | None = None
) -> tuple[Array, Array]:
    """Each row's split and fold. Units that `like` has keep the split that they have there."""
    pinned = _pinned(rows, settings, pins)
    first_of_row = first_rows(rows.unit)
    is_first = first_of_row == np.arange(len(first_of_row))
    first, unit_of_row = np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_of_row]
    # A unit with rows in several samples goes where it is held out furthest.
    unit_pins = np.full(len(first), FREE, np.int8)
    np.maximum.at(unit_pins, unit_of_row, pinned)
    strata = np.zeros(len(first), np.int64)
    if settings.by == "read":
        strata = (
            rows.sample.codes[first] * np.int64(len(rows.label.names)) + rows.label.codes[first]
        )
    elif (pinned > TRAIN).any():
        raise LampreyError(f"held-out samples and runs need a split by read, not by {settings.by}")
    dealer = Dealer(settings, wants_val=VAL not in pinned, wants_test=TEST not in pinned)
    split, fold = dealer.deal(scramble(rows.unit[first], seed), strata, unit_pins)
    if like is not None:
        _follow(like, settings, rows.unit[first], split, fold)
    _require_every_split(rows.label, split[unit_of_row], settings)
    return split[unit_of_row], fold[unit_of_row]


def split_codes(table: ChunkTable, source: object) -> Array:
    """Each row's place in `SPLITS`."""
    if "split" not in table.columns:
        raise LampreyError(f"{source}: not split yet; give the output of `lamprey merge`")
    codes, names = table.codes("split")
    return np.array([SPLITS.index(name) for name in names], np.int8)[codes]


@dataclass(frozen=True)
class Dealer:
    settings: SplitSettings
    # Where samples are pinned to a split, no other supplies it.
    wants_val: bool
    wants_test: bool

    def deal(self, ranks: Array, strata: Array, pins: Array) -> tuple[Array, Array]:
        split, fold = pins.copy(), np.full(len(pins), -1, np.int8)
        groups = strata * 4 + pins
        order = np.argsort(ranks)
        order = order[np.argsort(groups[order], kind="stable")]
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            pin = pins[members[0]]
            if pin in (FREE, TRAIN):
                split[members], fold[members] = self._deal_one(len(members), pin == FREE)
        return split, fold

    def _deal_one(self, count: int, is_free: bool) -> tuple[Array, Array]:
        """The split and fold of units in rank order."""
        settings, split = self.settings, np.full(count, TRAIN, np.int8)
        fold = np.full(count, -1, np.int8)
        if is_free and self.wants_test and settings.folds:
            fold = (np.arange(count) % settings.folds).astype(np.int8)
            split[fold == settings.test_fold] = TEST
        elif is_free and self.wants_test:
            split[: _share(settings.test_fraction, count, count - 1 - self.wants_val)] = TEST
        if self.wants_val:
            rest = np.flatnonzero(split == TRAIN)
            split[rest[: _share(settings.val_fraction, count, len(rest) - 1)]] = VAL
        return split, fold


def _share(fraction: float, count: int, most: int) -> int:
    return max(0, min(max(1, round(fraction * count)), most))


def _pinned(rows: Rows, settings: SplitSettings, pins: Pins) -> Array:
    pinned = np.full(len(rows.unit), FREE, np.int8)
    for code, name in enumerate(SPLITS):
        samples = {sample for sample, split in pins.by_sample().items() if split == name}
        pinned[rows.sample.where(samples, "sample")] = code
    in_test_run = rows.run.where(set(settings.test_runs), "run")
    if (in_test_run & (pinned != FREE) & (pinned != TEST)).any():
        raise LampreyError("a sample of a test run is pinned to another split; remove that pin")
    pinned[in_test_run] = TEST
    return pinned


def _follow(
    like: ChunkTable, settings: SplitSettings, own: Array, split: Array, fold: Array
) -> None:
    theirs = split_codes(like, "the corpus to follow")
    known, first = np.unique(units(like, settings, "the corpus to follow"), return_index=True)
    places, found = find(known, own)
    split[found] = theirs[first[places[found]]]
    fold[found] = like.numbers("fold")[first[places[found]]]


def _require_every_split(label: Coded, split: Array, settings: SplitSettings) -> None:
    counts = np.bincount(label.codes * 3 + split, minlength=3 * len(label.names)).reshape(-1, 3)
    for name, own in zip(label.names, counts, strict=True):
        if own.any() and not own.all():
            found = ", ".join(
                f"{count:,} {split}" for split, count in zip(SPLITS, own, strict=True)
            )
            raise LampreyError(
                f"label {name} is too small to split, or pinned unevenly (chunks: {found}); it "
                f"needs a {settings.by} of its own in each split"
            )
