"""The inputs and the result of fitting one arm: its rows, settings, resources and model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import onnx

from lamprey.arms.trained import CONFIG_FILE, WEIGHTS_FILE, ArmConfig, Epoch, History
from lamprey.arms.view import (
    OWN_REACH,
    arm_view,
    blind_view,
    for_baselines,
    has_modified_neighbours,
    training_weights,
)
from lamprey.common.arrays import Array, rank_within, scramble, softmax
from lamprey.common.messages import log
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.comparison import LEFT_OUT, ComparisonRows
from lamprey.corpus.dataset import ChunkDataset
from lamprey.corpus.split import TRAIN, VAL, units
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.table import CodedColumn
from lamprey.corpus.trnas import (
    SiteNumbers,
    TrnaRows,
    baseline_label,
    comparison_rows,
    has_junctions,
    molecule_codes,
)
from lamprey.errors import LampreyError
from lamprey.settings.classes import Classes, Purities, one_class_a_label
from lamprey.settings.training import Arm, AugmentConfig, Hardware, Sampling, SizedArm, SizedNetwork
from lamprey.settings.view import View
from lamprey.stats.scoring import auroc, confusion, losses, prior_weights, uniform

# benchmarks/README.md has the figures behind these sizes.
USUAL_SIZE = {"width": 32, "epochs": 20}
# On these numbers of training chunks, a cnn learns as much from fewer and larger steps.
SMALL_CORPUS = range(1_500, 4_096)
SMALL_SIZE = {"width": 32, "epochs": 15, "batch_size": 128}
# A cnn gains little once it has been shown this many chunks for each class.
CHUNKS_SHOWN, FEWEST_EPOCHS = 250_000, 5
# From this many training chunks on, a wider cnn learns more.
LARGE_CORPUS, LARGE_WIDTH = 100_000, 48


def _cnn_size(chunks: Sequence[int], has_epochs: bool) -> dict[str, int]:
    if (total := sum(chunks)) in SMALL_CORPUS and not has_epochs:
        return SMALL_SIZE
    epochs = -(-CHUNKS_SHOWN * len(chunks) // total)
    return {
        "width": LARGE_WIDTH if total >= LARGE_CORPUS else USUAL_SIZE["width"],
        "epochs": min(max(epochs, FEWEST_EPOCHS), USUAL_SIZE["epochs"]),
    }


def sized(arm: Arm, view: View, chunks: Sequence[int]) -> SizedArm:
    """Fills in unset sizes from each class's training chunks. `start_from` gives the width."""
    # Without the bases among its features a cnn has other layers, as in every 0.1.0 checkpoint.
    is_sized = arm.model == "cnn" and view.has_base_channels
    size = _cnn_size(chunks, bool(arm.network.epochs)) if is_sized else USUAL_SIZE
    if folder := arm.network.start_from:
        size = size | {"width": ArmConfig.load(folder / CONFIG_FILE).arm.network.width}
    network = SizedNetwork.model_validate(size | arm.network.model_dump(exclude_none=True))
    return SizedArm.model_validate(dict(arm) | {"network": network})


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """An arm's settings, with the rows that it trains and validates on."""

    corpus: TensorCorpus
    config: ArmConfig
    targets: Array
    train_rows: Array
    val_rows: Array
    confidence: Array | None = None
    """Each row's weight, from 0 to 1: lower for an unsure label, or modified neighbours."""

    @classmethod
    def of(
        cls,
        corpus: TensorCorpus,
        classes: Classes,
        arm: Arm,
        seed: int,
        purity: Purities | None = None,
        baselines: bool = True,
    ) -> Self:
        """Resolves the arm's settings and rows. With no classes given, each label is a class."""
        classes = classes or one_class_a_label(corpus.table.codes("label")[1])
        comparison = ComparisonRows.of(corpus, classes)
        if label := baseline_label(comparison) if baselines else "":
            comparison, arm = comparison_rows(corpus, classes, label), for_baselines(arm, corpus)
        comparison.require_every_split()
        if arm.network.start_from and not arm.is_network:
            raise LampreyError(f"{arm.model} cannot start from an earlier model; drop start_from")
        train_rows = sampled_rows(comparison, comparison.rows(TRAIN), arm.sampling, seed)
        view = arm_view(arm, comparison)
        chunks = comparison.counts(train_rows).tolist()
        config = ArmConfig(
            arm=sized(arm, view, chunks),
            view=view,
            classes=classes,
            seed=seed,
            spec=corpus.spec,
            motifs=corpus.manifest.motifs,
            listed_sites=corpus.manifest.listed_sites,
            origin=corpus.manifest.origin,
            corpus_digest=corpus.digest,
            purity=_compared_samples(purity or {}, comparison),
            training_chunks=chunks,
            baseline=comparison.baseline() if isinstance(comparison, TrnaRows) else None,
        )
        return cls(corpus, config, comparison.targets, train_rows, comparison.rows(VAL))

    def folds(self) -> list[Self]:
        """Returns a task for each fold of the cross-validation, which validates on it.

        With baselines it also scores the fold's uncharged reads, which its baselines leave out.
        """
        comparison, sampling, seed = self.comparison(), self.config.arm.sampling, self.config.seed
        tasks = []
        for number, (rest, fold) in enumerate(comparison.folds()):
            task = self.trained_on(sampled_rows(comparison, rest, sampling, seed))
            if isinstance(comparison, TrnaRows):
                task = task.with_config(baseline=comparison.baseline(number))
                fold = np.union1d(fold, comparison.uncharged_in(number))
            tasks.append(replace(task, val_rows=fold))
        return tasks

    @cached_property
    def chunks(self) -> ModelChunks:
        return ModelChunks(self.corpus, self.config.baseline)

    def without_channel(self, name: str) -> Self:
        channels = tuple(kept for kept in self.config.view.channels if kept != name)
        return self.with_config(view=self.config.view.model_copy(update={"channels": channels}))

    def without_neighbours(self) -> Self:
        """Narrows the default features if every base of the site's kind is modified."""
        arm, comparison = self.config.arm, self.comparison()
        is_set = arm.view.crop_bases or arm.view.dwell_templates or arm.network.start_from
        is_kept = is_set or arm.view.use_channels or "features" not in self.config.view.inputs
        if is_kept or has_junctions(self.corpus) or not has_modified_neighbours(comparison):
            return self
        log.info("all such bases are modified, so the arm sees %d on each side", OWN_REACH)
        weighted = replace(self, confidence=training_weights(self.corpus.chunks.kmer))
        return weighted.with_config(view=blind_view(self.config.view))

    def with_config(self, **changes: object) -> Self:
        return replace(self, config=self.config.model_copy(update=changes))

    def comparison(self) -> ComparisonRows:
        return self.config.comparison(self.corpus)

    @property
    def watched_score(self) -> str:
        """Returns the field of `Epoch` for the rate's schedule, early stopping and the best epoch.

        A fold's validation rows must decide none of these, or their scores would be too good.
        """
        if self.corpus.manifest.cv_folds or self.config.baseline:
            return "train_loss"
        return f"val_{self.config.arm.network.checkpoint_metric}"

    def dataset(self, augment: AugmentConfig | None = None, epoch: int = 0) -> ChunkDataset:
        view, seed, rows = self.config.view, self.epoch_seed(epoch), self.train_rows
        return ChunkDataset(
            self.corpus, augment, view, seed=seed, training_rows=rows, chunks=self.chunks
        )

    def epoch_seed(self, epoch: int) -> int:
        return self.config.seed + (epoch << 32)

    def class_weights(self, rows: Array) -> Array:
        """Returns each class's weight in the loss over these rows, where they average 1.

        A network that draws its classes evenly needs none.
        """
        arm, counts = self.config.arm, np.bincount(self.targets[rows], self.confidence_in(rows))
        balance = arm.sampling.balance
        if balance == "none" or (balance == "sampling" and arm.is_network):
            return np.ones(len(counts))
        return len(rows) / len(counts) / counts

    def row_weights(self, rows: Array) -> Array:
        return self.class_weights(rows)[self.targets[rows]] * self.confidence_in(rows)

    def confidence_in(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self.confidence is None else self.confidence[rows]

    def trained_on(self, rows: Array) -> Self:
        counts = np.bincount(self.targets[rows], minlength=len(self.config.classes))
        return replace(self, train_rows=rows).with_config(training_chunks=tuple(counts.tolist()))

    def score_epoch(self, number: int, train_loss: float, val_logits: Array) -> Epoch:
        """Scores validation logits. Classes count equally, whatever their depth."""
        targets, classes = self.targets[self.val_rows], len(self.config.classes)
        probabilities = softmax(val_logits[targets != LEFT_OUT].astype(np.float64))
        targets = targets[targets != LEFT_OUT]
        weights = prior_weights(targets, uniform(classes))
        called = confusion(targets, probabilities.argmax(axis=1), classes, weights)
        return Epoch(
            epoch=number,
            train_loss=train_loss,
            val_log_loss=weights @ losses(probabilities, targets),
            val_auroc=auroc(probabilities, targets),
            val_balanced_accuracy=called.trace(),
        )

    def fingerprint(self, ranks: int) -> str:
        """Returns a hash of every setting and all data that the weights depend on."""
        digest = hashlib.sha256(f"{ranks} {self.config.to_json()}".encode())
        if earlier := self.config.arm.network.start_from:
            digest.update((earlier / WEIGHTS_FILE).read_bytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class JobResources:
    """The hardware that training may use, and the file in which a network saves its progress."""

    hardware: Hardware
    threads: int
    checkpoint: Path


@dataclass(frozen=True, eq=False)
class FittedModel:
    make_graph: Callable[[], onnx.ModelProto]
    """A function, because a fold of a cross-validation needs no graph."""
    history: History
    val_logits: Array
    """Computed by the library that trained the model, so that they can check its graph."""
    weights: dict[str, Array]


def _compared_samples(purity: Purities, comparison: ComparisonRows) -> Purities:
    """Returns the purities of the comparison's samples. An unknown sample is an error."""
    samples = CodedColumn(*comparison.corpus.table.codes("sample"))
    is_compared = comparison.targets != LEFT_OUT
    return {
        name: share
        for name, share in sorted(purity.items())
        if (samples.among([name], "sample") & is_compared).any()
    }


def sampled_rows(comparison: ComparisonRows, rows: Array, sampling: Sampling, seed: int) -> Array:
    if most := sampling.max_chunks_per_read:
        rows = lowest_ranked(comparison.table.numbers("parent_key")[rows], rows, most, seed)
    if sampling.confound:
        rows = matched(comparison, comparison.targets, rows, sampling.confound, seed + 2)
    if most := sampling.max_chunks_per_class:
        rows = lowest_ranked(comparison.targets[rows], rows, most, seed + 1)
    return rows


def lowest_ranked(groups: Array, rows: Array, most: int | Array, seed: int) -> Array:
    """Returns a seeded choice of at most this many rows from each group."""
    return rows[rank_within(groups, scramble(rows, seed)) < most]


def matched(
    comparison: ComparisonRows, targets: Array, rows: Array, confound: str, seed: int
) -> Array:
    """Keeps equally many rows of each class in each group, so that a group tells nothing.

    Weights would keep more rows, but a model that fits every row takes little notice of them.
    """
    corpus, table, classes = comparison.corpus, comparison.table, len(comparison.classes)
    if confound == "site":
        # It refuses chunks that have no place on the reference.
        units(table, corpus.manifest, "site", corpus)
        keys = SiteNumbers.of(table).of_row
    else:
        keys = (molecule_codes(table) if confound == "reference" else table.codes(confound))[0]
    names, groups = np.unique(keys[rows], return_inverse=True)
    cells = groups * classes + targets[rows]
    fewest = np.bincount(cells, minlength=len(names) * classes).reshape(-1, classes).min(axis=1)
    if not fewest.any():
        raise LampreyError(
            f"{corpus}: no {confound} has training chunks of every class, so nothing can tell the "
            f"class from the {confound}; add such reads, or leave confound out"
        )
    kept = lowest_ranked(cells, rows, fewest[groups], seed)
    log.info("evening out the classes by %s keeps %d of %d chunks", confound, len(kept), len(rows))
    return kept
