"""Writes the record of each run, and guards against results that Snakemake cannot vouch for."""

import os
import platform
import shlex
import sys
import uuid
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.pipeline.jobs import Jobs
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.record import RECORD_FILE, InputFile, RunRecord, SampleEntry
from lamprey.pipeline.sources import input_files
from lamprey.storage import write_text
from lamprey.version import VERSION

LIBRARIES = ("snakemake", "numpy", "pod5", "torch", "scikit-learn", "onnx", "onnxruntime")
# In the working directory, beside what Snakemake knows of each result's settings.
STATE = Path(".snakemake/lamprey")
MARK_FILE = STATE / "mark"


def describe_run(plan: Plan) -> RunRecord:
    config = plan.config
    models = Jobs(plan).model_files()
    return RunRecord(
        started=_time(datetime.now()),
        command=shlex.join(["snakemake", *sys.argv[1:]]),
        directory=str(Path.cwd()),
        directory_mark=_mark_of(Path()),
        config=config.model_dump(mode="json", exclude={"train", "arms"}),
        seed=config.seed,
        versions={"lamprey": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        inputs=tuple(map(_input_file, input_files(plan))),
        samples=tuple(
            SampleEntry(
                name=sample.name,
                label=sample.label,
                in_corpus=sample in plan.labelled,
                predicted=sample.name in plan.predicted,
            )
            for sample in plan.samples
        ),
        comparisons=plan.comparisons,
        arms={name: arm.model_dump(mode="json") for name, arm in plan.arms.items()},
        has_levels=plan.has_levels,
        control_sites=config.control_sites.describe()
        if config.control_sites and plan.trains
        else None,
        models={
            name: os.path.relpath(path.resolve(), config.outdir.resolve())
            for name, path in models.items()
        },
    )


def record_run(plan: Plan) -> None:
    """`run.json` is of the latest run; `runs/` keeps them all."""
    if not MARK_FILE.exists():
        write_text(MARK_FILE, uuid.uuid4().hex)
    record, outdir = describe_run(plan), plan.config.outdir
    record.save(outdir / "runs" / f"{record.started[:19].replace(':', '')}.json")
    record.save(outdir / RECORD_FILE)


def earlier_run(outdir: Path) -> RunRecord | None:
    """The latest run, if it got as far as a result that later ones would build on."""
    made = ("levels.json", "filtered", "prepared", "calls")
    if (outdir / RECORD_FILE).exists() and any((outdir / name).exists() for name in made):
        return RunRecord.load(outdir / RECORD_FILE)
    return None


def is_home(directory: Path, record: RunRecord) -> bool:
    return _mark_of(directory) == record.directory_mark


def require_same_directory(plan: Plan) -> None:
    """Snakemake keeps each result's settings in the working directory, by the result's path.

    From elsewhere, it would take results made with other settings for current ones.
    """
    outdir = plan.config.outdir
    record = earlier_run(outdir)
    if record and not is_home(Path(), record):
        if is_home(Path(record.directory), record):
            remedy = f"add --directory {shlex.quote(record.directory)}"
        else:
            remedy = f"delete {outdir / RECORD_FILE} to accept them as they are"
        raise LampreyError(
            f"{outdir}: which settings made these results is known only to "
            f"{record.directory}/.snakemake as it then was; {remedy}, or choose a new outdir"
        )
    if record and record.config["outdir"] != str(outdir):
        raise LampreyError(
            f"{outdir}: these results were made as {record.config['outdir']}, and Snakemake knows "
            "their settings only by that path; move them back, choose a new outdir, or delete "
            f"{outdir / RECORD_FILE} to accept them as they are"
        )


def _mark_of(directory: Path) -> str:
    mark = directory / MARK_FILE
    return mark.read_text() if mark.is_file() else ""


def _input_file(path: Path) -> InputFile:
    stat = path.stat() if path.exists() else None
    return InputFile(
        path=str(path.absolute()),
        bytes=stat.st_size if stat else None,
        modified=_time(datetime.fromtimestamp(stat.st_mtime)) if stat else None,
    )


def _time(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")
