"""Rewrites what the tests of lamprey's promises compare with.

    python tests/release/renew.py             the snapshot of names, after adding one
    python tests/release/renew.py --formats   also a corpus, checkpoint, arms and models
    python tests/release/renew.py --records   also what scans, controls and validation store

`formats/` has a folder for each set of format versions, and only the current set's is written.
Once released, a folder stands for the files that users have: raise a version, and keep it.
`records/` likewise has a folder for each release.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from lamprey.arms.network import loop
from lamprey.arms.network.loop import Checkpoint
from lamprey.arms.task import JobResources, TrainingTask
from lamprey.corpus.store import TensorCorpus
from lamprey.pipeline.inventory import InventoryFile
from lamprey.settings.chunks import BASE_CHANNELS, USUAL_REFINED
from lamprey.settings.training import Arm, Hardware
from lamprey.simulate import design
from lamprey.train.arm import train_arm
from lamprey.version import VERSION

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import interface, simulated
from support.commands import lamprey
from support.stages import finish

ARMS = {
    "cnn": {
        "network": {"width": 4, "epochs": 24, "checkpoint_metric": "log_loss"},
        "view": {"crop_bases": (2, 2)},
    },
    "kernel": {"view": {"crop_bases": (1, 1)}},
    "trees": {"boosting": {"trees": 10, "tree_leaves": 3}},
}
# Epochs in the checkpoint that stands for a killed job.
INTERRUPTED_AFTER = 4
RECORDS = (
    *("barcodes/barcodes.json", "sums/*/*", "scan/*", "control/scores.json"),
    *("verdict.json", "validation.json", "recipes.json", "status_counts.json", "warnings.json"),
    *("sites.json", "new/ala/evidence.parquet"),
)


def write_formats(folder):
    """Paths are relative, so that no file records where it was made."""
    experiment = simulated.experiment(reads=11, effect=3.0)
    levels, reference = experiment / "learned.json", experiment / design.REFERENCE_FILE
    sheet = experiment / design.SHEET_FILE
    lamprey("levels", "--samples", sheet, "--reference", reference, "--out", levels)
    channels = "dwell", "level_mean", "kmer_residual", *BASE_CHANNELS, *USUAL_REFINED
    corpus = simulated.corpus("--channels", *channels, folder=experiment, levels=levels)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(corpus, folder / "corpus")
    for name in ("mixed.pod5", "mixed.bam"):
        shutil.copy(experiment / name, folder)
    with contextlib.chdir(folder), tempfile.TemporaryDirectory() as scratch:
        for model, settings in ARMS.items():
            train(model, settings)
            export(model, Path(scratch))
            reads = simulated.inputs("mixed", Path())
            lamprey("predict", "--model", f"{model}.onnx", *reads, "--out-table", f"{model}.tsv")


def train(model, settings):
    """Through the library, because the command removes its checkpoint."""
    arm = Arm(model=model, **settings)
    job = JobResources(Hardware(device="cpu"), threads=1, checkpoint=Path(f"{model}.checkpoint"))
    Path(model).mkdir()
    save = Checkpoint.save

    def save_and_keep(checkpoint, path):
        save(checkpoint, path)
        if len(checkpoint.position.epochs) == INTERRUPTED_AFTER:
            shutil.copy(path, f"{model}.interrupted.checkpoint")

    with (
        patch.object(Checkpoint, "save", save_and_keep),
        patch.object(loop, "SECONDS_BETWEEN_EPOCH_CHECKPOINTS", 0),
    ):
        train_arm(TrainingTask.of(TensorCorpus.open("corpus"), {}, arm, seed=1), job, Path(model))


def export(model, scratch):
    selection, calibration, metrics = (scratch / f"{name}.json" for name in "scm")
    chosen = "--corpus", "corpus", "--selection", selection
    calibrated = *chosen, "--calibration", calibration
    lamprey("select", model, "--corpus", "corpus", "--out", selection)
    lamprey("calibrate", *chosen, "--out", calibration)
    scores = "--out-scores", scratch / "scores.parquet"
    lamprey("evaluate", *calibrated, "--name", "all", *scores, "--out", metrics)
    lamprey("export", *calibrated, "--metrics", metrics, "--out", scratch / "model.onnx")
    shutil.copy(scratch / "model.onnx", f"{model}.onnx")


def write_records(folder):
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        lamprey("simulate", "--reads", 40, "--effect", 4, "--barcoded", "--out", ".")
        lamprey("demux", "--bam", "pooled.bam", "--out", "barcodes")
        samples = {"uncharged": "barcode01", "ala": "barcode03"}
        rows = [f"{label},{label},pooled.pod5,barcodes,{code}" for label, code in samples.items()]
        Path("two.csv").write_text("\n".join(["sample,label,pod5,bam,barcode", *rows]))
        for label, barcode in samples.items():
            reads = "--pod5", "pooled.pod5", "--bam", "barcodes", "--barcode", barcode
            named = *reads, "--sample", label, "--label", label
            lamprey("tally", *named, "--out", f"sums/{label}")
            lamprey("prepare", *named, *simulated.SITES, "--out", label)
        lamprey("scan", "--sums", *(f"sums/{label}" for label in samples), "--out", "scan")
        judge(list(samples))
        InventoryFile(made={"scan/scan.json": "0123456789abcdef"}).save(Path("recipes.json"))
        for pattern in RECORDS:
            for path in Path().glob(pattern):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / path)


def judge(prepared):
    lamprey("merge", *prepared, "--cross-validate", "auto", "--out", "corpus")
    lamprey("train", "corpus", "--model", "trees", "--trees", 10, "--out", "trees")
    finish(Path(), "corpus", "trees")
    lamprey("control", "corpus", "--samples", "two.csv", "--out", "control")
    judged = "--metrics", "metrics.json", "--corpus", "corpus", "--control", "control"
    lamprey("verdict", *judged, "--out", "verdict.json")
    sheet = Path("two.csv").read_text().replace("code01", "code02").replace("code03", "code04")
    Path("new.csv").write_text(sheet)
    outputs = "--out", "validation.json", "--job-warnings", "warnings.json"
    lamprey("validate", "--model", "model.onnx", "--samples", "new.csv", *outputs)
    reads = "--pod5", "pooled.pod5", "--bam", "barcodes", "--barcode", "barcode04"
    lamprey("predict", "--model", "model.onnx", *reads, "--out-summary", "new/ala/all.summary.tsv")
    lamprey("predict", "--model", "model.onnx", *reads[:-1], "barcode02", "--out-calls", "plain")
    evidence = "--background", "plain", "--out-evidence", "new/ala/evidence.parquet"
    lamprey("predict", "--model", "model.onnx", *reads, *evidence)
    lamprey("sites", evidence[-1], "--out-sites", "sites.tsv", "--out-record", "sites.json")
    tables = "--out-fractions", "fractions.tsv", "--out-counts", "status_counts.json"
    lamprey("quantify", "new/ala", "--samples", "new.csv", "--model", "model.onnx", *tables)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--formats", action="store_true")
    parser.add_argument("--records", action="store_true")
    options = parser.parse_args()
    if options.records:
        write_records(interface.RECORDS / VERSION)
    if options.formats:
        write_formats(interface.current_formats_folder())
    interface.SNAPSHOT.write_text("".join(f"{line}\n" for line in interface.current_lines()))


if __name__ == "__main__":
    main()
