"""Prints the accuracy table of docs/models.md: test AUROC on public reads, with default settings.

It runs the workflow's commands in one process, which spares each its start-up. DATA holds the
folders trna_pseudouridine, rrna_m6a, dna_5mc and levels that docs/models.md describes.

    python benchmarks/accuracy.py DATA --work /scratch/accuracy
"""

import argparse
import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import mean

import pysam

from lamprey.cli import run_command
from lamprey.model.metrics import Metrics
from lamprey.settings.training import DEFAULT_ARMS

FOLDS = 5
# Held-out sites are dealt to the folds in stretches of this many bases.
STRETCH = 200


@dataclass(frozen=True)
class Case:
    folder: str
    labels: tuple[str, str]
    motif: str
    offset: int
    table: str | None = None
    prepare_flags: tuple[str, ...] = ()
    train_flags: tuple[str, ...] = ()
    # Whether each label's reads come as LABEL.train.bam and LABEL.test.bam, in place of folds.
    has_test_bams: bool = False
    holds_out_sites: bool = False

    @property
    def folds(self) -> int:
        return 1 if self.has_test_bams and not self.holds_out_sites else FOLDS


TRNA = Case("trna_pseudouridine", ("wt", "trub"), "GTTCGA", 2)
RRNA = Case("rrna_m6a", ("wt", "ivt"), "GTGAAGATG", 3)
DNA = Case("dna_5mc", ("can", "mod"), "CG", 0, has_test_bams=True)
CASES = {
    "trna": TRNA,
    "rrna": RRNA,
    "dna": DNA,
    "trna-published": replace(TRNA, table="rna004_9mer_levels_v1.txt.gz"),
    "rrna-published": replace(RRNA, table="rna002_5mer_levels_v1.txt"),
    "dna-published": replace(DNA, table="dna_r10_9mer_uncalled4.txt.gz"),
    "dna-new-sites": replace(DNA, holds_out_sites=True),
    "dna-no-basecall": replace(DNA, train_flags=("--drop-channels", "base_quality", "mismatch")),
    "dna-refined": replace(DNA, prepare_flags=("--refine",)),
    "trna-control": replace(TRNA, motif="TAGCTCAG", offset=3),
}


@dataclass(frozen=True)
class Trial:
    case: Case
    data: Path
    work: Path
    seed: int
    fold: int

    def samples(self) -> Iterator[tuple[str, str, str]]:
        """Name, label and pinned split."""
        splits = ("train", "test") if self.case.has_test_bams else ("",)
        for label, split in product(self.case.labels, splits):
            yield f"{label}.{split}" if split else label, label, split

    def file(self, name: str) -> Path:
        return self.data / self.case.folder / name

    def reference_flags(self) -> list[object]:
        return ["--reference", self.file("ref.fa")] if self.file("ref.fa").exists() else []


def lamprey(*words: object) -> None:
    run_command([str(word) for word in words])


def settle_levels(trial: Trial) -> Path:
    sheet, levels = trial.work / "samples.tsv", trial.work / "levels.json"
    lines = [
        f"{name}\t{label}\t{trial.file(label)}.pod5\t{trial.file(name)}.bam\t{split}\n"
        for name, label, split in trial.samples()
    ]
    sheet.write_text("sample\tlabel\tpod5\tbam\tsplit\n" + "".join(lines))
    table = ["--table", trial.data / "levels" / trial.case.table] if trial.case.table else []
    lamprey("levels", "--samples", sheet, *table, *trial.reference_flags(), "--out", levels)
    return levels


def sites_bed(trial: Trial, name: str, is_test: bool) -> Path:
    """The stretches under a sample's reads that belong to its side of the split."""
    with pysam.AlignmentFile(str(trial.file(f"{name}.bam"))) as bam:
        stretches = {
            (read.reference_name, at)
            for read in bam
            for at in range(
                read.reference_start // STRETCH, (read.reference_end or 0) // STRETCH + 1
            )
            if (at % FOLDS == trial.fold) == is_test
        }
    bed = trial.work / f"{name}.bed"
    bed.write_text("".join(f"{on}\t{at * STRETCH}\t{(at + 1) * STRETCH}\n" for on, at in stretches))
    return bed


def make_corpus(trial: Trial) -> Path:
    case, corpus = trial.case, trial.work / "corpus"
    flags = ["--motif", case.motif, "--offset", case.offset, "--levels", settle_levels(trial)]
    flags += [*trial.reference_flags(), *case.prepare_flags, "--threads", 1]
    split: list[object] = (
        [] if case.has_test_bams else ["--folds", FOLDS, "--test-fold", trial.fold]
    )
    for name, label, pin in trial.samples():
        files = "--pod5", trial.file(f"{label}.pod5"), "--bam", trial.file(f"{name}.bam")
        bed = ["--bed", sites_bed(trial, name, pin == "test")] if case.holds_out_sites else []
        lamprey("prepare", *files, *flags, *bed, "--label", label, "--out", trial.work / name)
        split += [f"--{pin}-sample", name] if pin else []
    prepared = [trial.work / name for name, _, _ in trial.samples()]
    lamprey("merge", *prepared, *split, "--seed", trial.seed, "--out", corpus)
    return corpus


def run_trial(trial: Trial) -> dict[str, float]:
    """The AUROC of the model that ships, and of each arm alone."""
    logging.disable(logging.WARNING)
    work, how = trial.work, ("--seed", trial.seed, "--threads", 1)
    work.mkdir(parents=True, exist_ok=True)
    corpus = make_corpus(trial)
    for arm in DEFAULT_ARMS:
        lamprey("train", corpus, "--model", arm, *trial.case.train_flags, *how, "--out", work / arm)
    selection, calibration = work / "selection.json", work / "calibration.json"
    lamprey("select", *(work / arm for arm in DEFAULT_ARMS), "--corpus", corpus, "--out", selection)
    chosen = "--selection", selection, "--corpus", corpus
    lamprey("calibrate", *chosen, "--out", calibration)
    lamprey("evaluate", *chosen, "--calibration", calibration, *how, "--out", work / "metrics.json")
    metrics = Metrics.load(work / "metrics.json")
    return {"model": metrics.auroc} | {arm.name: arm.test_auroc for arm in metrics.arms}


def table_row(name: str, by_seed: list[list[dict[str, float]]]) -> str:
    shipped = [mean(fold["model"] for fold in folds) for folds in by_seed]
    arms = [mean(fold[arm] for folds in by_seed for fold in folds) for arm in DEFAULT_ARMS]
    cells = [f"{mean(shipped):.3f}", f"{min(shipped):.3f}–{max(shipped):.3f}"]
    return f"| {' | '.join([name, *cells, *(f'{own:.3f}' for own in arms)])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="folder for each trial's files")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    print(f"| Case | Model | Range of seeds | {' | '.join(DEFAULT_ARMS)} |")
    print("|---" * (3 + len(DEFAULT_ARMS)) + "|")
    with ProcessPoolExecutor(options.processes) as pool:
        for name in options.cases:
            case, work, data = CASES[name], options.work.resolve() / name, options.data.resolve()
            trials = (
                [Trial(case, data, work / f"{seed}-{at}", seed, at) for at in range(case.folds)]
                for seed in options.seeds
            )
            pending = [pool.map(run_trial, folds) for folds in trials]
            print(table_row(name, [list(folds) for folds in pending]), flush=True)


if __name__ == "__main__":
    main()
