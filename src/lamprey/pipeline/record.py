"""Each run's record, `run.json`, which also guards against redoing its results by mistake.

The report opens only what that record names.
"""

import json
import os
import platform
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.pipeline.config import Config
from lamprey.pipeline.jobs import JobFlags
from lamprey.pipeline.layout import Layout, filled, fixed_part
from lamprey.pipeline.load import read_yaml
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.sources import comparison_files, input_files
from lamprey.samples.sheet import in_sheet_order
from lamprey.settings.base import Settings, added
from lamprey.settings.classes import Classes, Nesting
from lamprey.settings.document import Document
from lamprey.version import VERSION

Stored = TypeVar("Stored", bound=Document)

LIBRARIES = ("snakemake", "numpy", "pod5", "torch", "scikit-learn", "onnx", "onnxruntime")

# Keys of the config that change no result.
HARMLESS = {"samples", "threads", "cluster"}
WITHOUT_STATUS = ("0.1.0", "0.2.0")


def load_own(kind: type[Stored], path: Path, remedy: str) -> Stored | None:
    """Reads a record of the results folder. Returns None if it is absent, or the user's file."""
    if not path.is_file():
        return None
    text, start = path.read_bytes(), f'{{"format":"{kind.FORMAT}"'.replace(" ", "").encode()
    # A crash may leave less than the start, or zeros.
    if not start.startswith(b"".join(text[:100].strip(b"\0").split())[: len(start)]):
        return None
    try:
        json.loads(text)
    except ValueError:
        raise LampreyError(f"{path}: cut off or damaged; {remedy}") from None
    return kind.from_json(text, path)


class SampleEntry(Settings):
    """Every sample has a check. A predicted one has the calls of each of the run's `models`."""

    name: str
    # Empty for a sample that is only predicted on, or that has a label for each read.
    label: str
    in_corpus: bool
    predicted: bool
    condition: str = added("")
    batch: str = added("")
    background: str = added("")


class InputFile(Settings):
    path: str
    # None for a file that the run itself makes.
    bytes: int | None
    modified: str | None


class RunRecord(Document):
    FORMAT: ClassVar[str] = "lamprey run"

    started: str
    command: str
    # The working directory.
    directory: str = ""
    # Only 0.1.0 and 0.2.0 filled it.
    directory_mark: str = ""
    # Every setting, with the preset and the defaults filled in.
    config: dict[str, Any]
    seed: int
    versions: dict[str, str]
    inputs: tuple[InputFile, ...]
    samples: tuple[SampleEntry, ...]
    # Empty in a run that only predicts; it then has no level table and no corpus.
    comparisons: dict[str, Classes]
    arms: dict[str, dict[str, Any]] = Field({})
    has_levels: bool = False
    # In words. Where given, every comparison also has a model at these sites.
    control_sites: str | None = None
    chooses_control_sites: bool = added(False)
    # The models that predict: each one's name, and its file relative to the results folder.
    models: dict[str, str] = Field({})
    # Whether each of those models is scored on the labelled samples.
    validates: bool = added(False)
    # Under `sites: scan`, the comparisons that were scanned.
    scans: tuple[str, ...] = added(())
    # The baseline first.
    conditions: tuple[str, ...] = added(())
    nestings: tuple[Nesting, ...] = added(())
    # About the sheet and its tables.
    warnings: tuple[str, ...] = added(())

    @property
    def called(self) -> list[SampleEntry]:
        return [sample for sample in self.samples if sample.predicted]


