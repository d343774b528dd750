"""Keeps a run from destroying files, or from leaving old results behind as if current."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lamprey.common.messages import listing
from lamprey.common.outputs import entries, is_same, set_aside
from lamprey.errors import LampreyError
from lamprey.pipeline.inventory import INDEXES, Inventory
from lamprey.pipeline.layout import Layout, fixed_part
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.record import earlier_run
from lamprey.pipeline.rules import Job
from lamprey.pipeline.sources import comparison_files, input_files, simulated_files
from lamprey.samples.names import folder_name
from lamprey.samples.paths import bam_files, pod5_files

MOST_NAMED = 5
UNWANTED = "the results that the sheet and config no longer ask for"
FOREIGN = "the files in a job's way that are yours, were edited, or are from an earlier release"
# These are copied, as the run may not get as far as the new ones.
MODELS = "the finished models that are to be made again"


class Superseded:
    """Collects what belongs in the folder `superseded`. A real run also puts it there."""

    def __init__(self, plan: Plan, inventory: Inventory) -> None:
        self._plan, self.inventory, self._out = plan, inventory, Layout(plan.config.outdir)
        # Each path with its kind.
        self._found: dict[Path, str] = {}
        self._pending: list[Path] = []
        self._folder: Path | None = None

    def add_unwanted(self, jobs: Iterable[Job]) -> None:
        """`jobs` are all of the plan's, whichever of them this run is for."""
        self._add(UNWANTED, _unwanted(self._plan, self.inventory, jobs))
        self._add(FOREIGN, _foreign_records(self._out, self.inventory))

    def add_files_of(self, job: Job) -> None:
        """Adds what a job would destroy."""
        for path in map(Path, job.written):
            self._add(FOREIGN, _in_the_way(self.inventory, path))
        # A foreign file of a model is moved when its own job comes.
        files = _replaced_model(self._out, job)
        self._add(MODELS, (path for path in files if path not in _in_the_way(self.inventory, path)))

    def _add(self, kind: str, paths: Iterable[Path]) -> None:
        new = {path: kind for path in paths if path not in self._found}
        self._found |= new
        self._pending += new

    def set_aside(self) -> None:
        unwanted, foreign, models = (
            [path for path in self._pending if self._found[path] == kind]
            for kind in (UNWANTED, FOREIGN, MODELS)
        )
        indexes = (Path(f"{path}{ending}") for path in unwanted for ending in INDEXES)
        moved = [*unwanted, *filter(Path.exists, indexes), *foreign]
        self._folder, self._pending = set_aside(self._out.root, moved, models), []
        self.inventory.forget(unwanted)
        for path in unwanted:
            # It stops at the first folder that holds anything, as the results folder now does.
            with suppress(OSError):
                os.removedirs(path.parent)

    def describe(self) -> Iterator[str]:
        move, copy = ("Moved", "Copied") if self._folder else ("Would move", "Would copy")
        for kind, verb in (UNWANTED, move), (FOREIGN, move), (MODELS, copy):
            if paths := sorted(path for path, its in self._found.items() if its == kind):
                folder = self._folder or self._out.superseded
                yield f"{verb} to {folder} {kind} ({self._names(paths)})."

    def _names(self, paths: Sequence[Path]) -> str:
        """Names the first few: calls and models before the others."""
        first = fixed_part(self._out.predictions), fixed_part(self._out.model)
        ordered = sorted(paths, key=lambda path: [not path.is_relative_to(top) for top in first])
        return listing((os.path.relpath(path, self._out.root) for path in ordered), MOST_NAMED)


def _in_the_way(inventory: Inventory, path: Path) -> list[Path]:
    """Returns an output's foreign files, or its whole folder if that holds no others."""
    files = inventory.foreign_files(path)
    return [path] if files and path.is_dir() and files == entries(path) else files


def _foreign_records(out: Layout, inventory: Inventory) -> Iterator[Path]:
    if inventory.is_new and os.path.lexists(out.inventory):
        yield out.inventory
    copies = sorted(out.earlier_records.glob("*.json"), reverse=True)
    if os.path.lexists(out.record) and not any(is_same(out.record, copy) for copy in copies):
        yield out.record


