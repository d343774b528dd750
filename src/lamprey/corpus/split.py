"""Assigns a corpus's rows to training, validation and test."""

import zlib
from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array, Groups, find, scramble
from lamprey.corpus.dealing import (
    NO_FOLD,
    TEST,
    TRAIN,
    VAL,
    count_by_label,
    deal,
    spread_labels,
    strata,
)
from lamprey.corpus.manifest import Manifest
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import ChunkTable, Coded
from lamprey.errors import LampreyError
from lamprey.settings.split import SPLITS, Pins, SplitSettings

__all__ = ["TEST", "TRAIN", "VAL", "Assignment", "Rows", "Splitting", "split_codes", "units"]

FREE = -1


@dataclass(frozen=True)
class Rows:
    """What the split depends on."""

    sample: Coded
    label: Coded
    run: Coded

    def take(self, rows: Array) -> "Rows":
        return Rows(self.sample.take(rows), self.label.take(rows), self.run.take(rows))


@dataclass(frozen=True)
class Assignment:
    split: Array
    fold: Array
    warnings: list[str]


def split_codes(table: ChunkTable, source: object) -> Array:
    """Returns each row's place in `SPLITS`."""
    if "split" not in table.columns:
        raise LampreyError(f"{source}: not split yet; give the output of `lamprey merge`")
    codes, names = table.codes("split")
    return np.array([SPLITS.index(name) for name in names], np.int8)[codes]


def units(table: ChunkTable, manifest: Manifest, by: str, source: object) -> Array:
    """Returns a key for each row. Rows with one key stay together."""
    if by in ("read", "run"):
        return table.numbers("parent_key")
    codes, names = table.codes("reference")
    if "" in names:
        raise LampreyError(f"{source}: some of its chunks are not aligned; split by read or run")
    keys = scramble(_name_keys(names), 0)[codes]
    if by == "reference":
        return keys
    if manifest.spec.anchor == "basecall" or manifest.spec.cut_by == "leech":
        problem = "its chunks have no positions on the reference"
        raise LampreyError(f"{source}: {problem}; split by read, run or reference")
    return keys + table.numbers("position").astype(np.uint64)


def _name_keys(names: list[str]) -> Array:
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint64)


