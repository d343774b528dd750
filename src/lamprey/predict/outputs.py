"""Names predict's outputs, and writes those that are tables."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, Field, model_validator

from lamprey.common.columns import coded_text, numbers, packed_text, repeated_text, texts
from lamprey.common.messages import counted, log, warn
from lamprey.common.outputs import refuse_overwrite
from lamprey.common.table_files import Columns, bed_file, summary_files, table_file
from lamprey.errors import LampreyError
from lamprey.predict.background.evidence import EvidenceWriter
from lamprey.predict.caller import Caller
from lamprey.predict.calls import Block, ModelCard, SampleCalls
from lamprey.predict.fractions.estimators import FractionEstimator
from lamprey.predict.fractions.summary import (
    FamilySums,
    Pileup,
    Positions,
    bedmethyl_columns,
    summary_columns,
)
from lamprey.predict.linkage import Linkage
from lamprey.predict.records import ChargingTable, RecordCursor
from lamprey.samples.families import families_of
from lamprey.settings.base import Settings, Several, UserPath
from lamprey.settings.classes import NO_CALL_NAME
from lamprey.settings.flags import flag

INDEX_SUFFIXES = (".bai", ".csi")
TABLE_SUFFIXES = (".tsv", ".tsv.gz", ".txt", ".txt.gz", ".parquet")


def index_paths(bam: Path) -> list[Path]:
    return [bam.with_name(bam.name + suffix) for suffix in INDEX_SUFFIXES]


def _tag_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]", name):
        raise ValueError(
            "a tag's name has two characters; separate several with spaces, as in BC XA"
        )
    return name


class Outputs(Settings):
    out_bam: UserPath | None = Field(None, description="Every record, with the calls as tags.")
    out_table: Several[UserPath] = Field(
        (), description="For each model, one row a site: .tsv, .tsv.gz or .parquet."
    )
    out_summary: Several[UserPath] = Field(
        (), description="For each model, the classes' fractions at each position; likewise."
    )
    out_typed_summary: Several[UserPath] = Field(
        (), description="For the workflow: each summary again, as .parquet for later stages."
    )
    out_evidence: Several[UserPath] = Field(
        (), description="For each model, the sample against its --background, for `lamprey sites`."
    )
    out_families: Several[UserPath] = Field(
        (), description="For each model, the classes' fractions in each family; likewise."
    )
    family_table: UserPath | None = Field(
        None, description="A table of reference and family. Default: tRNAs by their anticodon."
    )
    out_linkage: UserPath | None = Field(
        None, description="The share of molecules that have both of two sites' classes."
    )
    linkage: Several[str] = Field(
        (), description="For --out-linkage: two models' names, or one for its own sites."
    )
    out_bedmethyl: Several[UserPath] = Field(
        (), description="For each model, its modifications as bedMethyl."
    )
    out_fates: Several[UserPath] = Field((), description="For each model, its fates as JSON.")
    out_read_fates: Several[UserPath] = Field(
        (), description="For each model, a table of each record's fate."
    )
    out_warnings: UserPath | None = Field(None, description="The warnings, one a line.")
    out_charging: UserPath | None = Field(
        None, description="The table that aa-tRNA-seq-pipeline reads: one row a read."
    )
    copy_tags: Several[Annotated[str, AfterValidator(_tag_name)]] = Field(
        (), description="BAM tags to add as last columns of --out-table and --out-charging."
    )

    @model_validator(mode="after")
    def _has_what_goes_together(self) -> Self:
        if bool(self.linkage) != bool(self.out_linkage):
            raise ValueError("--linkage names the models for --out-linkage; give both")
        if self.family_table and not self.out_families:
            raise ValueError("--family-table is for --out-families; give that too")
        return self

    def _files(self) -> dict[str, Path | tuple[Path, ...] | None]:
        return {key: named for key, named in self if key.startswith("out_")}

    def paths(self) -> list[Path]:
        return [
            path
            for named in self._files().values()
            for path in (named if isinstance(named, tuple) else [named])
            if path
        ]

    def mapped(self, convert: Callable[[Path], Path]) -> Self:
        changed = {
            key: tuple(map(convert, named))
            if isinstance(named, tuple)
            else named and convert(named)
            for key, named in self._files().items()
        }
        return self.model_copy(update=changed)

    @property
    def needs_records(self) -> bool:
        """Whether a table needs fields of the BAM's records."""
        return bool(self.out_charging or self.copy_tags)

    def check(self, models: int, inputs: Sequence[Path | None]) -> None:
        if not self.paths():
            raise LampreyError("no output is named; give --out-bam, --out-table or --out-summary")
        indexes = index_paths(self.out_bam) if self.out_bam else []
        refuse_overwrite([*self.paths(), *indexes], [*inputs, self.family_table])
        if self.copy_tags and not (self.out_table or self.out_charging):
            raise LampreyError("--copy-tags adds columns to a table; give --out-table")
        if self.out_charging and "cl" in self.copy_tags:
            raise LampreyError(
                "the charging table has a column cl already; leave it out of the tags"
            )
        tables = *self.out_table, *self.out_summary, *self.out_families
        for path in filter(None, (*tables, self.out_linkage, self.out_charging)):
            if not path.name.endswith(TABLE_SUFFIXES):
                endings = ", ".join(TABLE_SUFFIXES)
                raise LampreyError(f"{path}: not a table's name; end it in one of {endings}")
        if self.out_bam and self.out_bam.suffix.lower() in (".sam", ".cram"):
            raise LampreyError(f"{self.out_bam}: only BAM is written; end the name in .bam")
        for key, paths in self._files().items():
            if isinstance(paths, tuple) and len(paths) not in (0, models):
                raise LampreyError(
                    f"{flag(key)} names {len(paths)} files for {counted(models, 'model')}; "
                    "give one for each model, in the models' order"
                )


