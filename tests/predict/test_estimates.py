import numpy as np
import pandas as pd
import pytest
from support import simulated
from support.commands import lamprey
from support.prediction import mixed, predict
from support.scores import ScoredModel

from lamprey import Model
from lamprey.errors import LampreyError
from lamprey.model.runtime import read_metadata
from lamprey.predict.fractions.shares import MeanEstimates, estimate_shares, restricted_means
from lamprey.settings.classes import resolve_nestings

ESTIMATES = ["estimate", "estimate_low", "estimate_high"]


def rates(classes=2):
    return ScoredModel.draw(0.95, 200, np.random.default_rng(classes), classes).rates


def read(path):
    return pd.read_csv(path, sep="\t")


def called_shards(sample, models, folder):
    files, bams = simulated.inputs(sample), [folder / f"{sample}{n}.bam" for n in range(2)]
    lamprey("shard", *files, "--threads", 1, "--out", *bams)
    for bam in bams:
        shard = *files[:3], bam, "--shard", "--out-calls", bam.with_suffix("")
        predict("--model", *(model.path for model in models), *shard)
    return [bam.with_suffix("") for bam in bams]


@pytest.fixture
def nested(make_calibrated):
    labels = {"uncharged": ("uncharged",), "charged": ("ala", "gly")}
    return (
        make_calibrated("charging", classes=tuple(labels), labels=labels),
        make_calibrated("amino_acid", classes=("ala", "gly"), seed=1),
    )


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")])
def test_estimates_come_from_every_read_whatever_the_threshold(make_calibrated, tmp_path, classes):
    model, table = make_calibrated(classes=classes), tmp_path / "calls.tsv"
    known = read_metadata(model.path).error_rates
    outputs = "--out-table", table, "--out-summary", tmp_path / "summary.tsv"
    predict("--model", model.path, *mixed(), "--threshold", 0.7, *outputs)
    summary = read(tmp_path / "summary.tsv")
    assert summary.no_calls.any()
    for reference, reads in read(table).groupby("reference"):
        read_estimates = known.read_estimates(
            reads.filter(like="p_").to_numpy(), known.free_classes
        ).mean(axis=0)
        wanted = estimate_shares(MeanEstimates(read_estimates[None], np.array([len(reads)])), known)
        found = summary.loc[summary.reference == reference, ESTIMATES].to_numpy().T
        np.testing.assert_allclose(found, np.r_[wanted.share, wanted.low, wanted.high], atol=1e-5)


def test_an_older_model_gives_empty_estimates_and_one_warning(model, tmp_path):
    outputs = "--out-summary", tmp_path / "summary.tsv", "--out-warnings", tmp_path / "said.txt"
    predict("--model", model.path, *mixed(), *outputs)
    assert read(tmp_path / "summary.tsv")[ESTIMATES].isna().all(axis=None)
    assert (tmp_path / "said.txt").read_text().count("holds no error rates") == 1


def test_a_models_caveat_comes_with_its_summary(make_model, tmp_path, caplog):
    model = make_model(error_rates=rates().model_copy(update={"caveats": ("reads were lost",)}))
    predict("--model", model.path, *mixed(), "--out-summary", tmp_path / "summary.tsv")
    assert "in the training of the model model, reads were lost" in caplog.text


def test_shards_and_buffers_change_no_estimate(nested, tmp_path, request):
    whole, parts = ([tmp_path / f"{kind}{n}.tsv" for n in range(2)] for kind in ("whole", "parts"))
    paths = [model.path for model in nested]
    predict("--model", *paths, *mixed(), "--out-summary", *whole)
    request.getfixturevalue("small_buffers")
    folders = called_shards("mixed", nested, tmp_path)
    lamprey("gather", *folders, "--within", "auto", "--out-summary", *parts)
    assert [path.read_text() for path in parts] == [path.read_text() for path in whole]
    assert read(whole[1]).estimate.notna().any()


