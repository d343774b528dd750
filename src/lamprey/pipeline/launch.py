"""What the Snakefile does around its jobs: find the stale ones, guard files, and keep records.

Snakemake calls it through input functions, resource functions and handlers.
"""

import atexit
import hashlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any

from lamprey.common.messages import collected_warnings, counted, listing
from lamprey.common.outputs import sole_writer, write_text
from lamprey.errors import LampreyError, plain_errors
from lamprey.pipeline.inventory import SLACK_NS, Inventory, time_of
from lamprey.pipeline.jobs import Wildcards
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.planning import make_plan
from lamprey.pipeline.project import PLAN_VARIABLE, config_files
from lamprey.pipeline.record import (
    earlier_run,
    kept_results_notice,
    record_run,
    require_same_directory,
)
from lamprey.pipeline.resources import Requests
from lamprey.pipeline.rules import STAGES, Job, JobTable
from lamprey.pipeline.sources import FrozenSheet, InputStates, missing_files, refuse_braces
from lamprey.pipeline.superseded import Superseded, chained_results, refuse_inputs_at_outputs
from lamprey.version import VERSION

# This folder holds the plan of each run, and is an input of every job. A current job takes it as
# `ancient`, and a stale one finds it newer than its outputs. A file would not do, because Snakemake
# passes over a newer file whose checksum it knows.
SETTINGS = Path(".snakemake/lamprey/settings")

# A job's rule and wildcards.
JobKey = tuple[str, tuple[str, ...]]


