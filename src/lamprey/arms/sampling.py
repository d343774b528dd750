"""Chooses the rows that an arm trains on."""

import numpy as np

from lamprey.common.arrays import Array, rank_within, scramble
from lamprey.common.messages import log
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import units
from lamprey.corpus.trnas import SiteNumbers, molecule_codes
from lamprey.errors import LampreyError
from lamprey.settings.training import Sampling


def sampled_rows(comparison: ComparisonRows, rows: Array, sampling: Sampling, seed: int) -> Array:
    if most := sampling.max_chunks_per_read:
        rows = lowest_ranked(comparison.table.numbers("parent_key")[rows], rows, most, seed)
    if sampling.confound:
        rows = matched(comparison, comparison.targets, rows, sampling.confound, seed + 2)
    if most := sampling.max_chunks_per_class:
        rows = lowest_ranked(comparison.targets[rows], rows, most, seed + 1)
    return rows


def lowest_ranked(groups: Array, rows: Array, most: int | Array, seed: int) -> Array:
    """Returns a seeded choice of at most this many rows from each group."""
    return rows[rank_within(groups, scramble(rows, seed)) < most]


def matched(
    comparison: ComparisonRows, targets: Array, rows: Array, confound: str, seed: int
) -> Array:
    """Keeps equally many rows of each class in each group, so that a group tells nothing.

    Weights would keep more rows, but a model that fits every row takes little notice of them.
    """
    corpus, table, classes = comparison.corpus, comparison.table, len(comparison.classes)
    if confound == "site":
        # It refuses chunks that have no place on the reference.
        units(table, corpus.manifest, "site", corpus)
        keys = SiteNumbers.of(table).of_row
    else:
        keys = (molecule_codes(table) if confound == "reference" else table.codes(confound))[0]
    names, groups = np.unique(keys[rows], return_inverse=True)
    cells = groups * classes + targets[rows]
    fewest = np.bincount(cells, minlength=len(names) * classes).reshape(-1, classes).min(axis=1)
    if not fewest.any():
        raise LampreyError(
            f"{corpus}: no {confound} has training chunks of every class, so nothing can tell the "
            f"class from the {confound}; add such reads, or leave confound out"
        )
    kept = lowest_ranked(cells, rows, fewest[groups], seed)
    log.info("evening out the classes by %s keeps %d of %d chunks", confound, len(kept), len(rows))
    return kept