def site_columns(block: Block, model: ModelCard, references: pa.Array) -> Columns:
    """Returns the table's columns. The last of `references` is empty, for unaligned sites."""
    sites, calls = block.sites, [*model.classes, NO_CALL_NAME]
    letters = np.ascontiguousarray(sites["name"]).view(np.uint8)
    columns = {
        "read_id": packed_text(letters[letters != 0], np.strings.str_len(sites["name"])),
        "reference": coded_text(sites["reference"] % len(references), references),
        "position": numbers(sites["position"].astype(np.int64)),
        "strand": coded_text(sites["reverse"], ["+", "-"]),
        "call": coded_text(block.calls % len(calls), calls),
    }
    for name, probabilities in zip(model.classes, sites["probabilities"].T, strict=True):
        columns[f"p_{name}"] = numbers(probabilities)
    if block.trained_on is not None:
        columns["trained_on"] = numbers(block.trained_on)
    return columns


class Tables(ExitStack):
    def __init__(
        self,
        outputs: Outputs,
        sample: SampleCalls,
        callers: Sequence[Caller],
        estimators: Sequence[FractionEstimator],
        records: RecordCursor | None,
        scratch: Path,
    ) -> None:
        super().__init__()
        self._outputs, self._callers, self._records = outputs, callers, records
        self._references = texts([*sample.first.references, ""])
        self._site_tables = [self.enter_context(table_file(path)) for path in outputs.out_table]
        has_bed = bool(outputs.out_bedmethyl)
        has_sums = outputs.out_families or outputs.linkage or outputs.out_evidence or has_bed
        self._pileups = [
            Pileup(scratch / f"positions{number}", estimator, len(estimators), has_bed)
            for number, estimator in enumerate(estimators)
            if outputs.out_summary or outputs.out_typed_summary or has_sums
        ]
        names = sample.first.references if outputs.out_families else ()
        self._families = families_of(names, outputs.family_table)
        self._linkage = Linkage(estimators, outputs.linkage, scratch) if outputs.linkage else None
        self._charging: ChargingTable | None = None
        if records and outputs.out_charging:
            append = self.enter_context(table_file(outputs.out_charging))
            self._charging = ChargingTable(append, sample, records.tags)

    def add(self, end: int, blocks: Sequence[Block]) -> None:
        """Takes each model's sites on the records before `end`."""
        copied = self._read_records(end, blocks)
        rows = zip(self._site_tables, blocks, self._callers, copied, strict=False)
        for append, block, caller, tags in rows:
            columns = site_columns(block, caller.model, self._references)
            if caller.model.across_chemistries:
                columns = _with_chemistry(columns, caller.model)
            append({**columns, **tags})
        if self._pileups:
            held_out = list(map(Caller.out_of_fold, self._callers, blocks))
            for pileup in self._pileups:
                pileup.add(held_out)
            if self._linkage:
                self._linkage.add(held_out)

    def finish(self) -> None:
        """Writes the summaries and bedMethyl."""
        caveats = (text for pileup in self._pileups for text in pileup.estimator.warnings())
        warn("trained_on_uneven_loss", *dict.fromkeys(caveats))
        for number, pileup in enumerate(self._pileups):
            self._write_positions(number, pileup)
            pileup.explain_withheld()
        if self._linkage and self._outputs.out_linkage:
            self._linkage.write(self._outputs.out_linkage, self._references)
        if self._records:
            self._records.warn_of_tags()

    def _read_records(self, end: int, blocks: Sequence[Block]) -> list[Columns]:
        """Writes any rows of the charging table, and returns each model's copied tags."""
        if not self._records:
            return [{}] * len(blocks)
        records = self._records.before(end, blocks)
        if self._charging:
            self._charging.add(records, blocks)
        else:
            deque(records, maxlen=0)
        return list(map(self._records.tag_columns, blocks))

    def _write_positions(self, number: int, pileup: Pileup) -> None:
        model, outputs = pileup.estimator.model, self._outputs
        with ExitStack() as files:
            writers = list(self._position_writers(number, pileup, files))
            if outputs.out_families:
                writers.append((families := FamilySums(self._families, pileup)).add)
            for positions in pileup.blocks():
                for write in writers:
                    write(positions)
            if outputs.out_families:
                append = files.enter_context(summary_files(outputs.out_families[number]))
                append(_with_chemistry(families.columns(), model))

    def _position_writers(
        self, number: int, pileup: Pileup, files: ExitStack
    ) -> Iterator[Callable[[Positions], None]]:
        """Opens one model's outputs that take its positions, block by block."""
        model, outputs, references = pileup.estimator.model, self._outputs, self._references
        if paths := [of[number] for of in (outputs.out_summary, outputs.out_typed_summary) if of]:
            append = files.enter_context(summary_files(*paths))
            yield lambda at: append(_with_chemistry(summary_columns(at, pileup, references), model))
        if outputs.out_evidence:
            evidence = EvidenceWriter(outputs.out_evidence[number], pileup.estimator, references)
            yield files.enter_context(evidence).add
        if self._linkage:
            yield partial(self._linkage.add_positions, number)
        if outputs.out_bedmethyl:
            to_bed = files.enter_context(bed_file(outputs.out_bedmethyl[number]))
            if model.across_chemistries:
                to_bed({"comment": texts([f"# The model was {model.across_chemistries}."])})
            if model.tagging.mod_codes:
                yield lambda positions: to_bed(bedmethyl_columns(positions, model, references))
            else:
                log.info("%s has no modification codes, so its bedMethyl is empty", model.name)


def _with_chemistry(columns: Columns, model: ModelCard) -> Columns:
    """Adds a last column that says whether the calls were made across chemistries."""
    rows = len(next(iter(columns.values())))
    return {**columns, "across_chemistries": repeated_text(model.across_chemistries, rows)}
