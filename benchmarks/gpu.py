"""Trains each network on a GPU, and prints its chunks a second and the GPU's busy share.

The corpus is simulated reads, copied to the size asked for. Without a GPU, nothing is measured.

    python benchmarks/gpu.py [--chunks 1000000] [--work /scratch] [--leech ~/leech/bin/leech]
"""

import subprocess
import time
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from threading import Event, Thread

from accuracy import SIMULATED, merged, simulated_config
from shared import CORES, LAMPREY, argument_parser, print_header, print_row
from timing import tools
from timing.process import Run, run
from timing.workloads import Source, grown_to

from lamprey.arms.network.batches import BATCH_LIMITS
from lamprey.arms.network.hardware import Gpu, visible_gpus
from lamprey.arms.trained import CONFIG_FILE, ArmConfig
from lamprey.simulate.design import Simulation

ARMS = {
    "`cnn`": ("--model", "cnn"),
    "`cnn`, through three loader processes": ("--model", "cnn", "--loader-workers", 3),
    "`feature_net`": ("--model", "feature_net"),
    "`conv_lstm`": ("--model", "conv_lstm"),
    "`tcn`": ("--model", "tcn"),
}
EPOCHS = 4
# The threads of a workflow's job.
JOB_CORES = CORES[:4]
READS = Simulation(reads=2000)
LEECH_COPIES = range(20)


class BusyShare(Thread):
    """Asks the driver, four times a second, for the share of time in which a kernel was running."""

    def __init__(self, uuid: str) -> None:
        super().__init__(daemon=True)
        self._query = ["nvidia-smi", f"--id=GPU-{uuid}", "--query-gpu=utilization.gpu"]
        self.ended, self._start = Event(), time.perf_counter()
        self._samples: list[tuple[float, float]] = []
        self.start()

    def run(self) -> None:
        while not self.ended.wait(0.25):
            percent = subprocess.check_output([*self._query, "--format=csv,noheader,nounits"])
            self._samples.append((time.perf_counter() - self._start, float(percent) / 100))

    def between(self, first: float, last: float) -> float:
        return mean([share for at, share in self._samples if first <= at <= last] or [float("nan")])


def watched(command: tools.Command, gpu: Gpu) -> tuple[Run, BusyShare]:
    busy = BusyShare(gpu.uuid)
    done = run(["env", f"CUDA_VISIBLE_DEVICES=GPU-{gpu.uuid}", *command], JOB_CORES)
    busy.ended.set()
    return done, busy


def print_result(name: str, chunks: int, done: Run, busy: BusyShare) -> None:
    """The first epoch holds the start-up, and is left out of the rate."""
    first, *_, last = tools.epoch_ends(done, EPOCHS)
    rate, share = chunks / median(tools.epoch_seconds(done, EPOCHS)), busy.between(first, last)
    print_row(name, f"{chunks:,}", f"{rate:,.0f}", f"{share:.0%}", f"{first:.0f}")


def time_lamprey(name: str, corpus: Path, gpu: Gpu) -> None:
    arm = corpus.with_name("arm")
    flags = [*ARMS[name], "--epochs", EPOCHS, "--device", "cuda", "--out", arm]
    timed = watched([LAMPREY, "train", corpus, *flags], gpu)
    print_result(name, sum(ArmConfig.load(arm / CONFIG_FILE).training_chunks), *timed)


def time_leech(leech: Path, work: Path, gpu: Gpu) -> None:
    """leech cuts copies of the same reads, and trains at lamprey's batch size."""
    classes = {}
    for label, (sample,) in zip("ab", SIMULATED.bams, strict=True):
        files = (work / SIMULATED.folder / f"{sample}.{ending}" for ending in ("pod5", "bam"))
        reads = Source(True, *files, None, SIMULATED.motif, SIMULATED.offset)
        classes[label] = reads.tiled(LEECH_COPIES, work)
    corpus = tools.leech_corpus(leech, classes, work / "leech")
    flags = "--epochs", EPOCHS, "--batch-size", BATCH_LIMITS[1], "--mixed-precision"
    command = tools.leech_train(leech, corpus, classes["a"], work / "model", *flags, on="cuda")
    chunks = tools.leech_chunks(corpus / "train.npz")
    print_result("leech's ConvLSTMDwell", chunks, *watched(command, gpu))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--chunks", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path, help="a folder with room for 3 kB a chunk")
    parser.add_argument("--leech", type=Path, help="its executable")
    options = parser.parse_args()
    if not (gpus := visible_gpus()):
        print("skipped: torch finds no CUDA GPU")
        return
    print(f"{gpus[0].name}, {len(JOB_CORES)} cores")
    print_header(
        "Network", "Chunks an epoch", "Chunks a second", "GPU busy", "First epoch ends (s)"
    )
    with TemporaryDirectory(dir=options.work) as folder:
        config = simulated_config(Path(folder), READS, split={"cross_validate": "never"})
        corpus = grown_to(options.chunks, merged(config), Path(folder) / "grown")
        for name in ARMS:
            time_lamprey(name, corpus, gpus[0])
        if options.leech:
            time_leech(options.leech, Path(folder), gpus[0])


if __name__ == "__main__":
    main()
