"""Trains each network on a GPU, and prints its chunks a second and the GPU's busy share.

The corpus is simulated reads, copied to the size asked for. Without a GPU, nothing is measured.

    python benchmarks/gpu.py [--chunks 1000000] [--work /scratch]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from threading import Event, Thread

from accuracy import merged, simulated_config
from corpus import grow
from timing.process import run
from timing.tools import epoch_seconds

from lamprey.arms.records import CONFIG_FILE, ArmConfig
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.simulation import Simulation
from lamprey.training.cards import visible_cards

NETWORKS = ("feature_net", "cnn", "conv_lstm", "tcn")
EPOCHS = 4


class BusyShare(Thread):
    """Asks the driver, twice a second, for the share of time in which a kernel was running."""

    def __init__(self, uuid: str) -> None:
        super().__init__(daemon=True)
        self._query = ["nvidia-smi", f"--id=GPU-{uuid}", "--query-gpu=utilization.gpu"]
        self.ended, self._start = Event(), time.perf_counter()
        self._samples: list[tuple[float, float]] = []
        self.start()

    def run(self) -> None:
        while not self.ended.wait(0.5):
            percent = subprocess.check_output([*self._query, "--format=csv,noheader,nounits"])
            self._samples.append((time.perf_counter() - self._start, float(percent) / 100))

    def between(self, first: float, last: float) -> float:
        return mean([share for at, share in self._samples if first <= at <= last] or [float("nan")])


def measure(corpus: Path, model: str, uuid: str) -> str:
    """The first epoch holds the start-up, and is left out."""
    arm, busy = corpus.with_name(model), BusyShare(uuid)
    flags = ["--model", model, "--epochs", EPOCHS, "--patience", EPOCHS, "--device", "cuda"]
    command = [sys.executable, "-m", "lamprey", "train", corpus, *flags, "--out", arm]
    done = run(["env", f"CUDA_VISIBLE_DEVICES=GPU-{uuid}", *command], os.sched_getaffinity(0))
    busy.ended.set()
    ends = [at for at, line in done.lines if line.startswith("epoch ")]
    chunks = sum(ArmConfig.load(arm / CONFIG_FILE).training_chunks)
    rate = chunks / median(epoch_seconds(done, EPOCHS))
    return f"| `{model}` | {rate:,.0f} | {busy.between(ends[0], ends[-1]):.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--chunks", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path, help="a folder with room for 3 kB a chunk")
    options = parser.parse_args()
    if not (cards := visible_cards()):
        print("skipped: torch finds no CUDA GPU")
        return
    print(f"{cards[0].name}, {len(os.sched_getaffinity(0))} cores\n")
    print("| Network | Chunks a second | GPU busy |\n|---|---|---|")
    with TemporaryDirectory(dir=options.work) as folder:
        plain = {"cross_validate": "never"}
        config = simulated_config(Path(folder), Simulation(reads=2000), split=plain)
        source = TensorCorpus.open(merged(config))
        corpus = grow(source, options.chunks, Path(folder) / "grown")
        for model in NETWORKS:
            print(measure(corpus, model, cards[0].uuid), flush=True)


if __name__ == "__main__":
    main()
