"""The settings of the two passes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.flags import flag
from lamprey.settings.base import Settings, Several, Share, UserPath
from lamprey.settings.chunks import Molecule
from lamprey.settings.reads import Accounting, Filter, ReadFiles, ReferencePath
from lamprey.storage import refuse_overwrite

INDEX_SUFFIXES = (".bai", ".csi")
TABLE_SUFFIXES = (".tsv", ".tsv.gz", ".txt", ".txt.gz", ".parquet")


def index_paths(bam: Path) -> list[Path]:
    return [bam.with_name(bam.name + suffix) for suffix in INDEX_SUFFIXES]


class SiteChoice(Settings):
    """Narrows the sites that the models' own motifs give."""

    bed: UserPath | None = Field(None, description="Score only the sites in this BED file.")
    anchors: UserPath | None = Field(
        None, description="Score only each read's sites in this table of read_id and position."
    )
    all_motif_sites: bool = Field(
        False, description="Score every motif match with a model that trained on listed sites."
    )


class Scoring(Settings):
    """All that decides which sites get which probabilities."""

    model: Several[UserPath] = Field(min_length=1, description="ONNX models, run in one pass.")
    files: ReadFiles
    reference: ReferencePath = None
    molecule: Molecule | None = Field(None, description="Default: detected from the files.")
    sites: SiteChoice = SiteChoice()
    filter: Filter = Filter()
    max_failure_fraction: Share = Accounting.model_fields["max_failure_fraction"]  # type: ignore[assignment]

    def selection(self) -> dict[str, str]:
        """What decides which records and sites are scored, but for the files of reads."""
        chosen = {"has_reference": bool(self.reference), **dict(self.sites), **dict(self.filter)}
        return {key: str(value) for key, value in chosen.items()}

    def inputs(self) -> list[Path | None]:
        files, sites = self.files, self.sites
        lists = [self.reference, sites.bed, sites.anchors, self.filter.region_bed]
        return [*self.model, *files.pod5, *files.bam, *files.moves_bam, *lists]


class Calling(Settings):
    """How probabilities become calls."""

    threshold: Share | None = Field(
        None, description="Make no call below this probability. Default: the model's thresholds."
    )
    corpus: Several[UserPath] = Field(
        (), description="The corpus that a model came from, to mark the reads that it trained on."
    )


class Outputs(Settings):
    out_bam: UserPath | None = Field(None, description="Every record, with the calls as tags.")
    out_table: Several[UserPath] = Field(
        (), description="For each model, one row a site: .tsv, .tsv.gz or .parquet."
    )
    out_summary: Several[UserPath] = Field(
        (), description="For each model, the classes' fractions at each position; likewise."
    )
    out_bedmethyl: Several[UserPath] = Field(
        (), description="For each model, its modifications as bedMethyl."
    )
    out_fates: Several[UserPath] = Field((), description="For each model, its fates as JSON.")
    out_read_fates: Several[UserPath] = Field(
        (), description="For each model, a table of each record's fate."
    )
    out_warnings: UserPath | None = Field(None, description="The warnings, one a line.")

    def paths(self) -> list[Path]:
        return [
            path for _, own in self for path in (own if isinstance(own, tuple) else [own]) if path
        ]

    def mapped(self, convert: Callable[[Path], Path]) -> Self:
        changed = {
            key: tuple(map(convert, own)) if isinstance(own, tuple) else own and convert(own)
            for key, own in self
        }
        return self.model_copy(update=changed)

    @property
    def has_tables(self) -> bool:
        return bool(self.out_table or self.out_summary or self.out_bedmethyl)

    def check(self, models: int, inputs: Sequence[Path | None]) -> None:
        if not self.paths():
            raise LampreyError("no output is named; give --out-bam, --out-table or --out-summary")
        indexes = index_paths(self.out_bam) if self.out_bam else []
        refuse_overwrite([*self.paths(), *indexes], inputs)
        for path in (*self.out_table, *self.out_summary):
            if not path.name.endswith(TABLE_SUFFIXES):
                endings = ", ".join(TABLE_SUFFIXES)
                raise LampreyError(f"{path}: not a table's name; end it in one of {endings}")
        if self.out_bam and self.out_bam.suffix.lower() in (".sam", ".cram"):
            raise LampreyError(f"{self.out_bam}: only BAM is written; end the name in .bam")
        for key, paths in self:
            if isinstance(paths, tuple) and len(paths) not in (0, models):
                raise LampreyError(
                    f"{flag(key)} names {len(paths)} files for {models} model{'s' * (models > 1)}; "
                    "give one for each model, in the models' order"
                )
