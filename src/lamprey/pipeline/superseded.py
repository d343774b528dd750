"""Moves aside the results that the sheet and the config no longer ask for. It deletes none."""

import glob
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from lamprey.common.words import listing
from lamprey.pipeline.layout import Layout, fixed_part
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.recipes import Ledger
from lamprey.pipeline.sources import input_files

# A BAM's index, which no rule declares, goes where the BAM goes.
COMPANIONS = (".bai", ".csi")
MOST_NAMED = 5


def superseded_files(plan: Plan, wanted: Iterable[str]) -> list[Path]:
    """Returns what earlier jobs wrote, and no job of this plan does.

    `wanted` are the files of all the plan's jobs, whichever of them this run is for.
    """
    out = Layout(plan.config.outdir)
    written = Ledger.open(out).paths() if out.recipes.exists() else list(_by_name(out))
    current = {Path(out.checks_passed), *map(Path, wanted)}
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
    if not out.record.exists():
        return
    patterns = [out.check, out.levels, out.shards, out.filtered, out.calls, out.called_bam]
    patterns += [out.call_warnings, out.call_table, out.summary, out.call_fates, out.bedmethyl]
    patterns += [out.read_fates, out.model, out.contract]
    for place in (out, out.control):
        patterns += [place.prepared, place.corpus, place.arm, place.selection, place.calibration]
        patterns += [place.metrics, place.scores]
    for job in ("{rule}", "{rule}/{sample}", "{rule}/{sample}/{shard}"):
        patterns += [out.log(job), out.benchmark(job)]
    for pattern in patterns:
        yield from map(Path, glob.glob(re.sub(r"\{\w+\}", "*", glob.escape(pattern))))  # noqa: PTH207


def move_aside(out: Layout, paths: Sequence[Path]) -> Path:
    """Moves files to a new folder under `superseded`, with their paths, and returns that folder."""
    folder = out.superseded / datetime.now().strftime("%Y-%m-%dT%H%M%S")
    for path in paths:
        new = folder / path.relative_to(out.root)
        new.parent.mkdir(parents=True, exist_ok=True)
        for ending in ("", *COMPANIONS):
            if Path(f"{path}{ending}").exists():
                shutil.move(f"{path}{ending}", f"{new}{ending}")
        _remove_if_empty(path.parent, out.root)
    return folder


def _remove_if_empty(folder: Path, root: Path) -> None:
    while folder != root and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent


def describe(out: Layout, paths: Sequence[Path]) -> str:
    """Names the first few of some superseded files: calls and models before the others."""
    first = fixed_part(out.predictions), fixed_part(out.model)
    ordered = sorted(paths, key=lambda path: [not path.is_relative_to(top) for top in first])
    names = [str(path.relative_to(out.root)) for path in ordered]
    return f"results that the sheet and config no longer ask for ({listing(names, MOST_NAMED)})"
