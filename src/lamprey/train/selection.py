"""Chooses among a comparison's arms, on validation rows alone."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from lamprey.arms.trained import (
    CONFIG_FILE,
    HISTORY_FILE,
    Candidate,
    History,
    Selection,
    TrainedArm,
    open_arms,
)
from lamprey.common.arrays import Array, softmax
from lamprey.common.messages import counted, listing, log
from lamprey.common.outputs import refuse_overwrite
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import VAL
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.trnas import TrnaRows
from lamprey.errors import LampreyError
from lamprey.evaluate.confounds import uncharged_score
from lamprey.settings.base import UserPath
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.stats.scoring import auroc, losses, prior_weights, uniform
from lamprey.train.calibration import fit_scales, fit_scaling

# What the smallest class needs for validation: to fit the arms' weights, and to rule any arm out.
ROWS_TO_FIT, READS_TO_FIT = 500, 5
READS_TO_RULE_OUT = 10
# Each arm slows prediction, so one is added only if it takes this share off the loss.
LEAST_GAIN = 0.02
# Only this many of the best arms are tried together.
MOST_TRIED = 8
# An arm is clearly worse if its extra loss exceeds chance, and the share that averaging repays.
STANDARD_ERRORS = 2
TOLERATED_SHARE = 0.1
# In an average, an arm counts by its loss to this power: a tenth more loss, a third less weight.
TRUST_POWER = -4
# An arm may tell uncharged tRNAs apart by this much more than the arm that does so least.
TOLERATED_AUROC = 0.03
SAME_ARMS = "The main comparison chose the same arms."


class SelectCommand(Command):
    """lamprey select arms/trees arms/cnn --corpus corpus --out selection.json"""

    arms: Annotated[tuple[UserPath, ...], POSITIONAL] = Field(
        description="Folders written by train, all of one comparison."
    )
    corpus: UserPath = Field(description="The corpus that they were trained on.")
    like: UserPath | None = Field(
        None, description="For control sites: take the arms that this selection chose."
    )
    out: UserPath = Field(description="The JSON file to write.")

    def run(self) -> None:
        refuse_overwrite([self.out], [self.like])
        corpus = TensorCorpus.open(self.corpus)
        like = Selection.load(self.like) if self.like else None
        selection = select(self.arms, corpus, self.out.parent, like)
        selection.save(self.out)
        names = " and ".join(
            candidate.name for candidate in selection.candidates if candidate.weight
        )
        log.info("chose %s. %s", names, selection.reason)


@dataclass(frozen=True, eq=False)
class ArmScore:
    """An arm's scores on the validation rows, once it is calibrated by itself."""

    scale: float
    auroc: float
    loss_by_read: Array

    @property
    def loss(self) -> float:
        return float(self.loss_by_read.sum())

    def is_clearly_worse_than(self, other: "ArmScore") -> bool:
        gaps = self.loss_by_read - other.loss_by_read
        chance = STANDARD_ERRORS * gaps.std() * np.sqrt(len(gaps))
        return bool(gaps.sum() > max(chance, TOLERATED_SHARE * other.loss))


@dataclass(frozen=True, eq=False)
class ArmWeights:
    scores: list[ArmScore]
    weights: list[float]
    reason: str


def select(
    folders: Sequence[Path], corpus: TensorCorpus, folder: Path, like: Selection | None = None
) -> Selection:
    """Weighs the arms by their validation rows.

    `folder` is where the selection will lie. `like` names the arms to take.
    """
    reasons = {path: _why_untrained(path) for path in folders}
    passed_over = {path.name: reason for path, reason in reasons.items() if reason}
    if not (arms := open_arms([path for path in folders if not reasons[path]], corpus)):
        raise LampreyError(f"{folders[0]}: no arm was trained; train one without --only-if-useful")
    comparison = arms[0].config.comparison(corpus)
    rows, taken = comparison.rows(VAL), _same_arms(arms, like, passed_over) if like else None
    weighed = weigh_arms(arms, comparison, rows, taken)
    candidates = [
        Candidate(
            name=arm.name,
            folder=os.path.relpath(arm.folder.resolve(), folder.resolve()),
            digest=arm.digest,
            model=arm.config.arm.model,
            val_auroc=score.auroc,
            val_log_loss=score.loss,
            weight=weight,
        )
        for arm, score, weight in zip(arms, weighed.scores, weighed.weights, strict=True)
    ]
    return Selection(
        candidates=candidates,
        val_reads=comparison.reads(rows).max() + 1,
        reason=weighed.reason,
        follows_another=like is not None,
        passed_over=passed_over,
    )


def _why_untrained(folder: Path) -> str:
    is_bare = (folder / HISTORY_FILE).exists() and not (folder / CONFIG_FILE).exists()
    return History.load(folder / HISTORY_FILE).passed_over if is_bare else ""


def weigh_arms(
    arms: Sequence[TrainedArm], comparison: ComparisonRows, rows: Array, taken: list[bool] | None
) -> ArmWeights:
    """Weighs arms by some validation rows. One that recognises the tRNAs gets no weight."""
    places = np.searchsorted(comparison.rows(VAL), rows)
    logits = [arm.val_logits[places] for arm in arms]
    is_fair = np.ones(len(arms), bool) if taken else _blind_to_trnas(arms, comparison)
    if is_fair.all():
        return weigh(logits, comparison, rows, taken)
    found = weigh(list(compress(logits, is_fair)), comparison, rows, None)
    weights, reads = np.zeros(len(arms)), comparison.reads(rows)
    weights[is_fair] = found.weights
    scores = [_score_arm(each, comparison.targets[rows], reads) for each in logits]
    others = listing([arm.name for arm in compress(arms, ~is_fair)])
    reason = f"Ruled out for telling the tRNAs of uncharged reads apart: {others}."
    return ArmWeights(
        scores, weights.tolist(), f"{found.reason} {reason}" if is_fair.sum() > 1 else reason
    )