def describe_run(plan: Plan) -> RunRecord:
    config = plan.config
    models = JobFlags(plan).model_files()
    return RunRecord(
        started=_time(datetime.now()),
        command=shlex.join(["snakemake", *sys.argv[1:]]),
        directory=str(Path.cwd()),
        config=config.model_dump(mode="json", exclude={"train", "arms"}),
        seed=config.seed,
        versions={"lamprey": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        inputs=tuple(map(describe_input, input_files(plan))),
        samples=tuple(
            SampleEntry(
                name=sample.name,
                label=sample.label,
                in_corpus=plan.trains and sample.is_labelled,
                predicted=sample.name in plan.predicted,
                condition=sample.condition,
                batch=sample.batch,
                background=sample.background,
            )
            for sample in in_sheet_order(plan.samples)
        ),
        comparisons=plan.comparisons,
        arms={name: arm.model_dump(mode="json") for name, arm in plan.arms.items()},
        has_levels=plan.has_levels,
        control_sites=plan.control_sites.describe() if plan.control_sites else None,
        chooses_control_sites=plan.chooses_control_sites,
        models={
            name: os.path.relpath(path.resolve(), config.outdir.resolve())
            for name, path in models.items()
        },
        conditions=plan.conditions,
        nestings=plan.nestings,
        validates=bool(plan.validated),
        scans=tuple(plan.scans),
        warnings=plan.warnings,
    )


def record_run(plan: Plan) -> None:
    """Writes `run.json`, and a copy under `runs/`, which keeps the record of every run."""
    record, out = describe_run(plan), Layout(plan.config.outdir)
    record.save(out.earlier_records / f"{record.started[:19].replace(':', '')}.json")
    record.save(out.record)


def earlier_run(outdir: Path) -> RunRecord | None:
    """Returns the latest run, if it got as far as a result that later ones would build on."""
    out = Layout(outdir)
    made = map(fixed_part, (out.levels, out.filtered, out.prepared, out.calls, out.sums))
    if not any(path.exists() for path in made):
        return None
    latest = max(out.earlier_records.glob("*T*.json"), default=None)
    return load_own(RunRecord, out.record, f"copy {latest} over it" if latest else "move it away")


def working_directory_of(outdir: Path) -> Path | None:
    """Returns the directory from which the results were made, unless they have moved since."""
    if not (record := earlier_run(outdir)):
        return None
    then = Path(record.directory)
    is_in_place = (then / record.config["outdir"]).resolve() == outdir.resolve()
    return then if is_in_place and then.is_dir() else None


def require_same_directory(plan: Plan) -> None:
    """Refuses to go on with results whose paths were spelt otherwise.

    Paths are part of each job's parameters, so all would be made again.
    """
    out = Layout(plan.config.outdir)
    redo = f"choose a new outdir, or delete {out.record} to make them again"
    if (then := working_directory_of(out.root)) and not then.samefile("."):
        raise LampreyError(
            f"{out.root}: these results were made from another working directory; "
            f"add --directory {shlex.quote(str(then))}, {redo}"
        )
    if (record := earlier_run(out.root)) and (made_as := record.config["outdir"]) != str(out.root):
        raise LampreyError(
            f"{out.root}: these results were made as {made_as}, and their settings are known only "
            f"by that path; move them back, {redo}"
        )


def describe_input(path: Path) -> InputFile:
    stat = path.stat() if path.exists() else None
    return InputFile(
        path=str(path.absolute()),
        bytes=stat.st_size if stat else None,
        modified=_time(datetime.fromtimestamp(stat.st_mtime)) if stat else None,
    )


def _time(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")


def kept_results_notice(plan: Plan, configs: Sequence[Path]) -> str | None:
    """Returns what to tell the user if an earlier release finished this very run, else None."""
    out, record = Layout(plan.config.outdir), earlier_run(plan.config.outdir)
    if not record or (release := record.versions["lamprey"]) == VERSION:
        return None
    is_unchanged = _has_same_config(plan, configs, record) and _has_same_inputs(plan, record)
    if not (is_unchanged and _is_finished(record, out)):
        return None
    doubt = (
        " Its summaries, fractions and differences carry no status, and may hold numbers that "
        f"{VERSION} withholds as unsound."
    )
    return (
        f"{out.root} was finished by lamprey {release}, and is kept as it is."
        f"{doubt if release in WITHOUT_STATUS else ''} For the tables of {VERSION}, add "
        "--forceall: the run is made again, and the old results and models move to "
        f"{out.superseded}. Any change to the config, the sheet or the reads does the same."
    )


def _is_finished(record: RunRecord, out: Layout) -> bool:
    results = [Path(out.report), *(filled(out.model, comparison=c) for c in record.comparisons)]
    for sample in (sample.name for sample in record.called):
        results += [filled(out.summary, sample=sample, model=name) for name in record.models]
    if not all(path.exists() for path in results):
        return False
    return Path(out.report).stat().st_mtime >= out.record.stat().st_mtime


def _has_same_config(plan: Plan, configs: Sequence[Path], record: RunRecord) -> bool:
    """Compares what the user wrote, since the defaults differ between releases."""
    started = Layout(plan.config.outdir).record.stat().st_mtime
    if any(path.stat().st_mtime > started for path in (*configs, *comparison_files(plan))):
        return False
    if _overrides(shlex.split(record.command)) != _overrides(sys.argv):
        return False
    # An old file may be another than the one that the run used.
    today = plan.config.model_dump(mode="json")
    then = {key: value for key, value in record.config.items() if key not in HARMLESS}
    return all(_agrees(read_yaml(path), then, today) for path in configs)


def _overrides(words: Iterable[str]) -> set[str]:
    """Returns the values of Snakemake's `--config` in a command."""
    keys = tuple(f"{key}=" for key in Config.model_fields.keys() - HARMLESS)
    return {word for word in words if word.startswith(keys)}


def _agrees(given: Any, then: Any, now: Any) -> bool:
    """Whether two resolved settings are equal in all that is given."""
    if not all(isinstance(value, dict) for value in (given, then, now)):
        return isinstance(now, dict) or bool(then == now)
    return all(_agrees(given[key], then[key], now.get(key)) for key in given.keys() & then.keys())


def _has_same_inputs(plan: Plan, record: RunRecord) -> bool:
    """Compares sizes and times, as the project may have moved. Simulated files are left out."""
    made = {Path(file.path).name for file in record.inputs if file.modified is None}

    def states(files: Iterable[InputFile]) -> Counter[object]:
        return Counter(
            (file.bytes, file.modified and datetime.fromisoformat(file.modified))
            for file in files
            if Path(file.path).name not in made
        )

    return states(record.inputs) == states(map(describe_input, input_files(plan)))
