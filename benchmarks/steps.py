"""Shows where the time of a network's training step goes.

python benchmarks/steps.py results/corpus --model cnn --batch-size 128
"""

import time
from collections import Counter
from itertools import chain, count, islice
from pathlib import Path

import torch
from shared import CORES, argument_parser, print_header, print_row

from lamprey.arms.network.batches import epoch_batches
from lamprey.arms.network.gpu import as_cuda_graph, choose_loader
from lamprey.arms.network.hardware import TrainingProcess, reserved_gpus
from lamprey.arms.network.learner import Learner
from lamprey.arms.network.networks import NETWORKS, initial_network
from lamprey.arms.task import TrainingTask
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.training import Arm, Hardware

WARM_UP_STEPS = 10


class Stopwatch:
    def __init__(self, on_cuda: bool) -> None:
        self.seconds: Counter[str] = Counter()
        self._on_cuda, self._last = on_cuda, time.perf_counter()

    def lap(self, phase: str) -> None:
        if self._on_cuda:
            torch.cuda.synchronize()
        start, self._last = self._last, time.perf_counter()
        self.seconds[phase] += self._last - start


def time_steps(
    task: TrainingTask, process: TrainingProcess, steps: int
) -> tuple[Counter[str], int]:
    """Returns the seconds of each phase, and the number of chunks."""
    process.set_up_torch(task)
    learner = Learner(initial_network(task), task, process, as_cuda_graph)
    loader = choose_loader(task, process, workers=None)
    endless = chain.from_iterable(epoch_batches(task, epoch, 0, 0, 1) for epoch in count())
    watch, chunks = Stopwatch(process.on_cuda), 0
    for step, batch in enumerate(loader(islice(endless, WARM_UP_STEPS + steps), epoch=0), 1):
        chunks += len(batch["row"])
        labelled = learner.labelled(batch)
        watch.lap("waiting for the loader")
        gradient, _ = learner.find_gradient(labelled)
        watch.lap("forward and backward")
        learner.update(gradient, task.config.arm.network.learning_rate)
        watch.lap("optimiser")
        if step == WARM_UP_STEPS:
            watch, chunks = Stopwatch(process.on_cuda), 0
    return watch.seconds, chunks


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", choices=NETWORKS, default="cnn")
    parser.add_argument("--batch-size", type=int, help="default: by the corpus's size")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--threads", type=int, default=len(CORES))
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    arm = Arm(model=options.model, network={"batch_size": options.batch_size})
    task = TrainingTask.of(TensorCorpus.open(options.corpus), {}, arm, seed=1)
    with reserved_gpus(hardware := Hardware(device=options.device)) as gpus:
        process = TrainingProcess.first(hardware, options.threads, gpus)
        seconds, chunks = time_steps(task, process, options.steps)
    encoding = task.config.view.seq_encoding or "no sequence"
    print(f"{arm.model} with {encoding} on {process.device.type}, {process.threads} thread(s)")
    print(f"{chunks / seconds.total():,.0f} chunks/s at {chunks / options.steps:.0f} a step")
    print_header("Phase", "ms a step", "Share")
    for phase, spent in seconds.items():
        print_row(phase, f"{1000 * spent / options.steps:.2f}", f"{spent / seconds.total():.0%}")


if __name__ == "__main__":
    main()
