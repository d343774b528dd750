"""Draws one chunk's signal under its bases."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from lamprey.corpus.chunks import Chunks
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.settings.chunks import CONTEXT, ChunkSpec

LETTERS = {"dna": "ACGTN", "rna": "ACGUN"}
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#009e73", "#0072b2", "#e69f00", "#d55e00", "#999999")


def plot_site(
    corpus: TensorCorpus, chunk: int | str, position: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plots a read's signal around a site, 5' to 3', with a band and a letter for each base.

    `chunk` is a row of the corpus, or a read's id; `position` chooses among that read's sites.
    """
    row, described = _find(corpus, chunk, position)
    drawn, spec = corpus.chunks.take(np.array([row])), corpus.spec
    if not drawn.count_mapped():
        raise LampreyError(f"{corpus}: it has no base-to-signal maps; prepare it with --maps")
    if ax is None:
        ax = plt.subplots(figsize=(10, 3), layout="constrained")[1]
    edges = np.arange(drawn.signal.shape[2] + 1) - int(drawn.focus[0, 1])
    _draw_bases(ax, drawn, spec)
    ax.stairs(
        drawn.signal[0, 0].astype(np.float32), edges, baseline=None, color="black", linewidth=0.8
    )
    place = "{reference}:{position} {strand}" if described["reference"] else "base {position}"
    ax.set_title(f"{described['read_id']}   {place.format(**described)}", parse_math=False, pad=16)
    ax.set(xlim=edges[[0, -1]], xlabel="samples from the site, 5′ to 3′")
    ax.set_ylabel(f"signal ({spec.normalisation})")
    return ax


def _find(corpus: TensorCorpus, chunk: int | str, position: int | None) -> tuple[int, Any]:
    table = corpus.table.to_pandas()
    rows = table[table["read_id"] == chunk if isinstance(chunk, str) else table.index == chunk]
    found = rows if position is None else rows[rows["position"] == position]
    if len(found) == 1:
        return found.index[0], found.iloc[0]
    if rows.empty:
        remedy = f"give a read_id from its table, or a row from 0 to {len(table) - 1}"
        raise LampreyError(f"{corpus}: it has no chunk {chunk}; {remedy}")
    sites = ", ".join(f"{at} (row {row})" for row, at in rows["position"].items())
    raise LampreyError(f"{corpus}: {chunk} has sites at {sites}; give one position, or a row")


def _draw_bases(ax: Axes, chunk: Chunks, spec: ChunkSpec) -> None:
    site, focus = chunk.focus[0].tolist()
    bounds = chunk.map_values.astype(np.int64) - focus
    for index, code in enumerate(chunk.context_values[CONTEXT:-CONTEXT]):
        start, end, is_site = bounds[index], bounds[index + 1], index == site
        ax.axvspan(start, end, facecolor=COLOURS[code], alpha=0.45 if is_site else 0.15)
        ax.axvline(start, color="white", linewidth=0.8, zorder=1)
        ax.text(
            (start + end) / 2,
            1.01,
            LETTERS[spec.molecule][code],
            transform=ax.get_xaxis_transform(),
            horizontalalignment="center",
            verticalalignment="bottom",
            color="black" if is_site else COLOURS[code],
            fontweight="bold" if is_site else "normal",
        )
