"""Prints the learning curves of benchmarks/README.md: each arm's test AUROC, by corpus size.

The tasks are simulated charging, every A of DATA/curlcake_m6a, and every base of DATA/eligos_m7g.

    python benchmarks/curves.py DATA --work /scratch/curves
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import CASES, lamprey, merged, simulated_config, write_config
from shared import argument_parser, print_header, print_row

from lamprey.arms.graph import arm_classifier
from lamprey.arms.task import USUAL_SIZE
from lamprey.arms.trained import TrainedArm
from lamprey.common.arrays import blocks, softmax
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import TEST
from lamprey.corpus.store import TensorCorpus
from lamprey.pipeline.jobs import Arguments
from lamprey.settings.training import DEFAULT_ARMS
from lamprey.simulate.design import Simulation
from lamprey.stats.scoring import auroc

ARMS = ("trees", "kernel", "feature_net", "cnn", "conv_lstm", "tcn")
SIZES = {
    "simulated": (1_000, 10_000, 100_000, 300_000),
    "every-a": (1_000, 10_000, 50_000),
    "every-base": (1_000, 10_000, 100_000, 400_000),
}
# Each task of real reads, with its case and motif.
REAL = {"every-a": ("curlcake", "A"), "every-base": ("eligos", "N")}
# A weak effect, so that no arm is near an AUROC of 1.
SIMULATION = Simulation(reads=200_000, effect=0.5)
# A network other than the default gets as many epochs as show it this many chunks, and at most 20.
CHUNKS_SHOWN = 600_000
SPLIT = {"cross_validate": "never", "val_fraction": 0.015, "test_fraction": 0.05}


def corpus_of(task: str, data: Path, work: Path) -> TensorCorpus:
    if task == "simulated":
        return TensorCorpus.open(merged(simulated_config(work, SIMULATION, split=SPLIT)))
    name, motif = REAL[task]
    case = replace(CASES[name], motif=motif, offset=0)
    return TensorCorpus.open(merged(write_config(case, data, work / task)))


def point(corpus: TensorCorpus, model: str, size: int, folder: Path) -> tuple[str, ...]:
    """Trains one arm on one core, and returns its row of the table."""
    epochs = (
        None if model in DEFAULT_ARMS else min(round(CHUNKS_SHOWN / size), USUAL_SIZE["epochs"])
    )
    call = Arguments(model=model, max_chunks_per_class=size // 2, epochs=epochs, threads=1)
    start = time.process_time()
    lamprey("train", call, corpus.path, "--out", folder)
    seconds, arm = time.process_time() - start, TrainedArm.open(folder, corpus)
    comparison = ComparisonRows.of(corpus, arm.config.classes)
    rows, classifier = comparison.rows(TEST), arm_classifier(arm, 1)
    logits = [classifier.outputs(corpus.chunks.take(block)) for block in blocks(rows, 4096)]
    score = auroc(softmax(np.concatenate(logits)), comparison.targets[rows])
    return f"{sum(arm.config.training_chunks):,}", f"`{model}`", f"{score:.4f}", f"{seconds:.0f}"


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="keeps the corpora, about 8 GB")
    parser.add_argument("--tasks", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS)
    parser.add_argument("--sizes", nargs="+", type=int, help="in place of each task's own")
    options = parser.parse_args()
    work = options.work.resolve()
    for task in options.tasks:
        corpus = corpus_of(task, options.data.resolve(), work)
        print(f"\n{task}")
        print_header("Chunks", "Arm", "Test AUROC", "CPU seconds")
        for size in options.sizes or SIZES[task]:
            for model in options.arms:
                print_row(*point(corpus, model, size, work / task / f"{model}.{size}"))


if __name__ == "__main__":
    main()
