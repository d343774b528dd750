import json
import shutil

import pytest
from support.commands import lamprey
from support.prediction import header_of, mixed, predict, read_bam, write_bam

from lamprey import LampreyError
from lamprey.settings.calls import Tagging

PER_MODEL = ("table", "summary", "bedmethyl", "fates", "read-fates")


def outputs(folder, models):
    words = ["--out-bam", folder / "out.bam"]
    for kind in PER_MODEL:
        words += [f"--out-{kind}", *(folder / f"{kind}{number}.tsv" for number in range(models))]
    return words


def results(folder):
    found = {path.name: path.read_text() for path in folder.glob("*.tsv")}
    listings = {name: sorted(text.splitlines()) for name, text in found.items() if "read-" in name}
    return (
        found | listings | {"bam": [record.to_string() for record in read_bam(folder / "out.bam")]}
    )


def sharded(folder, count, *flags):
    """Each shard's calls folder."""
    bams = [folder / f"{number}.bam" for number in range(count)]
    lamprey("shard", *mixed(), "--out", *bams)
    for bam in bams:
        predict(*flags, *mixed(bam), "--shard", "--out-calls", bam.with_suffix(""))
    return [bam.with_suffix("") for bam in bams]


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_number_of_shards_gives_the_same(tmp_path, many_sites, model, small_buffers, count):
    methyl, _ = many_sites(tagging=Tagging(mod_codes={"yes": "m"}))
    models, threshold = ("--model", methyl.path, model.path), ("--threshold", 0.65)
    predict(*models, *mixed(), *threshold, *outputs(tmp_path / "whole", 2), "--threads", 3)
    folders = sharded(tmp_path, count, *models)[::-1]
    lamprey("gather", *folders, "--bam", mixed()[3], *threshold, *outputs(tmp_path / "joined", 2))
    whole = results(tmp_path / "whole")
    assert results(tmp_path / "joined") == whole and len(whole) == 11


def test_a_bad_bam_is_skipped_only_on_request(tmp_path, model):
    (tmp_path / "bad.bam").write_bytes(mixed()[3].read_bytes()[:-100])
    files = *mixed(tmp_path / "bad.bam"), mixed()[3], "--skip-bad-files"
    predict("--model", model.path, *mixed(), *outputs(tmp_path / "clean", 1))
    predict("--model", model.path, *files, *outputs(tmp_path / "whole", 1))
    predict("--model", model.path, *files, "--out-calls", tmp_path / "calls")
    with pytest.raises(LampreyError, match=r"bad\.bam"):
        lamprey("gather", tmp_path / "calls", *files[2:-1], *outputs(tmp_path / "joined", 1))
    lamprey("gather", tmp_path / "calls", *files[2:], *outputs(tmp_path / "joined", 1))
    assert (
        results(tmp_path / "clean") == results(tmp_path / "whole") == results(tmp_path / "joined")
    )


def test_yield_is_judged_over_all_shards(tmp_path, model, make_model):
    read = next(
        record
        for record in read_bam(mixed()[3])
        if record.mapping_quality and record.query_length > 99
    )
    anchors = "".join(f"{read.query_name}\t{position}\n" for position in range(200))
    (tmp_path / "anchors.tsv").write_text("read_id\tposition\n" + anchors)
    folders = sharded(
        tmp_path / "one", 3, "--model", model.path, "--anchors", tmp_path / "anchors.tsv"
    )
    lamprey("gather", *folders, "--threshold", 0, "--out-fates", tmp_path / "fates.json")
    assert json.loads((tmp_path / "fates.json").read_text())["chunks"] == 1

    folders = sharded(tmp_path / "none", 2, "--model", make_model(motifs=(("A" * 20, 0),)).path)
    with pytest.raises(LampreyError, match="no chunks"):
        lamprey("gather", *folders, "--out-table", tmp_path / "calls.tsv")


def test_models_that_cut_alike_share_one_recipe(tmp_path, model, make_model, many_sites):
    models = model.path, many_sites()[0].path, make_model(seed=1).path
    predict("--model", *models, *mixed(), "--out-calls", tmp_path / "calls")
    manifest = json.loads((tmp_path / "calls/calls.json").read_text())
    assert [card["recipe"] for card in manifest["models"]] == [0, 1, 0]


def test_gather_refuses_shards_that_do_not_make_one_sample(tmp_path, model, make_model):
    first, second = sharded(tmp_path / "a", 2, "--model", model.path)
    other_model = sharded(tmp_path / "b", 2, "--model", make_model(seed=1).path)[1]
    other_filter = sharded(tmp_path / "c", 2, "--model", model.path, "--min-mapq", 5)[1]
    emptied = shutil.copytree(second, tmp_path / "emptied")
    (emptied / "0.sites").write_bytes(b"")
    for folders, message in [
        ([first], "hold shard 1 of 2; give each"),
        ([first, first], "hold shard 1 of 2, 1 of 2"),
        ([first, other_model], "differ in their models"),
        ([first, other_filter], "differ in their selection"),
        ([first, emptied], "0.sites: damaged"),
        ([first, tmp_path], "calls.json: not found"),
    ]:
        with pytest.raises(LampreyError, match=message):
            lamprey("gather", *folders, "--out-table", tmp_path / "out/calls.tsv")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    "change",
    [
        lambda records: records[::-1],
        lambda records: records[:50],
        lambda records: [*records, records[0]],
    ],
)
def test_gather_refuses_another_bam(tmp_path, model, change):
    predict("--model", model.path, *mixed(), "--out-calls", tmp_path / "calls")
    bam = write_bam(tmp_path / "other.bam", header_of(mixed()[3]), change(read_bam(mixed()[3])))
    with pytest.raises(LampreyError, match=r"other.bam: .* give the BAMs that were called"):
        lamprey("gather", tmp_path / "calls", "--bam", bam, "--out-bam", tmp_path / "out/calls.bam")
    assert not list((tmp_path / "out").iterdir())
