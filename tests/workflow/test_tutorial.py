"""Runs the tutorial's commands as they are printed."""

import os
import re
import subprocess

import pandas as pd
import pytest
from support.workflow import ROOT, SCRIPTS


@pytest.mark.slow
def test_the_tutorial_ends_in_calls(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", "".join(blocks)],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "charging: test AUROC" in done.stderr
    assert "reference\tcoverage\tfraction\tfraction_low\tfraction_high" in done.stdout

    found = {name: float(n) for name, n in re.findall(r"^(tRNA\S+)\t\d+\t(\S+)", done.stdout, re.M)}
    truth = pd.read_csv(tmp_path / "reads/true_charging.tsv", sep="\t", index_col="reference")
    assert len(found) == len(truth) and truth["charged_fraction"].corr(pd.Series(found)) > 0.7
    assert (pd.read_csv(tmp_path / "gly_2.tsv", sep="\t")["call"] == "charged").mean() > 0.7
