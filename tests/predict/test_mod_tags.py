"""New calls beside a basecaller's, as a strict reader of MM and ML sees them."""

import array

import numpy as np
import pysam
import pytest
from support.prediction import predict, read_bam, read_table
from support.reads import make_read, prepare, reverse_complement, write_sample
from support.sam_mods import read_modifications

from lamprey.settings.calls import Tagging

# The groups of a basecaller, each with its base, strand, codes and mode.
OLD_GROUPS = {
    "the same code, implicit": ["C+m.", "A+a."],
    "two codes, implicit": ["C+h.", "C+m."],
    "a combined group without a mode": ["C+hm"],
    "two codes, explicit": ["C+h?", "C+m?"],
    "another code, implicit": ["C+21839.", "G-m?"],
    "any base": ["N+n.", "T+17802."],
    "none": [],
}


def with_calls(read, groups):
    """Every group lists every second base of the read, with likelihoods that sum to under 1."""
    rng = np.random.default_rng(len(read.signal))
    bases = reverse_complement(read.seq) if read.flag & 16 else read.seq
    text, likelihoods = "", []
    for group in groups:
        counted = [at for at, base in enumerate(bases) if group[0] in (base, "N")]
        listed = [count for count, at in enumerate(counted) if at % 2]
        text += group + "".join(f",{gap - 1}" for gap in np.diff([-1, *listed])) + ";"
        likelihoods += rng.integers(1, 128, len(listed) * (2 if "hm" in group else 1)).tolist()
    return read.tagged(MM=text, ML=array.array("B", likelihoods)) if groups else read


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The flags of reads with each kind of older calls on each strand, and their corpus."""
    folder = tmp_path_factory.mktemp("calls")
    kinds = [(groups, reverse) for groups in OLD_GROUPS.values() for reverse in (False, True)] * 2
    reads = [
        with_calls(make_read(number, "3S200M", reverse=reverse), groups)
        for number, (groups, reverse) in enumerate(kinds)
    ]
    files = write_sample(folder, reads)
    return files, prepare(folder, *files).corpus.path


def call(folder, sample, models):
    """Returns each output record with its input record, and each model's table."""
    paths = [folder / f"{number}.tsv" for number in range(len(models))]
    outputs = "--out-bam", folder / "out.bam", "--out-table", *paths
    predict("--model", *(model.path for model in models), *sample[0], *outputs)
    pairs = list(zip(read_bam(folder / "out.bam"), read_bam(sample[0][3]), strict=True))
    return pairs, [read_table(path) for path in paths]


def scored_sites(record, table):
    """Returns the ML byte, or None for no call, by index along the basecalled read."""
    positions = record.get_reference_positions(full_length=True)[:: -1 if record.is_reverse else 1]
    return {
        positions.index(row.position): None if row.call == "no_call" else int(256 * row.p_yes)
        for row in table[table.read_id == record.query_name].itertuples()
    }


def elsewhere(calls, sites):
    return {key: value for key, value in calls.items() if key[0] not in sites}


@pytest.mark.parametrize("threshold", [0, 0.6])
def test_only_scored_bases_change_and_the_tags_stay_valid(
    tmp_path, sample, make_model, threshold, logged
):
    tagging = Tagging(mod_codes={"yes": "m"})
    model = make_model(corpus=sample[1], tagging=tagging, thresholds=(threshold,) * 2)
    pairs, (table,) = call(tmp_path, sample, [model])
    lowered = 0
    for record, original in pairs:
        new, old = read_modifications(record), read_modifications(original)
        sites = scored_sites(record, table)
        assert elsewhere(new, sites) == elsewhere(old, sites)
        assert {at: new.get((at, "+", "m")) for at in sites} == sites != {}
        for at, likelihood in sites.items():
            others = {key: ml for key, ml in old.items() if key[0] == at and key[2] != "m"}
            if sum(others.values()) + (likelihood or 0) <= 255:
                assert others.items() <= new.items()
            else:
                lowered += 1
                assert sum(new[key] for key in others) == 255 - likelihood
    assert lowered and f"{lowered} bases had calls of several codes" in logged.text
    assert (table.call == "no_call").any() == bool(threshold)


def test_an_implicit_group_stays_implicit_where_it_can(tmp_path, sample, make_model):
    model = make_model(corpus=sample[1], tagging=Tagging(mod_codes={"yes": "m"}))
    pairs, _ = call(tmp_path, sample, [model])
    implicit = [new for new, old in pairs if old.has_tag("MM") and "C+m." in old.get_tag("MM")]
    assert implicit and not any("?" in record.get_tag("MM") for record in implicit)


def test_several_models_share_a_base_in_proportion(tmp_path, sample, make_model):
    models = [
        make_model(corpus=sample[1], seed=seed, tagging=Tagging(mod_codes={"yes": code}))
        for seed, code in enumerate("mhC")
    ]
    pairs, tables = call(tmp_path, sample, models)
    for record, original in pairs:
        new, by_model = read_modifications(record), [scored_sites(record, t) for t in tables]
        assert elsewhere(new, by_model[0]) == elsewhere(read_modifications(original), by_model[0])
        for at in by_model[0]:
            alone = [sites[at] for sites in by_model]
            shared = [likelihood * 255 // max(sum(alone), 255) for likelihood in alone]
            assert [new[at, "+", code] for code in "mhC"] == shared


def test_the_code_for_any_modification_counts_every_base(tmp_path, sample, make_model):
    model = make_model(corpus=sample[1], tagging=Tagging(mod_codes={"yes": "N"}))
    pairs, (table,) = call(tmp_path, sample, [model])
    for record, _ in pairs:
        calls = {at: ml for (at, _, code), ml in read_modifications(record).items() if code == "N"}
        assert calls == scored_sites(record, table)


def test_a_code_is_not_written_on_a_base_that_cannot_have_it(tmp_path, sample, make_model, logged):
    model = make_model(corpus=sample[1], tagging=Tagging(mod_codes={"yes": "17802"}))
    pairs, (table,) = call(tmp_path, sample, [model])
    assert all(record == original for record, original in pairs)
    assert f"{len(table)} calls are not in MM tags, as the site's base cannot" in logged.text


@pytest.mark.parametrize(
    ("text", "likelihoods", "fault"),
    [("C+m?,0;C+h?,0;", [200, 100], "over 1"), ("C+m?,0;C+h.,1;", [9, 9], "implicit")],
)
def test_the_strict_reader_finds_faults(text, likelihoods, fault):
    record = pysam.AlignedSegment()
    record.query_sequence = "ACGC"
    record.set_tags([("MM", text), ("ML", array.array("B", likelihoods))])
    with pytest.raises(AssertionError, match=fault):
        read_modifications(record)
