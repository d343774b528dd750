"""The `lamprey` entry point. A command's module is imported only when that command runs."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from lamprey.common.messages import collected_warnings
from lamprey.errors import plain_errors
from lamprey.version import VERSION

if TYPE_CHECKING:
    from lamprey.settings.flags import Command

# The commands that people type, each with its module and its summary.
USER_COMMANDS = {
    "init": ("pipeline.project", "start a project: config, sheet, Slurm profile and Snakefile"),
    "run": ("pipeline.project", "run the whole workflow from a config file"),
    "predict": ("predict.passes", "call new reads with one or more models"),
    "validate": ("validate.running", "score a model on new labelled reads, and recalibrate it"),
    "sites": ("quantify.sites", "list the sites at which samples differ from their backgrounds"),
    "scan": ("scan.compare", "find where the signal of two labels differs"),
    "draw": ("report.scans", "draw a scan's signal around any region"),
    "check": ("reads.check", "test a sample's files on their first reads, in seconds"),
    "inspect": ("report.inspect", "describe a corpus, a trained arm or a model"),
    "simulate": ("simulate.experiment", "write a simulated aa-tRNA-seq experiment"),
}
# The workflow's steps. A line from a dry run can be pasted to redo one by hand.
JOB_COMMANDS = {
    "demux": ("reads.subset", "write a BAM for each barcode of a run, in one pass"),
    "shard": ("reads.subset", "divide a sample's BAM into shards that run as separate jobs"),
    "bam-filter": ("reads.subset", "write the POD5 reads that a BAM selects"),
    "levels": ("reads.levels", "import or learn the k-mer level table, and fit its centre"),
    "prepare": ("reads.prepare", "cut chunks of signal around each site"),
    "tally": ("scan.sums", "sum a sample's signal by position, for a scan"),
    "merge": ("corpus.merge", "join prepared samples into one corpus, and split it"),
    "train": ("train.arm", "train one arm on one comparison"),
    "select": ("train.selection", "choose among arms on the validation rows"),
    "calibrate": ("train.calibration", "turn the chosen arms' scores into probabilities"),
    "evaluate": ("train.evaluate", "score the calibrated model on the test rows"),
    "export": ("train.export", "write and verify the ONNX model"),
    "control": ("control.scores", "choose control sites, and score a quick model there"),
    "verdict": ("train.export", "judge a model, and write the verdict into its file"),
    "gather": ("predict.passes", "turn the calls of a sample's shards into its BAM and tables"),
    "quantify": ("quantify.study", "join all samples' fractions, and test them between conditions"),
    "report": ("report.page", "write the HTML report of a run"),
}
COMMANDS = USER_COMMANDS | JOB_COMMANDS


def load_command(name: str) -> type["Command"]:
    """Returns a command's class: `BamFilterCommand` for `bam-filter`."""
    module = import_module(f"lamprey.{COMMANDS[name][0]}")
    return getattr(module, f"{name.title().replace('-', '')}Command")


def _listing(commands: dict[str, tuple[str, str]]) -> str:
    return "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in commands.items())


def top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lamprey",
        description="Train classifiers on raw nanopore signal, and call new reads with them.",
        epilog=f"commands:\n{_listing(USER_COMMANDS)}\n\n"
        "example:\n  lamprey init demo\n  lamprey run demo/config.yaml --cores 8\n\n"
        f"steps that `lamprey run` starts for you:\n{_listing(JOB_COMMANDS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"lamprey {VERSION}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see COMMAND --help")
    return parser


def run_command(arguments: Sequence[str]) -> None:
    name = top_parser().parse_args(arguments[:1]).command
    from lamprey.settings.document import JobWarnings
    from lamprey.settings.flags import command_parser, parse

    command = load_command(name)
    parser = command_parser(name, COMMANDS[name][1], command)
    # Each rule names a file here, which the report reads.
    parser.add_argument("--job-warnings", type=Path, help=argparse.SUPPRESS)
    with collected_warnings() as said:
        parse(parser, command, arguments[1:]).run()
    if path := parser.parse_known_args(arguments[1:])[0].job_warnings:
        JobWarnings(warnings=tuple(said.notices)).save(path)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.getLogger("lamprey").addHandler(handler)
    logging.getLogger("lamprey").setLevel(logging.INFO)


def main() -> None:
    # OpenBLAS's idle threads spin at start-up, and no command multiplies large numpy matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up makes many lasting objects and little garbage, and pydantic needs no plugin.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(200_000)
    # Slurm ends a job with SIGTERM; exiting this way removes its partial outputs.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: stopped (cancelled, or out of time)"))
    start_logging()
    try:
        with plain_errors():
            run_command(sys.argv[1:] or ["--help"])
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: this command needs {error.name}, which the install for calling leaves out; "
            "install lamprey again without --no-deps, as docs/install.md says"
        )
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
    finally:
        # Spares the exit a last collection over every module. Without it, torch reports leaks.
        if "torch" not in sys.modules:
            gc.freeze()
