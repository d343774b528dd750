"""The `quantify` stage: finds each sample's tables, and refuses those that do not compare."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from lamprey.common.arrays import Array
from lamprey.common.extension import native
from lamprey.common.messages import log
from lamprey.common.outputs import refuse_overwrite, scratch_folder, whole_file
from lamprey.errors import LampreyError
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import read_metadata
from lamprey.predict.calls import CALLS_FILE, CallsManifest, SampleCalls
from lamprey.quantify.difference_table import write_differences
from lamprey.quantify.record import PairCounts, Quantified
from lamprey.quantify.summaries import (
    FAMILY,
    CalledSample,
    Study,
    schema_of,
    summary_batches,
    write_fractions,
    write_linkage,
)
from lamprey.samples.checks import (
    lowest_keys,
    require_one_reference,
    require_own_reads,
    require_separate_reads,
)
from lamprey.samples.contrasts import Contrasts, checked_contrasts
from lamprey.samples.names import folder_name, name_of, require_distinct
from lamprey.samples.sheet import Sample, read_sheet, require_called_conditions
from lamprey.settings.base import Several, UserPath, nearest
from lamprey.settings.flags import POSITIONAL, REPEATED, Command

COLUMNS = ("reference", "position", "strand", "coverage", "estimate", "estimate_high")
# Only this many of a summary's first positions are looked at.
MOST_POSITIONS = 20_000
# Fewer reads than these may give the same estimates by chance.
FEWEST_READS = 30
# A site with DEEP reads is expected in any sample that has such a site within NEAR bases. Two
# samples are refused if each lacks at least FEWEST_MISSING expected sites on one reference.
DEEP, NEAR, FEWEST_MISSING = 10, 100, 5
SUFFIXES = (".tsv", ".txt", ".parquet")


class QuantifyCommand(Command):
    """
    lamprey quantify results/predictions/* --samples samples.tsv --model model.onnx \\
        --out-fractions fractions.tsv --out-differences differences.tsv
    """

    predictions: Annotated[Several[UserPath], POSITIONAL] = Field(
        description="Folders named after the samples, with MODEL.summary.tsv or .parquet."
    )
    samples: UserPath = Field(description="The sample sheet, for its order and conditions.")
    model: Several[UserPath] = Field(min_length=1, description="The models that made the calls.")
    calls: Several[UserPath] = Field(
        (), description="The compared samples' calls, as SAMPLE/SHARD, to test for shared reads."
    )
    contrasts: Contrasts = {}
    out_fractions: UserPath | None = Field(None, description="All the summaries in one .tsv.")
    out_differences: Annotated[Several[UserPath], REPEATED] = Field(
        (), description="The contrasts, as .tsv or .parquet. Give it twice for both."
    )
    out_families: UserPath | None = Field(
        None, description="Each folder's MODEL.families.tsv or .parquet, in one .tsv."
    )
    out_family_differences: Annotated[Several[UserPath], REPEATED] = Field(
        (), description="The families' contrasts; likewise."
    )
    out_linkage: UserPath | None = Field(
        None, description="Each folder's linkage.tsv or .parquet, in one .tsv."
    )
    out_counts: UserPath | None = Field(None, description="The tables' rows by status, as JSON.")

    def run(self) -> None:
        contrasted = [*self.out_differences, *self.out_family_differences]
        joined = filter(None, (self.out_fractions, self.out_families, self.out_linkage))
        if not (outputs := [*contrasted, *joined]):
            raise LampreyError("no output is named; give --out-fractions or --out-differences")
        if other := next((path for path in outputs if path.suffix not in SUFFIXES), None):
            raise LampreyError(f"{other}: not a table's name; end it in .tsv or .parquet")
        folders = _folders(self)
        contrasts = checked_contrasts(self.contrasts, folders, self.samples) if contrasted else ()
        if contrasted and not contrasts:
            raise LampreyError(
                f"{self.samples}: differences need two conditions; fill in the column condition"
            )
        require_own_reads(
            (name_of(calls.parent.name), sampled_reads(calls)) for calls in self.calls
        )
        models = tuple(map(read_metadata, self.model))
        require_distinct((model.name for model in models), "model", "--model")
        study = Study(_called(folders, models, "summary"), contrasts, models)
        has_families = self.out_families or self.out_family_differences
        families = Study(
            _called(folders, models, "families") if has_families else (), contrasts, models, FAMILY
        )
        linkage = {s.name: _table(at, "linkage") for s, at in folders.items() if self.out_linkage}
        summaries = [
            path for s in (*study.samples, *families.samples) for path in s.summaries.values()
        ]
        inputs = [self.samples, *self.model, *summaries, *linkage.values()]
        refuse_overwrite([*outputs, self.out_counts], inputs)
        if contrasted:
            require_comparable(study)
        counts = Quantified(
            differences=_differences(study, self.out_differences),
            family_differences=_differences(families, self.out_family_differences),
            fractions=write_fractions(study, out) if (out := self.out_fractions) else (),
            families=write_fractions(families, out) if (out := self.out_families) else (),
            linkage=write_linkage(linkage, out) if (out := self.out_linkage) else (),
        )
        lines = counts.fraction_lines() + counts.difference_lines()
        for line in lines + counts.family_lines() + counts.linkage_lines():
            log.info("%s", line)
        if self.out_counts:
            counts.save(self.out_counts)


def _differences(study: Study, outs: Sequence[Path]) -> list[PairCounts]:
    if not outs:
        return []
    with ExitStack() as stack:
        partials = [stack.enter_context(whole_file(out)) for out in outs]
        return write_differences(study, partials, stack.enter_context(scratch_folder(outs[0])))


def _folders(options: QuantifyCommand) -> dict[Sample, Path]:
    """Returns the called samples, in the sheet's order, with their folders."""
    sheet = read_sheet(options.samples)
    names = [sample.name for sample in sheet]
    folders = {name_of(folder.name): folder for folder in options.predictions}
    folders |= {folder.name: folder for folder in options.predictions if folder.name in names}
    for folder in options.predictions:
        if not any(name in names and found == folder for name, found in folders.items()):
            raise LampreyError(
                f"{folder}: {options.samples} has no sample of that name, or it is given twice; "
                + nearest(folder.name, names)
            )
    compared = [sample for sample in sheet if sample.condition and sample.name in folders]
    with_files = [sample for sample in compared if sample.bam[0].exists()]
    require_separate_reads(with_files, options.samples)
    require_one_reference(with_files, options.samples)
    # The BAMs that predict wrote show the reference too, also where the sheet's are gone.
    tagged = [replace(s, bam=tuple(sorted(folders[s.name].glob("*.bam")))) for s in compared]
    require_one_reference(tagged, options.samples)
    require_called_conditions(sheet, folders, options.samples)
    return {sample: folders[sample.name] for sample in sheet if sample.name in folders}


def _called(
    folders: dict[Sample, Path], models: Sequence[ModelMetadata], kind: str
) -> tuple[CalledSample, ...]:
    return tuple(
        CalledSample(
            sample.name,
            sample.condition,
            {model.name: _table(folder, kind, model.name) for model in models},
            sample.batch,
            sample.background,
        )
        for sample, folder in folders.items()
    )


def _table(folder: Path, kind: str, model: str = "") -> Path:
    stem = f"{folder_name(model)}.{kind}" if model else kind
    paths = [folder / f"{stem}.{ending}" for ending in ("tsv", "parquet")]
    if not (path := next(filter(Path.is_file, paths), None)):
        raise LampreyError(f"{paths[0]}: not found; write it with predict's --out-{kind}")
    return path


def require_comparable(study: Study) -> None:
    for model in study.models:
        paths = [sample.summaries[model.name] for sample in study.samples if sample.condition]
        heads = {path: _head(path, model.classes) for path in paths}
        _require_own_calls(heads)
        _require_same_sites(heads)


def _head(path: Path, classes: tuple[str, ...]) -> pa.Table:
    """Returns the first class's rows at the first positions."""
    head = schema_of(COLUMNS).empty_table()
    for rows in summary_batches(path, classes, COLUMNS):
        firsts = np.arange(0, len(rows), len(classes))
        head = pa.concat_tables([head, rows.select(COLUMNS).take(firsts)])
        if len(head) >= MOST_POSITIONS:
            break
    return head.slice(0, MOST_POSITIONS)


def _require_own_calls(heads: dict[Path, pa.Table]) -> None:
    known: dict[bytes, Path] = {}
    for path, head in heads.items():
        rows = head.filter(pc.field("estimate").is_valid())
        values = np.stack([rows[name].to_numpy() for name in COLUMNS[3:]])
        if values[0].sum() < FEWEST_READS:
            continue
        if (first := known.setdefault(np.sort(values).tobytes(), path)) != path:
            raise LampreyError(
                f"{first} and {path} hold the same calls, so they are not two samples; call each "
                "sample's own reads, or give only one of them"
            )


def _require_same_sites(heads: dict[Path, pa.Table]) -> None:
    names = pa.concat_tables(heads.values())["reference"].unique()
    deepest = max(heads, key=lambda path: (heads[path]["coverage"].to_numpy() >= DEEP).sum())
    ours = _sites(heads[deepest], names)
    for path, head in heads.items():
        theirs = _sites(head, names)
        for number in np.intersect1d(_lacking(ours[1], *theirs), _lacking(theirs[1], *ours))[:1]:
            name = names[number].as_py()
            raise LampreyError(
                f"{deepest} and {path} cover the same stretch of {name} but have their sites at "
                "other positions, so their references or their lists of sites differ; "
                "align all samples to one FASTA, and call them again at the same sites"
            )


def _sites(head: pa.Table, names: pa.Array) -> tuple[Array, Array]:
    """Returns sorted keys of reference, strand and position: all, and those of many reads."""
    numbers = pc.index_in(head["reference"], names).to_numpy().astype(np.int64)
    strands = 2 * numbers + pc.equal(head["strand"], "-").to_numpy()
    keys = strands << 32 | head["position"].fill_null(0).to_numpy()
    return np.sort(keys), np.sort(keys[head["coverage"].to_numpy() >= DEEP])


def _lacking(deep: Array, others: Array, others_deep: Array) -> Array:
    """Returns the references on which the other sample lacks most sites that it should have."""
    starts, ends = np.searchsorted(others_deep, [deep - NEAR, deep + NEAR])
    expected = deep[starts < ends]
    missing = np.bincount(expected >> 33, ~np.isin(expected, others))
    return np.flatnonzero((missing >= FEWEST_MISSING) & (2 * missing > np.bincount(expected >> 33)))


def sampled_reads(folder: Path) -> tuple[int, ...]:
    """Returns the `lowest_keys` of the reads in one folder of calls."""
    lowest: tuple[int, ...] = ()
    for sites in SampleCalls((folder,), (CallsManifest.load(folder / CALLS_FILE),)).sites(0):
        names = sites["name"][np.unique(sites["key"], return_index=True)[1]].astype(str)
        lowest = lowest_keys(lowest, native.read_keys(names.tolist()).tolist())
    return lowest
