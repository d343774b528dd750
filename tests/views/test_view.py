import logging
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import planted, simulated

from lamprey.corpus.chunks import Chunks
from lamprey.corpus.model_inputs import input_shapes, model_inputs, resolve_view
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.settings.view import ViewSettings

ALL = ("signal", "sequence", "features")


@pytest.fixture(scope="module")
def corpus():
    return planted.planted(40)


def inputs_of(corpus, **settings):
    view = resolve_view(ViewSettings(**settings), ALL, corpus)
    inputs = model_inputs(corpus.chunks, corpus.spec, view)
    assert {k: v.shape[1:] for k, v in inputs.items()} == input_shapes(corpus.spec, view)
    return inputs


def test_signal_kmer_by_hand():
    spec = planted.SPEC.model_copy(update={"window": (3, 3)})
    chunk = replace(
        planted.planted(1).chunks,
        signal=np.zeros((1, 1, 6), "f2"),
        focus=np.array([[2, 3]], "u4"),
        # The read starts at sample 1, its second base has no sample, and it ends at sample 5.
        map_values=np.array([1, 3, 3, 5], "u2"),
        map_offsets=np.array([0, 4]),
        context_values=np.array([4, 4, 0, 1, 2, 3, 0, 1, 2, 3, 4], "u1"),
        context_offsets=np.array([0, 11]),
    )
    sequence = inputs_of(planted.corpus_of(chunk, np.array([0]), spec=spec))["sequence"][0]
    first, third, outside = [4, 4, 0, 1, 2, 3, 0, 1, 2], [0, 1, 2, 3, 0, 1, 2, 3, 4], [4] * 9
    assert sequence.tolist() == [outside, first, first, third, third, outside]


def test_base_onehot_has_zeros_for_an_unknown_base(corpus):
    kmer = np.tile(np.array([0, 1, 2, 3, 4, 0, 0, 0, 0, 0, 3], "u1"), (len(corpus), 1))
    sequence = inputs_of(planted.with_values(corpus, kmer=kmer), seq_encoding="base_onehot")
    assert_array_equal(sequence["sequence"][0, :, :5], np.eye(4, 5))


def test_a_row_is_a_batch_of_one(corpus):
    view, together = resolve_view(ViewSettings(), ALL, corpus), inputs_of(corpus)
    for row in range(len(corpus)):
        alone = model_inputs(corpus.chunks.take(np.array([row])), corpus.spec, view)
        for name in ALL:
            assert_array_equal(alone[name][0], together[name][row])


def test_a_crop_equals_a_corpus_prepared_that_narrow():
    wide = TensorCorpus.open(simulated.prepared("ala_1"))
    narrow = simulated.prepared("ala_1", "--window", 70, 31, "--feature-bases", 2, 4)
    cropped = inputs_of(wide, crop=(70, 31), crop_bases=(2, 4))
    for name, array in inputs_of(TensorCorpus.open(narrow)).items():
        assert_array_equal(cropped[name], array)


def test_channels_keep_the_corpus_s_order(corpus):
    chosen = inputs_of(
        corpus, use_channels=("level_mean", "dwell", "dwell_log"), drop_channels="dwell_log"
    )
    assert_array_equal(chosen["features"], corpus.chunks.features[:, [0, 2]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": (41, 10)}, r"crop \[41, 10\] reaches beyond chunks.window \[40, 40\]"),
        ({"crop_bases": (1, 6)}, "crop_bases"),
        ({"use_channels": "mismatch"}, "no channel mismatch"),
        ({"use_channels": "dwell", "drop_channels": "dwell"}, "no feature channel"),
    ],
)
def test_a_view_that_the_corpus_cannot_give_is_refused(corpus, settings, message):
    with pytest.raises(LampreyError, match=message):
        inputs_of(corpus, **settings)


@pytest.mark.parametrize("encoding", ["signal_kmer", "base_onehot"])
@pytest.mark.parametrize(
    ("mask", "side"), [("before", np.s_[: planted.SITE]), ("after", np.s_[planted.SITE + 1 :])]
)
def test_masked_bases_leave_no_trace(encoding, mask, side):
    bases, levels, dwells = planted.telltale_reads(20)
    others = bases.copy()
    others[:, side] = (bases[:, side] + 1) % 4
    corpora = [
        planted.corpus_of(planted.chunks_of(b, levels, dwells), np.zeros(20, int))
        for b in (bases, others)
    ]
    first, second = (inputs_of(cut, mask=mask, seq_encoding=encoding) for cut in corpora)
    for name in ALL:
        assert_array_equal(first[name], second[name])
    assert_array_equal(first["features"][:, :3], corpora[0].chunks.features[:, :3])
    assert_array_equal(first["features"][:, 3, 5], bases[:, planted.SITE] + 10)
    assert not np.array_equal(
        *(inputs_of(cut, seq_encoding=encoding)["sequence"] for cut in corpora)
    )


