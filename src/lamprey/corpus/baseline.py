"""Each tRNA's own signal, as its uncharged reads show it, and chunks with that taken off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from lamprey.common.arrays import Array, find, packed, spread_out, unpacked
from lamprey.corpus.chunks import Chunks, base_codes
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import ChunkTable
from lamprey.errors import LampreyError
from lamprey.settings.base import Settings
from lamprey.settings.chunks import CHANNELS, KMER_FLANK, UNKNOWN_BASE, Channel, ChunkSpec
from lamprey.settings.classes import OTHER_ADAPTER

# A difference from the baseline is near linear within this many SDs, and bounded beyond.
LINEAR_SDS = 4
MOST_READS = 2_000
NEWTON_STEPS = 4
UNKNOWN = -1


def trna_name(reference: str) -> str:
    return reference.removesuffix(OTHER_ADAPTER)


def measured_channels(spec: ChunkSpec) -> tuple[str, ...]:
    """Returns the channels that say nothing of a tRNA once their mean on it is taken off.

    Bases and basecalls do, and so does a map that was refined by the bases. A tRNA multiplies
    dwell, so only its log will do, where there is one.
    """
    infos = {name: CHANNELS[name] for name in spec.channels}
    plain = {name: c for name, c in infos.items() if not (c.shows_sequence or c.is_refined)}
    has_log = "dwell_log" in plain
    return tuple(name for name, c in plain.items() if not (has_log and c.timing == "linear"))


class TrnaBaseline(Settings):
    reference: str
    position: int
    # The bases around the site. Another species' tRNA of the same name has others.
    bases: str = Field(pattern=rf"^[ACGTN]{{{2 * KMER_FLANK + 1}}}$")
    reads: int
    # Base64 of little-endian float32, by channel and then by each base of a chunk.
    centre: str = Field(repr=False)


class Baseline(Settings):
    """A model sees tanh((feature - centre) / spread), with the centre of the chunk's own tRNA."""

    label: str
    channels: tuple[Channel, ...]
    spread: str = Field(repr=False)
    trnas: tuple[TrnaBaseline, ...] = Field(min_length=1, repr=False)
    # The classes none of whose tRNAs has a baseline.
    unlearned: tuple[str, ...] = ()
    # The tRNAs whose own amino acid is no learned class, and would be taken for another.
    foreign: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if {len(trna.centre) for trna in self.trnas} != {len(self.spread)}:
            raise ValueError("its tRNAs' baselines differ in length")
        return self

    def places(
        self, names: Sequence[str], references: Array, positions: Array, kmers: Array
    ) -> Array:
        """Returns each chunk's place in `trnas`, or `UNKNOWN`. `references` index the `names`."""
        distinct, of_row = np.unique(references, return_inverse=True)
        named = (trna_name(names[at]) if at >= 0 else "" for at in distinct.tolist())
        numbers = np.array([self._numbers.get(name, UNKNOWN) for name in named], np.int64)
        order = np.argsort(self._keys)
        at, is_found = find(self._keys[order], numbers[of_row] << 32 | positions)
        own = self._bases[order[at]]
        is_found &= ((own == kmers) | (np.maximum(own, kmers) == UNKNOWN_BASE)).all(axis=1)
        return np.where(is_found, order[at], UNKNOWN)

    def places_in(self, table: ChunkTable, chunks: Chunks) -> Array:
        codes, names = table.codes("reference")
        return self.places(names, codes, table.numbers("position"), chunks.kmer)

    def reads_at(self, places: Array) -> Array:
        return np.array([*(trna.reads for trna in self.trnas), 0])[places]

    def is_unfamiliar(self, places: Array) -> Array:
        return np.array([*(trna.reference in self.foreign for trna in self.trnas), True])[places]

    def taken_off(self, chunks: Chunks, places: Array, spec: ChunkSpec) -> Chunks:
        """Subtracts each chunk's baseline. An unknown tRNA gets the mean of all baselines."""
        columns = [spec.channels.index(name) for name in self.channels]
        features, shape = chunks.features.copy(), (len(columns), spec.feature_shape[1])
        if self._centres.shape[1] != np.prod(shape):
            raise LampreyError("the model's baselines do not fit its chunks; export it again")
        differences = features[:, columns] - self._centres[places].reshape(-1, *shape)
        features[:, columns] = np.tanh(differences / unpacked(self.spread).reshape(shape))
        return replace(chunks, features=features)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {trna.reference: number for number, trna in enumerate(self.trnas)}

    @cached_property
    def _keys(self) -> Array:
        return np.array([self._numbers[t.reference] << 32 | t.position for t in self.trnas])

    @cached_property
    def _bases(self) -> Array:
        letters = np.frombuffer("".join(trna.bases for trna in self.trnas).encode(), np.uint8)
        return base_codes(letters).reshape(len(self.trnas), -1)

    @cached_property
    def _centres(self) -> Array:
        centres = np.stack([unpacked(trna.centre) for trna in self.trnas])
        return np.vstack([centres, centres.mean(axis=0)])


