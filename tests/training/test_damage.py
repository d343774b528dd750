"""Damaged checkpoints, models, offsets and level tables get a message, and never a result."""

import json
import random
import shutil

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import interface
from support.commands import lamprey
from support.stages import train_network

from lamprey.arms.graph import model_bytes
from lamprey.arms.network.loop import Checkpoint
from lamprey.arms.task import TrainingTask
from lamprey.arms.trained import TrainedArm
from lamprey.common.checksum import CHECKSUM_KEY
from lamprey.common.outputs import sole_writer
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.runtime import ModelFile

RELEASED = interface.FORMATS / "corpus1-checkpoint1-arm1-model1"


def flipped(data, place, bit=0):
    return data[:place] + bytes([data[place] ^ (1 << bit)]) + data[place + 1 :]


def exported(name):
    path = RELEASED / f"{name}.onnx"
    return model_bytes(onnx.load(path), ModelFile.open(path).metadata)


@pytest.mark.parametrize("name", ["cnn", "trees"])
def test_a_flipped_bit_in_a_model_is_refused(tmp_path, name):
    data, path, rng = exported(name), tmp_path / "model.onnx", random.Random(1)
    path.write_bytes(data)
    assert ModelFile.open(path).metadata == ModelFile.open(RELEASED / f"{name}.onnx").metadata
    in_contract = [data.index(word) + len(word) + 5 for word in (b'"thresholds"', b'"motifs"')]
    for place in [*rng.sample(range(data.index(CHECKSUM_KEY.encode())), 200), *in_contract, -2]:
        path.write_bytes(flipped(data, place % len(data), rng.randrange(8)))
        with pytest.raises(LampreyError, match="fails its checksum"):
            ModelFile.open(path)


def test_no_exported_pooling_counts_padding():
    def counts_padding(model):
        pools = [node for node in model.graph.node if node.op_type == "AveragePool"]
        return [onnx.helper.get_node_attr_value(node, "count_include_pad") for node in pools]

    model = onnx.load(RELEASED / "cnn.onnx")
    pool = onnx.helper.make_node(
        "AveragePool", [model.graph.input[0].name], ["x"], kernel_shape=[3], count_include_pad=1
    )
    model.graph.node.append(pool)
    data = model_bytes(model, ModelFile.open(RELEASED / "cnn.onnx").metadata)
    assert set(counts_padding(onnx.load_from_string(data))) == {0}


@pytest.mark.parametrize("letters", ["!AAA", "A=AA", "éAAA", "////////////"])
def test_a_released_model_with_a_damaged_level_table(tmp_path, letters):
    model = onnx.load(RELEASED / "trees.onnx")
    metadata = json.loads(model.metadata_props[0].value)
    table = metadata["spec"]["levels"]
    table["values"] = letters + table["values"][len(letters) :]
    model.metadata_props[0].value = json.dumps(metadata)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(LampreyError, match=r"model\.onnx: damaged .*level table"):
        ModelFile.open(tmp_path / "model.onnx")


def test_a_flipped_bit_in_a_checkpoint_is_refused(tmp_path):
    path = tmp_path / "checkpoint"
    Checkpoint.load(RELEASED / "cnn.checkpoint").save(path)
    data = path.read_bytes()
    assert Checkpoint.load(path).position == Checkpoint.load(RELEASED / "cnn.checkpoint").position
    for place in (3, data.index(b"train_loss"), len(data) // 2, len(data) - 1):
        path.write_bytes(flipped(data, place))
        with pytest.raises(LampreyError, match="fails its checksum"):
            Checkpoint.load(path)


@pytest.mark.parametrize("part", ["network", "best", "optimiser"])
@pytest.mark.parametrize("harm", ["renamed", "reshaped"])
def test_a_released_checkpoint_with_a_damaged_tensor(tmp_path, part, harm):
    source = RELEASED / "cnn.interrupted.checkpoint"
    tensors = load_file(source)
    name = min(name for name in tensors if name.startswith(part))
    tensor = tensors.pop(name)
    tensors |= {name.replace("/", "_"): tensor} if harm == "renamed" else {name: np.zeros(999)}
    with safe_open(source, "np") as stored:
        save_file(tensors, tmp_path / "checkpoint", stored.metadata())
    corpus = TensorCorpus.open(RELEASED / "corpus")
    config = TrainedArm.open(RELEASED / "cnn", corpus).config
    task = TrainingTask.of(corpus, config.classes, config.arm, config.seed)
    with pytest.raises(LampreyError, match=r"checkpoint: damaged .*remove it"):
        train_network(task, tmp_path / "checkpoint")


def test_two_trainings_never_share_a_checkpoint(tmp_path):
    flags = "--checkpoint", tmp_path / "shared", "--out", tmp_path / "arm"
    refusal = pytest.raises(LampreyError, match="shared: another job is writing it")
    with sole_writer(tmp_path / "shared", "training"), refusal:
        lamprey("train", RELEASED / "corpus", "--model", "cnn", *flags)


@pytest.mark.parametrize("name", ["map_offsets", "context_offsets"])
@pytest.mark.parametrize("value", [-5, 2**40])
def test_a_damaged_offset(tmp_path, name, value):
    folder = shutil.copytree(RELEASED / "corpus", tmp_path / "corpus")
    np.load(folder / f"{name}.npy", mmap_mode="r+")[3] = value
    with pytest.raises(LampreyError, match=rf"damaged \({name} is out of order"):
        TensorCorpus.open(folder)
