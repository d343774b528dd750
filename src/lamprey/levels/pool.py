"""The reads that a level table is learned from, as arrays with one value for each base."""

from collections.abc import Iterable, Sequence

import numpy as np

from lamprey.common.arrays import Array, offsets_of
from lamprey.common.extension import native
from lamprey.levels.regression import K
from lamprey.reads.extraction import ReadTrace
from lamprey.settings.chunks import UNKNOWN_BASE, ChunkSettings

# Each motif with the site's offset in it.
Motifs = Sequence[tuple[str, int]]

# A modification changes the levels of bases this far from it.
REACH = 2
_REFINEMENT = ChunkSettings()
_IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "N": "ACGT"}
_IUPAC |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"}


def is_usable(trace: ReadTrace) -> bool:
    """Whether a read has some whole 9-mers, and levels that vary."""
    known = trace.levels[np.isfinite(trace.levels) & (trace.bases != UNKNOWN_BASE)]
    return len(known) > 2 * K and bool(known.std() > 0)


class Pool:
    """Usable reads end to end. An unknown base follows each, so that no k-mer spans two."""

    def __init__(self, traces: Sequence[ReadTrace]) -> None:
        self._traces = traces
        sizes = np.array([len(trace.bases) + 1 for trace in traces])
        self._starts = offsets_of(sizes)[:-1]
        self.bases = _joined((trace.bases for trace in traces), UNKNOWN_BASE)
        self.read = np.repeat(np.arange(len(traces)), sizes)

    def near_miscalls(self) -> Array:
        return _widened(_joined((trace.is_miscalled for trace in self._traces), False))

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
        return self._standardised(_joined((trace.levels for trace in self._traces), np.nan))[0]

    def refined_levels(self, expected: Array) -> Array:
        """Returns the mean levels after refinement against `expected`, and on its scale."""
        how = _REFINEMENT.refine_band, _REFINEMENT.refine_penalty
        by_read = (
            native.refined_levels(t.signal, t.bounds, expected[start:][: len(t.bases)], *how)
            for t, start in zip(self._traces, self._starts, strict=True)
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
