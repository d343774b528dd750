"""Finds out whether the classes were sequenced together, as barcodes allow."""

from collections.abc import Sequence

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.manifest import Source
from lamprey.corpus.table import ChunkTable

# The most that two classes may differ in how their chunks are spread over the runs. With two
# runs, the run alone then gives an AUROC of at most 0.55.
MOST_IMBALANCE = 0.1


def classes_share_runs(table: ChunkTable, targets: Array, sources: Sequence[Source]) -> bool:
    """Returns whether a chunk's run says next to nothing of its class. A target of -1 is none."""
    (runs, names), is_used = table.codes("run"), targets >= 0
    counts = np.zeros((targets.max() + 1, len(names)))
    np.add.at(counts, (targets[is_used], runs[is_used]), 1)
    # An imported corpus may not know its runs.
    if "" in names and counts[:, names.index("")].any():
        return False
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    imbalance = max(np.abs(shares - of_class).sum(axis=1).max() for of_class in shares) / 2
    return bool(imbalance <= MOST_IMBALANCE) and not _pod5s_disagree(table, targets, sources)


def _pod5s_disagree(table: ChunkTable, targets: Array, sources: Sequence[Source]) -> bool:
    """Returns whether the classes' POD5s name no run in common. A sheet may give two one name."""
    (samples, names), by_class = table.codes("sample"), []
    for target in range(targets.max() + 1):
        its = {names[code] for code in np.unique(samples[targets == target])}
        runs = {run for source in sources if source.sample in its for run in source.acquisitions}
        by_class.append(runs)
    return all(by_class) and not set.intersection(*by_class)
