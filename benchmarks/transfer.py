"""Prints the table of benchmarks/README.md: two m6A models, each validated on both sets of reads.

DATA holds the folders curlcake_m6a and ivet_m6a that benchmarks/README.md describes. Each model
trains trees and a kernel on its set's `*.train.bam`, and is scored on the `*.test.bam`.

    python benchmarks/transfer.py DATA --work /scratch/transfer
"""

from itertools import product
from pathlib import Path

from shared import (
    CORES,
    LAMPREY,
    argument_parser,
    config_for,
    print_header,
    print_row,
    run_workflow,
    write_sheet,
)
from timing.process import run

from lamprey.evaluate.validation import ScoredValidation

SITES = {"curlcake_m6a": "BBABB", "ivet_m6a": "DRACH"}
LABELS = ("unmod", "m6a")


def sheet_of(reads: Path, part: str, folder: Path) -> Path:
    rows = [
        (label, label, reads / f"{label}.pod5", reads / f"{label}.{part}.bam", reads / "ref.fa")
        for label in LABELS
    ]
    return write_sheet(folder / f"{part}.tsv", rows, "reference")


def train(reads: Path, folder: Path, cores: int) -> Path:
    config = {
        "sites": {"motif": SITES[reads.name], "offset": 2},
        "comparisons": {"m6a": LABELS},
        "arms": ["trees", "kernel"],
        "filter": False,
        # Every A of the modified reads is m6A, so no site is a true control.
        "control_sites": {},
    }
    run_workflow(config_for(sheet_of(reads, "train", folder), config), "all_export", cores=cores)
    return folder / "results/models/m6a/model.onnx"


def print_scores(trained: str, tested: str, found: ScoredValidation) -> None:
    unfamiliar = sum(sample.unfamiliar or 0 for sample in found.samples) / found.chunks
    right = {sample.label: sample.right_share for sample in found.samples}
    print_row(
        *(trained, tested, found.reads),
        "{:.3f} ({:.3f}–{:.3f})".format(found.auroc, *found.intervals["auroc"]),
        *(f"{share:.0%}" for share in (right["unmod"], right["m6a"], unfamiliar)),
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="folder for the runs and scores")
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    data, work = options.data.resolve(), options.work.resolve()
    models = {name: train(data / name, work / name, options.cores) for name in SITES}
    scores = "AUROC (95% interval)", "A right", "m6A right", "Unfamiliar"
    print_header("Model", "Reads", "Count", *scores)
    for trained, tested in product(SITES, SITES):
        sheet, out = sheet_of(data / tested, "test", work / tested), work / "scores.json"
        flags = "--samples", sheet, "--threads", options.cores, "--out", out
        run([LAMPREY, "validate", "--model", models[trained], *flags], CORES)
        print_scores(trained, tested, ScoredValidation.load(out))


if __name__ == "__main__":
    main()
