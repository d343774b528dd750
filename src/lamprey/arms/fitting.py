"""Fits an arm's model or its folds, after relabelling the reads of any impure samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from lamprey.arms.task import FittedModel, JobResources, TrainingTask, matched
from lamprey.arms.trained import History
from lamprey.common.arrays import Array, rank_within, scramble
from lamprey.common.messages import log
from lamprey.evaluate.purity import LabelledRows, fit_mixture
from lamprey.settings.training import Arm, KernelSettings

# Impure samples are relabelled in this many rounds, each a cross-validation with this many folds.
RELABEL_ROUNDS, RELABEL_FOLDS = 2, 5
LEAST_CONFIDENCE = 1e-3


def with_model(task: TrainingTask, model: str) -> TrainingTask:
    """Returns the task for a model of the features alone, which takes the labels as they are."""
    return task.with_config(arm=Arm(model=model), view=task.config.view.features_alone(), purity={})


def fit(task: TrainingTask, job: JobResources) -> FittedModel:
    """Fits the arm's model, after relabelling the reads of any impure samples."""
    if set(task.config.class_purity.values()) - {1}:
        log.info("working out which reads of the impure samples have their label")
        task = relabelled(task, job)
    # torch and scikit-learn each take seconds to import, so only the trainer in use is imported.
    return import_module(f"lamprey.arms.{task.config.arm.info.trainer}").fit(task, job)


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """Each fold's validation rows, one fold after another, and their logits."""

    rows: Array
    logits: Array
    histories: list[History]

    def logits_of(self, rows: Array) -> Array:
        order = np.argsort(self.rows)
        return self.logits[order[self.rows.searchsorted(rows, sorter=order)]]


def cross_validate(
    folds: Sequence[TrainingTask],
    job: JobResources,
    check_first_fold: Callable[[TrainingTask, FittedModel, JobResources], None] | None = None,
) -> OutOfFold:
    """Fits a model for each fold, and scores that fold's validation rows with it."""
    logits, histories = [], []
    for number, fold in enumerate(folds):
        log.info("fold %d of %d", number + 1, len(folds))
        trained = fit(fold, replace(job, checkpoint=_fold_checkpoint(job, number)))
        if check_first_fold and not number:
            check_first_fold(fold, trained, job)
        logits.append(trained.val_logits)
        histories.append(trained.history)
    rows = np.concatenate([fold.val_rows for fold in folds])
    return OutOfFold(rows, np.concatenate(logits), histories)


def checkpoints(task: TrainingTask, job: JobResources) -> list[Path]:
    """Returns the checkpoint of each fold of a cross-validation, and last that of the arm."""
    folds = range(task.comparison().fold_count)
    return [*(_fold_checkpoint(job, number) for number in folds), job.checkpoint]


def _fold_checkpoint(job: JobResources, number: int) -> Path:
    return Path(f"{job.checkpoint}.fold{number}")


def relabelled(task: TrainingTask, job: JobResources) -> TrainingTask:
    """Gives each training row its likeliest class, weighted by how much likelier that is.

    A quick model scores each row without having seen its read. Only training rows take part.
    """
    rows, fold_of_row = task.train_rows, _assign_folds(task)
    labelled = LabelledRows(task.comparison(), rows, task.config.purity)
    labelled.require_distinct_labels()
    current, groups = task, None
    for _ in range(RELABEL_ROUNDS):
        if not _has_each_class_in_each_fold(current, fold_of_row):
            break
        logits = _quick_logits(current, fold_of_row, job)
        groups = groups or labelled.checked(logits).groups
        chances = fit_mixture(logits, groups).memberships(logits, groups.of_row)
        if _has_each_class_in_each_fold(proposed := _with_likeliest(task, chances), fold_of_row):
            current = proposed
    if confound := task.config.arm.sampling.confound:
        # Purity may differ by group, which would let the group tell the new classes apart.
        kept = matched(task.comparison(), current.targets, rows, confound, task.config.seed)
        return current.trained_on(kept)
    return current


def _assign_folds(task: TrainingTask) -> Array:
    """Returns each training row's fold. Each class's reads are spread evenly over the folds."""
    keys = task.corpus.table.numbers("parent_key")[task.train_rows]
    reads, first, read_of_row = np.unique(keys, return_index=True, return_inverse=True)
    ranks = rank_within(task.targets[task.train_rows[first]], scramble(reads, task.config.seed))
    return ranks[read_of_row] % RELABEL_FOLDS


def _has_each_class_in_each_fold(task: TrainingTask, fold_of_row: Array) -> bool:
    pairs = np.unique(task.targets[task.train_rows].astype(np.intp) * RELABEL_FOLDS + fold_of_row)
    return len(pairs) == RELABEL_FOLDS * len(task.config.classes)


def _quick_logits(task: TrainingTask, fold_of_row: Array, job: JobResources) -> Array:
    """Returns the training rows' out-of-fold logits, from a model that is quick to fit."""
    rows = task.train_rows
    model = "kernel" if len(rows) <= KernelSettings().max_kernel_rows else "trees"
    quick = with_model(task, "linear" if task.config.baseline else model)
    folds = [
        replace(quick.trained_on(rows[fold_of_row != fold]), val_rows=rows[fold_of_row == fold])
        for fold in range(RELABEL_FOLDS)
    ]
    return cross_validate(folds, job).logits_of(rows).astype(float)


def _with_likeliest(task: TrainingTask, chances: Array) -> TrainingTask:
    rows, ordered = task.train_rows, np.sort(chances, axis=1)
    targets, confidence = task.targets.copy(), np.ones(len(task.targets), np.float32)
    targets[rows] = chances.argmax(axis=1)
    margins = np.maximum(ordered[:, -1] - ordered[:, -2], LEAST_CONFIDENCE)
    confidence[rows] = margins * task.confidence_in(rows)
    return replace(task, targets=targets, confidence=confidence).trained_on(rows)
