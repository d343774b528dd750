"""The trees' graph is read from private attributes of scikit-learn."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import sklearn
from packaging.requirements import Requirement
from packaging.version import Version
from support import planted
from support.stages import task_of

from lamprey.arms.fitting import fit
from lamprey.arms.task import JobResources
from lamprey.model.runtime import Session
from lamprey.settings.training import Hardware


@pytest.mark.parametrize("classes", [2, 3])
def test_the_graph_gives_scikit_learns_logits(classes):
    task = task_of(planted.planted(600, classes=classes), model="trees", trees=10)
    fitted = fit(task, JobResources(Hardware(), 1, Path()))
    features = task.dataset().__getitems__(task.val_rows)["features"]
    graph = Session(fitted.make_graph().SerializeToString(), 1, "the graph")
    assert fitted.val_logits.std() > 0.1
    np.testing.assert_allclose(graph({"features": features}), fitted.val_logits, atol=1e-5)


def test_no_later_scikit_learn_is_allowed_than_the_one_tested():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    allowed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    tested = Version(sklearn.__version__)
    assert tested in allowed["scikit-learn"]
    assert f"{tested.major}.{tested.minor + 1}" not in allowed["scikit-learn"]
