"""The options that decide a sample's chunks and labels, and the start of the work on it.

It imports neither numpy nor pyarrow, so that the extractor can read the BAM while those load.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from lamprey.common.messages import log
from lamprey.corpus.fates import READ_FATES_FILE
from lamprey.corpus.manifest import Adapters, Chemistry
from lamprey.reads.adapter import with_adapter
from lamprey.reads.chemistry import molecule_evidence
from lamprey.reads.files import OpenReads, input_files
from lamprey.reads.request import ChunkRecipe, ReadSelection, Request
from lamprey.samples.per_read import read_labels
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.chunks import ChunkSettings, LevelTable, Molecule
from lamprey.settings.reads import Accounting, Filter, ReadFiles, ReferencePath, Sites

# The most that are read to tell the molecule from the signal.
RECORDS, READS = 20_000, 300


def chemistry_of(
    reads: OpenReads, stated: Molecule | None, assumed: Molecule | None = None
) -> Chemistry:
    """Takes the molecule from the user, else the files, else the signal, else `assumed`."""
    if not stated and reads.runs and not molecule_evidence(reads.runs, reads.basecall_models):
        stated = _by_direction(reads) or assumed
    return reads.chemistry(stated)


def _by_direction(reads: OpenReads) -> Molecule | None:
    """RNA passes the pore 3' first, so its signal follows the bases only when it is reversed."""
    # These need numpy, which most runs load later.
    from lamprey.reads.extraction import Extraction
    from lamprey.reads.pairing import WEAK_FIT, Profiles

    def fit(molecule: Molecule) -> float:
        recipe = ChunkRecipe(ChunkSettings(anchor="basecall").resolve(molecule, None), sites=None)
        scope = ReadSelection(Filter(), None, max_records=RECORDS, max_reads=READS)
        return Profiles.of(Extraction(Request(reads, [recipe], scope)).excerpts()).sequence_fit()

    as_dna, as_rna = fit("dna"), fit("rna")
    if max(as_dna, as_rna) < max(WEAK_FIT, 2 * min(as_dna, as_rna)):
        return None
    log.info("the signal fits the bases at r = %.2f as DNA, and %.2f as RNA", as_dna, as_rna)
    return "dna" if as_dna > as_rna else "rna"


class PrepareOptions(Settings):
    """The options that `prepare`, `check` and `lamprey.extract` share."""

    files: ReadFiles
    reference: ReferencePath = None
    sites: Sites
    levels: UserPath | None = Field(
        None, description="A k-mer level table, or the output of `lamprey levels`."
    )
    chunks: ChunkSettings = ChunkSettings()
    filter: Filter = Filter()
    accounting: Accounting = Accounting()
    threads: Threads = 0

    @property
    def inputs(self) -> list[Path | None]:
        files, sites = self.files, self.sites
        tables = [self.levels, sites.bed, sites.anchors, self.filter.region_bed]
        return [*input_files(files), self.reference, *tables]

    def open(
        self, scratch: Path, fate_listing: Path | None = None
    ) -> tuple[OpenReads, ChunkRecipe]:
        self.chunks.check_inputs(self.levels is not None)
        reads = OpenReads(self.files, scratch, self.threads, self.reference)
        table, is_untried = _load_levels(self.levels) if self.levels else (None, False)
        spec = self.chunks.resolve(chemistry_of(reads, self.chunks.molecule).molecule, table)
        needs_qualities = "base_quality" in spec.channels
        return reads, ChunkRecipe(spec, self.sites, {}, fate_listing, is_untried, needs_qualities)


class Labelling(Settings):
    label: str = Field("", description="The label of every read.")
    read_labels: UserPath | None = Field(
        None, description="Table of read_id and label, in its place; other reads are filtered."
    )
    sample: str = Field("", description="The sample's name. Default: the output folder's.")
    run: str = Field("", description="The sequencing run's name. Default: the POD5's own id.")

    @model_validator(mode="after")
    def _has_one_kind_of_label(self) -> Self:
        if self.label and self.read_labels:
            raise ValueError("give a label or read_labels, not both")
        return self


@dataclass(frozen=True)
class StartedSample:
    options: PrepareOptions
    labelling: Labelling
    # By read id; empty when all reads have one label.
    labels: dict[str, str]
    request: Request
    adapters: Adapters = field(default_factory=dict)


def start_sample(options: PrepareOptions, labelling: Labelling, folder: Path) -> StartedSample:
    """Opens a sample and starts the extractor. Temporary files go in `folder`."""
    listing = folder / READ_FATES_FILE if options.accounting.read_fates else None
    reads, recipe = options.open(folder, listing)
    sites, adapters = with_adapter(options.sites, recipe.spec, reads, options.reference)
    options, recipe = options.model_copy(update={"sites": sites}), replace(recipe, sites=sites)
    labels = read_labels(labelling.read_labels)
    scope = ReadSelection(options.filter, options.reference, labels)
    return StartedSample(options, labelling, labels, Request(reads, [recipe], scope), adapters)


def _load_levels(path: Path) -> tuple[LevelTable, bool]:
    """Returns the table, and whether it is yet to be tried on reads. Only this step needs numpy."""
    from lamprey.reads.level_tables import is_levels_file, load_table

    return load_table(path), not is_levels_file(path)
