import resource
import signal
import subprocess
import sys

import pytest
from support import simulated
from support.commands import lamprey_process
from support.prediction import (
    assert_same_sites,
    header_of,
    mixed,
    predict,
    read_bam,
    read_table,
    write_bam,
)

from lamprey import LampreyError, TensorCorpus
from lamprey.corpus.manifest import Chemistry

FILES = {
    "bam": "out.bam",
    "table": "calls.tsv.gz",
    "summary": "summary.parquet",
    "bedmethyl": "calls.bed",
    "fates": "fates.json",
    "read-fates": "reads.tsv",
    "warnings": "warnings.txt",
}


def every_output(folder):
    return [word for key, name in FILES.items() for word in (f"--out-{key}", folder / name)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def refused(tmp_path):
    def check(message, *words):
        folder = tmp_path / "out"
        folder.mkdir(exist_ok=True)
        with pytest.raises(LampreyError, match=message):
            predict(*words, *every_output(folder))
        assert not contents(folder)

    return check


@pytest.fixture
def warnings_of(tmp_path):
    def run(model, *words):
        predict("--model", model.path, *words, "--out-warnings", tmp_path / "warnings.txt")
        return (tmp_path / "warnings.txt").read_text().splitlines()

    return run


@pytest.fixture
def manifest(prepared):
    return TensorCorpus.open(prepared).manifest


@pytest.mark.parametrize(
    "chemistry",
    [("dna", "dna_r10.4.1", 5000), ("rna", "rna002", 3012), ("rna", "rna004", 5000), None],
)
def test_another_chemistry_is_refused(make_model, manifest, refused, chemistry):
    trained = chemistry and Chemistry(**dict(zip(Chemistry.model_fields, chemistry, strict=True)))
    model = make_model(
        origin=manifest.origin.model_copy(update={"chemistry": trained}),
        spec=manifest.spec.model_copy(update={"molecule": chemistry[0] if chemistry else "dna"}),
    )
    refused(r"was trained on [DR]NA.*mixed.bam is RNA \(rna004", "--model", model.path, *mixed())


def test_doubts_are_warned_of_and_the_usual_case_is_not(make_model, manifest, warnings_of, fasta):
    def origin(**changes):
        return make_model(origin=manifest.origin.model_copy(update=changes))

    with_fasta = *mixed(), "--reference", fasta
    assert warnings_of(make_model(), *with_fasta) == []
    assert warnings_of(origin(reference_from=("md",)), *mixed()) == []
    imported = make_model(spec=manifest.spec.model_copy(update={"cut_by": "leech"}))
    for model, flags, words in [
        (origin(basecallers=("rna004_other@v1",)), with_fasta, "basecalled by rna004_other@v1"),
        (imported, with_fasta, "cut by leech"),
        (origin(reference_from=("md",)), with_fasta, "trained with reference bases from MD"),
        (origin(ambiguities=None), mixed(), "Ns were too many to store"),
        (origin(ambiguities={"tRNA-Ala-AGC": ((3, 4),)}), mixed(), "Ns are restored"),
    ]:
        (warning,) = warnings_of(model, *flags)
        assert words in warning


def test_without_a_fasta_the_model_still_sees_its_ns(tmp_path, make_model, prepared, fasta):
    """The N lies within reach of the site's features, where MD tags show another base."""
    folder = tmp_path / "with_n"
    folder.mkdir()
    for name in ("mixed.pod5", "mixed.bam", "levels.txt"):
        (folder / name).symlink_to(fasta.with_name(name))
    entries = [entry.split("\n", 1) for entry in fasta.read_text().split(">")[1:]]
    with (folder / fasta.name).open("w") as out:
        for name, lines in entries:
            before, motif, after = lines.replace("\n", "").partition("CCAGGC")
            out.write(f">{name}\n{before[:-1]}N{motif}{after}\n")
    corpus = simulated.prepared("mixed", folder=folder)
    model = make_model(corpus=corpus)
    predict("--model", model.path, *mixed(), "--out-table", tmp_path / "calls.tsv")
    assert_same_sites(read_table(tmp_path / "calls.tsv"), model.expected(corpus))
    assert (model.expected(corpus).p_yes - model.expected(prepared).p_yes).abs().max() > 0.05


def test_a_table_of_families_must_name_the_reads_references(tmp_path, make_model, refused):
    (tmp_path / "f.csv").write_text("reference,family\nchr1,a\n")
    families = "--family-table", tmp_path / "f.csv", "--out-families", tmp_path / "families.tsv"
    refused("none of the reads' references", "--model", make_model().path, *mixed(), *families)


def test_a_model_of_listed_sites_needs_a_list(tmp_path, make_model, prepared, refused):
    listed, motifless = make_model(listed_sites=True), make_model(listed_sites=True, motifs=())
    refused("only on listed matches of CCAGGC offset 2", "--model", listed.path, *mixed())
    refused("has no motif", "--model", motifless.path, *mixed(), "--all-motif-sites")

    expected, out = listed.expected(prepared), tmp_path / "calls.tsv"
    predict("--model", listed.path, *mixed(), "--all-motif-sites", "--out-table", out)
    assert_same_sites(read_table(out), expected)
    expected[:9].to_csv(tmp_path / "anchors.tsv", sep="\t", index=False)
    predict(
        "--model",
        motifless.path,
        *mixed(),
        "--anchors",
        tmp_path / "anchors.tsv",
        "--out-table",
        out,
    )
    assert_same_sites(read_table(out), expected[:9])


def test_a_bed_file_narrows_the_motifs_sites_and_adds_none(tmp_path, model, prepared):
    (tmp_path / "sites.bed").write_text("tRNA-Gly-GCC\t0\t100\n")
    flags = "--bed", tmp_path / "sites.bed", "--out-table", tmp_path / "calls.tsv"
    predict("--model", model.path, *mixed(), *flags)
    expected = model.expected(prepared).query("reference == 'tRNA-Gly-GCC' and position < 100")
    assert_same_sites(read_table(tmp_path / "calls.tsv"), expected)


def test_calling_nothing_is_an_error(tmp_path, model, make_model, refused):
    bam = mixed()[3]
    wrong_pod5 = "--pod5", bam.with_name("ala_1.pod5"), "--bam", bam
    refused("POD5 holds none of these reads", "--model", model.path, *wrong_pod5)
    refused("has a site", "--model", make_model(motifs=(("A" * 20, 0),)).path, *mixed())
    refused("called none of .* sites", "--model", model.path, *mixed(), "--threshold", 1)
    records = read_bam(bam)
    for record in records:
        record.set_tag("mv", None)
    no_moves = write_bam(tmp_path / "no_moves.bam", header_of(bam), records)
    refused("--emit-moves", "--model", model.path, *mixed(no_moves))


def test_one_silent_model_does_not_cost_the_others_their_calls(model, make_model, warnings_of):
    silent = make_model("silent", thresholds=(2, 2))
    assert any(
        "silent called none" in warning for warning in warnings_of(model, silent.path, *mixed())
    )


def test_too_many_failures_stop_it(tmp_path, model, refused):
    records = read_bam(mixed()[3])
    for record in records[::4]:
        record.set_tag("mv", None)
    bam = write_bam(tmp_path / "some.bam", header_of(mixed()[3]), records)
    refused("mostly no_moves", "--model", model.path, *mixed(bam), "--max-failure-fraction", 0.1)


def test_moves_may_come_from_another_bam_and_are_not_copied(tmp_path, model, prepared):
    records = read_bam(mixed()[3])
    for record in records:
        record.set_tag("mv", None)
    bam = write_bam(tmp_path / "no_moves.bam", header_of(mixed()[3]), records)
    predict("--model", model.path, *mixed(bam), "--moves-bam", mixed()[3], *every_output(tmp_path))
    assert_same_sites(read_table(tmp_path / FILES["table"]), model.expected(prepared))
    assert not any(record.has_tag("mv") for record in read_bam(tmp_path / FILES["bam"]))


def test_bad_files_are_named(tmp_path, model, make_model, prepared, refused):
    bam, cut = mixed()[3], tmp_path / "cut.bam"
    cut.write_bytes(bam.read_bytes()[:-100])
    refused("cut.bam", "--model", model.path, *mixed(cut))
    refused("mixed.bam: not an ONNX model", "--model", bam, *mixed())
    refused("absent.onnx: no such file", "--model", tmp_path / "absent.onnx", *mixed())
    refused("not the corpus that", "--model", model.path, *mixed(), "--corpus", simulated.corpus())
    refused("it is not split", "--model", model.path, *mixed(), "--corpus", prepared)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no output is named"),
        (["--out-table", "a.tsv", "b.tsv"], "2 files for 1 model"),
        (["--out-table", "a.csv"], "not a table's name"),
        (["--out-bam", "a.sam"], "only BAM"),
        (["--out-table", "a.tsv", "--out-summary", "a.tsv"], "would overwrite"),
        (["--shard", "--out-table", "a.tsv"], "give --out-calls"),
        (["--out-calls", "calls", "--threshold", "0.9"], "to lamprey gather"),
    ],
)
def test_mistaken_flags(tmp_path, monkeypatch, model, flags, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LampreyError, match=message):
        predict("--model", model.path, *mixed(), *flags)
    assert not contents(tmp_path)


