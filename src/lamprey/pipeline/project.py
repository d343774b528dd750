"""A project folder: the files of a new one, and how Snakemake is started on its config."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from lamprey.common.messages import log
from lamprey.common.outputs import write_text
from lamprey.errors import LampreyError
from lamprey.pipeline import bundle
from lamprey.pipeline.bundle import PRESETS
from lamprey.pipeline.load import read_yaml
from lamprey.pipeline.record import working_directory_of
from lamprey.settings.base import UserPath, Written, usual_threads
from lamprey.settings.flags import POSITIONAL, REMAINDER, Command

# The config is named here, because Snakemake's `--configfile` reads only plain UTF-8.
CONFIG_VARIABLE = "LAMPREY_CONFIG"
# Cluster jobs load the Snakefile again. They find the plan here, not in a config edited since.
PLAN_VARIABLE = "LAMPREY_PLAN"
CORE_FLAGS = ("--cores", "-c", "--jobs", "-j", "--executor", "-e")
CONFIG_FILE = "config.yaml"
SHEET_FILE = "samples.tsv"
PROFILE_LINK = "slurm"

SNAKEFILE = """# The installed lamprey's workflow, on config.yaml or on a --configfile.

from pathlib import Path

from lamprey.pipeline.bundle import SNAKEFILE

default_config = Path(workflow.basedir) / "config.yaml"


include: SNAKEFILE


rule all_results:
    default_target: True
    input:
        rules.all.input,
"""

BLANK_SITES = """# Where to look: a motif, 5' to 3', and the site's place in it, counted from 0.
# sites: {motif: GTTCGA, offset: 2}

# Without `comparisons`, one model named `all` tells all the labels apart.
# comparisons:
#   mutant_vs_wt: [mutant, wt]
"""

BLANK_SHEET = """\
# Add a line for each sample, with tabs between the cells. Paths are relative to this file.
# For example, with <tab> for each tab: wt_1 <tab> wt <tab> reads/wt_1/ <tab> aligned/wt_1.bam
# A sample with an empty label is only called.
sample\tlabel\tpod5\tbam
"""


class InitCommand(Command):
    """lamprey init my_project --preset trna_charging"""

    folder: Annotated[UserPath, POSITIONAL] = Field(description="The folder to write; may exist.")
    preset: Literal[("blank", *PRESETS)] | None = Field(  # type: ignore[valid-type]
        None, description="Start a config for your own reads. Default: the demo, ready to run."
    )

    def run(self) -> None:
        folder, preset = self.folder, self.preset
        write_project(folder, preset_files(preset) if preset else demo_files())
        config = folder / CONFIG_FILE
        if preset:
            log.info(
                "List your samples in %s, and read through %s. Then:", folder / SHEET_FILE, config
            )
        else:
            log.info("%s holds the demo. For your own reads, use --preset. To run it:", folder)
        log.info("  lamprey run %s --cores 8", config)


def demo_files() -> dict[str, str]:
    """Returns the demo's files by name. Unlike in the repository, they lie at the top."""
    sources = {CONFIG_FILE: bundle.DEMO_CONFIG, SHEET_FILE: bundle.DEMO_SHEET}
    return {name: _text(path).replace("../", "") for name, path in sources.items()}


def preset_files(preset: str) -> dict[str, str]:
    """Returns a new project's files by name, with the preset written out in full."""
    settings = _text(bundle.PRESETS[preset]) if preset in bundle.PRESETS else BLANK_SITES
    return {CONFIG_FILE: f"{settings}\n{_text(bundle.TEMPLATE_CONFIG)}", SHEET_FILE: BLANK_SHEET}


