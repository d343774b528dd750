import json
import logging
import shutil

import numpy as np
import pytest
import torch
from support import planted
from support.commands import lamprey
from support.stages import finish, stage_flags, task_of, train_trees

from lamprey.arms.network.networks import initial_network, load_network
from lamprey.arms.trained import ArmConfig
from lamprey.common.columns import numbers
from lamprey.corpus.dataset import ChunkDataset
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.runtime import ModelFile, read_metadata

FLAGS = "--width", 8, "--epochs", 4, "--learning-rate", 0.01, "--threads", 1


@pytest.fixture(scope="module")
def unmapped(tmp_path_factory):
    corpus = planted.planted()
    corpus = planted.with_chunks(corpus, corpus.chunks.without_maps())
    return planted.saved(corpus, tmp_path_factory.mktemp("commands") / "corpus")


@pytest.fixture(scope="module")
def fallen_back(unmapped):
    """A network that was asked for `auto` on a corpus without maps, through to its model."""
    arm = unmapped.parent / "run" / "cnn"
    lamprey("train", unmapped, *FLAGS, "--out", arm)
    finish(arm.parent, unmapped, arm)
    return arm


def test_config_weights_and_model_all_have_the_effective_encoding(unmapped, fallen_back):
    config, corpus = ArmConfig.load(fallen_back / "config.json"), TensorCorpus.open(unmapped)
    assert config.view.seq_encoding == "base_onehot"
    assert not fallen_back.with_suffix(".checkpoint").exists()
    batch = ChunkDataset(corpus, None, config.view).__getitems__(range(len(corpus)))
    logits = load_network(fallen_back)({k: torch.from_numpy(v) for k, v in batch.items()}).detach()
    calibration = json.loads((fallen_back.parent / "calibration.json").read_text())
    wanted = (logits / calibration["temperature"] + torch.tensor(calibration["bias"])).softmax(1)
    model = ModelFile.open(fallen_back.parent / "model.onnx")
    np.testing.assert_allclose(model.probabilities(corpus.chunks), wanted, atol=1e-5)
    assert [tensor.encoding for tensor in model.metadata.members[0].inputs] == [
        None,
        "base_onehot",
        None,
    ]


def test_the_model_names_no_path_of_the_machine_that_made_it(fallen_back):
    stored = (fallen_back.parent / "model.onnx").read_bytes()
    assert b"site-packages" not in stored and b".py" not in stored


@pytest.mark.parametrize("misstated", ["signal_kmer", None])
def test_export_refuses_a_config_that_misstates_its_encoding(
    unmapped, fallen_back, tmp_path, misstated
):
    run = shutil.copytree(fallen_back.parent, tmp_path / "run")
    config = json.loads((run / "cnn/config.json").read_text())
    config["view"]["seq_encoding"] = misstated
    (run / "cnn/config.json").write_text(json.dumps(config))
    with pytest.raises(LampreyError, match=r"signal_kmer needs|states the encoding"):
        lamprey("export", *stage_flags(run, unmapped)[2], "--out", tmp_path / "model.onnx")
    assert not list(tmp_path.glob("*model*"))


@pytest.mark.parametrize("flags", [("--seq-encoding", "signal_kmer"), ("--no-encoding-fallback",)])
def test_a_named_encoding_is_never_substituted(unmapped, tmp_path, flags):
    with pytest.raises(LampreyError, match="400 of 400 chunks"):
        lamprey("train", unmapped, *flags, "--out", tmp_path / "arm")
    assert not list(tmp_path.iterdir())


def test_starting_from_an_earlier_arm(unmapped, fallen_back):
    corpus, earlier = TensorCorpus.open(unmapped), load_network(fallen_back).state_dict()
    same = initial_network(task_of(corpus, width=8, start_from=fallen_back)).state_dict()
    torch.testing.assert_close(same, earlier, rtol=0, atol=0)
    swapped = task_of(corpus, {"b": ("b",), "a": ("a",)}, width=8, start_from=fallen_back)
    differing = [
        k for k, v in initial_network(swapped).state_dict().items() if not v.equal(earlier[k])
    ]
    assert differing and all(name.startswith("output.") for name in differing)
    with pytest.raises(LampreyError, match="its width is 8, not 16"):
        initial_network(task_of(corpus, width=16, start_from=fallen_back))


def test_an_earlier_arm_that_learned_from_the_test_reads_is_refused(fallen_back):
    table = (corpus := planted.planted()).table.to_arrow()
    keys = np.roll(table["parent_key"].to_numpy(), 3)
    table = table.set_column(table.column_names.index("parent_key"), "parent_key", numbers(keys))
    resplit = TensorCorpus.from_chunks([(corpus.chunks.without_maps(), table)], corpus.manifest)
    with pytest.raises(LampreyError, match="learned from reads that"):
        initial_network(task_of(resplit, width=8, start_from=fallen_back))


def test_a_model_records_the_reads_of_the_arm_that_it_started_from(fallen_back, tmp_path):
    table = (first := planted.planted()).table.to_arrow()
    keys = table["parent_key"].to_numpy()
    others = numbers(~keys)
    table = table.set_column(table.column_names.index("parent_key"), "parent_key", others)
    corpus = TensorCorpus.from_chunks([(first.chunks.without_maps(), table)], first.manifest)
    path, arm = planted.saved(corpus, tmp_path / "corpus"), tmp_path / "arm"
    lamprey("train", path, "--start-from", fallen_back, "--epochs", 1, "--out", arm)
    record = read_metadata(finish(tmp_path, path, arm) / "model.onnx").earlier_reads
    assert record.is_complete and record.holds(keys[first.rows("train")]).all()
    assert not record.holds(~keys).any()


def test_a_flag_that_the_model_has_no_use_for_is_refused(unmapped, tmp_path):
    with pytest.raises(LampreyError, match="trees has no use for --crop"):
        train_trees(unmapped, tmp_path / "trees", "--crop", 5, 5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_asked_for_is_not_replaced_by_the_cpu(unmapped, tmp_path):
    with pytest.raises(LampreyError, match="torch finds 0"):
        lamprey("train", unmapped, "--device", "cuda", "--out", tmp_path / "arm")


def test_the_cap_on_tree_rows_spares_the_rare_class(tmp_path, caplog):
    corpus = planted.saved(planted.planted(400, classes=4), tmp_path / "corpus")
    classes = "--classes", json.dumps({"rare": "a", "rest": ["b", "c", "d"]})
    with caplog.at_level(logging.INFO, "lamprey"):
        train_trees(corpus, tmp_path / "trees", *classes, "--max-tree-rows", 150)
    assert "on 150 chunks (60, 90)" in caplog.text


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"x": "a"}, "two classes or more"),
        ({"x": "a", "y": "q"}, "no label q"),
        ({"x": "a", "y": ["a", "b"]}, "label a is in the classes x and y"),
        ({"x": "a", "no_call": "b"}, "rename that class"),
    ],
)
def test_a_senseless_comparison_is_refused(unmapped, tmp_path, classes, message):
    with pytest.raises(LampreyError, match=message):
        train_trees(unmapped, tmp_path / "arm", "--classes", json.dumps(classes))


def test_a_class_missing_from_a_split_is_named():
    chunks = planted.planted(40).chunks
    with pytest.raises(LampreyError, match="class b has no val chunks"):
        task_of(planted.corpus_of(chunks, np.isin(np.arange(40), [0, 9]).astype(int)))
