"""Chooses among a comparison's arms, on validation rows alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lamprey.arrays import Array
from lamprey.corpus.split import VAL
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.records import Candidate, Selection
from lamprey.model.rows import ComparisonRows
from lamprey.model.scaling import scaled_probabilities
from lamprey.model.scoring import auroc, losses, prior_weights, uniform
from lamprey.model.trained import TrainedArm

# Validation reads of the smallest class: enough to pick one arm, and to rule any out.
READS_TO_PICK = 1000
READS_TO_RULE_OUT = 10
# Clearly worse is beyond chance, and beyond the share of the loss that averaging makes up for.
STANDARD_ERRORS = 2
TOLERATED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Standing:
    """An arm on the validation rows, once it is calibrated by itself."""

    scale: float
    auroc: float
    loss_by_read: Array

    @property
    def loss(self) -> float:
        return float(self.loss_by_read.sum())

    def is_clearly_worse_than(self, other: "Standing") -> bool:
        gaps = self.loss_by_read - other.loss_by_read
        chance = STANDARD_ERRORS * gaps.std() * np.sqrt(len(gaps))
        return bool(gaps.sum() > max(chance, TOLERATED_SHARE * other.loss))


def select(
    arms: Sequence[TrainedArm], corpus: TensorCorpus, folder: Path, like: Selection | None = None
) -> Selection:
    """`folder` is where the selection will lie. `like` names the arms to take."""
    comparison = ComparisonRows.of(corpus, arms[0].config.classes)
    rows = comparison.rows(VAL)
    targets, reads = comparison.targets[rows], comparison.reads(rows)
    standings = [_standing(arm, targets, reads) for arm in arms]
    fewest = int(comparison.reads_by_class(rows).min())
    is_kept, reason = _same_arms(arms, like) if like else _keep(standings, fewest)
    scales = [own.scale for own in standings]
    if fewest < READS_TO_RULE_OUT:
        # So few labels cannot say how far to trust an arm, so all get logits of one spread.
        scales = [1 / max(_spread(arm.val_logits), 1e-3) for arm in arms]
    candidates = [
        Candidate(
            name=arm.name,
            folder=os.path.relpath(arm.folder.resolve(), folder.resolve()),
            digest=arm.digest,
            model=arm.config.arm.model,
            val_auroc=standing.auroc,
            val_log_loss=standing.loss,
            weight=kept * (scale / sum(is_kept) if sum(is_kept) > 1 else 1),
        )
        for arm, standing, scale, kept in zip(arms, standings, scales, is_kept, strict=True)
    ]
    return Selection(candidates=candidates, val_reads=reads.max() + 1, reason=reason)


def _spread(logits: Array) -> float:
    return float((logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean())


def _standing(arm: TrainedArm, targets: Array, reads: Array) -> Standing:
    scale, probabilities = scaled_probabilities(arm.val_logits, targets)
    weights = prior_weights(targets, uniform(probabilities.shape[1]))
    by_read = np.bincount(reads, weights * losses(probabilities, targets))
    return Standing(scale, auroc(probabilities, targets), by_read)


def _keep(standings: Sequence[Standing], fewest_reads: int) -> tuple[list[bool], str]:
    best = min(standings, key=lambda standing: standing.loss)
    if len(standings) == 1:
        return [True], "It is the only arm."
    if fewest_reads >= READS_TO_PICK:
        return [own is best for own in standings], "It has the lowest validation log loss."
    few = f"A class has only {fewest_reads:,} validation read(s)"
    if fewest_reads < READS_TO_RULE_OUT:
        return [True] * len(standings), f"{few}, too few to rule any arm out, so all are averaged."
    is_kept = [not own.is_clearly_worse_than(best) for own in standings]
    if sum(is_kept) == 1:
        return is_kept, "Its validation log loss is clearly the lowest."
    return is_kept, f"{few}, so the arms that are not clearly worse than the best are averaged."


def _same_arms(arms: Sequence[TrainedArm], like: Selection) -> tuple[list[bool], str]:
    names = {candidate.name for candidate in like.candidates if candidate.weight}
    if absent := sorted(names - {arm.name for arm in arms}):
        raise LampreyError(f"the selection to follow has the arm {absent[0]}; give that arm too")
    return [arm.name in names for arm in arms], "The main comparison chose the same arms."