def write_project(folder: Path, files: dict[str, str]) -> None:
    profiles = {
        f"profiles/{path.parent.name}/{path.name}": _text(path)
        for path in bundle.PROFILES.glob("*/config.yaml")
    }
    files = {**files, **profiles, "Snakefile": SNAKEFILE}
    for path in (folder / name for name in (*files, PROFILE_LINK)):
        if path.exists() or path.is_symlink():
            raise LampreyError(f"{path}: exists already; move it away, or choose another folder")
    for name, text in files.items():
        write_text(folder / name, text)
    # `--profile slurm` looks in ./slurm, never in profiles/.
    (folder / PROFILE_LINK).symlink_to("profiles/slurm")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


class RunCommand(Command):
    """lamprey run config.yaml --cores 8
    lamprey run config.yaml --profile slurm
    lamprey run config.yaml -n

    Every other flag and target is Snakemake's; see `snakemake --help`.
    Without --cores or --profile it uses this machine's cores, up to 8.
    """

    config: Annotated[UserPath, POSITIONAL] = Field(description="The config file. It comes first.")
    snakemake: Annotated[tuple[str, ...], REMAINDER] = ()

    def run(self) -> None:
        if not find_spec("snakemake"):
            raise ModuleNotFoundError(name="snakemake")
        words = snakemake_words(self.config, self.snakemake)
        os.environ[CONFIG_VARIABLE] = str(Path.cwd() / self.config)
        os.environ.pop(PLAN_VARIABLE, None)
        os.execv(sys.executable, [sys.executable, "-m", "snakemake", *words])


def snakemake_words(config: Path, given: Sequence[str]) -> list[str]:
    """Returns the arguments of the Snakemake command that `lamprey run` stands for."""
    if not config.is_file():
        raise LampreyError(
            f"{config}: no such file; name the config first: lamprey run config.yaml --cores 8"
        )
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, prog="lamprey run")
    parser.add_argument("--directory", "-d")
    parser.add_argument("--profile", action="append", default=[])
    parser.add_argument("--report", type=Path, nargs="?", const=Path("snakemake-report.html"))
    known, others = parser.parse_known_args(given)
    words = [
        "--snakefile",
        str(bundle.SNAKEFILE),
        "--directory",
        known.directory or str(_working_directory(config)),
    ]
    words += [f"--profile={_profile(name, config)}" for name in known.profile]
    words += [f"--report={known.report.absolute()}"] if known.report else []
    if not known.profile and not any(word.startswith(CORE_FLAGS) for word in others):
        words.append(f"--cores={usual_threads()}")
    return [*words, *others]


def _working_directory(config: Path) -> Path:
    """Returns where Snakemake keeps its state: as for the earlier run, else beside the config."""
    folder = config.parent.resolve()
    named = read_yaml(config).get("outdir")
    outdir = folder / os.path.expanduser(named if isinstance(named, Written) else "results")  # noqa: PTH111
    return working_directory_of(outdir) or (folder if os.access(folder, os.W_OK) else Path.cwd())


def _profile(name: str, config: Path) -> str:
    """Finds the profile `slurm`: here, else beside the config, else the installed one."""
    if name != "slurm" or Path(name).is_dir():
        return name
    beside = config.parent / name
    return str((beside if beside.is_dir() else bundle.PROFILES / name).absolute())


def config_files(given: Sequence[Path], default: Path | None) -> list[Path]:
    """Returns the run's config files. Without any or a default, that is the demo's."""
    named = [Path(os.environ[CONFIG_VARIABLE])] if CONFIG_VARIABLE in os.environ else []
    return [*named, *given] or [default or _demo_config()]


def _demo_config() -> Path:
    """Under `--directory` the demo is first copied there, so that it writes nowhere else."""
    config = Path(bundle.DEMO_CONFIG.parent.name, bundle.DEMO_CONFIG.name)
    if not config.exists():
        config.parent.mkdir(exist_ok=True)
        for path in (bundle.DEMO_SHEET, bundle.DEMO_CONFIG):
            if not (config.parent / path.name).exists():
                shutil.copyfile(path, config.parent / path.name)
    return config
