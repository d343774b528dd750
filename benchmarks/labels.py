"""Prints the tables of benchmarks/README.md: models of shuffled, impure and confounded labels.

It assigns real chunks to made-up samples, and trains on them as `accuracy.py` does. It trains the
kernel arm alone, since each row takes dozens of fits.

    python benchmarks/labels.py DATA --work /scratch/labels
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from accuracy import CASES, prepare, score, simulated_config, write_config
from shared import argument_parser
from sklearn.metrics import roc_auc_score

from lamprey import TensorCorpus
from lamprey.arms.graph import calibrated_graph, classifier_of
from lamprey.arms.trained import Calibration, SelectedArms
from lamprey.common.arrays import Array
from lamprey.common.outputs import whole_folder
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.corpus.store import ChunkWriter, TableWriter
from lamprey.corpus.table import SCHEMA
from lamprey.evaluate.metrics import Metrics
from lamprey.predict.fractions.shares import MeanEstimates, estimate_shares
from lamprey.simulate.design import Simulation

LABELS = ("unmodified", "modified")
PURITY = 0.6
SHARES = np.array([0, 0.1, 0.25, 0.5, 0.75, 1])
NEW_SHARE = 0.25


@dataclass(frozen=True)
class Pool:
    """All of a case's chunks. The table also says which are `modified`, and numbers the `read`s."""

    config: Path
    corpus: TensorCorpus
    table: pd.DataFrame

    @classmethod
    def of(cls, case: str, data: Path, work: Path) -> "Pool":
        if case == "simulated":
            config = simulated_config(work, Simulation(reads=1200, effect=0.7))
        else:
            config = write_config(CASES[case], data, work / case)
        parts = [TensorCorpus.open(folder) for folder in prepare(config)]
        chunks = [(part.chunks, part.table.to_arrow()) for part in parts]
        manifest = parts[0].manifest.model_copy(update={"sources": ()})
        corpus = TensorCorpus.from_chunks(chunks, manifest)
        table = corpus.table.to_pandas()
        table["modified"] = table.label == "modified"
        table["read"] = np.unique(table.parent_key, return_inverse=True)[1]
        return cls(config, corpus, table)

    def reads(self, modified: bool, random: np.random.Generator) -> Array:
        return random.permutation(self.table.read[self.table.modified == modified].unique())

    def rows(self, reads: Array) -> Array:
        return np.flatnonzero(self.table.read.isin(reads))

    def train(self, rows: list[Array], seed: int, purity: object = "", **settings: Any) -> "Model":
        """Trains with these rows as the two samples, and the modified one's purity as given."""
        folder = self.config.parent / "dealt"
        samples = [
            self._write(folder / label, part) for label, part in zip(LABELS, rows, strict=True)
        ]
        lines = [f"{label},{label},{label},{label}," for label in LABELS]
        sheet = "\n".join(["sample,label,pod5,bam,purity", *lines]) + f"{purity}\n"
        (folder / "samples.tsv").write_text(sheet)
        settings |= {"comparisons": {"all": LABELS}, "arms": {"kernel": {}}, "control_sites": False}
        (folder / "config.yaml").write_text(
            json.dumps(json.loads(self.config.read_text()) | settings)
        )
        score(folder / "config.yaml", samples, seed)
        return Model(folder / f"seed{seed}")

    def _write(self, folder: Path, rows: Array) -> Path:
        table = self.table.iloc[rows][SCHEMA.names].assign(sample=folder.name, label=folder.name)
        with whole_folder(folder, MANIFEST_FILE) as partial:
            with ChunkWriter(partial, self.corpus.spec) as tensors:
                tensors.append(self.corpus.chunks.take(rows))
            with TableWriter(partial, SCHEMA) as writer:
                writer.append(pa.Table.from_pydict(table.to_dict("list"), SCHEMA))
            self.corpus.manifest.save(partial / MANIFEST_FILE)
        return folder


class Model:
    def __init__(self, folder: Path) -> None:
        chosen = SelectedArms.open(folder / "chosen.json", TensorCorpus.open(folder / "corpus"))
        self.calibration = Calibration.load(folder / "scale.json")
        self.metrics = Metrics.load(folder / "metrics.json")
        graph = calibrated_graph(chosen, self.calibration)
        self._classifier = classifier_of(graph, chosen.members, 1)

    def probabilities(self, chunks: Chunks) -> Array:
        return self._classifier.outputs(chunks)

    def estimates(self, probabilities: Array, is_modified: Array) -> Array:
        """Returns the estimate for each of `SHARES`, in a mixture of all these chunks."""
        rates = self.calibration.error_rates
        assert rates
        read_estimates = rates.read_estimates(probabilities, rates.free_classes)
        plain, modified = (
            read_estimates[side].mean(axis=0) for side in (~is_modified, is_modified)
        )
        mixed = np.array([share * modified + (1 - share) * plain for share in SHARES])
        return estimate_shares(
            MeanEstimates(mixed, np.full(len(SHARES), len(read_estimates))), rates
        ).share[:, 1]