@dataclass(frozen=True)
class Splitting:
    settings: SplitSettings
    pins: Pins
    seed: int
    # Units that this corpus has keep the split that they have there.
    like: TensorCorpus | None = None

    def __post_init__(self) -> None:
        by, pins = self.settings.by, self.pins
        if any(pins.by_split) and by in ("site", "reference"):
            raise LampreyError(f"a split by {by} divides every sample; pin none, or split by read")
        if pins.test_sample and self.settings.folds:
            raise LampreyError("folds choose the test rows; pin no sample to test, or drop folds")
        theirs = None if self.like is None else self.like.manifest.split
        if theirs and theirs.by != by:
            raise LampreyError(f"{self.like}: split by {theirs.by}, not by {by}; split both alike")

    def pinned(self, rows: Rows) -> Array:
        """Returns the split that each row's sample or run is pinned to, or `FREE`."""
        pinned = np.full(len(rows.label.codes), FREE, np.int8)
        for code, samples in enumerate(self.pins.by_split):
            pinned[rows.sample.among(samples, "sample")] = code
        in_test_run = rows.run.among(self.settings.test_runs, "run")
        if len(clashes := np.flatnonzero(in_test_run & (pinned != FREE) & (pinned != TEST))):
            sample = rows.sample.names[rows.sample.codes[clashes[0]]]
            split = SPLITS[pinned[clashes[0]]]
            raise LampreyError(f"sample {sample} is of a test run but pinned to {split}; unpin it")
        pinned[in_test_run] = TEST
        return pinned

    def assign(self, rows: Rows, unit: Array) -> Assignment:
        pinned = self.pinned(rows)
        if self.settings.by in ("site", "reference"):
            split, fold = self._by_place(rows.label, unit)
        elif self.settings.by == "run" and not self.settings.test_runs:
            split, fold = self._by_run(rows, unit, pinned)
        else:
            split, fold = self._by_read(rows, unit, pinned, not self.settings.test_runs)
        if self.like is not None and not self.like.manifest.is_pooled:
            self._follow(self.like, unit, split, fold)
        return Assignment(split, fold, self._judge(rows.label, split, pinned))

    def _by_read(
        self, rows: Rows, unit: Array, pinned: Array, draws_test: bool
    ) -> tuple[Array, Array]:
        """Deals each sample's reads to the splits.

        A split that holds pinned reads of a label gets no other reads of that label.
        """
        reads = Groups(scramble(unit, self.seed))
        # A read with pieces in several samples goes where it is held out furthest.
        first, pins = reads.first_rows(), reads.greatest(pinned)
        labels, label_count = rows.label.codes[first], len(rows.label.names)
        supplied = count_by_label(labels, pins.clip(TRAIN), label_count) > 0
        stratum = (rows.sample.codes[first].astype(np.int64) * label_count + labels) * 4 + pins + 1
        split, fold = pins.copy(), np.full(len(first), NO_FOLD, np.int8)
        for members in strata(stratum):
            pin, (_, has_val, has_test) = pins[members[0]], supplied[labels[members[0]]].tolist()
            if pin in (FREE, TRAIN):
                wants_test = draws_test and pin == FREE and not has_test
                dealt = deal(len(members), self.settings, not has_val, wants_test)
                split[members], fold[members] = dealt
        return reads.to_rows(split), reads.to_rows(fold)

    def _by_run(self, rows: Rows, unit: Array, pinned: Array) -> tuple[Array, Array]:
        """Deals whole runs to the test.

        Runs that hold the same labels are dealt together, unless a sample of theirs is pinned.

        A sample that is pinned to the test takes its whole run there.
        """
        run, names = rows.run.codes, rows.run.names
        holds = np.zeros((len(names), len(rows.label.names)), bool)
        holds[run, rows.label.codes] = True
        holds[run[pinned != FREE]] = False
        split, fold = np.full(len(names), TRAIN, np.int8), np.full(len(names), NO_FOLD, np.int8)
        ranked = np.argsort(scramble(_name_keys(names), self.seed))
        stratum = np.unique(holds[ranked], axis=0, return_inverse=True)[1]
        for members in (ranked[places] for places in strata(stratum)):
            if holds[members[0]].any():
                split[members], fold[members] = deal(len(members), self.settings, wants_val=False)
        split[run[pinned == TEST]] = TEST
        if len(
            clashes := np.flatnonzero((split[run] == TEST) & (pinned != FREE) & (pinned != TEST))
        ):
            name = names[run[clashes[0]]]
            raise LampreyError(f"run {name} is pinned to test and to another split; keep it whole")
        held_out = np.where(split[run] == TEST, np.int8(TEST), pinned)
        return self._by_read(rows, unit, held_out, draws_test=False)[0], fold[run]

    def _by_place(self, label: Coded, unit: Array) -> tuple[Array, Array]:
        ranked, unit_of_row = np.unique(scramble(unit, self.seed), return_inverse=True)
        by, fewest = self.settings.by, max(len(SPLITS), self.settings.folds or 0)
        if len(ranked) < fewest:
            raise LampreyError(
                f"a split by {by} needs {fewest} {by}s, and the chunks have {len(ranked)}; "
                "split by read"
            )
        split, fold = deal(len(ranked), self.settings)
        pairs = np.unique(unit_of_row * len(label.names) + label.codes)
        # Folds fix the test units.
        open_splits = (TRAIN, VAL) if self.settings.folds else (TRAIN, VAL, TEST)
        spread_labels(split, *np.divmod(pairs, len(label.names)), open_splits)
        return split[unit_of_row], fold[unit_of_row]

    def _follow(self, like: TensorCorpus, unit: Array, split: Array, fold: Array) -> None:
        theirs = split_codes(like.table, like)
        their_units = units(like.table, like.manifest, self.settings.by, like)
        known, first = np.unique(their_units, return_index=True)
        places, found = find(known, unit)
        followed = theirs[first[places[found]]]
        if like.manifest.cv_folds:
            # It has no validation rows to follow, so ours stay unless it tests on them.
            followed[(followed == TRAIN) & (split[found] == VAL)] = VAL
        split[found] = followed
        fold[found] = like.table.numbers("fold")[first[places[found]]]

    def _judge(self, label: Coded, split: Array, pinned: Array) -> list[str]:
        """Refuses a label that is missing from a split, and returns warnings.

        Pins may keep a label out of a split, as long as two other labels are in all three.
        """
        total = len(label.names)
        counts = count_by_label(label.codes, split, total)
        is_complete = counts.min(axis=1) > 0
        has_free_rows = np.bincount(label.codes[pinned == FREE], minlength=total) > 0
        warnings = []
        for code in np.flatnonzero(~is_complete):
            name, by_split = label.names[code], zip(counts[code], SPLITS, strict=True)
            found = f"(chunks: {', '.join(f'{count:,} {split}' for count, split in by_split)})"
            if has_free_rows[code]:
                raise LampreyError(f"label {name} is too small to split {found}; {self._remedy()}")
            problem = f"label {name} is pinned out of a split {found}"
            if is_complete.sum() < 2:
                raise LampreyError(f"{problem}; unpin it, or add a sample of it for that split")
            warnings.append(f"{problem}, so it can only be part of a class with other labels")
        return warnings + self._uneven_tests(label, pinned, is_complete)

    def _remedy(self) -> str:
        if self.settings.test_runs:
            return "it needs a run among test_runs, and two reads in other runs"
        if self.settings.by == "run":
            return "it needs a run to test on and another to train on; add one, or split by read"
        return f"it needs a {self.settings.by} in each split; add reads, or leave the label out"

    def _uneven_tests(self, label: Coded, pinned: Array, is_complete: Array) -> list[str]:
        is_held_out = np.bincount(label.codes[pinned == TEST], minlength=len(label.names)) > 0
        others = [label.names[code] for code in np.flatnonzero(is_complete & ~is_held_out)]
        if self.settings.by != "read" or not others or not (is_complete & is_held_out).any():
            return []
        return [
            f"some labels are tested on held-out samples, but {', '.join(others)} on reads of the "
            "training samples, which is easier; pin a test sample of every label"
        ]
