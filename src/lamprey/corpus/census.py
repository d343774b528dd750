"""Counts a corpus's rows by group, a batch at a time."""

from collections import Counter

import numpy as np

from lamprey.corpus.columns import to_numpy
from lamprey.corpus.table import ChunkTable


def census(table: ChunkTable, *columns: str) -> Counter[tuple[str, ...]]:
    """Returns the chunks of each combination of values that occurs in some text columns."""
    counts: Counter[tuple[str, ...]] = Counter()
    for batch in filter(len, table.batches(*columns)):
        coded = [batch[column] for column in columns]
        sizes = [len(column.dictionary) for column in coded]
        joint = np.ravel_multi_index([to_numpy(column.indices) for column in coded], sizes)
        groups, found = np.unique(joint, return_counts=True)
        names = [
            [column.dictionary[code].as_py() for code in codes.tolist()]
            for column, codes in zip(coded, np.unravel_index(groups, sizes), strict=True)
        ]
        counts.update(dict(zip(zip(*names, strict=True), found.tolist(), strict=True)))
    return counts
