"""What an arm is to learn, and what training gives back."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import onnx
from pydantic import Field

from lamprey.arrays import Array, rank_within, scramble, softmax
from lamprey.corpus.split import TRAIN, VAL
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.flags import POSITIONAL, flag
from lamprey.model.comparisons import Classes, one_class_a_label
from lamprey.model.records import WEIGHTS_FILE, ArmConfig, Epoch, History
from lamprey.model.rows import ComparisonRows
from lamprey.model.scoring import auroc, confusion, losses, prior_weights, uniform
from lamprey.progress import log
from lamprey.settings.base import Seed, Settings, Several, Threads, UserPath
from lamprey.settings.training import Arm, AugmentConfig, Hardware, Sampling
from lamprey.views.dataset import ChunkDataset
from lamprey.views.resolve import resolve_view


@dataclass(frozen=True, eq=False)
class Task:
    corpus: TensorCorpus
    config: ArmConfig
    targets: Array
    train_rows: Array
    val_rows: Array

    @classmethod
    def of(cls, corpus: TensorCorpus, classes: Classes, arm: Arm, seed: int) -> Self:
        """With no classes given, each label is one."""
        classes = classes or one_class_a_label(corpus.table.codes("label")[1])
        comparison = ComparisonRows.of(corpus, classes)
        if arm.network.start_from and not arm.info.network:
            raise LampreyError(f"{arm.model} cannot start from an earlier model; drop start_from")
        train_rows = _capped(comparison, comparison.rows(TRAIN), arm.sampling, seed)
        config = ArmConfig(
            arm=arm,
            view=resolve_view(arm.view, arm.info.inputs, corpus),
            classes=classes,
            seed=seed,
            spec=corpus.spec,
            motifs=corpus.manifest.motifs,
            listed_sites=corpus.manifest.listed_sites,
            origin=corpus.manifest.origin,
            corpus_digest=corpus.digest,
            training_chunks=comparison.counts(train_rows).tolist(),
        )
        return cls(corpus, config, comparison.targets, train_rows, comparison.rows(VAL))

    def dataset(self, augment: AugmentConfig | None = None, epoch: int = 0) -> ChunkDataset:
        view, seed = self.config.view, self.config.seed + (epoch << 32)
        return ChunkDataset(self.corpus, augment, view, seed=seed, training_rows=self.train_rows)

    def class_weights(self, rows: Array) -> Array:
        """They even out the classes of these rows, over which they average 1."""
        counts = np.bincount(self.targets[rows])
        return len(rows) / len(counts) / counts

    def score_epoch(self, number: int, train_loss: float, val_logits: Array) -> Epoch:
        """Classes count equally, whatever their depth."""
        targets, classes = self.targets[self.val_rows], len(self.config.classes)
        probabilities = softmax(val_logits.astype(np.float64))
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
        """Covers every setting and all data that the weights depend on."""
        digest = hashlib.sha256(f"{ranks} {self.config.to_json()}".encode())
        if earlier := self.config.arm.network.start_from:
            digest.update((earlier / WEIGHTS_FILE).read_bytes())
        return digest.hexdigest()


class Training(Settings):
    corpus: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey merge`.")
    classes: dict[str, Several[str]] = Field(
        {}, description="Each class with its labels. Default: one class a label."
    )
    arm: Arm
    hardware: Hardware
    seed: Seed = 1
    threads: Threads = 0

    def task(self) -> Task:
        sections = (section for _, section in self.arm if isinstance(section, Settings))
        given = {key for section in sections for key in section.model_fields_set}
        for key in sorted(given & self.arm.unused_keys()):
            log.warning("%s has no use for %s, which is ignored", self.arm.model, flag(key))
        return Task.of(TensorCorpus.open(self.corpus), self.classes, self.arm, self.seed)


@dataclass(frozen=True)
class Job:
    """Where and how training runs."""

    hardware: Hardware
    threads: int
    checkpoint: Path


@dataclass(frozen=True, eq=False)
class Trained:
    graph: onnx.ModelProto
    history: History
    val_logits: Array
    """By the library that trained the model."""
    weights: dict[str, Array]


def lowest_ranked(groups: Array, rows: Array, most: int, seed: int) -> Array:
    """A seeded choice of at most this many rows from each group."""
    return rows[rank_within(groups, scramble(rows, seed)) < most]


def _capped(comparison: ComparisonRows, rows: Array, sampling: Sampling, seed: int) -> Array:
    if most := sampling.max_chunks_per_read:
        rows = lowest_ranked(comparison.corpus.table.numbers("parent_key")[rows], rows, most, seed)
    if most := sampling.max_chunks_per_class:
        rows = lowest_ranked(comparison.targets[rows], rows, most, seed + 1)
    return rows