@pytest.mark.parametrize("mask", ["before", "after"])
def test_expected_levels_are_masked_as_far_as_their_kmers_reach(mask):
    corpus = TensorCorpus.open(simulated.prepared("ala_1", "--signal-residual"))
    spec, plain, masked = corpus.spec, inputs_of(corpus), inputs_of(corpus, mask=mask)
    kmer_start = np.arange(-5, 6) - spec.levels.centre
    is_hidden = kmer_start < 0 if mask == "before" else kmer_start + spec.levels.k - 1 > 0
    row = spec.channels.index("kmer_expected")
    assert_array_equal(masked["features"][:, row], plain["features"][:, row] * ~is_hidden)
    # A sample's residual may stay only where its base's whole k-mer is in sight.
    kmers = masked["sequence"][:, :, 4 - spec.levels.centre :][:, :, : spec.levels.k]
    is_in_sight = (kmers != 4).all(axis=2)
    assert not masked["signal"][:, 1][~is_in_sight & (plain["sequence"] != 4).all(axis=2)].any()
    assert_array_equal(masked["signal"][:, 1][is_in_sight], plain["signal"][:, 1][is_in_sight])
    assert_array_equal(masked["signal"][:, 0], plain["signal"][:, 0])


def test_dwell_templates(corpus, tmp_path):
    table = tmp_path / "templates.tsv"
    table.write_text(
        "label\tposition\tdwell_mean\nVal\t0\t2\nAla\t-1\t4\nAla\t0\t0\nAla\t1\tNA\nAla\t9\t3\n"
    )
    features = corpus.chunks.features.copy()
    features[0, 0, 4] = 0
    view = {"dwell_templates": table, "use_channels": "level_mean"}
    found = inputs_of(planted.with_values(corpus, features=features), **view)["features"]
    wanted = np.ones((len(corpus), 2, 11), "f4")
    wanted[1:, 0, 4], wanted[:, 1, 5] = features[1:, 0, 4] / 4, features[:, 0, 5] / 2
    assert_array_equal(found[:, 1:], wanted)
    names = resolve_view(ViewSettings(**view), ALL, corpus).feature_names
    assert names == ("level_mean", "dwell_template:Ala", "dwell_template:Val")


@pytest.mark.parametrize(
    ("rows", "message"), [("A\t0\t1\nA\t0\t2", "two dwells"), ("A\t74\t1", "count positions from")]
)
def test_a_doubtful_template_table_is_refused(corpus, tmp_path, rows, message):
    (tmp_path / "t.tsv").write_text(f"aa\tposition\tdwell_mean\n{rows}\n")
    with pytest.raises(LampreyError, match=message):
        inputs_of(corpus, dwell_templates=tmp_path / "t.tsv")


@pytest.mark.parametrize(
    ("unmapped", "asked", "fallback", "outcome"),
    [
        (0, "auto", None, "signal_kmer"),
        (0, "base_onehot", None, "base_onehot"),
        (40, "auto", None, "base_onehot"),
        (40, "auto", False, "40 of 40 chunks"),
        (40, "signal_kmer", None, "40 of 40 chunks"),
        (40, "signal_kmer", True, "base_onehot"),
        (1, "auto", None, r"1 of 40 chunks \(2.5%\) has"),
        (1, "auto", True, "1 of 40"),
        (39, "signal_kmer", True, "39 of 40"),
        (1, "base_onehot", False, "base_onehot"),
    ],
)
def test_the_encoding_follows_coverage(corpus, caplog, unmapped, asked, fallback, outcome):
    partly_mapped = planted.without_first_maps(corpus, unmapped)
    settings = ViewSettings(seq_encoding=asked, encoding_fallback=fallback)
    if " " in outcome:
        with pytest.raises(LampreyError, match=outcome):
            resolve_view(settings, ALL, partly_mapped)
        return
    with caplog.at_level(logging.WARNING):
        view = resolve_view(settings, ALL, partly_mapped)
    assert view.seq_encoding == outcome
    assert ("falling back" in caplog.text) == (asked != outcome and unmapped > 0)
    assert len(model_inputs(partly_mapped.chunks, partly_mapped.spec, view)["sequence"]) == 40


def test_an_arm_without_sequence_records_no_encoding(corpus):
    damaged = planted.without_first_maps(corpus, 1)
    assert resolve_view(ViewSettings(), ["features"], damaged).seq_encoding is None
    view = resolve_view(ViewSettings(seq_encoding="none"), ALL, damaged)
    assert (view.seq_encoding, view.inputs) == (None, ("signal", "features"))


def test_signal_kmer_is_never_made_up_for_a_chunk_without_a_map(corpus):
    view, chunks = resolve_view(ViewSettings(), ALL, corpus), corpus.chunks
    mixed = Chunks.concat([chunks, chunks.take(slice(1)).without_maps()])
    with pytest.raises(LampreyError, match="1 of 41 chunks"):
        model_inputs(mixed, corpus.spec, view)
