"""Compares unrefined and refined chunks of public reads, by the cross-validated AUROC of trees.

Usage: python benchmarks/refinement.py DATA, where DATA is the folder of real reads.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

from lamprey.cli import run_command
from lamprey.corpus.store import TensorCorpus

CHANNELS = ("level_mean", "kmer_residual", "level_std", "dwell_log")
# Folder, its two samples, the ending of their BAMs, motif, offset and level table.
DATASETS = (
    ("trna_pseudouridine", ("wt", "trub"), "bam", "GTTCGA", 2, "rna004_9mer_levels_v1.txt.gz"),
    ("rrna_m6a", ("wt", "ivt"), "bam", "GTGAAGATG", 3, "rna002_5mer_levels_v1.txt"),
    ("dna_5mc", ("can", "mod"), "train.bam", "CG", 0, "dna_r10_9mer_uncalled4.txt.gz"),
)


def lamprey(*words):
    run_command([str(word) for word in words])


def prepare(scratch, name, pod5, bam, *flags):
    inputs = ("--pod5", pod5, "--bam", bam, "--levels", scratch / "levels.json")
    out = scratch / name
    lamprey("prepare", *inputs, *flags, "--channels", *CHANNELS, "--label", name, "--out", out)
    return TensorCorpus.open(out)


def auroc(corpora):
    features = np.concatenate([own.chunks.features.reshape(len(own), -1) for own in corpora])
    labels = np.repeat([0, 1], [len(own) for own in corpora])
    reads = np.concatenate([own.table.numbers("parent_key") for own in corpora])
    trees = HistGradientBoostingClassifier(max_depth=3)
    folds = [StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(3)]
    scores = [
        cross_val_score(trees, features, labels, groups=reads, cv=own, scoring="roc_auc")
        for own in folds
    ]
    return np.mean(scores)


def main(data, scratch):
    print("dataset\tchunks\tunrefined\trefined")
    for folder, names, ending, motif, offset, table in DATASETS:
        samples = [(n, data / folder / f"{n}.pod5", data / folder / f"{n}.{ending}") for n in names]
        sheet = scratch / "samples.tsv"
        rows = "".join(f"{name}\t{name}\t{pod5}\t{bam}\n" for name, pod5, bam in samples)
        sheet.write_text(f"sample\tlabel\tpod5\tbam\n{rows}")
        published = data / "levels" / table
        lamprey(
            "levels", "--samples", sheet, "--table", published, "--out", scratch / "levels.json"
        )
        scores = []
        for refine in ("--no-refine", "--refine"):
            flags = ("--motif", motif, "--offset", offset, refine)
            corpora = [prepare(scratch, *sample, *flags) for sample in samples]
            scores.append(f"{auroc(corpora):.2f}")
        print(folder, sum(map(len, corpora)), *scores, sep="\t")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
