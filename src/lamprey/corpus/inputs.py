"""Opens what is given to merge: lamprey's corpus folders and leech's files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lamprey.corpus.compatibility import require_compatible
from lamprey.corpus.leech import LeechFile, leech_files
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import SCHEMA, ChunkTable
from lamprey.corpus.writer import ChunkWriter, TableWriter
from lamprey.errors import LampreyError


@dataclass(frozen=True)
class MergeInput:
    """A corpus whose tensors are not mapped, so that it holds no file open."""

    name: str
    folder: Path
    table: ChunkTable
    manifest: Manifest


def open_corpus(path: Path) -> TensorCorpus:
    """Opens a corpus folder, or one file of leech's."""
    files = leech_files(path)
    if len(files) > 1:
        raise LampreyError(f"{path}: holds several of leech's files; name one, such as {files[0]}")
    return TensorCorpus.from_npz(files[0]) if files else TensorCorpus.open(path)


def open_inputs(paths: Sequence[Path], scratch: Path) -> list[MergeInput]:
    """Refuses corpora that do not belong together. leech's are first converted, in `scratch`."""
    inputs: list[MergeInput] = []
    first = None
    for folder, corpus in _corpora(paths, scratch):
        require_compatible(corpus if first is None else first, corpus)
        # An empty corpus is false: the first one with chunks sets the standard.
        first = first or corpus
        # A spec holds its level table, so all inputs share one.
        spec = inputs[0].manifest.spec if inputs else corpus.spec
        manifest = corpus.manifest.model_copy(update={"spec": spec})
        inputs.append(MergeInput(str(corpus), folder, corpus.table, manifest))
    return inputs


def _corpora(paths: Sequence[Path], scratch: Path) -> Iterator[tuple[Path, TensorCorpus]]:
    for number, path in enumerate(paths):
        if not (files := leech_files(path)):
            yield path, TensorCorpus.open(path)
        for file in files:
            folder = scratch / f"{number}.{file.stem}"
            _convert(file, folder)
            yield folder, replace(TensorCorpus.open(folder), path=file)


def _convert(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with (
        LeechFile(path) as file,
        ChunkWriter(folder, file.manifest.spec) as tensors,
        TableWriter(folder, SCHEMA) as table,
    ):
        for chunks, rows in file.batches():
            tensors.append(chunks)
            table.append(rows)
    file.manifest.save(folder / MANIFEST_FILE)