def test_the_input_bam_is_never_the_output(tmp_path, model):
    copy = tmp_path / "reads.bam"
    copy.write_bytes(mixed()[3].read_bytes())
    with pytest.raises(LampreyError, match="would overwrite"):
        predict("--model", model.path, *mixed(copy), "--out-bam", copy)


def test_a_failure_leaves_older_outputs_as_they_were(tmp_path, model):
    predict("--model", model.path, *mixed(), *every_output(tmp_path))
    before = contents(tmp_path)
    assert set(before) == {*FILES.values(), "out.bam.bai"}
    with pytest.raises(LampreyError, match="called none"):
        predict("--model", model.path, *mixed(), "--threshold", 1, *every_output(tmp_path))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("limit", [2_000, 30_000])
def test_a_write_that_fails_is_one_message_and_no_file(tmp_path, model, limit):
    """The lower limit stops the first pass, and the higher one the BAM."""

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    flags = "--model", model.path, *mixed(), *every_output(tmp_path)
    done = lamprey_process("predict", *flags, preexec_fn=limit_file_size)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "too large" in done.stderr.splitlines()[-1] and not contents(tmp_path)


def test_a_rerun_clears_what_a_killed_one_left(tmp_path, model):
    (tmp_path / ".scratch.out.bam").mkdir()
    (tmp_path / ".scratch.out.bam/0.sites").write_text("half")
    (tmp_path / ".partial.out.bam").write_text("half")
    predict("--model", model.path, *mixed(), "--out-bam", tmp_path / "out.bam")
    assert set(contents(tmp_path)) == {"out.bam", "out.bam.bai"}


def test_predict_imports_no_training_library(tmp_path, model):
    probe = (
        "import sys; from lamprey.cli import main; main(); "
        "print(*{'torch', 'sklearn', 'onnx', 'pandas', 'snakemake'} & set(sys.modules))"
    )
    words = "predict", "--model", model.path, *mixed(), *every_output(tmp_path)
    done = subprocess.run([sys.executable, "-c", probe, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "")