class Run:
    @plain_errors()
    def __init__(
        self, given: Any, ancient: Callable[[str], str], default_config: Path | None
    ) -> None:
        """`given` is Snakemake's `ConfigSettings`: the files and values of its command line."""
        _put_lamprey_on_path()
        self._ancient, self._configs = ancient, config_files(given.configfiles, default_config)
        self._is_submitted = PLAN_VARIABLE in os.environ
        if self._is_submitted:
            self.plan = Plan.load(Path(os.environ[PLAN_VARIABLE]))
        else:
            self.plan = load_plan(self._configs, given.config)
        self.out, self.frozen = Layout(self.plan.config.outdir), FrozenSheet(self.plan)
        self.table = JobTable(self.frozen.plan)
        # A dry run goes on without missing files, and the copies of tables appear as a run starts.
        self._undeclared = {*missing_files(self.plan), *self.frozen.tables.values()}
        self._states, self._lock = InputStates(self.plan), ExitStack()
        # All of the plan's jobs, why some are stale, and those that Snakemake has come to.
        self._jobs: dict[JobKey, Job] = {}
        self._stale: dict[JobKey, str] = {}
        self._reached: dict[JobKey, Job] = {}
        self._has_jobs = self._has_started = False
        self._closing_message: str | None = None
        if not self._is_submitted:
            self._jobs = {(j.rule, j.wildcards): j for j in self.table.all_jobs(self._states)}
            self._check()
            self._mark_stale_jobs()
            atexit.register(self._print_closing, Path.cwd())

    def _check(self) -> None:
        require_same_directory(self.plan)
        refuse_inputs_at_outputs(self.plan, self._configs, self._jobs.values())
        for warning in filter(None, [*self.plan.warnings, _missing(self.plan)]):
            print(f"warning: {warning}", file=sys.stderr)

    def _mark_stale_jobs(self) -> None:
        inventory = Inventory(self.out)
        for key, job in self._jobs.items():
            if inventory.has_other_parameters(job):
                self._stale[key] = "Made with other settings or input files"
            elif inventory.is_partly_deleted(job):
                self._stale[key] = "Partly deleted"
        stale = (self._jobs[key] for key in self._stale)
        _date_after(SETTINGS, (path for job in stale for path in (*job.outputs, job.benchmark)))
        self._superseded = Superseded(self.plan, inventory)

    def inputs(self, name: str) -> Callable[[Wildcards], list[str]]:
        """Returns a rule's input function: the settings, and the files that a job's flags name."""
        rule = self.table.rules[name]

        def files(wildcards: Wildcards) -> list[str]:
            values = self.table.values(name, wildcards)
            if values not in rule.jobs:
                # Snakemake then takes an existing output, such as an earlier model, as it is.
                return [f"(the config and the sheet ask for no such {name} job)"]
            self._has_jobs, is_stale = True, (name, values) in self._stale
            found = [str(SETTINGS) if is_stale else self._ancient(str(SETTINGS))]
            for earlier in (rule.fill(path, values) for path in rule.waits_for):
                # Snakemake passes over even a forced job that follows a rerun through `ancient`.
                names = (name, *(rule.fill(path, values) for path in rule.outputs))
                is_forced = _has_flag("forcerun", "R") and any(w.endswith(names) for w in sys.argv)
                found.append(earlier if is_stale or is_forced else self._ancient(earlier))
            named = self.table.arguments(name, values).files
            return found + [self._declared(p) for p in named if p not in self._undeclared]

        return files

    def _declared(self, path: Path) -> str:
        """Returns a folder of reads as `ancient`, since the parameter hash follows its files."""
        is_folder = path in self._states.read_paths and path.is_dir()
        return self._ancient(str(path)) if is_folder else str(path)

    def target(self, stage: str) -> Callable[[Wildcards], list[str]]:
        def files(_: Wildcards) -> list[str]:
            if not (_has_flag("forceall", "F") or _has_flag("forcerun", "R")):
                self._closing_message = kept_results_notice(self.plan, self._configs)
            results = [] if self._closing_message else self.table.results_through(stage)
            return [path for path in results if Path(path) not in self._undeclared]

        return files

    def after_scan(self, stage: str, checkpoints: Any) -> Callable[[Wildcards], list[str]]:
        """Returns the input function that waits for the scans, and drops what has no peak to use.

        Until then the later jobs stay in the DAG, so that a dry run shows them.
        """

        def wait(_: Wildcards) -> list[str]:
            if self.plan.peaks and self.plan.trains and STAGES.index(stage) > STAGES.index("scan"):
                if not self._is_submitted:
                    checkpoints.peaks.get()
                if not self.plan.peaks.stat().st_size:
                    self._end_at_the_scan()
            return []

        return wait

    def _end_at_the_scan(self) -> None:
        self.plan, dropped = self.plan.up_to_the_scan(), self.table.rules_after_the_scan()
        self._undeclared.update(Path(path) for rule in dropped for path in rule.results())
        names = {rule.name for rule in dropped}
        self._jobs = {key: job for key, job in self._jobs.items() if job.rule not in names}
        if self._has_started:
            self._superseded.inventory = Inventory(self.out)
            self._find_old_results()
            record_run(self.plan)

    def requests(self, name: str) -> Requests:
        flags = self.table.dorado_flags if name.startswith("dorado") else self.table.flags
        # A job decides for itself. Before that, the command line tells what to print.
        is_on_cluster = self._is_submitted or any(word.endswith("slurm") for word in sys.argv)
        return Requests(flags, is_on_cluster)

    def resources(self, name: str) -> dict[str, object]:
        """Returns a rule's resources, among them an empty one that tells which jobs run.

        Snakemake works out a job's resources only when that job is next, also in a dry run, and
        before it deletes the job's old outputs.
        """

        def reach(wildcards: Wildcards) -> None:
            key = name, self.table.values(name, wildcards)
            if key in self._jobs and key not in self._reached:
                self._reached[key] = self._jobs[key]
                if self._has_started:
                    self._clear_the_way([self._jobs[key]])

        return self.requests(name).of(self.table.rules[name].command) | {"reached": reach}

    def _clear_the_way(self, jobs: Iterable[Job]) -> None:
        for job in () if _has_flag("touch", "t") else jobs:
            self._superseded.add_files_of(job)
        if self._has_started:
            self._superseded.set_aside()

    def _find_old_results(self) -> None:
        """Finds what to set aside now, so that no earlier release's result stays as if current."""
        self._superseded.add_unwanted(self._jobs.values())
        record = earlier_run(self.out.root)
        is_upgrade = record and record.versions["lamprey"] != VERSION
        old = [job for key, job in self._jobs.items() if is_upgrade and key in self._stale]
        self._clear_the_way([*old, *self._reached.values()])

    @plain_errors()
    def start(self) -> None:
        """Locks the results folder, sets aside what is no longer asked for, and records the run."""
        # As in a folder that an earlier release finished, which is kept as it is.
        if not self._has_jobs:
            return
        if problem := _missing(self.plan):
            raise LampreyError(problem)
        self._lock.enter_context(sole_writer(self.out.record, "running"))
        # Another run may have ended since this one was planned.
        inventory = Inventory(self.out)
        self._superseded, self._has_started = Superseded(self.plan, inventory), True
        self._find_old_results()
        inventory.save_at_start(self._jobs.values(), _has_flag("touch", "t"))
        record_run(self.plan)
        self.frozen.write()
        _store_for_jobs(self.frozen.plan)

    def _print_closing(self, directory: Path) -> None:
        """Runs at exit: after all that Snakemake says, and also after a dry run."""
        if self._reached and _has_flag("dry-?run", "n"):
            # Snakemake has left its working directory by now.
            with chdir(directory):
                self._find_old_results()
            for cause in dict.fromkeys(self._stale.values()):
                if rules := {key[0] for key in self._reached if self._stale.get(key) == cause}:
                    print(f"{cause}: results of {', '.join(sorted(rules))}.", file=sys.stderr)
            if ("peaks", ()) in self._reached:
                called = counted(len(self.plan.predicted), "sample")
                self._closing_message = (
                    f"If the scan finds peaks, a model trains on them and calls {called}."
                )
        for line in filter(None, [*self._superseded.describe(), self._closing_message]):
            print(line, file=sys.stderr)

    @plain_errors()
    def succeed(self) -> None:
        # It imports numpy and the extension, which a dry run does without.
        from lamprey.pipeline.closing import success_message

        if not self._has_started:
            return
        if changed := self._end(Inventory(self.out)):
            raise LampreyError(
                f"{listing(sorted(map(str, changed)))} changed during the run; "
                "run the same command again, which redoes the jobs that read it"
            )
        self._closing_message = f"\n{success_message(self.plan, ('report', ()) in self._reached)}"

    @plain_errors()
    def fail(self) -> None:
        from lamprey.pipeline.closing import failure_message

        self._end(inventory := Inventory(self.out))
        # Snakemake gives a failed job a log even if it never started, but no benchmark.
        tried = (job for job in self._jobs.values() if inventory.was_written(job.log))
        failed = [job for job in tried if not inventory.was_written(job.benchmark)]
        self._closing_message = f"\n{failure_message(failed)}"

    def _end(self, inventory: Inventory) -> set[Path]:
        """Records the finished jobs, and returns the inputs that changed meanwhile.

        The jobs that read those are then stale, even once the change is undone.
        """
        with self._lock:
            changed = set(self._states.changed()) - chained_results(self.plan)
            inventory.save_at_end(job for job in self._reached.values() if job.reads & changed)
        return changed


