"""Imports run one way, light commands stay light, and every library is declared."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.interface import package_sources
from support.reads import make_reads, write_sample

from lamprey.cli import COMMANDS

ROOT = Path(__file__).parents[2]
TREES = {name: ast.parse(source) for name, source in package_sources().items()}

# A part imports only from those before it.
ORDER = [
    *("_native", "errors", "version", "common", "settings", "stats", "samples", "simulate"),
    *("corpus", "reads", "model", "evaluate", "arms", "control", "dorado", "train", "predict"),
    *("quantify", "scan", "validate", "pipeline", "report", "api", "cli", "__init__"),
    "__main__",
]


def imports(tree):
    """Full names, wherever in the module the import stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "write imports in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {(module, name) for module, tree in TREES.items() for name in imports(tree)}


def part(name):
    return name.split(".")[1]


def importers(prefix):
    return {module for module, name in IMPORTS if name.startswith(prefix)}


def test_imports_run_one_way():
    backwards = [
        (module, name)
        for module, name in sorted(IMPORTS)
        if name.startswith("lamprey.") and ORDER.index(part(name)) > ORDER.index(part(module))
    ]
    assert backwards == []


def test_no_modules_import_each_other():
    graph = {module: set() for module in TREES}
    for module, name in IMPORTS:
        graph[module] |= {name, name.rpartition(".")[0]} & graph.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_nothing_imports_snakemake():
    assert importers("snakemake") == set()


def test_only_the_networks_import_torch():
    packages = {module.rpartition(".")[0] for module in importers(("torch", "safetensors.torch"))}
    assert packages == {"lamprey.arms.network"}


def test_the_extension_is_loaded_only_through_its_check():
    assert importers("lamprey._native") == {"lamprey.common.extension"}


def test_rules_import_only_the_pipeline():
    texts = [path.read_text() for path in (ROOT / "Snakefile", *ROOT.glob("workflow/rules/*.smk"))]
    found = re.findall(r"^\s*(?:from|import) lamprey\.?(\w*)", "\n".join(texts), re.MULTILINE)
    assert set(found) <= {"pipeline", "samples"}


def test_no_command_loads_torch_as_it_starts():
    probe = (
        f"import sys, lamprey.cli\nfor name in {list(COMMANDS)}: lamprey.cli.load_command(name)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", probe], check=True)


STOP_ONCE_STARTED = """
import os, sys
from lamprey import cli
from lamprey.reads import options as cutting

def stop(*started):
    print({"numpy", "pyarrow"} & set(sys.modules), flush=True)
    os._exit(0)

cutting.StartedSample = stop
cli.main()
"""


def test_prepare_starts_on_the_bam_before_the_array_libraries_load(tmp_path):
    files = write_sample(tmp_path, make_reads(1))
    flags = "--motif=CG", "--offset=0", "--label=a", "--out", tmp_path / "prepared"
    command = [sys.executable, "-c", STOP_ONCE_STARTED, "prepare", *files, *flags]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_every_library_that_is_imported_is_declared_and_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = map(Requirement, project["project"]["dependencies"])
    declared = {canonicalize_name(requirement.name): requirement for requirement in requirements}
    providers, imported = packages_distributions(), {name.split(".")[0] for _, name in IMPORTS}
    for library in imported - {*sys.stdlib_module_names, "lamprey"}:
        assert declared.keys() & map(canonicalize_name, providers[library]), library
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.M))
    for name, requirement in declared.items():
        assert pins[name] in requirement.specifier, name


def test_no_private_name_of_snakemake_is_used():
    paths = (
        ROOT / "Snakefile",
        *ROOT.glob("workflow/rules/*.smk"),
        *ROOT.glob("src/*/pipeline/*.py"),
    )
    private = re.compile(r"\b(?:workflow|dag|rule|job)\._\w+")
    assert [name for path in paths for name in private.findall(path.read_text())] == []


def test_the_install_for_calling_pins_the_versions_that_are_tested():
    root = Path(__file__).parents[2]
    calling, tested = (
        {line for line in (root / name).read_text().splitlines() if "==" in line}
        for name in ("requirements-calling.txt", "requirements.txt")
    )
    assert calling and calling <= tested
