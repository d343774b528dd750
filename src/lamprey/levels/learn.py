"""Learns a level table from reads, by refining them against it and fitting it again.

It never sees a label, so no read's class can reach a model through the table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array
from lamprey.levels.pool import Motifs, Pool
from lamprey.levels.regression import CORE, K, KmerRegression
from lamprey.reads.extraction import ReadTrace
from lamprey.reads.level_tables import kmer_numbers
from lamprey.settings.chunks import LevelTable

# Of refining and fitting, in the first pass and in the second.
DRAFT_ROUNDS = 3
ROUNDS = 5
# A modified base is often miscalled, so bases near a miscall count for little.
MISCALL_WEIGHT = 0.05
# A base's pull on the table grows with its residual up to here, in SDs of the levels.
LARGEST_RESIDUAL = 0.5
# The bases away from sites can predict those near them if they show this many of the 1,024 5-mers.
VARIED_KMERS = 512


@dataclass(frozen=True, eq=False)
class Fit:
    table: LevelTable
    # Each base's level in the last round, and what was expected of it. NaN where either is unknown.
    levels: Array
    expected: Array

    def misses(self) -> Array:
        return np.abs(self.levels - self.expected).clip(max=2 * LARGEST_RESIDUAL)


class Fitter:
    """Fits tables to a pool's bases under fixed weights. `levels` decide where the 9-mer lies."""

    def __init__(self, pool: Pool, levels: Array, weights: Array) -> None:
        self._pool = pool
        self._centre, core_start = _placement(pool.bases, levels)
        kmers = kmer_numbers(pool.bases, K, self._centre)
        self._is_whole, weights = kmers >= 0, np.where(np.isnan(levels), 0.0, weights)
        self._model = KmerRegression(kmers[self._is_whole], weights[self._is_whole], core_start)

    def iterate(self, levels: Array, rounds: int) -> Fit:
        """Fits a table to the levels, then in each round refines against it and fits again."""
        model, is_whole = self._model, self._is_whole
        expected = np.full(len(levels), np.nan, np.float32)
        effects = model.fit(np.nan_to_num(levels[is_whole]))
        for _ in range(rounds):
            predicted = model.predict(effects)
            expected[is_whole] = (predicted - predicted.mean()) / predicted.std()
            levels = self._pool.refined_levels(expected)
            pulls = np.nan_to_num(levels - expected).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
            effects = model.fit((expected + pulls)[is_whole])
        return Fit(model.table(effects, self._centre), levels, expected)


def learn_table(traces: Sequence[ReadTrace], motifs: Motifs = ()) -> LevelTable:
    """Learns a table of 9-mers that describes unmodified bases, as far as reads can tell them.

    A first pass leaves out the bases near the motifs' sites. The second takes them from that half
    of the reads in which they lie closest to the first pass's levels.
    """
    pool = Pool(traces)
    weights = np.where(pool.near_miscalls(), MISCALL_WEIGHT, 1.0)
    is_suspect = pool.near_sites(motifs)
    if _distinct_kmers(pool.bases, ~is_suspect) < VARIED_KMERS:
        is_suspect[:] = False
    draft = _draft(pool, np.where(is_suspect, 0.0, weights))
    is_suspect &= _is_in_farther_half(pool, is_suspect, draft)
    fitter = Fitter(pool, draft.levels, np.where(is_suspect, 0.0, weights))
    return fitter.iterate(draft.levels, ROUNDS).table


def _draft(pool: Pool, weights: Array) -> Fit:
    """Returns the closer of the fits from two starts, since refinement can settle on a wrong one.

    The basecaller's moves blur each level with its neighbours'. One start keeps that blur, and
    the other takes only the effect of the one base that matters most.
    """
    blurred = pool.unrefined_levels()
    fitter, effects = Fitter(pool, blurred, weights), _neighbours_effects(pool.bases, blurred)
    sharp = max(effects, key=np.std)
    fits = [fitter.iterate(start, DRAFT_ROUNDS) for start in (blurred, sharp)]
    return min(fits, key=lambda fit: np.nanmean(fit.misses()))


def _distinct_kmers(bases: Array, is_counted: Array) -> int:
    kmers = kmer_numbers(bases, CORE, CORE // 2)
    return len(np.unique(kmers[is_counted & (kmers >= 0)]))


def _neighbours_effects(bases: Array, levels: Array) -> Iterator[Array]:
    """Yields the levels as each neighbour alone predicts them, from 8 bases before to 8 after."""
    known = np.isfinite(levels)
    for distance in range(1 - K, K):
        neighbours = np.roll(bases, -distance)
        sums, counts = (
            np.bincount(neighbours, values) for values in (np.nan_to_num(levels), known)
        )
        yield (sums / np.maximum(counts, 1))[neighbours]


def _placement(bases: Array, levels: Array) -> tuple[int, int]:
    """Returns the place of a level's base in its 9-mer, and that of the core's first base.

    Both cover the neighbours that explain most of the levels, which differ between pores.
    """
    explained = [effects.var() for effects in _neighbours_effects(bases, levels)]
    first = int(np.convolve(explained, np.ones(K), "valid").argmax())
    core_start = int(np.convolve(explained[first : first + K], np.ones(CORE), "valid").argmax())
    return K - 1 - first, core_start


def _is_in_farther_half(pool: Pool, is_near_site: Array, draft: Fit) -> Array:
    """For each base: whether its read misses the draft near sites by more than most reads do."""
    by_read = pool.means_by_read(np.where(is_near_site, draft.misses(), np.nan))
    if np.isnan(by_read).all():
        return is_near_site
    return (by_read > np.nanmedian(by_read))[pool.read]