def _blind_to_trnas(arms: Sequence[TrainedArm], comparison: ComparisonRows) -> Array:
    """Marks the arms that tell the tRNAs of uncharged reads apart about as little as any does.

    The others pull a mischarged tRNA toward its usual class, which validation does not show.
    """
    if len(arms) == 1 or not isinstance(comparison, TrnaRows):
        return np.ones(len(arms), bool)
    probabilities = (softmax(np.array(arm.uncharged_logits, float)) for arm in arms)
    scores = (uncharged_score(comparison, each) for each in probabilities)
    aurocs = np.array([max(score.auroc, 0.5) if score else 0.5 for score in scores])
    return aurocs <= aurocs.min() + TOLERATED_AUROC


def weigh(
    logits: Sequence[Array], comparison: ComparisonRows, rows: Array, taken: list[bool] | None
) -> ArmWeights:
    """Weighs arms by their logits of these rows. `taken` fixes which arms are kept."""
    targets, reads = comparison.targets[rows], comparison.reads(rows)
    scores = [_score_arm(arm_logits, targets, reads) for arm_logits in logits]
    fewest = int(comparison.reads_by_class(rows).min())
    if len(logits) > 1 and fewest >= READS_TO_FIT and np.bincount(targets).min() >= ROWS_TO_FIT:
        return _fitted_weights(logits, targets, scores, taken)
    is_kept, reason = (taken, SAME_ARMS) if taken else _arms_to_average(scores, fewest)
    scales = np.array([score.scale for score in scores])
    trust = np.array([max(score.loss, 1e-12) ** TRUST_POWER for score in scores]) * is_kept
    if fewest < READS_TO_RULE_OUT:
        # So few labels cannot say how far to trust an arm, so all get logits of one spread.
        scales = np.array([1 / max(_spread(arm_logits), 1e-3) for arm_logits in logits])
        trust = np.array(is_kept, float)
    weights = trust / trust.sum() * (scales if is_kept.count(True) > 1 else 1)
    return ArmWeights(scores, weights.tolist(), reason)


def _fitted_weights(
    logits: Sequence[Array], targets: Array, scores: list[ArmScore], taken: list[bool] | None
) -> ArmWeights:
    if taken:
        kept, reason = np.flatnonzero(taken).tolist(), SAME_ARMS
    else:
        ranked = np.argsort([score.loss for score in scores], kind="stable").tolist()
        kept = _helpful_arms(logits, targets, ranked[:MOST_TRIED])
        reason = (
            "Together they have the lowest validation log loss, under weights fitted to it."
            if len(kept) > 1
            else "It has the lowest validation log loss, and no other arm adds to it."
        )
    weights = np.zeros(len(logits))
    weights[kept] = fit_scales([logits[arm] for arm in kept], targets)[0] if kept[1:] else 1
    return ArmWeights(scores, weights.tolist(), reason)


def _helpful_arms(logits: Sequence[Array], targets: Array, ranked: list[int]) -> list[int]:
    """Starts from the best arm, and adds the one that helps most for as long as any does."""

    def loss_of(arms: list[int]) -> float:
        return fit_scales([logits[arm] for arm in arms], targets)[2]

    kept, loss = ranked[:1], loss_of(ranked[:1])
    while others := [arm for arm in ranked if arm not in kept]:
        lower, arm = min((loss_of([*kept, arm]), arm) for arm in others)
        if lower > (1 - LEAST_GAIN) * loss:
            break
        kept, loss = [*kept, arm], lower
    return kept


def _spread(logits: Array) -> float:
    return float((logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean())


def _score_arm(logits: Array, targets: Array, reads: Array) -> ArmScore:
    scale, bias = fit_scaling(logits, targets)
    probabilities = softmax(scale * logits.astype(np.float64) + bias)
    weights = prior_weights(targets, uniform(probabilities.shape[1]))
    by_read = np.bincount(reads, weights * losses(probabilities, targets))
    return ArmScore(scale, auroc(probabilities, targets), by_read)


def _arms_to_average(scores: Sequence[ArmScore], fewest_reads: int) -> tuple[list[bool], str]:
    best = min(scores, key=lambda score: score.loss)
    if len(scores) == 1:
        return [True], "It is the only arm."
    few = f"A class has only {counted(fewest_reads, 'validation read')}"
    if fewest_reads < READS_TO_RULE_OUT:
        return [True] * len(scores), f"{few}, too few to rule any arm out, so all are averaged."
    is_kept = [not score.is_clearly_worse_than(best) for score in scores]
    if is_kept.count(True) == 1:
        return is_kept, "Its validation log loss is clearly the lowest."
    return is_kept, f"{few}, so the arms that are not clearly worse than the best are averaged."


def _same_arms(
    arms: Sequence[TrainedArm], like: Selection, passed_over: Collection[str]
) -> list[bool]:
    names = {each.name for each in like.candidates if each.weight and each.name not in passed_over}
    if absent := sorted(names - {arm.name for arm in arms}):
        raise LampreyError(f"the selection to follow has the arm {absent[0]}; give that arm too")
    return [arm.name in names or not names for arm in arms]
