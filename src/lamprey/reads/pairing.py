"""Whether signal and sequence belong together, judged by the bases' mean levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.messages import warn
from lamprey.errors import LampreyError
from lamprey.reads.level_tables import distinct_kmers, kmer_numbers, level_values, make_table
from lamprey.settings.chunks import UNKNOWN_BASE, LevelTable

# The fewest bases on which a fit is judged, and on which a table is compared with other fits.
FEWEST_BASES = 500
ENOUGH_BASES = 2_000
# A weak fit stops a job only if it is of this many reads, since one read may be junk.
ENOUGH_READS = 3
# Real reads follow their bases at r = 0.52 to 0.88, and backwards at 0.24 or less.
WEAK_FIT = 0.45
# On few bases a sound fit can be weak: on public reads, by under 4 over the root of their number.
CHANCE = 7
# A table's fit as a share of the sequence fit: 0.83 or more for the right chemistry, and 0.70 or
# less for R9.4.1 on R10.4.1.
POOR_TABLE_SHARE = 0.76
# On public reads, a table fits better than its mirror image by 0.06 to 0.17.
REVERSED_TABLE_GAIN = 0.03
# On fewer distinct 5-mers, the reads' own means can beat the right table by any margin.
DIVERSE_KMERS = 700

_GAP = 10


class ReadExcerpt(NamedTuple):
    """The middle of a read: the fields of `Profile` in `rust/core/src/profile.rs`."""

    bases: Array
    levels: Array
    is_miscalled: Array
    signal: Array
    bounds: Array


@dataclass(frozen=True)
class Profiles:
    """Some reads end to end, with unknown bases between them so that no k-mer spans two."""

    bases: Array
    # Mean signal, standardised within each read; NaN where a base has none.
    levels: Array
    read: Array

    @classmethod
    def of(cls, reads: Sequence[ReadExcerpt]) -> Self:
        gap_bases, gap_levels = np.full(_GAP, UNKNOWN_BASE, np.uint8), np.full(_GAP, np.nan)
        bases, levels, numbers = [gap_bases], [gap_levels], [np.zeros(_GAP, int)]
        for number, read in enumerate(reads):
            known = read.levels[~np.isnan(read.levels)]
            if len(known) > _GAP and (spread := known.std()) > 0:
                bases += [read.bases, gap_bases]
                levels += [(read.levels - known.mean()) / spread, gap_levels]
                numbers.append(np.full(len(read.levels) + _GAP, number))
        return cls(np.concatenate(bases), np.concatenate(levels), np.concatenate(numbers))

    def __len__(self) -> int:
        return int(np.isfinite(self.levels).sum())

    def table_fit(self, table: LevelTable) -> tuple[int, float]:
        """Returns the centre at which the table fits the levels best, and its correlation."""
        kmers = kmer_numbers(self.bases, table.k, 0)
        expected = np.where(kmers >= 0, level_values(table)[kmers], np.nan)
        fits = [_correlation(np.roll(expected, centre), self.levels) for centre in range(table.k)]
        return int(np.argmax(fits)), max(fits)

    def sequence_fit(self) -> float:
        """Returns how well 3-mer means from half the bases predict the other half's levels."""
        kmers, fits = kmer_numbers(self.bases, 3, 0), []
        is_first_half = np.arange(len(kmers)) < len(kmers) // 2
        for centre in range(-2, 5):
            shifted = np.roll(kmers, centre)
            usable = (shifted >= 0) & np.isfinite(self.levels)
            seen, unseen = usable & is_first_half, usable & ~is_first_half
            sums = np.bincount(shifted[seen], self.levels[seen], 64)
            means = sums / (np.bincount(shifted[seen], minlength=64) + 1)
            fits.append(_correlation(means[shifted[unseen]], self.levels[unseen]))
        return max(fits)

    def judge(self, table: LevelTable | None, source: object, is_published: bool) -> None:
        """Stops on a clear mismatch, and warns of a doubtful one.

        A learned table may know few k-mers, so a poor fit says less about it.
        """
        if len(self) < FEWEST_BASES:
            return
        sequence_fit = self.sequence_fit()
        fit = self.table_fit(table)[1] if table else 0.0
        beyond_chance = WEAK_FIT - CHANCE / len(self) ** 0.5
        needed = max(fit + REVERSED_TABLE_GAIN, POOR_TABLE_SHARE * sequence_fit)
        is_enough = len(self) >= ENOUGH_BASES
        if max(sequence_fit, fit) < WEAK_FIT:
            reads = len(np.unique(self.read[np.isfinite(self.levels)]))
            is_clear = max(sequence_fit, fit) < beyond_chance and reads >= ENOUGH_READS
            problem = (
                "the read ids match, but the signal does not follow the bases "
                f"(r = {sequence_fit:.2f}); give the POD5 that was basecalled, and check the "
                "molecule"
            )
        elif table and is_published and (turned := self._fit_reversed(table)) > needed:
            is_clear = is_enough
            problem = (
                f"the level table's k-mers run 3' to 5' (r = {fit:.2f} as written, and "
                f"{turned:.2f} reversed); write each k-mer 5' to 3', or set levels to auto"
            )
        elif table and fit < max(WEAK_FIT, POOR_TABLE_SHARE * sequence_fit):
            kmers = kmer_numbers(self.bases, 5, 2)[np.isfinite(self.levels)]
            is_diverse = distinct_kmers(kmers) >= DIVERSE_KMERS
            is_poor = is_published and is_diverse and fit < POOR_TABLE_SHARE * sequence_fit
            is_clear = fit < beyond_chance or (is_enough and is_poor)
            problem = (
                f"the level table does not fit these reads (r = {fit:.2f}, against "
                f"{sequence_fit:.2f} for their own 3-mer means); use their chemistry's table or "
                "auto, and to predict, a model of their chemistry"
            )
        else:
            return
        if is_clear:
            raise LampreyError(f"{source}: {problem}")
        warn("poor_fit", f"{source}: {problem}")

    def _fit_reversed(self, table: LevelTable) -> float:
        """Returns the table's fit with each k-mer reversed."""
        mirrored = level_values(table).reshape((4,) * table.k).transpose().ravel()
        return self.table_fit(make_table(mirrored, centre=0))[1]


def _correlation(first: Array, second: Array) -> float:
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 3 or not first[both].std() or not second[both].std():
        return 0.0
    return float(np.corrcoef(first[both], second[both])[0, 1])
