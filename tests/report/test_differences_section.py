import pandas as pd
import pytest
from support import results as made
from support.commands import lamprey
from support.page import Page

from lamprey.pipeline.record import RunRecord

SHARES = {"z": 0.9, "y": 0.2}
CONDITIONS = {"z": "fed", "y": "<b>$starved$"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p_value", "said", "has_volcano"),
    [(0.001, "1 of 1 position differs", True), (None, "there are no p values", False)],
)
def test_estimates_and_differences_are_shown(tmp_path, p_value, said, has_volcano):
    positions = [("Ala", (20, 20), 0, 0)]
    made.write_results(tmp_path, {"all": made.metrics(0.95)}, None, SHARES, positions)
    for name, share in SHARES.items():
        path = tmp_path / f"predictions/{name}/all.summary.tsv"
        summary = pd.read_csv(path, sep="\t").assign(estimate=[1 - share, share])
        summary.assign(estimate_low=0.05, estimate_high=0.95).to_csv(path, sep="\t", index=False)
    figures = {"difference": -0.7, "difference_low": -0.8, "difference_high": -0.6}
    figures |= {"baseline_estimate": 0.9, "condition_estimate": 0.2}
    names = {"comparison": "all", "condition": CONDITIONS["y"]}
    differences = summary.assign(**names, **figures, p_value=p_value, q_value=p_value)
    differences.to_csv(tmp_path / "differences.tsv", sep="\t", index=False)
    record = RunRecord.load(tmp_path / "run.json")
    samples = [
        s.model_copy(update={"condition": CONDITIONS.get(s.name, "")}) for s in record.samples
    ]
    changes = {"samples": tuple(samples), "conditions": tuple(CONDITIONS.values())}
    record.model_copy(update=changes).save(tmp_path / "run.json")

    lamprey("report", tmp_path, "--out", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "z y Ala:74 + 90 20" in page.text("predictions")
    text = page.text("differences")
    assert said in text and "<b>$starved$ against fed" in text
    assert "Ala:74 + b 90% 20% −70 −80 to −60" in text
    assert ("−log₁₀ p" in page.plots()[0]) == has_volcano and "<b>$starved$" in page.plots()[0]
