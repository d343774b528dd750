"""Families and linkage, from simulated calls of molecules whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support.commands import lamprey
from support.molecules import Called, linked_truth
from support.scored_calls import POSITIONS, Sample, at

from lamprey.errors import LampreyError
from lamprey.samples.families import families_of, require_families_to_fit

TRNAS = "tRNA-Ala-AGC-1-1", "tRNA-Ala-AGC-2-1", "tRNA-Gly-GCC-1-1", "5S"
ESTIMATES = ["estimate", "estimate_low", "estimate_high", "estimate_se"]
FIGURES = ["both", "both_low", "both_high", "log_odds_ratio", "p_value", "q_value"]


@pytest.mark.parametrize(
    "families",
    [
        {
            "Escherichia_coli_str_K-12_substr_MG1655_tRNA-Ala-GGC-1-1": "tRNA-Ala-GGC",
            "host-tRNA-Gly-GCC-2-1-uncharged": "tRNA-Gly-GCC",
            "tRNA-Gly-GCC-1-1": "tRNA-Gly-GCC",
            "pretRNA-Ile2-CAT-1-8": "tRNA-Ile2-CAT",
            "tRNA-iMet-CAU-3/2/4": "tRNA-iMet-CAT",
            "tRNA-Und-NNN": "tRNA-Und-NNN",
            "5S": "5S",
        },
        {"host-tRNA-Ala-AGC-1-1": "tRNA-Ala-AGC", "coli-tRNA-Ala-AGC-1": "coli-tRNA-Ala-AGC"},
        {"nuc-tRNA-Ala-TGC-1-1": "tRNA-Ala-TGC", "mito-tRNA-Ala-TGC-1-1": "mito-tRNA-Ala-TGC"},
        {"Yeast_tRNA-Ala-TGC-1-1": "Yeast_tRNA-Ala-TGC", "Coli_tRNA-Ala-TGC": "Coli_tRNA-Ala-TGC"},
    ],
)
def test_a_family_is_an_isotype_and_an_anticodon_of_one_genome(families):
    assert families_of(list(families), None) == list(families.values())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a\tx\na\ty", "line 3: a is in the family x above"),
        ("a\tAla\nb\tala", "line 3: families 'Ala' and 'ala' look like one"),
        ("a\t", "line 2: a cell is empty"),
        ("c\tx", "none of the reads' references; .* such as a"),
    ],
)
def test_a_wrong_table_of_families_is_refused(tmp_path, lines, message):
    (tmp_path / "f.tsv").write_text(f"reference\tfamily\n{lines}\n")
    with pytest.raises(LampreyError, match=message):
        require_families_to_fit(["a", "b"], tmp_path / "f.tsv")


def test_a_table_may_list_more_or_fewer_references_but_not_misspell_one(tmp_path):
    def families(*listed):
        (tmp_path / "f.csv").write_text("reference,family\n" + "".join(f"{r},x\n" for r in listed))
        require_families_to_fit(["a", "b"], tmp_path / "f.csv")
        return families_of(["a", "b"], tmp_path / "f.csv")

    assert (families("a"), families("a", "b", "c")) == (["x", "b"], ["x", "x"])
    with pytest.raises(LampreyError, match="'B', which the BAM lacks, and leaves b without"):
        families("a", "B")


def charging(counts, shares, **model):
    references, called = np.repeat(range(len(counts)), counts), Called(TRNAS)
    truth = called.random.random(len(references)) < np.take(shares, references)
    return called.add("m", truth, [75], references, **model)


def test_a_family_is_estimated_as_its_reads_at_one_position_would_be(tmp_path):
    called = charging([900, 100, 300, 50], [0.9, 0.1, 0.5, 0])
    families = called.table(tmp_path, "families")
    assert list(families.family.unique()) == ["tRNA-Ala-AGC", "tRNA-Gly-GCC", "5S"]
    assert families.estimate[1] == pytest.approx(0.82, abs=0.04) and families.coverage[1] == 1000
    references = called.sites[0]["reference"]
    references[references == 1] = 0
    together = called.table(tmp_path, "summary")
    pd.testing.assert_frame_equal(families.iloc[:, 1:], together.iloc[:, 3:])


def test_the_users_table_names_the_families(tmp_path):
    called, table = charging([9, 8, 7, 6], [0.5] * 4), tmp_path / "f.csv"
    table.write_text(f"reference,family\n{TRNAS[0]},big\n5S,big\nother,big\n")
    with pytest.raises(LampreyError, match="'other', which the BAM lacks"):
        called.table(tmp_path / "alone", "families", family_table=table)
    found = called.table(tmp_path, "families", family_table=table, shared_families=True)
    assert dict(zip(found.family, found.coverage, strict=True)) == {
        "big": 15,
        TRNAS[1]: 8,
        TRNAS[2]: 7,
    }


@pytest.mark.parametrize(("odd", "status"), [(50, "ok"), (300, "unfamiliar")])
def test_a_doubted_member_is_left_out_or_withholds_its_family(tmp_path, odd, status):
    called = charging([900, odd, 300], [0, 1, 0.5])
    called.sites[0]["unfamiliar"] = called.sites[0]["reference"] == 1
    found = called.table(tmp_path, "families").set_index(["family", "class"])
    ala = found.loc["tRNA-Ala-AGC", "yes"]
    assert (ala.status, found.status["tRNA-Gly-GCC", "yes"]) == (status, "ok")
    assert ala.estimate < 0.03 if status == "ok" else ala[ESTIMATES].isna().all()


def test_several_sites_on_a_molecule_have_no_one_share(tmp_path):
    found = Called(TRNAS).add("m", np.ones((50, 2), bool), [20, 60]).table(tmp_path, "families")
    assert set(found.status) == {"multisite"} and found[ESTIMATES].isna().all(axis=None)


def two_models(truth, positions=(75, 54), **model):
    called = Called(TRNAS)
    return called.add("a", truth[:, 0], positions[:1], **model).add("b", truth[:, 1], positions[1:])


def test_both_is_corrected_for_the_models_errors(tmp_path):
    truth = linked_truth(3000, 0.5, 0.4, 0.38, np.random.default_rng(0))
    (row,) = (
        two_models(truth, auroc=0.9).table(tmp_path, "linkage", linkage=("a", "b")).itertuples()
    )
    assert (row.position_a, row.class_a, row.position_b, row.coverage) == (75, "yes", 54, 3000)
    assert row.both == pytest.approx(0.38, abs=0.03) and row.both_low < 0.38 < row.both_high
    assert row.log_odds_ratio > 3 and row.q_value < 1e-6 and row.status == "ok"


@pytest.mark.parametrize("poor", [{"noise": 3}, {"effect": 0}, {"lean": 0.8}])
def test_poor_reads_do_not_pass_for_linkage(tmp_path, poor):
    called = Called(TRNAS, poor_share=0.2, **poor)
    called.add("m", called.random.random((1000, 20)) < 0.2, 30 * np.arange(20), auroc=0.9)
    found = called.table(tmp_path, "linkage", linkage=("m",))
    assert len(found) == 190 and (found.p_value < 0.05).mean() <= 0.06
    assert (found.both - 0.04).abs().mean() < 0.04


def test_sites_that_all_molecules_have_are_not_linked(tmp_path):
    called = Called(TRNAS, poor_share=0.1, lean=-3).add("m", np.ones((3000, 2), bool), [10, 70])
    (row,) = called.table(tmp_path, "linkage", linkage=("m",)).itertuples()
    assert (row.status, row.p_value, row.log_odds_ratio) == ("ok", 1, 0) and row.both > 0.9


def test_sites_that_share_signal_are_withheld(tmp_path):
    truth = np.random.default_rng(0).random((200, 1)).repeat(4, axis=1) < 0.5
    called = Called(TRNAS).add("m", truth, [10, 24, 39, 900])
    # An intron lies between the last two.
    called.sites[0]["called_base"] = called.sites[0]["called_base"].clip(max=45)
    found = called.table(tmp_path, "linkage", linkage=("m",))
    withheld = found[found.status != "ok"]
    assert withheld[["position_a", "position_b"]].values.tolist() == [[10, 24], [39, 900]]
    assert set(withheld.status) == {"overlapping"} and withheld[FIGURES].isna().all(axis=None)
    assert (found.q_value < 0.05).sum() == 4


def test_statuses_carry_over_and_training_reads_do_not_count(tmp_path):
    truth = linked_truth(400, 0.5, 0.5, 0.5, np.random.default_rng(0))

    def row(called):
        return called.table(tmp_path, "linkage", linkage=("a", "b")).iloc[0]

    assert row(two_models(truth, status="confounded")).status == "confounded"
    assert row(two_models(truth, trained_on=400)).status == "trained_on"
    odd = two_models(truth)
    odd.sites[1]["unfamiliar"] = 1
    assert row(odd).status == "unfamiliar" and row(odd)[FIGURES].isna().all()
    truth[:100] = True
    new = row(two_models(truth, trained_on=100))
    assert new.coverage == 300 and new.both == pytest.approx(truth[100:, 0].mean(), abs=0.06)


def test_a_restricted_class_counts_on_its_outer_class_alone(tmp_path):
    called, random = Called(TRNAS), np.random.default_rng(0)
    charged, gly = random.random((2, 4000)) < 0.5
    called.add("charging", charged, [75]).add("acid", gly, [75], classes=("Ala", "Gly"))
    called.add("psi", gly, [54])
    found = called.table(tmp_path, "linkage", ["acid=charging:yes"], linkage=("acid", "psi"))
    assert list(found.class_a) == ["Ala", "Gly"]
    assert list(found.both) == pytest.approx([0, 0.25], abs=0.03)


class Aligned(Sample):
    def sites(self):
        sites = super().sites()
        sites["called_base"] = sites["position"]
        return sites


@pytest.mark.slow
def test_both_is_corrected_by_a_background(tmp_path):
    """Even after the adaptation, many plain reads look modified at the two sites."""
    shifts, out = at(_10=6, _50=6), tmp_path / "linkage.parquet"
    background = Aligned(1, reads=500, shifts=shifts).write(tmp_path / "ivt")
    calls = Aligned(2, reads=500, shifts=shifts, shares=at(_10=0.4, _50=0.4)).write(tmp_path / "wt")
    flags = "--background", *background, "--out-summary", tmp_path / "summary.tsv"
    lamprey("gather", *calls, *flags, "--linkage=mod", "--out-linkage", out)
    row = pd.read_parquet(out).set_index(["position_a", "position_b"]).loc[*POSITIONS[[10, 50]]]
    summary = pd.read_csv(tmp_path / "summary.tsv", sep="\t").query("`class` == 'modified'")
    assert [row.estimate_a, row.estimate_b] == pytest.approx(
        summary.estimate.iloc[[10, 50]], abs=0.001
    )
    assert row.both == pytest.approx(0.16, abs=0.04) and row.p_value > 0.05


def test_pairs_are_bounded_and_blocks_change_no_digit(tmp_path, monkeypatch):
    called = Called(TRNAS)
    truth = called.random.random((40, 60)) < expit(called.random.normal(0, 3, (40, 1)))
    called.add("m", truth, 20 * np.arange(60), np.arange(40) % 2)
    whole = called.table(tmp_path, "linkage", linkage=("m",))
    assert whole.groupby(["reference", "position_a"]).size().max() == 50
    assert len(whole) == 2 * (10 * 50 + 49 * 25)
    for name, value in {"STRIDE": 16, "BUFFER_BYTES": 50_000, "BLOCK_BYTES": 20_000}.items():
        monkeypatch.setattr(f"lamprey.common.external_sort.{name}", value)
    monkeypatch.setattr("lamprey.predict.linkage.VALUES_AT_ONCE", 20_000)
    assert called.table(tmp_path, "linkage", linkage=("m",)).equals(whole)


def test_sites_of_few_reads_or_of_other_molecules_have_no_row(tmp_path):
    called = Called(TRNAS).add("a", np.ones(9, bool), [75]).add("b", np.ones(9, bool), [20])
    assert called.table(tmp_path, "linkage", linkage=("a", "b")).empty
    found = two_models(np.ones((50, 2), bool)).table(tmp_path, "linkage", linkage=("a",))
    assert found.empty and list(found)[:3] == ["reference", "position_a", "class_a"]
    with pytest.raises(LampreyError, match="c is not one model; use a, b"):
        called.table(tmp_path, "linkage", linkage=("a", "c"))