def fit_baseline(
    corpus: TensorCorpus, label: str, rows_by_site: dict[tuple[str, int], Array]
) -> Baseline:
    """Places each centre so that the bounded differences of its own reads average 0.

    About a plain mean they would not, and a skewed feature would still give the tRNA away.
    """
    channels = measured_channels(corpus.spec)
    columns = [corpus.spec.channels.index(name) for name in channels]

    def features(rows: Array, most: int) -> Array:
        return corpus.chunks.features[spread_out(rows, most)][:, columns]

    some = [features(rows, 10 * MOST_READS // len(rows_by_site)) for rows in rows_by_site.values()]
    residuals = np.concatenate([values - np.median(values, axis=0) for values in some])
    low, high = np.quantile(residuals, [0.16, 0.84], axis=0)
    spread = LINEAR_SDS * np.maximum((high - low) / 2, 0.3 * residuals.std(axis=0)) + 1e-3
    trnas = [
        TrnaBaseline(
            reference=name,
            position=position,
            bases="".join("ACGTN"[base] for base in corpus.chunks.kmer[rows].min(axis=0)),
            reads=min(len(rows), MOST_READS),
            centre=packed(_centre(features(rows, MOST_READS), spread)),
        )
        for (name, position), rows in rows_by_site.items()
    ]
    return Baseline(label=label, channels=channels, spread=packed(spread), trnas=trnas)


def _centre(values: Array, spread: Array) -> Array:
    centre = np.median(values, axis=0)
    for _ in range(NEWTON_STEPS):
        bounded = np.tanh((values - centre) / spread)
        centre += spread * bounded.mean(axis=0) / (1 - np.square(bounded).mean(axis=0)).clip(0.5)
    return centre


@dataclass(frozen=True, eq=False)
class ModelChunks:
    """A corpus's chunks as a model is given them: less their baselines, if it has any."""

    corpus: TensorCorpus
    baseline: Baseline | None

    def take(self, rows: Array) -> Chunks:
        chunks = self.corpus.chunks.take(rows)
        if self.baseline is None:
            return chunks
        return self.baseline.taken_off(chunks, self.places[rows], self.corpus.spec)

    def shared_noise(self, rows: Array, targets: Array) -> Array:
        """Returns by class the variance that baselines add to its mean, as a multiple of a chunk's.

        It is infinite for a class whose chunks mostly have none.
        """
        if self.baseline is None:
            return np.zeros(targets.max() + 1)
        counts = np.zeros((targets.max() + 1, len(self.baseline.trnas) + 1))
        np.add.at(counts, (targets, self.places[rows]), 1)
        shares = counts / counts.sum(axis=1, keepdims=True)
        noise = np.square(shares[:, :-1]) @ [1 / trna.reads for trna in self.baseline.trnas]
        is_unknown = shares[:, -1] > 1 / 2
        return np.where(is_unknown & ~is_unknown.all(), np.inf, noise)

    @cached_property
    def places(self) -> Array:
        assert self.baseline is not None
        return self.baseline.places_in(self.corpus.table, self.corpus.chunks)
