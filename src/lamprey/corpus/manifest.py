"""What a corpus records about itself."""

from typing import ClassVar, Literal

from pydantic import JsonValue

from lamprey.reads.chemistry import Chemistry
from lamprey.settings.base import Settings
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.split import SplitSettings
from lamprey.storage import Document

MANIFEST_FILE = "corpus.json"

# The FASTA's runs of ambiguous bases, as start and end, by reference.
Ambiguities = dict[str, tuple[tuple[int, int], ...]]


class Origin(Settings):
    """Where chunks came from. An import knows none of it."""

    chemistry: Chemistry | None = None
    basecallers: tuple[str, ...] = ()
    reference_from: tuple[Literal["fasta", "md"], ...] = ()
    # None when there are too many to list.
    ambiguities: Ambiguities | None = {}


class Source(Settings):
    """One prepared sample, or one shard of it."""

    sample: str
    label: str
    records: int
    chunks: int
    fates: dict[str, int]
    max_failure_fraction: float = 1.0


class Manifest(Document):
    FORMAT: ClassVar[str] = "lamprey corpus"

    spec: ChunkSpec
    motifs: tuple[tuple[str, int], ...] = ()
    # Whether any sample's sites came from a BED file or per-read anchors.
    listed_sites: bool = False
    # Of an import: the settings that shaped its chunks and have no place in `spec`.
    leech_settings: dict[str, JsonValue] = {}
    origin: Origin = Origin()
    sources: tuple[Source, ...] = ()
    warnings: tuple[str, ...] = ()
    split: SplitSettings | None = None
    seed: int | None = None
    repeated_reads: int = 0
