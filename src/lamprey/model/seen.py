"""What a model was trained on, in counts and names for people to read."""

from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.words import counted, listing
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import TRAIN
from lamprey.model.familiar import LETTERS, flanked
from lamprey.settings.base import Settings

# A context is the site with this many bases on each side.
FLANK = 2
MOST_NAMED = 20


class Names(Settings):
    count: int
    # The commonest, with their chunks.
    chunks: dict[str, int]

    @classmethod
    def of(cls, codes: Array, names: list[str]) -> Self:
        counts = np.bincount(codes, minlength=len(names))
        used = [code for code in np.argsort(-counts, kind="stable") if counts[code] and names[code]]
        return cls(count=len(used), chunks={names[c]: int(counts[c]) for c in used[:MOST_NAMED]})

    def describe(self, most: int = 5) -> str:
        named = listing(list(self.chunks)[:most])
        return f"{named} and {self.count - most:,} more" if self.count > most else named or "none"


class Seen(Settings):
    # By class.
    reads: dict[str, int]
    chunks: dict[str, int]
    samples: Names
    runs: Names
    references: Names
    contexts: Names

    @classmethod
    def of(cls, comparison: ComparisonRows) -> Self:
        corpus, rows = comparison.corpus, comparison.rows(TRAIN)

        def by_class(counts: Array) -> dict[str, int]:
            return dict(zip(comparison.classes, counts.tolist(), strict=True))

        def named(column: str) -> Names:
            codes, names = corpus.table.codes(column)
            return Names.of(codes[rows], names)

        return cls(
            reads=by_class(comparison.reads_by_class(rows)),
            chunks=by_class(comparison.counts(rows)),
            samples=named("sample"),
            runs=named("run"),
            references=named("reference"),
            contexts=_contexts(flanked(corpus.chunks.kmer, (FLANK, FLANK))[rows]),
        )

    def __str__(self) -> str:
        return (
            f"{counted(sum(self.reads.values()), 'read')} of {counted(self.runs.count, 'run')}, "
            f"in {counted(self.contexts.count, 'sequence context')}"
        )


def _contexts(kmers: Array) -> Names:
    shape = (len(LETTERS),) * kmers.shape[1]
    known, codes = np.unique(np.ravel_multi_index(tuple(kmers.T), shape), return_inverse=True)
    spelt = np.transpose(np.unravel_index(known, shape))
    return Names.of(codes, ["".join(LETTERS[base] for base in kmer) for kmer in spelt])
