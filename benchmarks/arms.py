"""Prints what each default arm gains and costs, for benchmarks/README.md.

A cell is the mean validation AUROC of the seeds, and the median CPU seconds of one fit on one core.
In a cross-validated corpus, the seeds take the folds in turn.

    python benchmarks/arms.py DATA --work /scratch/arms
"""

import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

from accuracy import CASES, RRNA, merged, simulated_config, write_config
from shared import argument_parser, print_header, print_row

from lamprey.arms.fitting import fit
from lamprey.arms.network.batches import batch_size
from lamprey.arms.task import USUAL_SIZE, JobResources, TrainingTask
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.training import Arm, Hardware
from lamprey.simulate.design import Simulation

MODELS = ("linear", "trees", "kernel", "cnn")
NAMES = ("trna", "dna", "simulated", "ivet", "rrna-sites", "eligos", "curlcake", "every-a")


def config_of(name: str, data: Path, work: Path) -> Path:
    if name == "simulated":
        return simulated_config(work, Simulation(reads=1500))
    known = {"sites": {"bed": str(data / RRNA.folder / "known_sites.bed")}}
    cases = CASES | {
        "rrna-sites": replace(RRNA, settings=known),
        "every-a": replace(CASES["curlcake"], motif="A", offset=0),
    }
    return write_config(cases[name], data, work / name)


def task_of(corpus: TensorCorpus, arm: Arm, seed: int) -> TrainingTask:
    task = TrainingTask.of(corpus, {}, arm, seed).without_neighbours()
    folds = task.folds()
    return folds[seed % len(folds)] if folds else task


def cell(corpus: TensorCorpus, arm: Arm, seeds: list[int]) -> str:
    aurocs, seconds = [], []
    for seed in seeds:
        task, start = task_of(corpus, arm, seed), time.process_time()
        with TemporaryDirectory() as folder:
            model = fit(task, JobResources(Hardware(device="cpu"), 1, Path(folder, "checkpoint")))
        seconds.append(time.process_time() - start)
        aurocs.append(task.score_epoch(0, 0, model.val_logits).val_auroc)
    return f"{mean(aurocs):.3f} ({median(seconds):.1f})"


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
    print_header("Case", "Chunks", *MODELS, "cnn for 20 epochs")
    for name in options.cases:
        config = config_of(name, options.data.resolve(), options.work.resolve())
        corpus = TensorCorpus.open(merged(config))
        arms = [*(Arm(model=model) for model in MODELS), longer_cnn(corpus)]
        chunks = len(TrainingTask.of(corpus, {}, Arm(), 1).train_rows)
        cells = (cell(corpus, arm, options.seeds) if arm else "" for arm in arms)
        print_row(name, f"{chunks:,}", *cells)


if __name__ == "__main__":
    main()
