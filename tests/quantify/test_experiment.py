"""Two genotypes, fed and starved, in three batches: from simulated calls to the report."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import results as made
from support import simulated
from support.commands import lamprey
from support.molecules import Called
from support.page import Page
from support.prediction import linear_model

from lamprey.errors import LampreyError
from lamprey.pipeline.layout import Layout, filled
from lamprey.pipeline.record import SampleEntry
from lamprey.quantify.record import Quantified
from lamprey.quantify.summaries import POSITION
from lamprey.report.differences import main_axes
from lamprey.report.summaries import best_covered, read_estimates
from lamprey.settings.flags import flag_words

pytestmark = pytest.mark.slow

FAMILIES = "Ala-AGC", "Ala-TGC", "Gly-GCC", "Gly-TCC", "Pro-TGG"
TRNAS = [f"tRNA-{family}-{number}-1" for family in FAMILIES for number in (1, 2)]
CONDITIONS = "wt_fed", "wt_starved", "mut_fed", "<b>mut_starved"
CONTRASTS = {"starvation": CONDITIONS[:2], "response": (CONDITIONS[:2], CONDITIONS[2:])}
# By condition and family. Starvation empties Ala-AGC in both genotypes, and Gly-GCC in the mutant.
LOG_ODDS = np.array([[1, 0, 1, 0, 0], [-0.5, 0, 1, 0, 0], [2.5, 0, 1, 0, 0], [1, 0, -1, 0, 0]])
MODELS = {"charging": ("no", "charged"), "acid": ("Ala", "Gly"), "psi": ("no", "psi")}
SAMPLES = [
    SampleEntry(name=f"{c}{n}", label="", in_corpus=False, predicted=True, condition=c, batch=n)
    for c in CONDITIONS
    for n in "123"
]


def called(sample):
    """Only on Ala-TGC does psi go with charging. Half of the charged Gly-TCC carry Ala."""
    found, references = Called(TRNAS, SAMPLES.index(sample)), np.arange(10).repeat(300)
    family, draws = references // 2, found.random.random((3, len(references)))
    odds = LOG_ODDS[CONDITIONS.index(sample.condition)][family] + int(sample.batch) - 2
    charged, gly = draws[0] < expit(odds), draws[1] < np.take([0, 0, 1, 0.5, 0.5], family)
    psi = np.where(family == 1, charged, draws[2] < 0.5)
    for (name, classes), truth, at in zip(
        MODELS.items(), (charged, gly, psi), (75, 75, 54), strict=True
    ):
        found.add(name, truth, [at], references, 0.99, classes=classes)
    return found


def quantify(root, samples, contrasts, *flags):
    rows = "".join(f"{s.name},,x.pod5,x.bam,{s.condition},{s.batch}\n" for s in samples)
    (root / "samples.csv").write_text("sample,label,pod5,bam,condition,batch\n" + rows)
    folders = (filled(Layout(root).summaries, sample=sample.name) for sample in samples)
    given = "--samples", root / "samples.csv", "--model", *(root / f"{n}.onnx" for n in MODELS)
    lamprey("quantify", *folders, *given, *flag_words("contrasts", contrasts), *flags)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = Layout(root := tmp_path_factory.mktemp("results"))
    kinds = {"typed_summary": out.typed_summary, "families": out.typed_families}
    for sample in SAMPLES:
        calls, flags = called(sample), ["--linkage", "charging", "psi"]
        flags += "--within", "acid=charging:charged"
        flags += "--out-linkage", filled(out.typed_linkage, sample=sample.name)
        flags += "--out-warnings", filled(out.call_warnings, sample=sample.name)
        for kind, path in (kinds | {"fates": out.call_fates}).items():
            flags += flag_words(
                f"out_{kind}", [filled(path, sample=sample.name, model=n) for n in MODELS]
            )
        lamprey("gather", calls.save(root / "calls"), *flags)
        made.check().save(filled(out.check, sample=sample.name))
    for card in calls.models:
        path, corpus = root / f"{card.name}.onnx", simulated.prepared("mixed")
        linear_model(path, corpus, card.classes, error_rates=card.error_rates)
    outputs = {
        "differences": [out.differences, out.typed_differences],
        "family_differences": [out.family_differences, out.typed_family_differences],
        **{name: getattr(out, name) for name in ("families", "linkage", "counts")},
    }
    flags = (word for name, paths in outputs.items() for word in flag_words(f"out_{name}", paths))
    quantify(root, SAMPLES, CONTRASTS, *flags)
    models = {name: f"{name}.onnx" for name in MODELS}
    record = made.record(samples=SAMPLES, comparisons={}, models=models, conditions=CONDITIONS)
    config = {"contrasts": CONTRASTS, "families": "anticodon", "linkage": ["charging", "psi"]}
    record.model_copy(update={"config": config}).save(out.record)
    return out


def charged_rows(path):
    return pd.read_csv(path, sep="\t").query("`class` == 'charged'")


def test_each_contrast_finds_its_change_at_positions_and_in_families(out):
    positions, families = charged_rows(out.differences), charged_rows(out.family_differences)
    assert list(families) == ["comparison", "family", *list(positions)[4:]]
    found = families[families.q_value < 0.05].set_index("contrast")
    assert found.family.to_dict() == {"starvation": "tRNA-Ala-AGC", "response": "tRNA-Gly-GCC"}
    assert set(positions.query("q_value < 0.01").reference) == {*TRNAS[:2], *TRNAS[4:6]}
    response = found.loc["response"]
    truth = np.diff(expit(np.add.outer([1, -1], [-1, 0, 1])).mean(axis=1))[0]
    assert response.difference_low < truth < response.difference_high
    assert (response.baseline, response.baseline_replicates) == ("wt_starved less wt_fed", 3)
    gap = response.condition_estimate - response.baseline_estimate
    assert response.difference == pytest.approx(gap, abs=1e-5)
    # In points, Ala-AGC falls further in the wild type; in log odds it does not.
    assert families.query("contrast == 'response'").difference_low.iloc[0] > 0
    assert (
        "1 of 5 tested families has"
        in Quantified.load(out.root / "status_counts.json").family_lines()[0]
    )


def test_the_tables_hold_every_sample(out):
    families, linkage = charged_rows(out.families), pd.read_csv(out.linkage, sep="\t")
    assert list(families)[:6] == ["comparison", "sample", "condition", "family", "class", "status"]
    assert len(families) == 60 and set(families.coverage) == {600}
    assert list(linkage)[:14] == [
        *("sample", "reference", "position_a", "class_a", "position_b", "class_b", "coverage"),
        *("both", "both_low", "both_high", "log_odds_ratio", "p_value", "q_value", "status"),
    ]
    is_linked = linkage.reference.isin(TRNAS[2:4])
    assert (linkage.q_value[is_linked] < 0.001).all() and (
        linkage.p_value[~is_linked] < 0.05
    ).mean() < 0.06


def test_a_third_condition_joins_the_batches_of_two_that_share_none(out, tmp_path):
    """Outside Gly-GCC and Ala-AGC the conditions are alike, and only their batches differ."""
    samples = [
        s.model_copy(
            update={"condition": "c" if "mut" in s.name else {"1": "a", "3": "b"}[s.batch]}
        )
        for s in SAMPLES
        if s.batch != "2"
    ]
    quantify(out.root, samples, {"x": ["a", "b"]}, "--out-differences", tmp_path / "d.tsv")
    rows = charged_rows(tmp_path / "d.tsv").set_index("reference").loc[TRNAS[6:]]
    assert set(rows.status) == {"ok"} and rows.difference.abs().max() < 0.12


@pytest.mark.parametrize(
    ("change", "contrasts", "message"),
    [
        (lambda s: s.condition, {}, r"lines 5, 6, 7: the condition wt_starved cannot be told from"),
        (lambda s: s.batch.strip("2"), {}, "lines 3, 6, 9, 12: the batch is empty"),
        (
            lambda s: s.batch,
            {"x": ["wt_fed", "wt"]},
            "no condition wt; use wt_fed, wt_starved, mut",
        ),
        (lambda s: s.batch, {"x": ["wt_fed", "wt_fed"]}, "x: it names wt_fed twice"),
        (lambda s: s.batch, {"x": ["wt_fed"]}, "write two conditions"),
    ],
)
def test_a_contrast_that_the_sheet_cannot_answer_is_refused(
    out, tmp_path, change, contrasts, message
):
    samples = [sample.model_copy(update={"batch": change(sample)}) for sample in SAMPLES]
    with pytest.raises(LampreyError, match=message):
        quantify(out.root, samples, contrasts, "--out-differences", tmp_path / "d.tsv")


def test_an_interaction_needs_no_batch_in_common_between_its_pairs(out, tmp_path):
    samples = [s.model_copy(update={"batch": f"{'wt' in s.name}{s.batch}"}) for s in SAMPLES]
    quantify(out.root, samples, CONTRASTS, "--out-differences", tmp_path / "d.tsv")
    rows = charged_rows(tmp_path / "d.tsv").query("contrast == 'response' and q_value < 0.05")
    assert list(rows.reference) == TRNAS[4:6] and (rows.difference + 0.39).abs().max() < 0.1


def test_the_plot_of_all_samples_shows_the_batches(out):
    model = "charging", MODELS["charging"]
    samples, shares = main_axes(read_estimates(out, SAMPLES, model, POSITION, best_covered(100)))
    by_batch = samples.groupby("batch").x
    assert shares[0] > 0.5 and by_batch.mean().diff().abs().min() > 2 * by_batch.std().max()


def test_the_report_shows_it_all_from_the_typed_tables(out, tmp_path):
    shutil.copytree(out.root, tmp_path / "results")
    for path in (tmp_path / "results").glob("*.tsv"):
        path.write_text("not for programs")
    lamprey("report", tmp_path / "results", "--out", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "starvation: wt_starved against wt_fed 2 of 10 positions differ" in page.text(
        "differences"
    )
    assert "response: (<b>mut_starved less mut_fed) against" in page.text("families")
    assert "per cent charged, by family and condition" in page.text("families")
    listed = page.text("mischarging").partition("Below")[0]
    assert "tRNA-Gly-TCC Ala 12 of 12" in listed and "Pro" not in listed and "Ala-" not in listed
    assert "tRNA-Ala-TGC-1-1 75 charged 54 psi 300" in page.text("linkage")
    plots = str(page.plots())
    assert "joined by batch" in plots and "first axis" in plots and "with both" in plots