def _has_flag(name: str, letter: str) -> bool:
    """Tells whether Snakemake's command line has a flag, also among others as in `-nF`."""
    return any(re.match(rf"--{name}\b|-[npkfFt]*{letter}", word) for word in sys.argv[1:])


def load_plan(files: Sequence[Path], overrides: Mapping[str, Any]) -> Plan:
    with collected_warnings(quiet=True) as said:
        plan = make_plan(files, overrides)
    refuse_braces(plan)
    return plan.model_copy(update={"warnings": said.texts})


def _date_after(folder: Path, paths: Iterable[str]) -> None:
    """Makes a folder newer than the files. It is left alone if it is, as a run may be going on."""
    folder.mkdir(parents=True, exist_ok=True)
    newest = max((time_of(Path(path)) or 0 for path in paths), default=0)
    if folder.stat().st_mtime_ns <= newest:
        folder.touch()
    # The file system's times are coarse, or a file is dated ahead.
    if folder.stat().st_mtime_ns <= newest:
        os.utime(folder, ns=(newest + SLACK_NS,) * 2)


def _store_for_jobs(plan: Plan) -> None:
    """Saves the plan for cluster jobs, and so dates its folder before any new output."""
    text = plan.to_json()
    path = SETTINGS.absolute() / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    write_text(path, text)
    os.environ[PLAN_VARIABLE] = str(path)


def _missing(plan: Plan) -> str:
    names = listing(map(str, missing_files(plan)))
    return names and (
        f"{names}: not found; "
        "a path in the config or the sample sheet is relative to that file's own folder"
    )


def _put_lamprey_on_path() -> None:
    """Rules run the `lamprey` beside this Python, whether or not its environment is active."""
    scripts = Path(sysconfig.get_path("scripts"))
    if (scripts / "lamprey").exists() and shutil.which("lamprey") != str(scripts / "lamprey"):
        os.environ["PATH"] = f"{scripts}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
