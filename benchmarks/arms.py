"""Prints what each default arm gains and costs, for benchmarks/README.md.

A cell is the mean validation AUROC of the seeds, and the median CPU seconds of one fit on one core.
In a cross-validated corpus, the seeds take the folds in turn. Arms together are scored by the mean
of their logits.

    python benchmarks/arms.py DATA --work /scratch/arms
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np
from accuracy import CASES, RRNA, lamprey, merged, simulated_config, write_config
from shared import argument_parser, config_for, print_header, print_row

from lamprey.arms.fitting import fit
from lamprey.arms.network.batches import batch_size
from lamprey.arms.task import USUAL_SIZE, JobResources, TrainingTask
from lamprey.common.arrays import Array
from lamprey.corpus.store import TensorCorpus
from lamprey.pipeline.jobs import Arguments
from lamprey.settings.training import Arm, Hardware
from lamprey.simulate.design import Simulation
from lamprey.train.arm import why_useless

MODELS = ("linear", "trees", "kernel", "cnn")
# The reads of each class. The uncharged tRNA is one, and each amino acid is on every tRNA.
CLASSES = {"3-classes": 1500, "5-classes": 1500, "20-classes": 750}
NAMES = (
    *("trna", "dna", "simulated", "ivet", "rrna-sites", "eligos", "curlcake", "every-a"),
    *("simulated-large", *CLASSES),
)


def config_of(name: str, data: Path, work: Path) -> Path:
    if name == "simulated":
        return simulated_config(work, Simulation(reads=1500))
    if name == "simulated-large":
        return simulated_config(work / name, Simulation(reads=40_000, effect=0.5))
    if name in CLASSES:
        return amino_acid_config(int(name.split("-")[0]) - 1, CLASSES[name], work / name)
    known = {"sites": {"bed": str(data / RRNA.folder / "known_sites.bed")}}
    cases = CASES | {
        "rrna-sites": replace(RRNA, settings=known),
        "every-a": replace(CASES["curlcake"], motif="A", offset=0),
    }
    return write_config(cases[name], data, work / name)


def amino_acid_config(amino_acids: int, reads: int, folder: Path) -> Path:
    if not folder.exists():
        design = Arguments(amino_acids=amino_acids, reads=reads, crossed=True, effect=0.5)
        lamprey("simulate", design, "--out", folder)
    settings = {"reference": "reference.fa", "sites": {"motif": "CCAGGC", "offset": 2}}
    return config_for(folder / "samples.tsv", settings | {"filter": False})


def task_of(corpus: TensorCorpus, arm: Arm, seed: int) -> TrainingTask:
    task = TrainingTask.of(corpus, {}, arm, seed).without_neighbours()
    folds = task.folds()
    return folds[seed % len(folds)] if folds else task


def fitted(task: TrainingTask) -> tuple[Array, float]:
    """Returns the validation logits, and the CPU seconds."""
    start = time.process_time()
    with TemporaryDirectory() as folder:
        model = fit(task, JobResources(Hardware(device="cpu"), 1, Path(folder, "checkpoint")))
    return model.val_logits, time.process_time() - start


def cells(corpus: TensorCorpus, seeds: list[int]) -> Iterator[str]:
    """Yields each arm's cell, and then those of the default arms together and of all four."""
    tasks = [task_of(corpus, Arm(), seed) for seed in seeds]

    def auroc(*arms: list[Array]) -> str:
        scores = (
            task.score_epoch(0, 0, np.mean(of, axis=0))
            for task, *of in zip(tasks, *arms, strict=True)
        )
        return f"{mean(score.val_auroc for score in scores):.3f}"

    logits = {}
    for name, arm in {**{m: Arm(model=m) for m in MODELS}, "longer": longer_cnn(corpus)}.items():
        if fits := [fitted(task_of(corpus, arm, seed)) for seed in seeds if arm]:
            logits[name] = [values for values, _ in fits]
        yield f"{auroc(logits[name])} ({median(s for _, s in fits):.1f})" if fits else "the same"
    usual = (Arm(model=model, only_if_useful=True) for model in MODELS)
    yield auroc(*(logits[arm.model] for arm in usual if not why_useless(task_of(corpus, arm, 1))))
    yield auroc(*(logits[model] for model in MODELS))


def longer_cnn(corpus: TensorCorpus) -> Arm | None:
    """Returns a cnn that trains as long as other networks do, if the default one does not."""
    usual = task_of(corpus, Arm(model="tcn"), 1)
    is_usual = task_of(corpus, Arm(), 1).config.arm.network == usual.config.arm.network
    return None if is_usual else Arm(network=USUAL_SIZE | {"batch_size": batch_size(usual)})


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="keeps the corpora")
    parser.add_argument("--cases", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    print_header("Case", "Chunks", *MODELS, "cnn for 20 epochs", "Default arms", "All four")
    for name in options.cases:
        config = config_of(name, options.data.resolve(), options.work.resolve())
        corpus = TensorCorpus.open(merged(config))
        chunks = len(TrainingTask.of(corpus, {}, Arm(), 1).train_rows)
        print_row(name, f"{chunks:,}", *cells(corpus, options.seeds))


if __name__ == "__main__":
    main()
