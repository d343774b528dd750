"""Counts the calls at each position of the reference, for the summary and for bedMethyl."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array
from lamprey.corpus.columns import coded_text, numbers
from lamprey.corpus.table_files import Columns
from lamprey.predict.calls import Block, ModelCard
from lamprey.predict.places import (
    DECIMALS,
    UNALIGNED,
    place_columns,
    position_keys,
    positions_of,
    present_where,
)
from lamprey.predict.runs import RunWriter, few_runs, in_key_order, merged_blocks, open_runs
from lamprey.predict.votes import Voting
from lamprey.stats.fractions import Estimates
from lamprey.stats.proportions import wilson_interval

ESTIMATES = ("estimate", "estimate_low", "estimate_high", "estimate_se")


@dataclass(frozen=True, eq=False)
class Positions:
    """Some positions, in the order of the BAM's header, and the calls at each."""

    keys: Array
    calls: Array
    """(positions, classes)"""
    no_calls: Array
    trained_on: Array
    unfamiliar: Array
    voters: Array
    votes: Array
    """(positions, sums)"""

    @property
    def is_aligned(self) -> Array:
        return self.keys != UNALIGNED

    def take(self, rows: Array) -> "Positions":
        return Positions(**{name: array[rows] for name, array in vars(self).items()})


class Pileup:
    """Counts calls by position. It sorts on disk, since a genome's sites do not fit in memory."""

    def __init__(self, scratch_file: Path, voting: Voting, sharers: int) -> None:
        self._writer, self.voting = RunWriter(scratch_file, sharers), voting
        self._classes = len(voting.model.classes)
        # A count for each class; the no-calls; the sites that the model trained on; those that
        # are unfamiliar; those that vote; then the sums of the votes.
        self._dtype = np.dtype(
            [("key", "<u8"), ("counts", "<i8", self._classes + 4 + voting.width)]
        )
        self.is_marked = self.knows_unfamiliar = False

    def add(self, blocks: Sequence[Block]) -> None:
        """Adds this model's sites, given every model's block."""
        tallied = self.voting.tally(blocks)
        block, sites = tallied.block, tallied.block.sites
        rows = np.zeros(len(sites), self._dtype)
        rows["key"] = position_keys(sites["reference"], sites["position"], sites["reverse"])
        *_, trained_on, unfamiliar, voters, votes = self._parts(rows["counts"])
        rows["counts"][np.arange(len(rows)), block.calls % (self._classes + 1)] = tallied.is_counted
        if block.trained_on is not None:
            trained_on[:], self.is_marked = block.trained_on & tallied.is_counted, True
        if block.unfamiliar is not None:
            unfamiliar[:], self.knows_unfamiliar = (block.unfamiliar > 0) & tallied.is_counted, True
        voters[:], votes[:] = 1, tallied.votes
        self._writer.append(_summed(in_key_order([rows])))

    def blocks(self) -> Iterator[Positions]:
        self._writer.flush()
        runs = few_runs(open_runs(self._writer.path), 1, self._writer.path)
        for _, (rows,) in merged_blocks([runs]):
            totals = _summed(rows)
            found = Positions(totals["key"], *self._parts(totals["counts"]))
            yield found.take(found.calls.any(axis=1) | (found.no_calls > 0))

    def _parts(self, counts: Array) -> tuple[Array, ...]:
        at = self._classes
        return counts[:, :at], *counts[:, at : at + 4].T, counts[:, at + 4 :]


def _summed(rows: Array) -> Array:
    keys = rows["key"]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(rows)])
    totals = rows.take(starts)
    totals["counts"] = np.add.reduceat(rows["counts"], starts)
    return totals


def summary_columns(counted: Positions, pileup: Pileup, references: pa.Array) -> Columns:
    """Returns one row for each position and class."""
    rows, classes = np.indices(counted.calls.shape).reshape(2, -1)
    at_row = counted.take(rows)
    calls, called = counted.calls[rows, classes], at_row.calls.sum(axis=1)
    columns = {
        **place_columns(at_row.keys, references),
        "class": coded_text(classes, pileup.voting.model.classes),
        "coverage": numbers(called + at_row.no_calls),
        "no_calls": numbers(at_row.no_calls),
        "calls": numbers(calls),
        **_fraction("fraction", calls, called),
        **_fraction("fraction_of_all", calls, called + at_row.no_calls),
    }
    if pileup.is_marked:
        columns["trained_on"] = numbers(at_row.trained_on)
    estimates = pileup.voting.estimates(counted.votes, counted.voters)
    unfamiliar = present_where(np.full(len(rows), pileup.knows_unfamiliar), at_row.unfamiliar)
    return {**columns, **_estimate_columns(estimates, len(rows)), "unfamiliar": unfamiliar}


def _estimate_columns(found: Estimates | None, rows: int) -> dict[str, pa.Array]:
    if found is None:
        return dict.fromkeys(ESTIMATES, pa.nulls(rows, pa.float64()))
    values = found.share, found.low, found.high, found.sampling_error
    return {
        name: present_where(np.isfinite(shares).ravel(), shares.ravel().round(DECIMALS))
        for name, shares in zip(ESTIMATES, values, strict=True)
    }


def bedmethyl_columns(counted: Positions, model: ModelCard, references: pa.Array) -> Columns:
    """Returns modkit's 18 columns: one row for each code at each position that has a call."""
    counted = counted.take(counted.is_aligned & counted.calls.any(axis=1))
    by_code = model.classes_by_code()
    counts = np.stack(
        [counted.calls[:, columns].sum(axis=1) for columns in by_code.values()], axis=1
    )
    rows, codes = np.indices(counts.shape).reshape(2, -1)
    at_row, modified, any_code = counted.take(rows), counts[rows, codes], counts.sum(axis=1)[rows]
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


def _fraction(name: str, hits: Array, totals: Array) -> dict[str, pa.Array]:
    """Returns the columns of a share and its Wilson interval; empty where the total is 0."""
    trials = np.maximum(totals, 1)
    low, high = wilson_interval(hits, trials)
    values = {name: hits / trials, f"{name}_low": low, f"{name}_high": high}
    return {
        key: present_where(totals > 0, shares.clip(0, 1).round(DECIMALS))
        for key, shares in values.items()
    }
