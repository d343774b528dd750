"""Calls folders of simulated scores, at many positions of one transcript."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lamprey.common.arrays import softmax
from lamprey.common.external_sort import RunWriter
from lamprey.corpus.manifest import FateCounts
from lamprey.model.error_rates import fit_error_rates
from lamprey.predict.calls import (
    CALLS_FILE,
    CONTEXT,
    CONTEXT_SHAPE,
    LEVEL_STEP,
    LEVELS,
    MISMATCHES,
    CallsManifest,
    ModelCard,
    site_dtype,
    sites_file,
)
from lamprey.settings.calls import Tagging
from support.commands import lamprey

COUNT = 200
POSITIONS = 20 + 12 * np.arange(COUNT)
BASES = np.random.default_rng(0).integers(4, size=(COUNT, 5))
CLASSES = ("plain", "modified")


def probabilities_of(scores):
    return softmax(np.c_[np.zeros(len(scores)), scores])


def card(separation=3.5, **changes):
    """A calibrated model whose classes' scores lie this many SDs apart."""
    truth = np.arange(2).repeat(4000)
    noise = np.random.default_rng(1).normal(size=len(truth))
    scores = separation * (noise + separation * (truth - 0.5))
    rates = fit_error_rates(probabilities_of(scores), truth, np.arange(len(truth)), np.full(2, 0.5))
    fields = {"name": "mod", "sha256": "0", "classes": CLASSES, "labels": CLASSES, "recipe": 0}
    fields |= {"thresholds": (0, 0), "tagging": Tagging(), "corpus_digest": "", "sites": "G"}
    fields |= {"error_rates": rates, "status": "ok", "is_of_any_site": True}
    return ModelCard(**fields | changes)


def at(**values_by_index):
    """One value for each position, as in `at(_7=0.5)`. The others are 0."""
    values = np.zeros(COUNT)
    values[[int(name[1:]) for name in values_by_index]] = list(values_by_index.values())
    return values


@dataclass(frozen=True)
class Sample:
    seed: int
    reads: int = 80
    # By position: the modified share, and what is added to the other reads' scores.
    shares: object = 0.0
    shifts: object = 0.0
    separation: float = 3.5
    # By position: the base at which all reads' level is four SDs higher.
    level_changes: dict = field(default_factory=dict)
    # By position: the base that half of the reads have miscalled.
    miscalls: dict = field(default_factory=dict)
    # By position: the share of modified reads that score as unmodified ones.
    missed: object = 0.0
    positions: np.ndarray = field(default_factory=lambda: POSITIONS)
    references: tuple = ("rna", "other")

    def sites(self):
        random, d = np.random.default_rng(self.seed), self.separation
        shape = self.reads, len(self.positions)
        is_modified = random.random(shape) < self.shares
        is_found = is_modified & (np.arange(self.reads)[:, None] / self.reads >= self.missed)
        scores = d * (random.normal(size=shape) + d * (is_found - 0.5))
        levels = random.normal(size=(*shape, 11))
        levels[..., 5] += 4 * is_modified
        for index, offset in self.level_changes.items():
            levels[:, index, 5 + offset] += 4
            levels[:, index, 5] -= 4 * is_modified[:, index]
        more = [(CONTEXT, "<u2"), (LEVELS, "i1", (11,)), (MISMATCHES, "<u2")]
        sites = np.zeros(shape, site_dtype(2, 8, False).descr + more)
        sites["key"] = np.arange(self.reads)[:, None]
        sites["parent_key"] = random.integers(2**63, size=(self.reads, 1))
        sites["reference"], sites["position"] = self.references.index("rna"), self.positions
        sites[CONTEXT] = np.ravel_multi_index(BASES[: shape[1]].T, CONTEXT_SHAPE)
        sites[LEVELS], sites["name"] = np.rint(0.3 * levels / LEVEL_STEP), b"read"
        for index, offset in self.miscalls.items():
            sites[MISMATCHES][::2, index] = 1 << 5 + offset
        sites = sites.ravel()
        sites["probabilities"] = probabilities_of((scores + ~is_found * self.shifts).ravel())
        return sites

    def write(self, folder, model=None, shards=1):
        """Returns the calls folder of each shard."""
        folders, every = [folder / str(shard) for shard in range(shards)], self.sites()
        for shard, out in enumerate(folders):
            out.mkdir(parents=True)
            sites = every[every["key"] % shards == shard]
            writer, records = RunWriter(sites_file(out, 0), 1), len(np.unique(sites["key"]))
            writer.append(sites)
            writer.flush()
            CallsManifest(
                bams=(folder / "reads.bam",),
                part=(shard + 1, shards),
                models=(model or card(self.separation),),
                tallies=(
                    FateCounts(records=records, chunks=len(sites), fates={"extracted": records}),
                ),
                selection={},
                max_failure_fraction=1,
                references=self.references,
                warnings=(),
            ).save(out / CALLS_FILE)
        return folders


def gathered(calls, *flags):
    """Returns the summary's rows of the modified class, and leaves the evidence beside it."""
    out = calls[0].parent
    outputs = "--out-summary", out / "summary.tsv", "--out-evidence", out / "evidence.parquet"
    lamprey("gather", *calls, *outputs, *flags)
    return pd.read_csv(out / "summary.tsv", sep="\t").query("`class` == 'modified'").reset_index()
