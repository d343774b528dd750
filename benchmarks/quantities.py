"""Prints the tables of benchmarks/README.md on fractions.

    python benchmarks/quantities.py coverage
    python benchmarks/quantities.py mixtures --data DATA --work /scratch/fractions
    python benchmarks/quantities.py scale --work /scratch/fractions

DATA holds the folders trna_pseudouridine and dna_5mc that that page describes. The other
tables are of simulated scores.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from shared import argument_parser, config_for, print_header, print_row, run_workflow, write_sheet

from lamprey.arms.trained import Calibration
from lamprey.common.columns import texts
from lamprey.common.table_files import table_file
from lamprey.model.error_rates import ErrorRates
from lamprey.model.metadata import ModelMetadata
from lamprey.predict.calls import Block, ModelCard, site_dtype
from lamprey.predict.fractions.estimators import FractionEstimator
from lamprey.predict.fractions.shares import blend
from lamprey.predict.fractions.summary import Pileup, summary_columns
from lamprey.quantify.difference_table import write_differences
from lamprey.quantify.summaries import CalledSample, Study
from lamprey.samples.contrasts import contrasts_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.scores import ScoredModel

SHARES = np.array([0, 0.1, 0.25, 0.5, 0.75, 1])
DEPTHS = (30, 300, 10_000)
FOLDS = 5
CLASSES = ("no", "yes")


def coverage(options: argparse.Namespace) -> None:
    """Each model is calibrated anew, so its own error takes part."""
    print_header(
        "AUROC", "Held-out reads", "Depth", "Covered", "By share", "Bias: inside", "At 0, 1"
    )
    random, truth = np.random.default_rng(1), np.tile(SHARES, (len(DEPTHS), 2, 1))
    reads, flat = np.repeat(DEPTHS, truth[0].size), truth.ravel()
    for auroc, held_out in ((a, n) for a in (0.85, 0.95, 0.99) for n in (200, 2000)):
        models = (ScoredModel.draw(auroc, held_out, random) for _ in range(options.draws))
        found = [model.estimate(np.c_[1 - flat, flat], reads, random) for model in models]
        share, low, high = (
            np.reshape([getattr(f, name)[:, 1] for f in found], (-1, *truth.shape))
            for name in ("share", "low", "high")
        )
        covered = ((low <= truth) & (truth <= high)).mean(axis=(0, 2))
        biases = np.abs((share - truth).mean(axis=(0, 2)))
        for depth, held, bias in zip(DEPTHS, covered, biases, strict=True):
            spread, worst = f"{held.min():.1%} to {held.max():.1%}", (bias[1:-1], bias[[0, -1]])
            figures = f"{held.mean():.1%}", spread, *(f"{b.max():.3f}" for b in worst)
            print_row(auroc, held_out, depth, *figures)


def held_out_votes(work: Path, rows: list[tuple], settings: dict[str, object]) -> pd.DataFrame:
    """Runs the workflow, and returns the test chunks with their estimates of the second class."""
    sheet = write_sheet(work / "samples.tsv", rows, "split")
    config = config_for(sheet, {"threads": 1, "filter": False} | settings)
    run_workflow(config, "--until", "evaluate")
    rates = Calibration.load(work / "results/models/m/calibration.json").error_rates
    scores = pd.read_parquet(work / "results/models/m/scores.parquet")
    probabilities = scores.filter(regex="^p_").to_numpy()
    scores[["rare", "even", "common"]] = rates.read_estimates(probabilities, [1])[:, 0]
    return scores.assign(called=probabilities.argmax(axis=1))


def real_sets(data: Path, work: Path, arms: list[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    folder = data / "trna_pseudouridine"
    rows = [(n, n, folder / f"{n}.pod5", folder / f"{n}.bam", "") for n in ("trub", "wt")]
    settings = {"sites": {"motif": "GTTCGA", "offset": 2}, "comparisons": {"m": ["trub", "wt"]}}
    settings |= {"reference": str(folder / "ref.fa"), "arms": arms}
    splits = ({"split": {"folds": FOLDS, "test_fold": fold}} for fold in range(FOLDS))
    folds = [held_out_votes(work / "trna", rows, settings | split) for split in splits]
    yield "tRNA Ψ55", "wt", pd.concat(folds)
    folder = data / "dna_5mc"
    rows = [
        (f"{n}_{side}", n, folder / f"{n}.pod5", folder / f"{n}.{side}.bam", pin)
        for n in ("can", "mod")
        for side, pin in (("train", ""), ("test", "test"))
    ]
    settings = {"sites": {"motif": "CG", "offset": 0}, "comparisons": {"m": ["can", "mod"]}}
    yield "5mC", "mod", held_out_votes(work / "dna", rows, settings | {"arms": arms})


def mixtures(options: argparse.Namespace) -> None:
    """A mixture has as many chunks as the smaller class, drawn without replacement."""
    print_header("Reads", "Chunks", "True share", *SHARES)
    random = np.random.default_rng(1)
    data, work = options.data.resolve(), options.work.resolve()
    for name, positive, scores in real_sets(data, work, options.arms):
        columns, is_positive = ["rare", "even", "common", "called"], scores["label"] == positive
        pools = [scores.loc[side, columns].to_numpy() for side in (~is_positive, is_positive)]
        size, means = min(map(len, pools)), []
        for share in SHARES.repeat(options.draws):
            counts = size - round(share * size), round(share * size)
            drawn = [random.permutation(pool)[:n] for pool, n in zip(pools, counts, strict=True)]
            means.append(np.concatenate(drawn).mean(axis=0))
        means = np.reshape(means, (len(SHARES), options.draws, -1)).transpose(2, 0, 1)
        estimates = blend(means[:3])
        table = {"counted": means[3], "estimate": estimates}
        table["its mean error"] = np.abs(estimates - SHARES[:, None])
        for kind, values in table.items():
            print_row(name, size, kind, *(f"{mean:.3f}" for mean in values.mean(axis=1)))


def write_summary(positions: int, rates: ErrorRates | None, work: Path) -> None:
    """One read at each position, in no order: the most work that so many calls can be."""
    card = ModelCard.model_construct(name="m", classes=CLASSES, error_rates=rates)
    pileup, random = (
        Pileup(work / "positions", FractionEstimator(card, 0), 1),
        np.random.default_rng(1),
    )
    for places in np.array_split(np.arange(positions, dtype=np.int32), positions // 50_000):
        sites = np.zeros(len(places), site_dtype(2, 1, False))
        sites["position"] = places.astype(np.int64) * 1_000_003 % positions
        sites["probabilities"] = random.dirichlet([0.3, 0.3], len(places))
        pileup.add([Block(sites, sites["probabilities"].argmax(axis=1), None)])
    with table_file(work / "summary.tsv", is_summary=True) as append:
        for counted in pileup.blocks():
            append(summary_columns(counted, pileup, texts(["chr1", ""])))


def write_tests(samples: int, rates: ErrorRates, work: Path) -> None:
    """Samples in pairs, each of them the summary that was written last."""
    summaries = {"m": work / "summary.tsv"}
    paired = tuple(CalledSample("", "ab"[n % 2], summaries, str(n // 2)) for n in range(samples))
    model = ModelMetadata.model_construct(name="m", classes=CLASSES, error_rates=rates)
    study = Study(paired, contrasts_of({}, "ab"), (model,))
    write_differences(study, [work / "differences.tsv"], work)


def measured(job: Callable[..., None], *arguments: object) -> tuple[float, float]:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def scale(options: argparse.Namespace) -> None:
    print_header("Work", "Positions", "CPU seconds", "Peak MB")
    options.work.mkdir(parents=True, exist_ok=True)
    rates = ScoredModel.draw(0.95, 500, np.random.default_rng(1)).rates
    for positions in options.positions:
        jobs = {
            "summary without estimates": (write_summary, positions, None),
            "summary": (write_summary, positions, rates),
            **{f"differences, {n} samples": (write_tests, n, rates) for n in options.samples},
        }
        for name, job in jobs.items():
            with ProcessPoolExecutor(1) as pool:
                seconds, peak = pool.submit(measured, *job, options.work).result()
            print_row(name, f"{positions:,}", f"{seconds:.1f}", f"{peak:.0f}")


def main() -> None:
    tables = {table.__name__: table for table in (coverage, mixtures, scale)}
    parser = argument_parser(__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--work", type=Path, default=Path("work"), help="folder for files")
    parser.add_argument("--arms", nargs="+", default=["trees", "kernel"], help="for mixtures")
    parser.add_argument("--draws", type=int, default=400, help="models or mixtures")
    parser.add_argument("--positions", nargs="+", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--samples", nargs="+", type=int, default=[4], help="for scale")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
