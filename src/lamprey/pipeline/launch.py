"""What the Snakefile does before its first job, and after its last."""

import hashlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lamprey.common.locks import sole_writer
from lamprey.common.outputs import write_text
from lamprey.common.progress import collected_warnings
from lamprey.errors import LampreyError, describe_os_error
from lamprey.pipeline.bundle import DEMO_CONFIG, DEMO_SHEET
from lamprey.pipeline.closing import say_last
from lamprey.pipeline.invocation import CONFIG_VARIABLE
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.planning import make_plan
from lamprey.pipeline.provenance import STATE, record_run, require_same_directory
from lamprey.pipeline.recipes import Ledger, Step
from lamprey.pipeline.sources import missing_files, refuse_braces
from lamprey.pipeline.superseded import describe, move_aside, superseded_files

# Cluster jobs load the Snakefile again. They find the plan here, not in a config edited since.
PLAN_VARIABLE = "LAMPREY_PLAN"
MOST_LISTED = 10

Job = TypeVar("Job")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the program with one line for an expected error. Snakemake would add a traceback."""
    try:
        yield
    except LampreyError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {describe_os_error(error)}")


def load_plan(
    configfiles: Sequence[Path], overrides: Mapping[str, Any], default: Path | None, is_main: bool
) -> Plan:
    """Returns the run's plan. Without a config file or a default, that is the demo's."""
    _put_lamprey_on_path()
    with plain_errors():
        if not is_main and PLAN_VARIABLE in os.environ:
            return Plan.load(Path(os.environ[PLAN_VARIABLE]))
        named = [Path(os.environ[CONFIG_VARIABLE])] if CONFIG_VARIABLE in os.environ else []
        with collected_warnings() as warnings:
            plan = make_plan([*named, *configfiles] or [default or _demo_config()], overrides)
        if is_main:
            refuse_braces(plan)
            require_same_directory(plan)
            for warning in filter(None, [*warnings, _missing(plan)]):
                print(f"warning: {warning}", file=sys.stderr)
        return plan.model_copy(update={"warnings": tuple(warnings)})


def stale_jobs(plan: Plan, steps: Mapping[Job, Step]) -> list[Job]:
    with plain_errors():
        ledger = Ledger.open(Layout(plan.config.outdir))
        return [job for job, step in steps.items() if ledger.is_stale(step)]


def announce_superseded(plan: Plan, wanted: Iterable[str]) -> None:
    """Says what `start_run` would move aside."""
    out = Layout(plan.config.outdir)
    with plain_errors():
        if old := superseded_files(plan, wanted):
            print(f"Would move to {out.superseded} the {describe(out, old)}.", file=sys.stderr)


def start_run(plan: Plan, steps: Iterable[Step], wanted: Iterable[str]) -> ExitStack:
    """Takes the results folder for this run, until the returned stack is closed.

    It stops if an input is missing. Else it moves old results aside, records the run, and stores
    the plan for its jobs.
    """
    out = Layout(plan.config.outdir)
    with plain_errors(), ExitStack() as held:
        if problem := _missing(plan):
            raise LampreyError(problem)
        held.enter_context(sole_writer(out.record, "running"))
        ledger = Ledger.open(out)
        if old := superseded_files(plan, wanted):
            say_last(f"Moved to {move_aside(out, old)} the {describe(out, old)}.")
            ledger.forget(old)
        ledger.promise(steps)
        record_run(plan)
        _store_for_jobs(plan)
        return held.pop_all()


def end_run(plan: Plan, finished: Iterable[Step]) -> None:
    with plain_errors():
        Ledger.open(Layout(plan.config.outdir)).settle(finished)


def _store_for_jobs(plan: Plan) -> None:
    text = plan.to_json()
    frozen = STATE.absolute() / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    write_text(frozen, text)
    os.environ[PLAN_VARIABLE] = str(frozen)


def _missing(plan: Plan) -> str:
    missing = [str(path) for path in missing_files(plan)]
    if not missing:
        return ""
    more = f" and {len(missing) - MOST_LISTED} more" if len(missing) > MOST_LISTED else ""
    return (
        f"{', '.join(missing[:MOST_LISTED])}{more}: not found; "
        "a path in the config or the sample sheet is relative to that file's own folder"
    )


def _demo_config() -> Path:
    """Returns the demo's config.

    Under `--directory` it is first copied there, so that the demo writes nowhere else.
    """
    config = Path(DEMO_CONFIG.parent.name, DEMO_CONFIG.name)
    if not config.exists():
        config.parent.mkdir(exist_ok=True)
        for path in (DEMO_SHEET, DEMO_CONFIG):
            if not (config.parent / path.name).exists():
                shutil.copyfile(path, config.parent / path.name)
    return config


def _put_lamprey_on_path() -> None:
    """Rules run the `lamprey` beside this Python, whether or not its environment is active."""
    scripts = Path(sysconfig.get_path("scripts"))
    if (scripts / "lamprey").exists() and shutil.which("lamprey") != str(scripts / "lamprey"):
        os.environ["PATH"] = f"{scripts}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
