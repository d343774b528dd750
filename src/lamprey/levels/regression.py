"""Predicts a base's level from the short words in the 9-mer around it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from lamprey.common.arrays import Array, offsets_of
from lamprey.reads.level_tables import encode_levels
from lamprey.settings.chunks import LevelTable, LevelTerm

K = 9
# The longest word, of which the 9-mer has one: at the bases that matter most to the current.
CORE = 5
# The ridge penalty on a word of each length. Longer words need more bases before they count.
PENALTIES = {1: 1.0, 2: 3.0, 3: 6.0, CORE: 10.0}
# That on two bases that lie apart. A pore's narrow parts read such bases together.
GAPPED_PENALTY = 10.0
# However often a 9-mer is seen, it weighs no more than this many bases, so that deep ones do not
# decide for all.
MOST_WEIGHT = 10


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
        penalties = np.repeat([word.penalty for word in self._words], sizes)
        self._factors = linalg.cho_factor(normal + np.diag(penalties))

    def fit(self, levels: Array) -> Array:
        """Returns the effect of each word."""
        sums = np.bincount(self._kmer_of_base, self._weights * levels)
        return linalg.cho_solve(self._factors, self._design.T @ sums)

    def predict(self, effects: Array) -> Array:
        """Returns the level of each base."""
        return (self._design @ effects)[self._kmer_of_base]

    def table(self, effects: Array, centre: int) -> LevelTable:
        """Returns the effects as a table, whose levels have a mean of 0 and an SD of 1."""
        parts = np.split(effects, self._offsets[1:-1])
        terms = [(word, part - part.mean()) for word, part in zip(self._words, parts, strict=True)]
        spread = np.frombuffer(_as_table(terms, centre).decode_values(), "<f4").std()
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
        LevelTerm(start=word.start, gap=word.gap, values=encode_levels(part))
        for word, part in terms
    ]
    return LevelTable(k=K, centre=centre, terms=tuple(encoded))
