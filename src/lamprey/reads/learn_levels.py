"""Learns a level table from reads, by refining them against it and fitting it again.

It never sees a label, so no read's class can reach a model through the table.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from lamprey.common.arrays import Array, offsets_of, packed
from lamprey.common.extension import native
from lamprey.reads.level_tables import distinct_kmers, kmer_numbers, level_values
from lamprey.reads.pairing import ReadExcerpt
from lamprey.settings.chunks import UNKNOWN_BASE, ChunkSettings, LevelTable, LevelTerm

K = 9
# The longest word, of which the 9-mer has one: at the bases that matter most to the current.
CORE = 5
# The ridge penalty on a word of each length. Longer words need more bases before they count.
PENALTIES = {1: 1.0, 2: 3.0, 3: 6.0, CORE: 10.0}
# The penalty on two bases that lie apart. A pore's narrow parts read such bases together.
GAPPED_PENALTY = 10.0
# However often a 9-mer is seen, it weighs no more than this many bases, so that deep ones do not
# decide for all.
MOST_WEIGHT = 10

# Each motif with the site's offset in it.
Motifs = Sequence[tuple[str, int]]

# A modification changes the levels of bases this far from it.
REACH = 2
_REFINEMENT = ChunkSettings()
_IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "N": "ACGT"}
_IUPAC |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"}

# The rounds of refining and fitting, in the first pass and in the second.
FIRST_ROUNDS = 3
ROUNDS = 5
# A modified base is often miscalled, so bases near a miscall count for little.
MISCALL_WEIGHT = 0.05
# A base's pull on the table grows with its residual up to here, in SDs of the levels.
LARGEST_RESIDUAL = 0.5
# The bases away from sites can predict those near them if they show this many of the 1,024 5-mers.
VARIED_KMERS = 512


class Word(NamedTuple):
    start: int
    length: int
    # Bases skipped after the first.
    gap: int = 0

    def numbers(self, kmers: Array) -> Array:
        """Returns the word that each 9-mer has here, as its place among the word's effects."""
        first, choices = (kmers >> 2 * (K - 1 - self.start)) % 4, 4 ** (self.length - 1)
        end = self.start + self.gap + self.length
        return first * choices + (kmers >> 2 * (K - end)) % choices

    @property
    def penalty(self) -> float:
        return GAPPED_PENALTY if self.gap else PENALTIES[self.length]


SHORT_WORDS = (
    *(Word(start, length) for length in (1, 2, 3) for start in range(K - length + 1)),
    *(Word(start, 2, gap) for gap in range(1, K - 1) for start in range(K - 1 - gap)),
)


class KmerRegression:
    """A ridge regression on fixed bases, which can be fitted to one set of levels after another."""

    def __init__(self, kmers: Array, weights: Array, core_start: int) -> None:
        """`kmers` are the bases' 9-mers, as places in a table."""
        self._words = [*SHORT_WORDS, Word(core_start, CORE)]
        sizes = np.array([4**word.length for word in self._words])
        self._offsets = offsets_of(sizes)
        distinct, self._kmer_of_base = np.unique(kmers, return_inverse=True)
        self._design = self._words_in(distinct)
        seen = np.bincount(self._kmer_of_base, weights)
        damping = MOST_WEIGHT / (seen + MOST_WEIGHT)
        self._weights = weights * damping[self._kmer_of_base]
        normal = (self._design.T @ sparse.diags_array(seen * damping) @ self._design).toarray()
        normal[np.diag_indices_from(normal)] += np.repeat([w.penalty for w in self._words], sizes)
        self._factors = linalg.cho_factor(normal, overwrite_a=True)

    def fit(self, levels: Array) -> Array:
        """Returns the effect of each word."""
        sums = np.bincount(self._kmer_of_base, self._weights * levels)
        return linalg.cho_solve(self._factors, self._design.T @ sums, check_finite=False)

    def predict(self, effects: Array) -> Array:
        """Returns the level of each base."""
        return (self._design @ effects)[self._kmer_of_base]

    def table(self, effects: Array, centre: int) -> LevelTable:
        """Returns the effects as a table, whose levels have a mean of 0 and an SD of 1."""
        parts = np.split(effects, self._offsets[1:-1])
        terms = [(word, part - part.mean()) for word, part in zip(self._words, parts, strict=True)]
        spread = level_values(_as_table(terms, centre)).std()
        return _as_table([(word, part / spread) for word, part in terms], centre)

    def _words_in(self, kmers: Array) -> sparse.csr_array:
        """Returns a row for each 9-mer, with a 1 for each word in it."""
        words = [word.numbers(kmers) for word in self._words]
        columns = (np.stack(words, axis=1) + self._offsets[:-1]).ravel()
        rows = np.arange(len(kmers) + 1) * len(self._words)
        shape = len(kmers), self._offsets[-1]
        return sparse.csr_array((np.ones(len(columns)), columns, rows), shape)


def _as_table(terms: list[tuple[Word, Array]], centre: int) -> LevelTable:
    encoded = [
        LevelTerm(start=word.start, gap=word.gap, values=packed(part)) for word, part in terms
    ]
    return LevelTable(k=K, centre=centre, terms=tuple(encoded))


def is_usable(read: ReadExcerpt) -> bool:
    """Whether a read has some whole 9-mers, and levels that vary."""
    known = read.levels[np.isfinite(read.levels) & (read.bases != UNKNOWN_BASE)]
    return len(known) > 2 * K and bool(known.std() > 0)


