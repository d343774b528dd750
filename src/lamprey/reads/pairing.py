"""Whether signal and sequence belong together, judged by the bases' mean levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.arrays import Array
from lamprey.errors import LampreyError
from lamprey.reads.level_tables import kmer_numbers, level_values
from lamprey.settings.chunks import UNKNOWN_BASE, LevelTable

# Bases looked at, and the fewest on which a bad fit stops a job instead of warning.
PROFILE_BASES = 30_000
ENOUGH_BASES = 2_000
# Correlations below which the signal is another read's, or the table another chemistry's.
MIN_SEQUENCE_FIT = 0.2
MIN_TABLE_FIT = 0.5
# A table of the right chemistry fits nearly as well as the reads' own 3-mer means.
MIN_SHARE_OF_OWN_FIT = 0.9

_GAP = 10


@dataclass(frozen=True)
class Profiles:
    """Some reads end to end, with unknown bases between them so that no k-mer spans two."""

    bases: Array
    # Mean signal, standardised within each read; NaN where a base has none.
    levels: Array
    read: Array

    @classmethod
    def of(cls, reads: Sequence[tuple[Array, Array]]) -> Self:
        gap_bases, gap_levels = np.full(_GAP, UNKNOWN_BASE, np.uint8), np.full(_GAP, np.nan)
        bases, levels, numbers = [gap_bases], [gap_levels], [np.zeros(_GAP, int)]
        for number, (own_bases, own) in enumerate(reads):
            known = own[~np.isnan(own)]
            if len(known) > _GAP and known.std() > 0:
                bases += [own_bases, gap_bases]
                levels += [(own - known.mean()) / known.std(), gap_levels]
                numbers.append(np.full(len(own) + _GAP, number))
        return cls(np.concatenate(bases), np.concatenate(levels), np.concatenate(numbers))

    def __len__(self) -> int:
        return int(np.isfinite(self.levels).sum())

    def usable(self, k: int, centre: int) -> tuple[Array, Array]:
        """Which bases have a level and a whole k-mer, and those k-mers."""
        kmers = kmer_numbers(self.bases, k, centre)
        usable = (kmers >= 0) & np.isfinite(self.levels)
        return usable, kmers[usable]

    def table_fit(self, table: LevelTable) -> tuple[int, float]:
        """The centre at which the table correlates best with the levels, and that correlation."""
        expected = self._expected(level_values(table), table.k)
        fits = [_correlation(np.roll(expected, centre), self.levels) for centre in range(table.k)]
        return int(np.argmax(fits)), max(fits)

    def sequence_fit(self) -> float:
        """How well the 3-mer means of half the bases predict the levels of the other half."""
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

    def judge(self, table: LevelTable | None, source: object) -> list[str]:
        """Stops on a clear mismatch; on few bases it returns the problem as a warning."""
        problem = self._problem(table, source)
        if problem and len(self) >= ENOUGH_BASES:
            raise LampreyError(problem)
        return [problem] if problem and len(self) else []

    def _problem(self, table: LevelTable | None, source: object) -> str | None:
        own = self.sequence_fit()
        fit = self.table_fit(table)[1] if table else 0.0
        if max(own, fit) < MIN_SEQUENCE_FIT:
            return (
                f"{source}: the read ids match, but the signal does not follow the bases "
                f"(r = {own:.2f}); give the POD5 that was basecalled, and check the molecule"
            )
        if table and fit < max(MIN_TABLE_FIT, MIN_SHARE_OF_OWN_FIT * own):
            return (
                f"{source}: the level table does not fit these reads (r = {fit:.2f}, against "
                f"{own:.2f} for their own 3-mer means); use their chemistry's table, or auto"
            )
        return None

    def _expected(self, values: Array, k: int) -> Array:
        kmers = kmer_numbers(self.bases, k, 0)
        return np.where(kmers >= 0, values[kmers], np.nan)


def _correlation(first: Array, second: Array) -> float:
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 3 or not first[both].std() or not second[both].std():
        return 0.0
    return float(np.corrcoef(first[both], second[both])[0, 1])
