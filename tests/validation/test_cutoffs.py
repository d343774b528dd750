"""The cl that meets a false-positive rate."""

import json

import numpy as np
import pandas as pd
import pytest
from support import simulated
from support.commands import lamprey
from support.prediction import linear_model, predict

from lamprey.evaluate.validation import cutoffs
from lamprey.settings.calls import Tagging


def test_a_rate_that_cannot_be_told_or_met_gets_no_cl():
    cl = np.r_[np.zeros(90, int), np.full(10, 255), 255]
    met, unmet, untold = cutoffs(cl, np.arange(101) == 100, [0.1, 0.05, 0.01])
    assert (met.cl, met.fpr, met.tpr, unmet.cl, untold.cl) == (1, 0.1, 1, None, None)
    assert "no cl meets" in unmet.finding() and "too few" in untold.finding()


def test_validate_gives_the_lowest_cl_that_meets_the_rate_in_predicts_table(tmp_path, monkeypatch):
    monkeypatch.setattr("lamprey.stats.intervals.DRAWS", 40)
    classes, tagging = ("gly", "uncharged", "ala"), Tagging(uncharged_class="uncharged")
    model = linear_model(tmp_path / "m.onnx", simulated.prepared("mixed"), classes, tagging=tagging)
    lines, cl = ["sample\tlabel\tpod5\tbam"], {}
    for label in ("uncharged", "ala"):
        files = simulated.inputs(f"{label}_1")
        lines.append(f"{label}\t{label}\t{files[1]}\t{files[3]}")
        predict("--model", model.path, *files, "--out-charging", tmp_path / "c.tsv")
        cl[label] = pd.read_csv(tmp_path / "c.tsv", sep="\t").cl.dropna()
    (tmp_path / "s.tsv").write_text("\n".join(lines))
    named = "--model", model.path, "--samples", tmp_path / "s.tsv", "--out", tmp_path / "v.json"
    lamprey("validate", *named, "--cl-fpr", 0.1, "--threads", 1)
    (found,) = json.loads((tmp_path / "v.json").read_text())["cl_cutoffs"]
    false = [(cl["uncharged"] >= found["cl"] - step).mean() for step in (0, 1)]
    assert false[0] <= 0.1 < false[1] and found["fpr"] == pytest.approx(false[0])
    assert found["tpr"] == pytest.approx((cl["ala"] >= found["cl"]).mean())
