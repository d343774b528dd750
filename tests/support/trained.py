"""A real model of the simulated experiment, made once a process, and edited copies of it."""

import tempfile
from functools import cache
from pathlib import Path

import onnx

from lamprey.arms.graph import model_bytes
from lamprey.model.runtime import read_metadata
from support import simulated
from support.stages import finish, train_trees

CLASSES = '{"uncharged": ["uncharged"], "charged": ["ala", "gly"]}'
_FOLDER = tempfile.TemporaryDirectory(prefix="lamprey-test-")


@cache
def charging_model():
    folder, corpus = Path(_FOLDER.name), simulated.corpus()
    arm = train_trees(corpus, folder / "trees", "--classes", CLASSES)
    return finish(folder, corpus, arm) / "model.onnx"


def edited_model(path, **changes):
    metadata = read_metadata(charging_model()).model_copy(update=changes)
    path.write_bytes(model_bytes(onnx.load(charging_model()), metadata))
    return path


def of_another_kit(path, **changes):
    origin = read_metadata(charging_model()).origin
    chemistry = origin.chemistry.model_copy(update={"pore": "rna002"})
    return edited_model(path, origin=origin.model_copy(update={"chemistry": chemistry}), **changes)
