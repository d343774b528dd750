"""What a model's training chunks looked like, so that chunks unlike them can be counted."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lamprey.common.arrays import Array, find
from lamprey.corpus.chunks import Chunks, base_codes
from lamprey.settings.base import Settings
from lamprey.settings.chunks import KMER_FLANK, ChunkSpec

# The bits of a chunk's mark.
NEW_CONTEXT, ODD_SIGNAL = 1, 2
LETTERS = "ACGTN"

Statistic = Literal["mean", "sd"]


class SignalRange(Settings):
    """The usual values of one feature channel's mean or SD over the bases of a chunk."""

    channel: str
    statistic: Statistic
    low: float
    high: float


class Familiar(Settings):
    # The bases before and after the site that make up a context.
    flanks: tuple[int, int]
    # Those of the training chunks, with a space between them.
    contexts: str = Field(pattern=r"^[ACGTN ]+$", repr=False)
    # The bases before and after the site over which the signal is summed up.
    signal_bases: tuple[int, int]
    signal: tuple[SignalRange, ...]

    @model_validator(mode="after")
    def _contexts_fit_the_flanks(self) -> Self:
        is_stored = all(0 <= flank <= KMER_FLANK for flank in self.flanks)
        if not is_stored or set(map(len, self.contexts.split())) != {sum(self.flanks) + 1}:
            raise ValueError("its contexts do not fit their flanks")
        return self

    def marks(self, chunks: Chunks, spec: ChunkSpec) -> Array:
        """Returns for each chunk the bits that say how it is unfamiliar; 0 if it is not."""
        _, is_seen = find(self._keys, context_keys(flanked(chunks.kmer, self.flanks)))
        marks = np.where(is_seen, 0, NEW_CONTEXT).astype(np.uint8)
        for usual in self.signal:
            by_base = channel_values(chunks.features, spec, usual.channel, self.signal_bases)
            values = summed_up(by_base, usual.statistic)
            marks[(values < usual.low) | (values > usual.high)] |= ODD_SIGNAL
        return marks

    @cached_property
    def _keys(self) -> Array:
        letters = np.frombuffer(self.contexts.replace(" ", "").encode(), np.uint8)
        return np.sort(context_keys(base_codes(letters).reshape(-1, sum(self.flanks) + 1)))


def flanked(kmers: Array, flanks: Sequence[int]) -> Array:
    """Crops chunks' 11-mers to this many bases before and after the site."""
    return kmers[:, KMER_FLANK - flanks[0] : KMER_FLANK + flanks[1] + 1]


def context_keys(bases: Array) -> Array:
    """Returns one number for each row of base codes."""
    return bases @ len(LETTERS) ** np.arange(bases.shape[1], dtype=np.int32)


def channel_values(features: Array, spec: ChunkSpec, channel: str, bases: Sequence[int]) -> Array:
    site = spec.feature_bases[0]
    return features[:, spec.channels.index(channel), site - bases[0] : site + bases[1] + 1]


def summed_up(by_base: Array, statistic: Statistic) -> Array:
    # In double precision, a chunk's value does not depend on the batch that it is in.
    values = by_base.astype(np.float64)
    return values.mean(axis=1) if statistic == "mean" else values.std(axis=1)
