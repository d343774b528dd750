import json
import shutil

import pytest
from support import simulated
from support.commands import lamprey

CLASSES = {"uncharged": ["uncharged"], "charged": ["ala", "gly"]}


@pytest.fixture(scope="session")
def staged(tmp_path_factory):
    """A results folder with the comparison `charging`, made by the real commands."""
    results = tmp_path_factory.mktemp("staged")
    corpus, folder = (
        shutil.copytree(simulated.corpus(), results / "corpus"),
        results / "models/charging",
    )
    arm, training = folder / "arms/trees", ("--model", "trees", "--trees", 20, "--threads", 1)
    lamprey("train", corpus, "--classes", json.dumps(CLASSES), *training, "--out", arm)
    inputs = ["--corpus", corpus]
    lamprey("select", arm, *inputs, "--out", folder / "selection.json")
    inputs += ["--selection", folder / "selection.json"]
    lamprey("calibrate", *inputs, "--target-precision", 0.97, "--out", folder / "calibration.json")
    inputs += ["--calibration", folder / "calibration.json"]
    lamprey(
        "evaluate", *inputs, "--name", "charging", "--threads", 1, "--out", folder / "metrics.json"
    )
    inputs += ["--metrics", folder / "metrics.json", "--uncharged-class", "uncharged"]
    lamprey("export", *inputs, "--out", folder / "model.onnx")
    return results
