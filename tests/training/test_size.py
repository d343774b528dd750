"""A cnn's width, epochs and window follow its corpus, unless the user sets them."""

import pytest
from support import simulated
from support.commands import lamprey
from support.stages import task_of, train_network

from lamprey.arms import task as sizes
from lamprey.arms.network.networks import load_network
from lamprey.arms.trained import ArmConfig, History
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.chunks import BASE_CHANNELS
from lamprey.settings.flags import to_flags
from lamprey.settings.training import Arm


def with_named_bases():
    folder = simulated.corpus("--channels", "dwell_log", "kmer_residual", *BASE_CHANNELS)
    return TensorCorpus.open(folder)


@pytest.fixture
def corpus(monkeypatch):
    """It has just enough training chunks to count as large."""
    corpus = with_named_bases()
    chunks = len(task_of(corpus).train_rows)
    monkeypatch.setattr(sizes, "LARGE_CORPUS", chunks)
    monkeypatch.setattr(sizes, "CHUNKS_SHOWN", chunks)
    return corpus


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (48, 5)),
        ({"max_chunks_per_class": 10}, (32, 20)),
        ({"width": 32}, (32, 5)),
        ({"epochs": 20}, (48, 20)),
        ({"model": "tcn"}, (32, 20)),
        ({"model": "trees"}, (32, 20)),
        ({"seq_encoding": "none"}, (32, 20)),
    ],
    ids=str,
)
def test_only_unset_sizes_of_a_cnn_follow_its_training_chunks(corpus, settings, expected):
    network = task_of(corpus, **settings).config.arm.network
    assert (network.width, network.epochs) == expected


@pytest.mark.parametrize(
    ("chunks", "epochs", "batch_size"),
    [
        ([700, 799], 20, None),
        ([700, 800], 15, 128),
        ([2_048] * 2, 20, None),
        ([35_000] * 2, 8, None),
        ([3_500] * 20, 20, None),
        ([500_000] * 20, 5, None),
    ],
)
def test_a_cnn_takes_fewer_steps_where_more_would_add_nothing(
    corpus, monkeypatch, chunks, epochs, batch_size
):
    monkeypatch.undo()
    view = task_of(corpus).config.view
    network = sizes.sized(Arm(), view, chunks).network
    assert (network.epochs, network.batch_size) == (epochs, batch_size)
    assert sizes.sized(Arm(network={"epochs": 20}), view, chunks).network.batch_size is None


def test_the_usual_sizes_reach_a_job_when_they_are_asked_for():
    assert to_flags(Arm(network={"width": 32, "epochs": 20})) == ["--width", "32", "--epochs", "20"]


def test_an_arm_keeps_its_width_and_hands_it_on(corpus, tmp_path, monkeypatch):
    lamprey("train", corpus.path, "--threads", 1, "--device", "cpu", "--out", tmp_path / "arm")
    monkeypatch.undo()
    assert len(History.load(tmp_path / "arm/history.json").epochs) == 5
    assert ArmConfig.load(tmp_path / "arm/config.json").arm.network.width == 48
    assert load_network(tmp_path / "arm").output.in_features == 2 * 48
    following = task_of(corpus, start_from=tmp_path / "arm").config.arm.network
    assert (following.width, following.epochs) == (48, 20)


@pytest.mark.parametrize("encoding", ["base_onehot", "none"])
def test_a_network_learns_from_features_that_name_their_bases(tmp_path, encoding):
    task = task_of(with_named_bases(), seq_encoding=encoding, crop=(8, 8), width=8, epochs=4)
    _, history = train_network(task, tmp_path / "checkpoint")
    assert history.epochs[-1].val_auroc > 0.8


@pytest.mark.parametrize(
    ("settings", "window"),
    [
        ({}, (48, 48)),
        ({"crop": (100, 60)}, (100, 60)),
        ({"seq_encoding": "none"}, (200, 200)),
        ({"model": "tcn"}, (200, 200)),
    ],
)
def test_beside_named_bases_a_cnn_sees_far_signal_only_when_asked(settings, window):
    assert task_of(with_named_bases(), **settings).config.view.window == window