def _replaced_model(out: Layout, job: Job) -> Iterator[Path]:
    """Yields the files of a model of which the job rewrites any, unless it is kept already."""
    groups = [[p.model, p.metadata, p.verdict, p.metrics] for p in (out, out.dorado)]
    for patterns in (*groups, [out.dorado_folder]) if job.wildcards else ():
        paths = [Path(pattern.format(comparison=job.wildcards[0])) for pattern in patterns]
        if paths[0].exists() and not set(paths).isdisjoint(map(Path, job.outputs)):
            copies = (f / paths[0].relative_to(out.root) for f in out.superseded.glob("*"))
            if not any(is_same(paths[0], copy) for copy in copies):
                yield from filter(Path.exists, paths)


def _unwanted(plan: Plan, inventory: Inventory, jobs: Iterable[Job]) -> list[Path]:
    """Returns what earlier jobs wrote, and no job of this plan does."""
    out = Layout(plan.config.outdir)
    written = list(_by_name(out)) if inventory.is_new else inventory.paths()
    current = {Path(path) for job in jobs for path in job.written}
    old = {path for path in written if current.isdisjoint([path, *path.parents]) and path.exists()}
    if not old:
        return []
    if any(path.resolve().is_relative_to(out.root.resolve()) for path in plan.config.model):
        # The user calls with a model of this folder. What it was made from stays beside it.
        calls = [fixed_part(out.predictions), fixed_part(out.calls)]
        old = {path for path in old if any(map(path.is_relative_to, calls))}
    inputs = {path.resolve() for path in input_files(plan)}
    inputs |= {folder for path in inputs for folder in path.parents}
    if fixed_part(out.scan).resolve() in inputs:
        # The run trains on a scan's peaks. The scan stays whole, and need not be made again.
        scan = [fixed_part(out.scan), fixed_part(out.sums)]
        old = {path for path in old if not any(map(path.is_relative_to, scan))}
    return sorted(path for path in old if path.resolve() not in inputs)


def _by_name(out: Layout) -> Iterator[Path]:
    """Finds the files of release 0.1.0, which kept no list of them, by their names."""
    if not earlier_run(out.root):
        return
    patterns = [out.check, out.levels, out.shards, out.filtered, out.calls, out.called_bam]
    patterns += [out.call_warnings, out.call_table, out.summary, out.call_fates, out.bedmethyl]
    patterns += [out.read_fates, out.model, out.metadata]
    for place in (out, out.control):
        patterns += [place.prepared, place.corpus, place.arm, place.selection, place.calibration]
        patterns += [place.metrics, place.scores]
    for job in ("{rule}", "{rule}/{sample}", "{rule}/{sample}/{shard}"):
        patterns += [out.log(job), out.benchmark(job)]
    for pattern in patterns:
        yield from map(Path, glob.glob(re.sub(r"\{\w+\}", "*", glob.escape(pattern))))  # noqa: PTH207


def refuse_inputs_at_outputs(plan: Plan, configs: Sequence[Path], jobs: Iterable[Job]) -> None:
    out = Layout(plan.config.outdir)
    written = {str(out.record), str(out.inventory), *(p for job in jobs for p in job.written)}
    inputs = {*configs, *comparison_files(plan), *input_files(plan)}
    for path in sorted(inputs - {*simulated_files(plan), *chained_results(plan)}):
        for place in written.intersection(map(str, _places_in(out.root, path))):
            raise LampreyError(
                f"{path}: the run reads it, but also writes {place}; copy it to another place "
                "and name the copy, or choose another outdir"
            )


def chained_results(plan: Plan) -> set[Path]:
    """Returns the results that a config may name: the corpus, and an arm that starts another."""
    starts = ((folder_name(name), arm.network.start_from) for name, arm in plan.arms.items())
    named = {*plan.config.predict.corpus, *(s for name, s in starts if s and s.name != name)}
    return named and named.intersection(Inventory(Layout(plan.config.outdir)).paths())


def _places_in(root: Path, path: Path) -> Iterator[Path]:
    """Yields an input, its folders and its reads, as the rules would spell those under `root`."""
    top = root.resolve()
    for real in {path.resolve(), path.parent.resolve() / path.name}:
        if real.is_relative_to(top):
            reads = [*pod5_files([real]), *bam_files([real])] if real.is_dir() else []
            places = (*reads, real, *real.parents)
            yield from (root / place.relative_to(top) for place in places if top in place.parents)
