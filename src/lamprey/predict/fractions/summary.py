"""Counts the calls at each position and in each family, for the summaries and bedMethyl."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, ArrayRows
from lamprey.common.columns import (
    DECIMALS,
    UNALIGNED,
    coded_text,
    numbers,
    place_columns,
    positions_of,
    present_where,
    site_keys,
    texts,
)
from lamprey.common.external_sort import RunWriter, in_key_order, summed_by_key
from lamprey.common.messages import log, warn
from lamprey.common.table_files import Columns
from lamprey.model.status import COUNTABLE, MEANINGS, OK, STATUSES
from lamprey.predict.calls import Block, ModelCard
from lamprey.predict.fractions.estimators import IN_NEW_CONTEXT, FractionEstimator
from lamprey.predict.fractions.shares import Estimates
from lamprey.settings.calls import suits
from lamprey.stats.intervals import wilson_interval

ESTIMATES = ("estimate", "estimate_low", "estimate_high", "estimate_se")
# Over this many positions, their own errors have averaged out of a sample's misfit.
MANY_POSITIONS = 1024
IS_COUNTABLE = np.array([status in COUNTABLE for status in STATUSES])

# These say only that a position has too few reads, which its family may well have.
IS_SOUND = np.isin(STATUSES, ("ok", "absent", "trained_on"))
# A family has no estimate if more of its reads lie at doubted positions, or at second sites.
MOST_LEFT_OUT = 0.1
COUNTS = ("calls", "no_calls", "trained_on", "wrong_bases")


@dataclass(frozen=True, eq=False)
class Positions(ArrayRows):
    """Some positions, in the order of the BAM's header, and the calls at each."""

    keys: Array
    calls: Array
    """(positions, classes)"""
    no_calls: Array
    trained_on: Array
    new_reads: Array
    wrong_bases: Array
    """(positions, codes): the reads whose base cannot have each of bedMethyl's codes."""
    sums: Array
    """(positions, sums), as `FractionEstimator` lays them out."""
    status: Array
    """Places in `STATUSES`."""

    @property
    def is_aligned(self) -> Array:
        return self.keys != UNALIGNED


