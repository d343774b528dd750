"""The control sites that lamprey chooses, and those that it refuses. All reads are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from support.commands import lamprey
from support.reads import REFERENCE, make_read, write_sample
from support.results import metrics

from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluation.control_scores import ControlScores
from lamprey.evaluation.verdict import judge
from lamprey.reads import control_sites

DISTANCE = 20


def reads(first, count=40, cigar="200M", **options):
    return [make_read(number, cigar, **options) for number in range(first, first + count)]


def bed(folder, *positions, name="sites"):
    (folder / f"{name}.bed").write_text("".join(f"ref\t{at}\t{at + 1}\n" for at in positions))
    return "--bed", folder / f"{name}.bed"


def merged(folder, samples, sites, *flags, name="corpus"):
    """Each sample is also a label. `sites` are prepare's flags, for all samples or by sample."""
    lines, prepared = ["sample\tlabel\tpod5\tbam"], []
    for sample, its_reads in samples.items():
        files = write_sample(folder, its_reads, name=sample)
        lines.append(f"{sample}\t{sample}\t{files[1]}\t{files[3]}")
        prepared.append(folder / f"{name}_prepared" / sample)
        its_sites = sites[sample] if isinstance(sites, dict) else sites
        lamprey("prepare", *files, *its_sites, "--label", sample, "--out", prepared[-1])
    (folder / "samples.tsv").write_text("\n".join(lines) + "\n")
    lamprey("merge", *prepared, "--cross-validate", "auto", *flags, "--out", folder / name)
    return folder / name


def control(folder, samples, sites):
    corpus, out = merged(folder, samples, sites), folder / "control"
    lamprey("control", corpus, "--samples", folder / "samples.tsv", "--threads", 1, "--out", out)
    return ControlScores.load(out / "scores.json")


def chunks(folder):
    return TensorCorpus.open(folder / "control").table.to_pandas()


def nearest_alike(molecule, sites):
    """The positions that the manual describes, from the positions that a read aligns to."""
    places = [molecule.index(site) for site in sites]
    inside = range(DISTANCE, len(molecule) - DISTANCE)
    far = [at for at in inside if all(abs(at - place) >= DISTANCE for place in places)]
    found = set()
    for place in places:
        alike = [at for at in far if REFERENCE[molecule[at]] == REFERENCE[molecule[place]]]
        found |= {*[at for at in alike if at < place][-1:], *[at for at in alike if at > place][:1]}
    return {molecule[at] for at in found}


def test_they_are_the_nearest_like_bases_along_spliced_reads_of_both_strands(tmp_path):
    # Across the intron, the site at 263 is four bases from the first exon's end.
    spliced = {"cigar": "120M120N100M"}
    samples = {
        "a": reads(0, 10, **spliced) + reads(10, 10, reverse=True, **spliced),
        "b": reads(20, 10, **spliced) + reads(30, 10, reverse=True, **spliced),
    }
    control(tmp_path, samples, bed(tmp_path, 110, 263))
    expected = nearest_alike([*range(20, 140), *range(260, 360)], [110, 263])
    assert len(expected) >= 2 and not expected & set(range(110, 140))
    by_read = chunks(tmp_path).groupby("read_id")["position"].agg(set)
    assert len(by_read) == 40 and all(found == expected for found in by_read)
    lines = [line.split() for line in (tmp_path / "control/sites.bed").read_text().splitlines()]
    assert {(int(c[1]), c[5]) for c in lines} == {(at, s) for at in expected for s in "+-"}


def test_they_keep_away_from_the_sites_of_other_samples(tmp_path):
    taken = max(nearest_alike(list(range(20, 220)), [100]))
    sites = {"a": bed(tmp_path, 100), "b": bed(tmp_path, 100, taken + 3, name="more")}
    control(tmp_path, {"a": reads(0, 20), "b": reads(20, 20)}, sites)
    positions = chunks(tmp_path)["position"].to_numpy()
    assert np.abs(positions[:, None] - [100, taken + 3]).min() >= DISTANCE


def test_their_number_is_bounded_and_the_same_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr(control_sites, "READS_PER_LABEL", 12)
    monkeypatch.setattr(control_sites, "CHUNKS_PER_LABEL", 12)
    samples, sites = {"a": reads(0, 30), "b": reads(30, 20)}, bed(tmp_path, 80, 160)
    found, table = control(tmp_path, samples, sites), chunks(tmp_path)
    assert table["label"].value_counts().to_dict() == {"a": 12, "b": 12}
    assert table["position"].nunique() == 1
    assert control(tmp_path, samples, sites) == found


def test_a_run_effect_shows_there(tmp_path):
    noise = np.random.default_rng(0).normal(0, 25, 5_000).astype(np.int16)
    noisy = [replace(r, signal=r.signal + noise[: len(r.signal)]) for r in reads(40)]
    found = control(tmp_path, {"a": reads(0), "b": noisy}, bed(tmp_path, 100))
    assert found.scores["all"].auroc > 0.9
    assert "qualities" not in judge(metrics(0.99), found.scores["all"]).reasons[-1]


def test_base_qualities_are_named_where_they_alone_differ(tmp_path):
    poor = reads(20, 20, qualities=(5,) * 200)
    found = control(tmp_path, {"a": reads(0, 20), "b": poor}, bed(tmp_path, 100))
    verdict = judge(metrics(0.99), found.scores["all"])
    assert verdict.word == "confounded" and "drop_channels: base_quality" in verdict.reasons[-1]


def test_shorter_reads_are_no_run_effect(tmp_path):
    samples = {"a": reads(0, 100), "b": reads(100, 25) + reads(200, 75, "110M")}
    found = control(tmp_path, samples, bed(tmp_path, 100))
    assert chunks(tmp_path).groupby(["label", "position"]).size().tolist() == [100, 100, 100, 25]
    assert found.scores["all"].intervals["auroc"][0] < 0.5


@pytest.mark.parametrize(
    ("sites", "reason"),
    [
        (("--motif", "C", "--offset", 0), f"no like base lies {DISTANCE} bases from every site"),
        (("--motif", REFERENCE[98:106], "--offset", 2, "--anchor", "basecall"), "a basecall can"),
    ],
)
def test_where_there_is_none_the_reason_is_stored(tmp_path, sites, reason):
    found = control(tmp_path, {"a": reads(0, 8), "b": reads(8, 8)}, sites)
    assert not found.scores and reason in found.unchecked["all"]


def test_a_class_whose_reads_reach_none_is_not_checked(tmp_path):
    samples = {"a": reads(0, 8), "b": reads(8, 8), "c": reads(16, 8, "40M", start=80)}
    found = control(tmp_path, samples, bed(tmp_path, 100))
    assert found.unchecked == {"all": "too few reads of c reach one"}


@pytest.mark.parametrize(("shift", "is_refused"), [(0, True), (-5, True), (5, True), (6, False)])
def test_named_control_sites_are_refused_by_position(tmp_path, shift, is_refused):
    samples, motif = {"a": reads(0, 5), "b": reads(5, 5)}, REFERENCE[94:110]
    apart = "--apart-from", merged(tmp_path, samples, bed(tmp_path, 100))
    sites = "--motif", motif, "--offset", 6 + shift
    if is_refused:
        with pytest.raises(LampreyError, match=f"10 of 10 control chunks .* {100 + shift} of ref"):
            merged(tmp_path, samples, sites, *apart, name="named")
    else:
        merged(tmp_path, samples, sites, *apart, name="named")
    assert (tmp_path / "named").exists() != is_refused
