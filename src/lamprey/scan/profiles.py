"""The stored table of all that a scan knows of each position. Tables and pictures come from it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array
from lamprey.corpus.columns import coded_text, numbers
from lamprey.scan.positions import MEASURES, PositionSums

LETTERS = {"dna": "ACGTN", "rna": "ACGUN"}
# For each set of bits in `PositionSums.bases`, its place in the letters.
_CODES = np.full(256, 4)
_CODES[[1, 2, 4, 8]] = range(4)
# Means are kept to 1/128, which is finer than a picture shows and compresses well.
GRID = 128


def place_columns(
    positions: PositionSums, references: pa.Array, molecule: str
) -> dict[str, pa.Array]:
    return {
        "reference": coded_text(positions.reference, references),
        "position": numbers(positions.position.astype(np.int64)),
        "strand": coded_text(positions.reverse, ["+", "-"]),
        "base": coded_text(_CODES[positions.bases], list(LETTERS[molecule])),
    }


def class_columns(
    positions: PositionSums, name: str, replicates: Sequence[int]
) -> dict[str, pa.Array]:
    """Describes a class's reads. Levels are in SDs, and dwells in logs over the read's usual."""
    reads = positions.counts[:, replicates].sum(axis=1)
    means, squares = (
        dict(zip(MEASURES, totals[:, replicates].sum(axis=1).T / reads, strict=True))
        for totals in (positions.sums, positions.squares)
    )
    columns = {f"coverage_{name}": numbers(reads)}
    for measure in ("level", "dwell"):
        deviation = np.sqrt((squares[measure] - means[measure] ** 2).clip(0))
        columns[f"{measure}_mean_{name}"] = _rounded(means[measure])
        columns[f"{measure}_sd_{name}"] = _rounded(deviation)
    return columns | {f"errors_{name}": _rounded(means["mismatch"] + means["deletion"])}


def _rounded(values: Array) -> pa.Array:
    return numbers((np.rint(values * GRID) / GRID).astype(np.float32))