def test_shards_of_different_samples_are_refused(model, tmp_path):
    first, second = (called_shards(sample, [model], tmp_path) for sample in ("ala_1", "ala_2"))
    with pytest.raises(LampreyError, match=r"different samples \(.*ala_10.bam, .*ala_21.bam"):
        lamprey("gather", first[0], second[1], "--out-summary", tmp_path / "summary.tsv")


def test_a_restricted_summary_counts_only_the_other_models_class(nested, tmp_path):
    tables, summaries = ([tmp_path / f"{kind}{n}.tsv" for n in range(2)] for kind in "ts")
    flags = "--within", "amino_acid=charging:charged", "--out-table", *tables
    predict(
        "--model", *(model.path for model in nested), *mixed(), *flags, "--out-summary", *summaries
    )
    (charging, amino_acid), summary = map(read, tables), read(summaries[1])
    assert len(amino_acid) == len(charging)
    counted = amino_acid[charging.call == "charged"].groupby(["reference", "call"]).size()
    assert summary[summary.calls > 0].set_index(["reference", "class"]).calls.equals(counted)
    shown = summary[summary.status == "ok"].iloc[0]
    is_here = charging.reference == shown.reference
    outer, known = (read_metadata(model.path).error_rates for model in nested)
    weights = outer.read_estimates(charging[is_here].filter(like="p_").to_numpy(), [1])[:, 0]
    read_estimates = known.read_estimates(amino_acid[is_here].filter(like="p_").to_numpy(), [0])
    sums = np.einsum("rw,rct->wct", weights, read_estimates)[None], weights.sum(axis=0)[None]
    means = restricted_means(*sums, np.array([is_here.sum()]), outer, 1)
    assert shown.estimate == pytest.approx(estimate_shares(means, known).share[0, 0], abs=1e-5)


def test_models_are_restricted_unless_that_is_turned_off(make_model, nested, tmp_path):
    """Even two of one name, as `comparisons: all` gives."""
    inner = make_model("charging", classes=("ala", "gly"), seed=1, error_rates=rates())
    paths, out = (nested[0].path, inner.path), [tmp_path / f"{n}.tsv" for n in range(2)]
    predict("--model", *paths, *mixed(), "--within", "none", "--out-summary", *out)
    assert read(out[1]).coverage.equals(read(out[0]).coverage)
    predict("--model", *paths, *mixed(), "--out-summary", *out)
    charged = read(out[0]).query("`class` == 'charged'").calls.repeat(2).tolist()
    assert read(out[1]).coverage.tolist() == charged != read(out[0]).coverage.tolist()
    from_api = Model.open(inner.path).summary(*mixed()[1::2], beside=nested[0].path)
    columns = ["status", "estimate", "coverage"]
    pd.testing.assert_frame_equal(from_api[columns], read(out[1])[columns])


def test_auto_nests_a_model_only_where_that_is_unambiguous():
    def nestings(**models):
        pair = {"ala": ("ala",), "gly": ("gly",)}
        return [
            str(found)
            for found in resolve_nestings(["auto"], {"pair": pair, **models}, "").values()
        ]

    charging = {"no": ("uncharged",), "yes": ("ala", "gly", "trp")}
    size = {"small": ("ala", "gly"), "large": ("trp",)}
    assert nestings(charging=charging) == ["pair=charging:yes"]
    assert nestings(charging=charging, size=size) == ["pair=size:small", "size=charging:yes"]
    assert nestings(charging=charging, again=charging) == []
    assert nestings(each={label: (label,) for label in ("uncharged", "ala", "gly")}) == []


@pytest.mark.parametrize(
    ("choice", "remedy"),
    [("amino_acid=charging:Charged", "did you mean amino_acid=charging:charged"), ("x", "MODEL=")],
)
def test_a_wrong_restriction_is_refused(nested, tmp_path, choice, remedy):
    flags = "--within", choice, "--out-bam", tmp_path / "calls.bam"
    with pytest.raises(LampreyError, match=remedy):
        predict("--model", *(model.path for model in nested), *mixed(), *flags)
