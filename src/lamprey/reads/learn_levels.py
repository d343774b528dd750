"""Learns a 5-mer level table from reads."""

import numpy as np

from lamprey.arrays import Array
from lamprey.reads.level_tables import make_table
from lamprey.reads.pairing import Profiles
from lamprey.settings.chunks import LevelTable

K = 5
ROUNDS = 3
# A k-mer seen this often gets half of its own mean, and half of the additive model's.
SHRINKAGE = 10

# For each k-mer, which base stands at each position: (4^K, 4K).
_DESIGN = np.eye(4)[np.indices((4,) * K).reshape(K, -1).T].reshape(4**K, -1)


def learn_table(profiles: Profiles) -> LevelTable:
    """The centre is the one at which an additive model explains the levels best."""
    centre = min(range(K), key=lambda centre: _additive_error(profiles, centre))
    usable, kmers = profiles.usable(K, centre)
    levels, reads = profiles.levels[usable], profiles.read[usable]
    for _ in range(ROUNDS):
        values = _shrunk_means(kmers, levels)
        levels = _match_moments(levels, values[kmers], reads)
    return make_table(_shrunk_means(kmers, levels), centre)


def _additive(kmers: Array, levels: Array) -> Array:
    counts, sums = np.bincount(kmers, minlength=4**K), np.bincount(kmers, levels, 4**K)
    # Counts are flattened, so that a few deep k-mers do not set every position's effect.
    weights = counts / (counts + SHRINKAGE)
    normal = _DESIGN.T @ (_DESIGN * weights[:, None]) + 0.1 * np.eye(4 * K)
    return _DESIGN @ np.linalg.solve(normal, _DESIGN.T @ (sums / (counts + SHRINKAGE)))


def _additive_error(profiles: Profiles, centre: int) -> float:
    usable, kmers = profiles.usable(K, centre)
    levels = profiles.levels[usable]
    return float(np.mean((levels - _additive(kmers, levels)[kmers]) ** 2))


def _shrunk_means(kmers: Array, levels: Array) -> Array:
    sums = np.bincount(kmers, levels, 4**K) + SHRINKAGE * _additive(kmers, levels)
    return sums / (np.bincount(kmers, minlength=4**K) + SHRINKAGE)


def _match_moments(levels: Array, expected: Array, reads: Array) -> Array:
    """Gives each read the mean and spread of its expected levels, whatever its composition."""
    counts = np.maximum(np.bincount(reads), 1)

    def moments(values: Array) -> tuple[Array, Array]:
        means = (np.bincount(reads, values) / counts)[reads]
        return means, np.sqrt(np.bincount(reads, (values - means) ** 2) / counts)[reads]

    (mean, spread), (wanted_mean, wanted_spread) = moments(levels), moments(expected)
    return wanted_mean + (levels - mean) * wanted_spread / np.maximum(spread, 1e-6)