class JoinedReads:
    """Usable reads end to end. An unknown base follows each, so that no k-mer spans two."""

    def __init__(self, excerpts: Sequence[ReadExcerpt]) -> None:
        self._excerpts = excerpts
        sizes = np.array([len(read.bases) + 1 for read in excerpts])
        self._starts = offsets_of(sizes)[:-1]
        self.bases = _joined((read.bases for read in excerpts), UNKNOWN_BASE)
        self.read = np.repeat(np.arange(len(excerpts)), sizes)

    def near_miscalls(self) -> Array:
        return _widened(_joined((read.is_miscalled for read in self._excerpts), False))

    def near_sites(self, motifs: Motifs) -> Array:
        is_site = np.zeros(len(self.bases), bool)
        for motif, offset in motifs:
            matches = np.ones(len(self.bases), bool)
            for place, letter in enumerate(motif):
                codes = ["ACGT".index(base) for base in _IUPAC.get(letter, letter)]
                matches &= np.isin(np.roll(self.bases, offset - place), codes)
            is_site |= matches
        return _widened(is_site)

    def unrefined_levels(self) -> Array:
        """Returns the mean levels under the basecaller's moves, standardised in each read."""
        return self._standardised(_joined((read.levels for read in self._excerpts), np.nan))[0]

    def refined_levels(self, expected: Array) -> Array:
        """Returns the mean levels after refinement against `expected`, and on its scale."""
        how = _REFINEMENT.refine_band, _REFINEMENT.refine_penalty
        by_read = (
            native.refined_levels(t.signal, t.bounds, expected[start:][: len(t.bases)], *how)
            for t, start in zip(self._excerpts, self._starts, strict=True)
        )
        levels = _joined(by_read, np.nan)
        is_unpaired = np.isnan(levels + expected)
        scores, _, _ = self._standardised(np.where(is_unpaired, np.nan, levels))
        _, mean, spread = self._standardised(np.where(is_unpaired, np.nan, expected))
        return mean + spread * scores

    def means_by_read(self, values: Array) -> Array:
        """Leaves out NaN, and is NaN for a read that has nothing else."""
        counts = np.add.reduceat(np.isfinite(values), self._starts, dtype=int)
        sums = np.add.reduceat(np.nan_to_num(values), self._starts)
        return sums / np.where(counts > 0, counts, np.nan)

    def _standardised(self, values: Array) -> tuple[Array, Array, Array]:
        """Returns each base's z-score within its read, and that read's mean and SD."""
        mean = self.means_by_read(values)[self.read]
        spread = np.sqrt(self.means_by_read((values - mean) ** 2))[self.read]
        return (values - mean) / np.maximum(spread, 1e-6), mean, spread


def _joined(by_read: Iterable[Array], gap: float) -> Array:
    parts = list(by_read)
    spacer = np.array([gap], parts[0].dtype)
    return np.concatenate([piece for part in parts for piece in (part, spacer)])


def _widened(flags: Array) -> Array:
    return np.convolve(flags, np.ones(2 * REACH + 1), "same") > 0


@dataclass(frozen=True, eq=False)
class Fit:
    table: LevelTable
    # Each base's level in the last round, and what was expected of it. NaN where either is unknown.
    levels: Array
    expected: Array

    def misses(self) -> Array:
        return np.abs(self.levels - self.expected).clip(max=2 * LARGEST_RESIDUAL)


class Fitter:
    """Fits tables to the reads' bases under fixed weights. `levels` decide where the 9-mer lies."""

    def __init__(self, reads: JoinedReads, levels: Array, weights: Array) -> None:
        self._reads = reads
        self._centre, core_start = _placement(reads.bases, levels)
        kmers = kmer_numbers(reads.bases, K, self._centre)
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
            levels = self._reads.refined_levels(expected)
            pulls = np.nan_to_num(levels - expected).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
            effects = model.fit((expected + pulls)[is_whole])
        return Fit(model.table(effects, self._centre), levels, expected)


def learn_table(excerpts: Sequence[ReadExcerpt], motifs: Motifs = ()) -> LevelTable:
    """Learns a table of 9-mers that describes unmodified bases, as far as reads can tell them.

    A first pass leaves out the bases near the motifs' sites. The second takes them from that half
    of the reads in which they lie closest to the first pass's levels.
    """
    reads = JoinedReads(excerpts)
    weights = np.where(reads.near_miscalls(), MISCALL_WEIGHT, 1.0)
    is_suspect = reads.near_sites(motifs)
    if distinct_kmers(kmer_numbers(reads.bases, CORE, CORE // 2)[~is_suspect]) < VARIED_KMERS:
        is_suspect[:] = False
    first = _first_pass(reads, np.where(is_suspect, 0.0, weights))
    is_suspect &= _is_in_farther_half(reads, is_suspect, first)
    fitter = Fitter(reads, first.levels, np.where(is_suspect, 0.0, weights))
    return fitter.iterate(first.levels, ROUNDS).table


def _first_pass(reads: JoinedReads, weights: Array) -> Fit:
    """Returns the closer of the fits from two starts, since refinement can end in a wrong one.

    The basecaller's moves blur each level with its neighbours'. One start keeps that blur, and
    the other takes only the effect of the one base that matters most.
    """
    blurred = reads.unrefined_levels()
    fitter, effects = Fitter(reads, blurred, weights), _neighbours_effects(reads.bases, blurred)
    sharp = max(effects, key=np.std)
    fits = [fitter.iterate(start, FIRST_ROUNDS) for start in (blurred, sharp)]
    return min(fits, key=lambda fit: np.nanmean(fit.misses()))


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


def _is_in_farther_half(reads: JoinedReads, is_near_site: Array, first: Fit) -> Array:
    """Marks the bases of reads that miss the first pass near sites by more than most do."""
    by_read = reads.means_by_read(np.where(is_near_site, first.misses(), np.nan))
    if np.isnan(by_read).all():
        return is_near_site
    return (by_read > np.nanmedian(by_read))[reads.read]
