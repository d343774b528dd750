"""Each label's mean signal and features around the site, from a bounded sample of its chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, blocks, scramble
from lamprey.corpus.census import census
from lamprey.corpus.columns import to_numpy
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import ChunkTable
from lamprey.settings.chunks import KMER_FLANK, UNKNOWN_BASE, ChunkSpec
from lamprey.settings.classes import Classes

CHUNKS_PER_LABEL = 1_000
# The pages of this many scattered rows are mapped at once.
ROWS_PER_MAPPING = 250
# A wider window is thinned to about this many samples, which is all that a plot can show.
MOST_SAMPLES = 500
# A base is named on the axis when this share of the chunks have it.
CONSENSUS = 0.9


@dataclass(frozen=True)
class Mean:
    value: Array
    error: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        spread = rows.std(axis=0, dtype=np.float64)
        return cls(rows.mean(axis=0, dtype=np.float64), spread / max(len(rows) - 1, 1) ** 0.5)

    @classmethod
    def pooled(cls, parts: Sequence["Mean"], weights: Array) -> Self:
        values, errors = np.array([p.value for p in parts]), np.array([p.error for p in parts])
        return cls(np.tensordot(weights, values, 1), np.tensordot(weights**2, errors**2, 1) ** 0.5)


@dataclass(frozen=True)
class LabelMeans:
    # How many the corpus holds, of which some were sampled.
    chunks: int
    signal: Mean
    features: Mean
    # The share of each base at each position of the k-mer.
    bases: Mean


@dataclass(frozen=True)
class MeansByLabel:
    spec: ChunkSpec
    by_name: dict[str, LabelMeans]

    @classmethod
    def sample(cls, folder: Path) -> Self:
        corpus = TensorCorpus.open(folder)
        counts = {label: n for (label,), n in sorted(census(corpus.table, "label").items())}
        rows = sampled_rows(corpus.table, counts)
        return cls(
            corpus.spec, {label: _profile(folder, rows[label], counts[label]) for label in counts}
        )

    def of_classes(self, classes: Classes) -> Self:
        """Pools the labels of each class in the shares that the corpus has them in."""
        pooled = {}
        for name, labels in classes.items():
            parts = [self.by_name[label] for label in labels if label in self.by_name]
            counts = np.array([part.chunks for part in parts])
            means = [
                Mean.pooled([getattr(part, field) for part in parts], counts / counts.sum())
                for field in ("signal", "features", "bases")
            ]
            pooled[name] = LabelMeans(int(counts.sum()), *means)
        return type(self)(self.spec, pooled)

    def consensus(self) -> dict[int, str]:
        """Returns the bases that nearly all chunks share, by their offset from the site."""
        shares = np.mean([profile.bases.value for profile in self.by_name.values()], axis=0)
        letters = "ACGU" if self.spec.molecule == "rna" else "ACGT"
        return {
            position - KMER_FLANK: letters[by_base.argmax()]
            for position, by_base in enumerate(shares)
            if by_base.max() >= CONSENSUS
        }


def sample_step(spec: ChunkSpec) -> int:
    return -(-sum(spec.window) // MOST_SAMPLES)


def sampled_rows(table: ChunkTable, counts: dict[str, int]) -> dict[str, Array]:
    """Returns about `CHUNKS_PER_LABEL` rows of each label, drawn evenly, in ascending order."""
    rows: dict[str, list[int]] = {label: [] for label in counts}
    for label, row in _drawn(table, counts):
        rows[label].append(row)
    return {label: np.array(numbers) for label, numbers in rows.items()}


def _drawn(table: ChunkTable, counts: dict[str, int]) -> Iterator[tuple[str, int]]:
    start = 0
    for batch in filter(len, table.batches("label")):
        names, codes = batch[0].dictionary.to_pylist(), to_numpy(batch[0].indices)
        chances = np.array([CHUNKS_PER_LABEL / counts.get(name, 1) for name in names])
        draws = scramble(np.arange(start, start + len(batch)), 0) / 2.0**64
        for row in np.flatnonzero(draws <= chances[codes]).tolist():
            yield names[codes[row]], start + row
        start += len(batch)


def _profile(folder: Path, rows: Array, count: int) -> LabelMeans:
    parts = [_read(folder, block) for block in blocks(rows, ROWS_PER_MAPPING)]
    signal, features, kmer = (np.concatenate(field) for field in zip(*parts, strict=True))
    bases = kmer[:, :, None] == np.arange(UNKNOWN_BASE)
    return LabelMeans(count, Mean.of(signal), Mean.of(features), Mean.of(bases))


def _read(folder: Path, rows: Array) -> tuple[Array, Array, Array]:
    # Mapped anew each time, so that the pages of a large corpus do not add up.
    corpus = TensorCorpus.open(folder)
    chunks = corpus.chunks
    return (
        chunks.signal[rows, 0, :: sample_step(corpus.spec)],
        chunks.features[rows],
        chunks.kmer[rows],
    )
