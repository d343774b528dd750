"""A run's last words: what was found, or what failed."""

import atexit
import csv
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lamprey.pipeline.layout import Layout
from lamprey.pipeline.plan import Plan

MOST_LISTED = 10
LOG_TAIL_BYTES = 20_000


@dataclass(frozen=True)
class Failure:
    rule: str
    wildcards: Sequence[str]
    log: Path | None


def say_last(message: str) -> None:
    """Snakemake has more to say after its hooks, so this waits for the exit."""
    atexit.register(print, f"\n{message}", file=sys.stderr)


def success_message(plan: Plan, has_new_report: bool) -> str:
    out = Layout(plan.config.outdir.absolute())
    if not has_new_report:
        return f"The chosen targets are done, in {out.root}."
    with Path(out.table).open(encoding="utf-8", newline="") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if not row["arm"]]
    lines = ["Done.", *_first([f"  {_finding(row)}" for row in rows], f"see {out.table}")]
    if plan.trains:
        lines.append(f"Models:      {out.model.format(comparison='*')}")
    if plan.predicted:
        lines.append(f"Predictions: {out.root / 'predictions'}")
    return "\n".join([*lines, f"Report:      {out.report}"])


def _finding(row: dict[str, str]) -> str:
    text = f"{row['comparison']}: test AUROC {float(row['auroc']):.3f}"
    if row["control_auroc"]:
        text += f", {float(row['control_auroc']):.3f} at the control sites"
    return f"{text}; evidence: {row['verdict']}"


def failure_message(failures: Sequence[Failure]) -> str:
    if not failures:
        return "The run was stopped. Run the same command again to go on from here."
    ordered = sorted(failures, key=lambda failure: (failure.rule, failure.wildcards))
    blocks = _first([_describe(failure) for failure in ordered], "see Snakemake's log")
    ending = "Finished results are kept. Mend the cause and run the same command again."
    return "\n".join([*blocks, ending])


def _describe(failure: Failure) -> str:
    job = f" for {', '.join(failure.wildcards)}" if failure.wildcards else ""
    cause = _cause(failure.log).replace("\n", "\n         ")
    log = failure.log.absolute() if failure.log else "none"
    return f"Rule {failure.rule} failed{job}.\n  cause: {cause}\n  log:   {log}"


def _cause(log: Path | None) -> str:
    if log is None or not log.is_file():
        return "the job never started; Snakemake's messages above say why"
    text = "\n" + log.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace").strip()
    if "\nerror: " in text:
        return "\n".join(text.rsplit("\nerror: ", 1)[1].splitlines()[:MOST_LISTED])
    if "\nTraceback (most recent call last)" in text or ": error: " in text:
        return text.splitlines()[-1]
    return "it was killed and left no message, most often for lack of memory or time"


def _first(lines: list[str], where_else: str) -> list[str]:
    more = len(lines) - MOST_LISTED
    return lines[:MOST_LISTED] + ([f"  and {more} more; {where_else}"] if more > 0 else [])
