"""Chunks with features under the basecaller's moves and under the refined map."""

import numpy as np
import pytest
from support import interface, simulated
from support.reads import (
    REFERENCE,
    make_read,
    prepare,
    random_bases,
    write_fasta,
    write_levels,
    write_sample,
)

from lamprey.arms.task import TrainingTask
from lamprey.arms.trained import CONFIG_FILE, ArmConfig
from lamprey.corpus.dataset import ChunkDataset
from lamprey.corpus.model_inputs import model_inputs, resolve_view
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.settings.chunks import BASE_CHANNELS, CHANNELS, USUAL_REFINED
from lamprey.settings.training import Arm, AugmentConfig
from lamprey.settings.view import ViewSettings

TWINS = [name for name, channel in CHANNELS.items() if channel.is_refined]
PLAIN = [name.removeprefix("refined_") for name in TWINS]
# The moves of these reads are four samples early.
READS = [
    read.tagged(ts=9, ns=read.tags["ns"] - 4) for read in (make_read(n, ts=13) for n in range(6))
]


def corpus_of(folder, *flags, reads=READS, **sites):
    levels = write_levels(folder / "levels")
    return prepare(folder, *write_sample(folder, reads), "--levels", levels, *flags, **sites).corpus


def test_one_chunk_holds_what_an_unrefined_and_a_refined_one_do(tmp_path):
    both = corpus_of(tmp_path, "--window", 9, 9, "--channels", *PLAIN, *TWINS).chunks
    moves, refined = (
        corpus_of(tmp_path, "--window", 9, 9, "--channels", *PLAIN, switch).chunks
        for switch in ("--no-refine", "--refine")
    )
    assert not np.array_equal(moves.features, refined.features)
    np.testing.assert_array_equal(both.features, np.hstack([moves.features, refined.features]))
    np.testing.assert_array_equal(both.signal, moves.signal)
    np.testing.assert_array_equal(both.map_values, moves.map_values)


def test_a_refined_channel_needs_a_level_table(tmp_path):
    with pytest.raises(LampreyError, match="refined_dwell needs a level table"):
        prepare(tmp_path, *write_sample(tmp_path, READS), "--channels", "refined_dwell")


@pytest.mark.parametrize("mask", ["before", "after"])
def test_no_channel_tells_the_masked_bases(tmp_path, mask):
    site, rng = 80, np.random.default_rng(1)
    (tmp_path / "site.bed").write_text(f"ref\t{site}\t{site + 1}\n")
    # Only near the site, or the reads would not pass for aligned to it.
    hidden = slice(site - 12, site) if mask == "before" else slice(site + 1, site + 13)
    other = REFERENCE[: hidden.start] + random_bases(rng, 12) + REFERENCE[hidden.stop :]
    flags = "--normalisation", "median_mad", "--channels", *CHANNELS
    corpora = [
        corpus_of(
            tmp_path,
            *flags,
            "--reference",
            write_fasta(tmp_path / f"{name}.fa", {"ref": bases}),
            reads=[read.tagged(MD=None) for read in READS],
            sites=("--bed", tmp_path / "site.bed"),
        )
        for name, bases in (("one", REFERENCE), ("other", other))
    ]
    # The hidden bases move refined bounds even on the side that is shown.
    shown = np.s_[:, list(CHANNELS).index("refined_dwell"), 5]
    assert not np.array_equal(*(corpus.chunks.features[shown] for corpus in corpora))
    view = resolve_view(ViewSettings(mask=mask), ("signal", "sequence", "features"), corpora[0])
    first, second = (model_inputs(corpus.chunks, corpus.spec, view) for corpus in corpora)
    for kind, values in first.items():
        np.testing.assert_array_equal(values, second[kind], kind)
    with pytest.raises(LampreyError, match="refined_dwell depends on the bases that mask hides"):
        resolve_view(
            ViewSettings(mask=mask, use_channels="refined_dwell"), ["features"], corpora[0]
        )


def test_a_dropped_measure_is_dropped_under_both_maps(tmp_path):
    corpus = corpus_of(tmp_path, "--channels", "dwell_log", *BASE_CHANNELS, *USUAL_REFINED)

    def left_out(**settings):
        view = resolve_view(ViewSettings(**settings), ["features"], corpus)
        return set(corpus.spec.channels) - set(view.channels)

    assert left_out(drop_channels="dwell_log") == {"dwell_log", "refined_dwell_log"}
    assert left_out(drop_channels="refined_dwell_log") == {"refined_dwell_log"}
    assert left_out(seq_encoding="none") == set(BASE_CHANNELS)


def test_refined_dwells_stretch_with_time(tmp_path):
    corpus = corpus_of(tmp_path, "--channels", "refined_dwell", "refined_dwell_log")
    dataset = ChunkDataset(corpus, AugmentConfig(time_stretch=(2, 2)))
    dwell, log = dataset[0]["features"]
    np.testing.assert_allclose(dwell, 2 * corpus.chunks.features[0, 0])
    np.testing.assert_allclose(np.exp(log[dwell > 2]), dwell[dwell > 2], rtol=1e-5)


def test_a_released_arm_can_be_started_from_on_chunks_that_hold_more():
    folder = interface.FORMATS / "corpus1-checkpoint1-arm1-model1" / "cnn"
    earlier = ArmConfig.load(folder / CONFIG_FILE).view
    corpus = TensorCorpus.open(simulated.corpus("--channels", *CHANNELS, "--feature-bases", 7, 7))
    arm = Arm(view={"crop": earlier.window}, network={"start_from": folder})
    assert TrainingTask.of(corpus, {}, arm, seed=1).config.view == earlier
