"""Counts the calls at each position of the reference, for the summary and for bedMethyl."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lamprey.arrays import Array
from lamprey.corpus.columns import coded_text, numbers
from lamprey.predict.calls import Block, ModelCard
from lamprey.predict.runs import RunWriter, few_runs, in_key_order, merged_blocks, open_runs
from lamprey.predict.table_files import Columns

# The normal quantile of a 95% interval.
Z = 1.959963984540054
DECIMALS = 6
# The key of all sites that are not aligned. Others hold reference, position and strand.
UNALIGNED = 2**63


@dataclass(frozen=True, eq=False)
class Positions:
    """Some positions, in the order of the BAM's header, and the calls at each."""

    keys: Array
    calls: Array
    """(positions, classes)"""
    no_calls: Array
    trained_on: Array

    @property
    def is_aligned(self) -> Array:
        return self.keys != UNALIGNED

    def take(self, rows: Array) -> "Positions":
        return Positions(**{name: array[rows] for name, array in vars(self).items()})

    def references(self, names: pa.Array) -> pa.Array:
        return coded_text(np.where(self.is_aligned, self.keys >> 32, len(names) - 1), names)

    def positions(self) -> Array:
        return (self.keys & 0xFFFFFFFF).astype(np.int64) >> 1

    def strands(self) -> pa.Array:
        return coded_text(np.where(self.is_aligned, self.keys & 1, 2), ["+", "-", ""])


class Pileup:
    """A genome has more sites than fit in memory, so the counts are sorted on disk."""

    def __init__(self, scratch_file: Path, classes: int, sharers: int) -> None:
        self._writer = RunWriter(scratch_file, sharers)
        # A count for each class, then the no-calls, then the sites that the model trained on.
        self._dtype = np.dtype([("key", "<u8"), ("counts", "<i8", (classes + 2,))])
        self._classes = classes
        self.is_marked = False

    def add(self, block: Block) -> None:
        sites = block.sites
        rows = np.zeros(len(sites), self._dtype)
        reference, position = (sites[name].astype(np.uint64) for name in ("reference", "position"))
        rows["key"] = reference << 32 | position << 1 | sites["reverse"]
        rows["key"][sites["reference"] < 0] = UNALIGNED
        rows["counts"][np.arange(len(rows)), block.calls % (self._classes + 1)] = 1
        if block.trained_on is not None:
            rows["counts"][:, -1], self.is_marked = block.trained_on, True
        self._writer.append(_summed(in_key_order([rows])))

    def blocks(self) -> Iterator[Positions]:
        self._writer.flush()
        runs = few_runs(open_runs(self._writer.path), 1, self._writer.path)
        for _, (rows,) in merged_blocks([runs]):
            totals = _summed(rows)
            counts = totals["counts"]
            yield Positions(totals["key"], counts[:, :-2], counts[:, -2], counts[:, -1])


def _summed(rows: Array) -> Array:
    keys = rows["key"]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(rows)])
    totals = rows.take(starts)
    totals["counts"] = np.add.reduceat(rows["counts"], starts)
    return totals


def summary_columns(
    counted: Positions, model: ModelCard, references: pa.Array, is_marked: bool
) -> Columns:
    """One row for each position and class."""
    rows, classes = np.indices(counted.calls.shape).reshape(2, -1)
    own = counted.take(rows)
    calls, called = counted.calls[rows, classes], own.calls.sum(axis=1)
    columns = {
        "reference": own.references(references),
        "position": _where(own.is_aligned, own.positions()),
        "strand": own.strands(),
        "class": coded_text(classes, model.classes),
        "coverage": numbers(called + own.no_calls),
        "no_calls": numbers(own.no_calls),
        "calls": numbers(calls),
        **_fraction("fraction", calls, called),
        **_fraction("fraction_of_all", calls, called + own.no_calls),
    }
    return columns | ({"trained_on": numbers(own.trained_on)} if is_marked else {})


def bedmethyl_columns(counted: Positions, model: ModelCard, references: pa.Array) -> Columns:
    """modkit's 18 columns: one row for each code at each position that has a call."""
    counted = counted.take(counted.is_aligned & counted.calls.any(axis=1))
    by_code = model.classes_by_code()
    counts = np.stack([counted.calls[:, own].sum(axis=1) for own in by_code.values()], axis=1)
    rows, codes = np.indices(counts.shape).reshape(2, -1)
    own, modified, any_code = counted.take(rows), counts[rows, codes], counts.sum(axis=1)[rows]
    valid, zeros = own.calls.sum(axis=1), np.zeros(len(rows), np.int64)
    start, end = numbers(own.positions()), numbers(own.positions() + 1)
    return {
        "chrom": own.references(references),
        "start": start,
        "end": end,
        "code": coded_text(codes, list(by_code)),
        "score": numbers(valid),
        "strand": own.strands(),
        "thick_start": start,
        "thick_end": end,
        "colour": coded_text(zeros, ["255,0,0"]),
        "valid": numbers(valid),
        "percent": numbers(100 * modified / valid).cast(pa.decimal128(5, 2), safe=False),
        "modified": numbers(modified),
        "canonical": numbers(valid - any_code),
        "other_modified": numbers(any_code - modified),
        "deleted": numbers(zeros),
        "failed": numbers(own.no_calls),
        "other_base": numbers(zeros),
        "unscored": numbers(zeros),
    }


def _fraction(name: str, hits: Array, totals: Array) -> dict[str, pa.Array]:
    """With its Wilson interval. All three are missing where the total is 0."""
    trials = np.maximum(totals, 1)
    centre = (hits + Z**2 / 2) / (trials + Z**2)
    reach = Z * np.sqrt(hits * (1 - hits / trials) + Z**2 / 4) / (trials + Z**2)
    values = {name: hits / trials, f"{name}_low": centre - reach, f"{name}_high": centre + reach}
    return {key: _where(totals > 0, own.clip(0, 1).round(DECIMALS)) for key, own in values.items()}


def _where(is_present: Array, values: Array) -> pa.Array:
    column = numbers(values)
    return pc.if_else(numbers(is_present), column, pa.nulls(len(column), column.type))
