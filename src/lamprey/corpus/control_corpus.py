"""Stores the chunks of chosen control sites as a corpus, split as the real one is."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.columns import numbers
from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.corpus.merge import merge
from lamprey.corpus.split import Splitting
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import SCHEMA, ChunkTable
from lamprey.corpus.writer import ChunkWriter, TableWriter
from lamprey.errors import LampreyError
from lamprey.settings.split import Pins

SITES_FILE = "sites.bed"
# A label with fewer could not be split, and would cost the other labels their control.
FEWEST_READS = 5


def store_controls(
    cut: TensorCorpus, splitting: Splitting, scratch: Path, folder: Path
) -> TensorCorpus:
    """Writes the corpus. An error says why these chunks cannot serve as controls."""
    is_kept = _of_deep_labels(cut.table)
    rows = cut.table.to_arrow().filter(numbers(is_kept))
    with ChunkWriter(scratch, cut.spec) as tensors, TableWriter(scratch, SCHEMA) as table:
        tensors.append(cut.chunks.take(np.flatnonzero(is_kept)))
        table.append(rows)
    cut.manifest.save(scratch / MANIFEST_FILE)
    samples = ChunkTable(rows).codes("sample")[1]
    pins = {key: [name for name in names if name in samples] for key, names in splitting.pins}
    try:
        merge([scratch], replace(splitting, pins=Pins.model_validate(pins)), folder)
    except LampreyError as error:
        raise LampreyError(f"their reads could not be split ({error})") from None
    return TensorCorpus.open(folder)


def write_sites(table: ChunkTable, path: Path) -> int:
    """Writes the chunks' positions as BED, and returns how many there are."""
    columns = table.to_arrow().select(["reference", "position", "strand"]).to_pydict()
    places = sorted(set(zip(*columns.values(), strict=True)))
    lines = (f"{name}\t{at}\t{at + 1}\tcontrol\t0\t{strand}\n" for name, at, strand in places)
    path.write_text("".join(lines), encoding="utf-8")
    return len(places)


def _of_deep_labels(table: ChunkTable) -> Array:
    labels = table.codes("label")[0]
    first = np.unique(table.numbers("parent_key"), return_index=True)[1]
    is_deep = np.bincount(labels[first], minlength=labels.max() + 1) >= FEWEST_READS
    if is_deep.sum() < 2:
        raise LampreyError("too few reads reach one")
    return is_deep[labels]
