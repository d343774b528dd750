"""Stored files go on working as settings, keys, columns and fates are added."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import interface
from support.commands import lamprey
from support.numbered import merged, write_corpus

from lamprey.arms.trained import ArmConfig
from lamprey.corpus.manifest import Manifest
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import read_metadata
from lamprey.settings.base import added
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.document import Document

KEPT = interface.FORMATS / "corpus1-checkpoint1-arm1-model1"


def with_key(text, *keys):
    fields = place = json.loads(text)
    for key in keys:
        place = place[key]
    place["novel"] = 1
    return json.dumps(fields)


def add_column(folder, name, values):
    table = pq.read_table(folder / "chunks.parquet")
    pq.write_table(table.append_column(name, values), folder / "chunks.parquet")


def test_a_later_setting_is_stored_only_when_it_is_used():
    class LaterSpec(ChunkSpec):
        novel: bool = added(False)

    spec = TensorCorpus.open(KEPT / "corpus").spec
    assert LaterSpec(**dict(spec)).model_dump_json() == spec.model_dump_json()
    assert LaterSpec(**dict(spec), novel=True).model_dump()["novel"] is True


@pytest.mark.parametrize("keys", [(), ("origin",), ("sources", 0), ("split",)])
def test_a_key_that_only_describes_is_ignored(keys):
    path = KEPT / "corpus/corpus.json"
    assert Manifest.from_json(with_key(path.read_text(), *keys), path) == Manifest.load(path)


@pytest.mark.parametrize("keys", [("spec",), ("spec", "levels"), ("view",), ("arm", "network")])
def test_a_key_that_would_change_the_calls_asks_for_an_upgrade(keys):
    path = KEPT / "cnn/config.json"
    with pytest.raises(LampreyError, match=r"setting .*novel, .*; upgrade lamprey"):
        ArmConfig.from_json(with_key(path.read_text(), *keys), path)


def test_a_model_refuses_every_unknown_key():
    path = KEPT / "trees.onnx"
    with pytest.raises(LampreyError, match=r"setting novel, .*; upgrade lamprey"):
        ModelMetadata.from_json(with_key(read_metadata(path).to_json()), path)


def test_an_older_version_passes_through_its_upgrade(tmp_path):
    class Renamed(Document):
        FORMAT, VERSION = "renamed", 2
        new_name: int

        @classmethod
        def upgrade(cls, fields, version):
            return {"new_name": fields["old_name"]} if version == 1 else fields

    old = json.dumps({"format": "renamed", "version": 1, "old_name": 7})
    assert Renamed.from_json(old, tmp_path).new_name == 7
    assert Renamed.from_json(Renamed(new_name=8).to_json(), tmp_path).new_name == 8


def test_further_columns_are_carried_through_merge(tmp_path):
    first = write_corpus(tmp_path / "a", range(10), "a")
    second = write_corpus(tmp_path / "b", range(10, 20), "b")
    plain = merged(tmp_path / "plain", first, second)
    add_column(first, "channel", pa.array(range(10)))
    add_column(second, "note", pa.array(list("xyxyxyxyxy")).dictionary_encode())
    corpus = merged(tmp_path / "merged", first, second)
    table = corpus.table.to_arrow()
    assert corpus.table.columns == (*plain.table.columns, "channel", "note")
    assert table["channel"].to_pylist() == [*range(10), *[None] * 10]
    assert table["note"].to_pylist() == [*[None] * 10, *"xyxyxyxyxy"]
    assert corpus.digest == plain.digest
    assert merged(tmp_path / "again", tmp_path / "merged").table.to_arrow().equals(table)


def test_a_column_of_two_types_is_refused_by_name(tmp_path):
    first = write_corpus(tmp_path / "a", range(10), "a")
    second = write_corpus(tmp_path / "b", range(10, 20), "b")
    add_column(first, "note", pa.array(range(10)))
    add_column(second, "note", pa.array(list("0123456789")))
    with pytest.raises(LampreyError, match="its column note holds string, and another"):
        merged(tmp_path / "merged", first, second)


def test_an_unknown_fate_is_counted_and_kept(tmp_path, capsys):
    folder = shutil.copytree(KEPT / "corpus", tmp_path / "corpus")
    fields = json.loads((folder / "corpus.json").read_text())
    fields["sources"][0]["fates"]["novel"] = 3
    (folder / "corpus.json").write_text(json.dumps(fields))
    assert merged(tmp_path / "again", folder).manifest.sources[0].fates["novel"] == 3
    lamprey("inspect", tmp_path / "again")
    assert "3 novel" in capsys.readouterr().out
