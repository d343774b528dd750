"""What the Snakefile does before its first job."""

import hashlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamprey.errors import LampreyError, describe_os_error
from lamprey.pipeline.bundle import DEMO_CONFIG, DEMO_SHEET
from lamprey.pipeline.invocation import CONFIG_VARIABLE
from lamprey.pipeline.plan import Plan, make_plan
from lamprey.pipeline.provenance import STATE, record_run, require_same_directory
from lamprey.pipeline.sources import missing_files, refuse_braces
from lamprey.storage import write_text

# Cluster jobs load the Snakefile again. They find the plan here, not in a config edited since.
PLAN_VARIABLE = "LAMPREY_PLAN"
MOST_LISTED = 10


@contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would wrap an expected error in a traceback."""
    try:
        yield
    except LampreyError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {describe_os_error(error)}")


def load_plan(
    configfiles: Sequence[Path], overrides: Mapping[str, Any], default: Path | None, is_main: bool
) -> Plan:
    """Without a config file or a default, the plan is the demo's."""
    _put_lamprey_on_path()
    with plain_errors():
        if not is_main and PLAN_VARIABLE in os.environ:
            return Plan.load(Path(os.environ[PLAN_VARIABLE]))
        named = [Path(os.environ[CONFIG_VARIABLE])] if CONFIG_VARIABLE in os.environ else []
        plan = make_plan([*named, *configfiles] or [default or _demo_config()], overrides)
        if is_main:
            refuse_braces(plan)
            require_same_directory(plan)
            if problem := _missing(plan):
                print(f"warning: {problem}", file=sys.stderr)
        return plan


def start_run(plan: Plan) -> None:
    """A dry run may go on without its input files; this one may not."""
    with plain_errors():
        if problem := _missing(plan):
            raise LampreyError(problem)
        record_run(plan)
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
    """Under `--directory`, the demo is copied there, so that it writes nowhere else."""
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
