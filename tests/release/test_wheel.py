"""Builds the wheel, and uses it in a clean environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
# The demo, made small.
QUICKLY = "simulate={reads: 60}", "arms={trees: {trees: 20}}", "control_sites="

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(TOOLS / "maturin", "build", "--release", "--out", out, cwd=ROOT)
    (built,) = out.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """The `bin` folder of an environment that has the wheel and its dependencies, and no more."""
    folder = tmp_path_factory.mktemp("installed") / "env"
    run(TOOLS / "uv", "venv", "--python", sys.executable, folder)
    pinned = "--constraints", "requirements.txt"
    run(TOOLS / "uv", "pip", "install", "--python", folder, *pinned, wheel, cwd=ROOT)
    yield folder / "bin"
    shutil.rmtree(folder)


def test_one_wheel_serves_every_python_and_holds_only_the_product(wheel):
    assert "-cp311-abi3-" in wheel.name
    with ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"lamprey"}
    assert {"lamprey/py.typed", "lamprey/_native.pyi", "lamprey/bundle/Snakefile"} <= set(names)
    assert not [name for name in names if "__pycache__" in name]


def test_init_and_run_complete_the_demo(environment, tmp_path):
    # Nothing of the checkout is in reach, and the new environment is not even activated.
    outside = {"cwd": tmp_path, "env": {"PATH": os.defpath, "HOME": str(tmp_path)}}
    project = tmp_path / "my project"
    run(environment / "lamprey", "init", project.name, **outside)
    words = project / "config.yaml", "--cores", "2", "--config", *QUICKLY
    run(environment / "lamprey", "run", *words, **outside)

    results = project / "results"
    assert json.loads((results / "models/charging/metrics.json").read_text())["auroc"] > 0.7
    for name in ("models/charging/model.onnx", "predictions/mixed/calls.bam", "report.html"):
        assert (results / name).stat().st_size
    assert str(ROOT) not in (results / "run.json").read_text()

    words = "--profile", "slurm", "--dry-run", "--forcerun", "train", "--config", *QUICKLY
    assert "rule train" in run(environment / "snakemake", *words, **outside | {"cwd": project})