def shuffled(pool: Pool, seed: int) -> Iterator[dict[str, Any]]:
    reads = np.random.default_rng(seed).permutation(pool.table.read.unique())
    metrics = pool.train([pool.rows(half) for half in np.array_split(reads, 2)], seed).metrics
    low, high = metrics.intervals["auroc"]
    yield {"labels": "shuffled", "reported AUROC": metrics.auroc, "low": low, "high": high}


def impure(pool: Pool, seed: int) -> Iterator[dict[str, Any]]:
    """Both samples have one size. The unmodified reads supply one, and the rest of the other."""
    random = np.random.default_rng(seed)
    plain, modified = (pool.reads(is_modified, random) for is_modified in (False, True))
    kept = int((1 - NEW_SHARE) * min(len(plain), len(modified)))
    size = int(kept / (2 - PURITY))
    true = round(PURITY * size)
    new = pool.rows(np.r_[plain[kept:], modified[kept:]])
    mixed, truth = np.r_[modified[:true], plain[size : 2 * size - true]], pool.table.modified[new]
    trials = {
        "pure": (modified[:size], ""),
        "pure, given as 0.5": (modified[:size], 0.5),
        "60% pure, given as 1": (mixed, 1),
        "60% pure, cell empty": (mixed, ""),
        "60% pure, given": (mixed, PURITY),
        "60% pure, auto": (mixed, "auto"),
    }
    for name, (reads, purity) in trials.items():
        model = pool.train([pool.rows(plain[:size]), pool.rows(reads)], seed, purity)
        probabilities = model.probabilities(pool.corpus.chunks.take(new))
        errors = np.abs(model.estimates(probabilities, truth.to_numpy()) - SHARES)
        yield {
            "labels": name,
            "AUROC on new reads": roc_auc_score(truth, probabilities[:, 1]),
            "reported AUROC": model.metrics.auroc,
            "its lower end": model.metrics.intervals["auroc"][0],
            "mean error": errors.mean(),
            "largest error": errors.max(),
            "purity": next((found.share for found in model.metrics.purities.values()), 1),
        }


def confounded(pool: Pool, seed: int) -> Iterator[dict[str, Any]]:
    """Tests on transcripts that have both classes, and on those that have one."""
    table = pool.table
    is_test = table["sample"].str.endswith(".test").to_numpy()
    rows = [np.flatnonzero(~is_test & (table.modified == side)) for side in (False, True)]
    is_shared = table.groupby("reference", observed=True).modified.transform("nunique") == 2
    for confound in (None, "reference"):
        model = pool.train(rows, seed, train={"confound": confound})
        scores, found = model.probabilities(pool.corpus.chunks)[:, 1], {}
        for name, side in (("of both classes", is_shared), ("of one class", ~is_shared)):
            tested = is_test & side.to_numpy()
            found[f"AUROC on transcripts {name}"] = roc_auc_score(
                table.modified[tested], scores[tested]
            )
        yield {"labels": f"confound: {confound}", **found}


def planted_confound(pool: Pool, seed: int) -> Iterator[dict[str, Any]]:
    """In training, nine in ten charged reads are of an Ala tRNA, and as many uncharged ones not."""
    table, random = pool.table, np.random.default_rng(seed)
    is_ala, is_new = table.reference.str.contains("Ala"), random.random(len(table)) < NEW_SHARE
    is_kept = ~is_new & ((is_ala == table.modified) | (random.random(len(table)) < 1 / 9))
    rows = [np.flatnonzero(is_kept & (table.modified == side)) for side in (False, True)]
    for confound in (None, "reference"):
        model = pool.train(rows, seed, train={"confound": confound})
        scores = model.probabilities(pool.corpus.chunks.take(np.flatnonzero(is_new)))[:, 1]
        yield {
            "labels": f"confound: {confound}",
            "AUROC for the label": roc_auc_score(table.modified[is_new], scores),
            "AUROC for the tRNA": roc_auc_score(is_ala[is_new], scores),
        }


CHECKS = {
    "shuffled": (shuffled, ("trna", "rrna")),
    "impure": (impure, ("trna", "ivet")),
    "planted": (planted_confound, ("simulated",)),
    "confound": (confounded, ("ivet",)),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="folder for each case's files")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--cases", nargs="+", choices=CASES, help="in place of each check's own")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    for check, cases in (CHECKS[name] for name in options.checks):
        for case in options.cases or cases:
            pool = Pool.of(case, options.data.resolve(), options.work.resolve())
            rows = pd.DataFrame([row for seed in options.seeds for row in check(pool, seed)])
            means = rows.groupby("labels", sort=False).mean()
            print(f"{case}\n{means.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