class Pileup:
    """Counts calls by position. It sorts on disk, since a genome's sites do not fit in memory."""

    def __init__(
        self,
        scratch_file: Path,
        estimator: FractionEstimator,
        sharers: int,
        for_bedmethyl: bool = False,
    ) -> None:
        self._writer, self.estimator = RunWriter(scratch_file, sharers), estimator
        self._classes = len(estimator.model.classes)
        codes = estimator.model.classes_by_code() if for_bedmethyl else {}
        # By base and code. An unknown base, which comes last, may have any.
        self._is_wrong_base = np.array(
            [[base != "N" and not suits(code, base) for code in codes] for base in "ACGTN"], bool
        )
        # The fields of `Positions`, from the calls to the sums.
        width = self._classes + 3 + len(codes) + estimator.width
        self._dtype = np.dtype([("key", "<u8"), ("counts", "<i8", width)])
        self.knows_training = self.knows_unfamiliar = False
        self._by_status = np.zeros(len(STATUSES), np.int64)
        # The counts of all sites in a familiar context, and the first of their positions.
        self._totals, self._first_keys = np.zeros((1, width), np.int64), np.zeros(0, np.uint64)

    def add(self, blocks: Sequence[Block]) -> None:
        """Adds this model's sites, given every model's block."""
        added = self.estimator.site_sums(blocks)
        block, sites = added.block, added.block.sites
        rows = np.zeros(len(sites), self._dtype)
        rows["key"] = site_keys(sites)
        *_, trained_on, new_reads, wrong_bases, sums = self._parts(rows["counts"])
        rows["counts"][np.arange(len(rows)), block.calls % (self._classes + 1)] = added.is_counted
        trained_on[:], new_reads[:], sums[:] = ~added.is_new, added.is_new, added.sums
        wrong_bases[:] = self._is_wrong_base[sites["base"]] & added.is_new[:, None]
        self.knows_training |= block.trained_on is not None or bool(trained_on.any())
        self.knows_unfamiliar |= block.unfamiliar is not None
        self._writer.append(by_position := summed_by_key(in_key_order([rows])))
        self._totals += rows["counts"].sum(axis=0, where=sums[:, [IN_NEW_CONTEXT]] == 0)
        first = np.union1d(self._first_keys, by_position["key"][:MANY_POSITIONS])
        self._first_keys = first[:MANY_POSITIONS]

    def blocks(self) -> Iterator[Positions]:
        *_, new_reads, _, sums = self._parts(self._totals)
        self.estimator.judge_sample(sums, new_reads, max(len(self._first_keys), 1))
        for totals in map(summed_by_key, self._writer.sorted_blocks()):
            parts = self._parts(totals["counts"])
            calls, no_calls, _, new_reads, _, sums = parts
            status = self.estimator.statuses(sums, new_reads, calls.sum(axis=1) + no_calls)
            self._by_status += np.bincount(status, minlength=len(STATUSES))
            yield Positions(totals["key"], *parts, status)

    def explain_withheld(self) -> None:
        """Says why positions have no estimate: as a warning if none has one, else in the log."""
        for status, count in zip(STATUSES[:OK], self._by_status, strict=False):
            reason = (
                f"the model {self.estimator.model.name} gives no estimate at {count:,} of "
                f"{self._by_status.sum():,} positions ({status}). {MEANINGS[status]}"
            )
            if count and self._by_status[OK]:
                log.info("%s", reason)
            elif count:
                warn(f"withheld_{status}", reason)

    def _parts(self, counts: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
        at, sums = self._classes, -self.estimator.width
        no_calls, trained_on, new_reads = counts[:, at : at + 3].T
        wrong_bases = counts[:, at + 3 : sums]
        return counts[:, :at], no_calls, trained_on, new_reads, wrong_bases, counts[:, sums:]


def summary_columns(counted: Positions, pileup: Pileup, references: pa.Array) -> Columns:
    """Returns one row for each position and class."""
    rows, classes = np.indices(counted.calls.shape).reshape(2, -1)
    at_row = counted[rows]
    calls, called = counted.calls[rows, classes], at_row.calls.sum(axis=1)
    coverage, is_countable = called + at_row.no_calls, IS_COUNTABLE[at_row.status]
    estimates = pileup.estimator.estimates(counted.sums, counted.new_reads)
    everywhere, status = np.ones(len(rows), bool), at_row.status
    if estimates and pileup.estimator.model.baseline:
        is_unlearned = np.isnan(estimates.share.ravel()) & (status == OK)
        status = np.where(is_unlearned, STATUSES.index("no_background"), status)
    return {
        **place_columns(at_row.keys, references),
        "class": coded_text(classes, pileup.estimator.model.classes),
        "status": coded_text(status, STATUSES),
        **_estimate_columns(estimates, status == OK),
        "coverage": numbers(coverage),
        "no_calls": numbers(at_row.no_calls),
        "calls": numbers(calls),
        **_fraction("fraction", calls, called, is_countable),
        **_fraction("fraction_of_all", calls, coverage, is_countable),
        "trained_on": present_where(everywhere & pileup.knows_training, at_row.trained_on),
        "unfamiliar": present_where(everywhere & pileup.knows_unfamiliar, at_row.sums[:, 0]),
    }


def _estimate_columns(found: Estimates | None, is_ok: Array) -> dict[str, pa.Array]:
    if found is None:
        return dict.fromkeys(ESTIMATES, pa.nulls(len(is_ok), pa.float64()))
    values = found.share, found.low, found.high, found.sampling_error
    return {
        name: present_where(is_ok, shares.ravel().round(DECIMALS))
        for name, shares in zip(ESTIMATES, values, strict=True)
    }


def bedmethyl_columns(counted: Positions, model: ModelCard, references: pa.Array) -> Columns:
    """Returns modkit's 18 columns: a row for each code that the base at a position can have.

    They hold no status, so a position whose calls are in doubt has no row.
    """
    is_shown = counted.is_aligned & counted.calls.any(axis=1) & IS_COUNTABLE[counted.status]
    by_code = model.classes_by_code()
    counts = np.stack(
        [counted.calls[:, columns].sum(axis=1) for columns in by_code.values()], axis=1
    )
    rows, codes = np.nonzero(
        is_shown[:, None] & (2 * counted.wrong_bases < counted.new_reads[:, None])
    )
    at_row, modified, any_code = counted[rows], counts[rows, codes], counts.sum(axis=1)[rows]
    valid, zeros = at_row.calls.sum(axis=1), np.zeros(len(rows), np.int64)
    place = place_columns(at_row.keys, references)
    start, end = place["position"], numbers(positions_of(at_row.keys) + 1)
    return {
        "chrom": place["reference"],
        "start": start,
        "end": end,
        "code": coded_text(codes, list(by_code)),
        "score": numbers(valid),
        "strand": place["strand"],
        "thick_start": start,
        "thick_end": end,
        "colour": coded_text(zeros, ["255,0,0"]),
        "valid": numbers(valid),
        "percent": numbers(100 * modified / valid).cast(pa.decimal128(5, 2), safe=False),
        "modified": numbers(modified),
        "canonical": numbers(valid - any_code),
        "other_modified": numbers(any_code - modified),
        "deleted": numbers(zeros),
        "failed": numbers(at_row.no_calls),
        "other_base": numbers(zeros),
        "unscored": numbers(zeros),
    }


def _fraction(name: str, hits: Array, totals: Array, is_shown: Array) -> dict[str, pa.Array]:
    """Returns the columns of a share and its Wilson interval; empty where the total is 0."""
    trials = np.maximum(totals, 1)
    low, high = wilson_interval(hits, trials)
    values = {name: hits / trials, f"{name}_low": low, f"{name}_high": high}
    return {
        key: present_where(is_shown & (totals > 0), shares.clip(0, 1).round(DECIMALS))
        for key, shares in values.items()
    }


class FamilySums:
    """One model's sums by family."""

    def __init__(self, families: Sequence[str], pileup: Pileup) -> None:
        """`families` has an entry for each reference."""
        self._names, self._pileup = list(dict.fromkeys(families)), pileup
        numbers = {name: number for number, name in enumerate(self._names)}
        self._family_of = np.array([numbers[name] for name in families], np.int64)
        self._totals: dict[str, Array] = {}
        self._reads = np.zeros(len(numbers), np.int64)
        self._worst_status = np.full(len(numbers), OK)
        # By reference: the reads at its deepest position.
        self._deepest = np.zeros(len(families), np.int64)

    def add(self, positions: Positions) -> None:
        positions = positions[positions.is_aligned]
        references = (positions.keys >> 32).astype(np.int64)
        families, is_sound = self._family_of[references], IS_SOUND[positions.status]
        for name, values in vars(positions).items():
            shape = len(self._names), *values.shape[1:]
            if name not in self._totals:
                self._totals[name] = np.zeros(shape, values.dtype)
            rows = slice(None) if name in COUNTS else is_sound
            np.add.at(self._totals[name], families[rows], values[rows])
        np.add.at(self._reads, families, positions.new_reads)
        np.maximum.at(self._deepest, references, positions.new_reads)
        np.minimum.at(self._worst_status, families[~is_sound], positions.status[~is_sound])

    def columns(self) -> Columns:
        """Returns the table: a row for each class of each family that has reads."""
        totals, most = Positions(**self._totals), MOST_LEFT_OUT * self._reads
        coverage = totals.calls.sum(axis=1) + totals.no_calls
        status = self._pileup.estimator.statuses(totals.sums, totals.new_reads, coverage)
        molecules = np.bincount(self._family_of, self._deepest, len(self._names))
        status[(self._reads - molecules > most) & (status == OK)] = STATUSES.index("multisite")
        status = np.where(self._reads - totals.new_reads > most, self._worst_status, status)
        keys = np.arange(len(self._names), dtype=np.uint64) << 32
        found = replace(totals, keys=keys, status=status)[self._reads + totals.trained_on > 0]
        return as_families(summary_columns(found, self._pileup, texts([*self._names, ""])))


def as_families(columns: Columns) -> Columns:
    """Renames a table in which each family stands as a reference with one position."""
    return {
        "family" if name == "reference" else name: column
        for name, column in columns.items()
        if name not in ("position", "strand")
    }
