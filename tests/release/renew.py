"""Rewrites what the tests of lamprey's promises compare with.

    python tests/release/renew.py             the snapshot of names, after adding one
    python tests/release/renew.py --formats   also a corpus, checkpoint, arms and models

`formats/` has a folder for each set of format versions, and only the current set's is written.
Once released, a folder stands for the files that users have: raise a version, and keep it.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from lamprey.corpus.store import TensorCorpus
from lamprey.settings.training import Arm, Hardware
from lamprey.training.arm import train_arm
from lamprey.training.task import Job, Task

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import interface, simulated
from support.commands import lamprey

ARMS = {
    "cnn": {
        "network": {"width": 4, "epochs": 12},
        "view": {"crop": (64, 64), "crop_bases": (2, 2)},
    },
    "kernel": {},
    "trees": {"boosting": {"trees": 10, "tree_leaves": 3}},
}


def write_formats(folder):
    """Paths are relative, so that no file records where it was made."""
    experiment = simulated.experiment(reads=11, effect=3.0)
    corpus = simulated.corpus(folder=experiment)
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
    job = Job(Hardware(device="cpu"), threads=1, checkpoint=Path(f"{model}.checkpoint"))
    Path(model).mkdir()
    train_arm(Task.of(TensorCorpus.open("corpus"), {}, arm, seed=1), job, Path(model))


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


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--formats", action="store_true")
    if parser.parse_args().formats:
        write_formats(interface.current_formats_folder())
    interface.SNAPSHOT.write_text("".join(f"{line}\n" for line in interface.current_lines()))


if __name__ == "__main__":
    main()
