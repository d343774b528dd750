"""Puts leech's ConvLSTMDwell on the simulated learning curve, with the reads of a lamprey arm.

Run curves.py first, with the same work folder.

    python benchmarks/curves_leech.py --work /scratch/curves --leech ~/leech/bin/leech
"""

import json
from pathlib import Path

import pysam
from accuracy import SIMULATED
from shared import CORES, argument_parser, print_row
from timing import tools
from timing.bench import require_equal
from timing.process import run
from timing.workloads import Source, Workload, fasta_from_md

from lamprey.arms.task import TrainingTask
from lamprey.common.arrays import Array
from lamprey.corpus.split import TEST
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.training import Arm


def reads_named(sample: Path, names: Path, folder: Path) -> Workload:
    """`sample` is the path of a POD5 and a BAM, without their endings."""
    pod5, bam, fasta = folder / "reads.pod5", folder / "reads.bam", folder / "reference.fa"
    folder.mkdir(parents=True)
    pod5.symlink_to(sample.with_suffix(".pod5"))
    pysam.view("-N", str(names), "-o", str(bam), f"{sample}.bam", catch_stdout=False)
    fasta.write_text(fasta_from_md(bam))
    source = Source(True, pod5, bam, fasta, SIMULATED.motif, SIMULATED.offset)
    return Workload(source, folder, bam, fasta, copies=1)


def cut_part(leech: Path, task: TrainingTask, rows: Array, work: Path, out: Path) -> Workload:
    """Writes leech's chunks of these rows' reads to `out`, and returns one class's reads."""
    names, folder = out.with_suffix(".txt"), out.with_suffix("")
    names.write_text("\n".join(task.corpus.table.to_arrow()["read_id"].take(rows).to_pylist()))
    classes = {
        label: reads_named(work / SIMULATED.folder / sample, names, folder / sample)
        for label, (sample,) in zip("ab", SIMULATED.bams, strict=True)
    }
    corpus = tools.leech_corpus(leech, classes, folder, "--train-split", 1, "--val-split", 0)
    (corpus / "train.npz").rename(out)
    require_equal(out.name, lamprey=len(rows), leech=tools.leech_chunks(out))
    return classes["a"]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--leech", type=Path, required=True, help="its executable")
    parser.add_argument("--size", type=int, default=10_000, help="training chunks")
    parser.add_argument("--epochs", type=int, default=3, help="for the time of the slowest arm")
    options = parser.parse_args()
    leech, work = options.leech, options.work.resolve()
    arm = Arm(sampling={"max_chunks_per_class": options.size // 2})
    task = TrainingTask.of(TensorCorpus.open(work / "simulated" / "corpus"), {}, arm, seed=1)
    (folder := work / f"leech.{options.size}").mkdir()
    parts = {"train": task.train_rows, "val": task.val_rows, "test": task.comparison().rows(TEST)}
    for name, rows in parts.items():
        reads = cut_part(leech, task, rows, work, folder / f"{name}.npz")
    model, metrics = folder / "model", folder / "metrics.json"
    flags = "--epochs", options.epochs, "--batch-size", 32, "--seed", 1
    seconds = run(tools.leech_train(leech, folder, reads, model, *flags), CORES[:1]).cpu_seconds
    run(tools.leech_evaluate(leech, model, folder / "test.npz", metrics), CORES[:1])
    score = json.loads(metrics.read_text())["auroc"]
    print_row(
        f"{len(task.train_rows):,}", "leech's ConvLSTMDwell", f"{score:.4f}", f"{seconds:.0f}"
    )


if __name__ == "__main__":
    main()
