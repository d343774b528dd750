"""An imperfect basecall of a trace, with its move table and its alignment."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from lamprey.common.arrays import Array
from lamprey.simulate.pore import LETTERS, NEAR_SITE, Trace

STRIDE = 6
# Samples by which the basecaller misplaces a base's start.
BOUND_NOISE = 2.5
SUBSTITUTION, DELETION, INSERTION = 0.025, 0.012, 0.01
# An amino acid of strength 1 multiplies those rates near the site by 1 plus this.
ERRORS_NEAR_SITE = 1.5


class _Column(NamedTuple):
    """One column of the alignment. Its blocks are strides of signal."""

    operation: str
    reference: str
    called: str
    blocks: int


@dataclass(frozen=True)
class Basecall:
    sequence: str
    qualities: list[int]
    # The `mv` tag: the stride, then a flag for each block in time order, which is 3' to 5'.
    moves: list[int]
    cigar: str
    md: str
    edits: int


def call(
    bases: Array, trace: Trace, aligned: range, strength: float, random: Generator
) -> Basecall:
    """Basecalls a trace and aligns it. The bases outside `aligned` are soft-clipped."""
    columns = _columns(bases, _blocks(trace, random), aligned, strength, random)
    called = [column for column in columns if column.called]
    is_right = np.array([column.called == column.reference for column in called])
    qualities = random.normal(np.where(is_right, 20, 11), 5).clip(1, 50).astype(int)
    flags = [flag for column in reversed(called) for flag in [1] + [0] * (column.blocks - 1)]
    operations = groupby(column.operation for column in columns)
    return Basecall(
        sequence="".join(column.called for column in called),
        qualities=qualities.tolist(),
        moves=[STRIDE, *flags],
        cigar="".join(f"{len(list(run))}{operation}" for operation, run in operations),
        md=_md(columns),
        edits=len([column for column in columns if column.called != column.reference]),
    )


def _blocks(trace: Trace, random: Generator) -> list[int]:
    """Returns the whole strides that each base is given: at least one."""
    total, count = trace.bounds[-1], len(trace.bounds) - 1
    times = (total - trace.bounds)[::-1] + random.normal(0, BOUND_NOISE, count + 1)
    spare = np.rint(times / STRIDE).astype(int) - np.arange(count + 1)
    spare[0], spare[-1] = 0, total // STRIDE - count
    return (np.diff(np.maximum.accumulate(spare.clip(0, spare[-1]))) + 1)[::-1].tolist()


def _columns(
    bases: Array, blocks: list[int], aligned: range, strength: float, random: Generator
) -> list[_Column]:
    proneness = np.ones(len(bases))
    proneness[NEAR_SITE] += ERRORS_NEAR_SITE * strength
    draws = (random.random(len(bases)) / proneness).tolist()
    wrong = ((bases + random.integers(1, 4, len(bases))) % 4).tolist()
    columns, carried = [], 0
    for at, base in enumerate(bases.tolist()):
        letter, other, strides, carried = LETTERS[base], LETTERS[wrong[at]], blocks[at] + carried, 0
        # An alignment starts and ends on a match.
        draw = draws[at] if aligned.start < at < aligned.stop - 1 else 1.0
        if draw < SUBSTITUTION:
            columns.append(_Column("M", letter, other, strides))
        elif draw < SUBSTITUTION + DELETION:
            columns.append(_Column("D", letter, "", 0))
            carried = strides
        elif draw < SUBSTITUTION + DELETION + INSERTION and strides > 1:
            columns += [_Column("M", letter, letter, strides - 1), _Column("I", "", other, 1)]
        else:
            columns.append(_Column("M" if at in aligned else "S", letter, letter, strides))
    return columns


def _md(columns: list[_Column]) -> str:
    text, matches, previous = "", 0, ""
    for operation, reference, called, _ in columns:
        if operation == "D" and previous == "D":
            text += reference
        elif operation in "MD" and called != reference:
            text += f"{matches}{'^' if operation == 'D' else ''}{reference}"
            matches = 0
        elif operation == "M":
            matches += 1
        previous = operation
    return f"{text}{matches}"
