"""The `train` stage: trains one arm unless it cannot win, and writes its folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
from pydantic import Field
from safetensors.numpy import save

from lamprey.arms.fitting import checkpoints, cross_validate, fit, with_model
from lamprey.arms.graph import verify_arm
from lamprey.arms.task import FittedModel, JobResources, TrainingTask
from lamprey.arms.trained import (
    CONFIG_FILE,
    HISTORY_FILE,
    LOGITS_FILE,
    MOST_SEEN_KEYS,
    SCORES_FILE,
    WEIGHTS_FILE,
    Epoch,
    History,
    TrainedArm,
    load_seen_keys,
)
from lamprey.arms.view import has_modified_neighbours
from lamprey.common.arrays import Array
from lamprey.common.messages import log
from lamprey.common.outputs import refuse_overwrite, sole_writer, whole_folder
from lamprey.control.scores import qualities_differ
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.trnas import TrnaRows
from lamprey.errors import LampreyError
from lamprey.evaluate.metrics import QUALITIES
from lamprey.settings.base import Seed, Settings, Several, Threads, UserPath
from lamprey.settings.classes import Purities
from lamprey.settings.flags import POSITIONAL, Command, flag
from lamprey.settings.training import Arm, Hardware

# benchmarks/README.md has the figures behind these limits.
# Trees take as long for each class as for two, and from this many on the linear arm competes.
MANY_CLASSES = 5
# The chunks of a usual class from which a network adds to the other arms, and does with baselines.
NETWORK_CHUNKS, BASELINE_NETWORK_CHUNKS = 250, 2_000
# From this many chunks in all, trees and the kernel add nothing to a network.
ONLY_NETWORK_CHUNKS = 50_000
# A network goes on after its first fold if it misranks at most this many times as many pairs.
MOST_ERRORS = 1.1


class TrainCommand(Command):
    """lamprey train corpus --model cnn --out arms/cnn
    lamprey train corpus --classes '{"uncharged": ["none"], "charged": ["ala", "gly"]}' \\
        --model trees --out arms/trees
    """

    corpus: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey merge`.")
    classes: dict[str, Several[str]] = Field(
        {}, description="Each class with its labels. Default: one class a label."
    )
    purity: Purities = Field(
        {},
        description="Each sample's share of reads that truly have its label, or auto. One that is "
        "not named is pure, unless its reads show a mixture.",
    )
    arm: Arm
    hardware: Hardware
    seed: Seed = 1
    threads: Threads = 0
    control: UserPath | None = Field(
        None,
        description="The output of `lamprey control`, or the corpus at your own control sites. "
        "If base qualities tell the classes apart there, the arm does without them.",
    )
    checkpoint: UserPath | None = Field(
        None, description="Kept until training ends, to resume from. Default: OUT.checkpoint."
    )
    out: UserPath = Field(description="The arm's folder to write; its name is the arm's.")

    def run(self) -> None:
        out, earlier = self.out.resolve(), self.arm.network.start_from
        checkpoint = self.checkpoint or out.with_name(f"{out.name}.checkpoint")
        refuse_overwrite([out, checkpoint], [self.corpus, self.control, earlier])
        if out in checkpoint.resolve().parents:
            raise LampreyError(
                f"{checkpoint}: lies in the output folder, which is replaced; move it"
            )
        task, job = self._task(), JobResources(self.hardware, self.threads, checkpoint)
        # Only a network keeps a checkpoint.
        keeps_checkpoint = self.arm.is_network
        with sole_writer(checkpoint.resolve(), "training") if keeps_checkpoint else nullcontext():
            with whole_folder(self.out, HISTORY_FILE) as folder:
                train_arm(task, job, folder)
            for path in checkpoints(task, job) if keeps_checkpoint else ():
                path.unlink(missing_ok=True)

    def _task(self) -> TrainingTask:
        sections = (section for _, section in self.arm if isinstance(section, Settings))
        given = {key for section in sections for key in section.model_fields_set}
        if unused := given & self.arm.unused_keys():
            raise LampreyError(f"{self.arm.model} has no use for {flag(min(unused))}; leave it out")
        corpus = TensorCorpus.open(self.corpus)
        task = TrainingTask.of(corpus, self.classes, self.arm, self.seed, self.purity)
        task, control = task.without_neighbours(), self.control
        if control and not why_useless(task) and qualities_differ(task, control, self.threads):
            log.info("base qualities differ at the control sites too, so the arm does without them")
            return task.without_channel(QUALITIES)
        return task


class PassedOverError(Exception):
    """A default arm cannot win. The message completes "It was not trained, as ..."."""


def require_close(auroc: float, of_quick_arm: float) -> None:
    """Passes a network over if its first fold's AUROC is well below a quick arm's."""
    if 1 - auroc > MOST_ERRORS * (1 - of_quick_arm):
        raise PassedOverError(
            f"it scored {auroc:.3f} on its first fold, and a far quicker model {of_quick_arm:.3f}"
        )


def why_useless(task: TrainingTask) -> str:
    """Returns why a default arm would not add to the others here, or nothing if it may."""
    arm, chunks = task.config.arm, sorted(task.config.training_chunks)
    if not arm.only_if_useful or arm.network.start_from:
        return ""
    has_baselines, has_many = task.config.baseline is not None, len(chunks) >= MANY_CLASSES
    is_large = sum(chunks) >= ONLY_NETWORK_CHUNKS
    least = BASELINE_NETWORK_CHUNKS if has_baselines else NETWORK_CHUNKS
    is_small = chunks[len(chunks) // 2] < least and not is_large
    if arm.is_network:
        reasons = {f"a network needs some {least:,} chunks a class to add anything": is_small}
    elif arm.model == "linear":
        reasons = {"with so few classes the others do better": not (has_baselines or has_many)}
    else:
        reasons = {
            "it would know the tRNAs by the shape of their signal": has_baselines,
            "on so many chunks a network does better": is_large and not _helps_across_labs(task),
            "trees are slow with so many classes": arm.model == "trees" and has_many,
        }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _helps_across_labs(task: TrainingTask) -> bool:
    """Tells whether these are trees on in vitro transcripts, which help on another lab's reads."""
    return task.config.arm.model == "trees" and has_modified_neighbours(task.comparison())


def train_arm(task: TrainingTask, job: JobResources, folder: Path) -> None:
    """Writes the trained arm. A default arm that cannot win leaves only a history that says why."""
    try:
        if reason := why_useless(task):
            raise PassedOverError(reason)
        folds = task.folds()
        found = cross_validate(folds, job, _stop_trailing_network) if folds else None
    except PassedOverError as why:
        log.info("this default arm is not trained, as %s", why)
        History(epochs=(), kept_epoch=0, device="", passed_over=str(why)).save(
            folder / HISTORY_FILE
        )
        return
    trained = fit(task, job)
    scores, history = {"val_logits": trained.val_logits}, trained.history
    if found:
        scores = {"val_logits": found.logits_of(task.val_rows), "fitted_logits": trained.val_logits}
        if isinstance(comparison := task.comparison(), TrnaRows):
            scores["uncharged_logits"] = found.logits_of(comparison.scored_uncharged)
        history = _with_validation_of_folds(history, found.histories)
    (folder / SCORES_FILE).write_bytes(save(scores | {"seen_reads": _seen_reads(task)}))
    (folder / LOGITS_FILE).write_bytes(trained.make_graph().SerializeToString())
    if trained.weights:
        (folder / WEIGHTS_FILE).write_bytes(save(trained.weights))
    history.save(folder / HISTORY_FILE)
    task.config.save(folder / CONFIG_FILE)
    verify_arm(TrainedArm.open(folder, task.corpus), task.corpus, task.val_rows)
    kept = task.score_epoch(history.kept_epoch, 0.0, scores["val_logits"])
    log.info("kept epoch %d: validation AUROC %.3f", kept.epoch, kept.val_auroc)


def _seen_reads(task: TrainingTask) -> Array:
    """Returns the lowest keys of the reads that this arm, or its `start_from`, has seen."""
    keys = task.corpus.table.numbers("parent_key")
    parts = [keys[task.train_rows], keys[task.val_rows]]
    if earlier := task.config.arm.network.start_from:
        parts.append(load_seen_keys(earlier))
    return np.unique(np.concatenate(parts))[:MOST_SEEN_KEYS]


def _stop_trailing_network(fold: TrainingTask, trained: FittedModel, job: JobResources) -> None:
    """Stops a default network that trails the kernel on its first fold."""
    config = fold.config
    if config.arm.only_if_useful and config.arm.is_network and not config.arm.network.start_from:
        rival = fit(with_model(fold, "linear" if config.baseline else "kernel"), job)
        require_close(*(fold.score_epoch(0, 0, m.val_logits).val_auroc for m in (trained, rival)))


def _with_validation_of_folds(history: History, folds: Sequence[History]) -> History:
    """Puts the folds' mean in place of validation scores, whose rows the arm itself trained on."""
    scores = [name for name in Epoch.model_fields if name.startswith("val_")]

    def validated(step: int, epoch: Epoch) -> Epoch:
        alike = [fold.epochs[min(step, len(fold.epochs) - 1)] for fold in folds]
        means = {name: fmean(getattr(other, name) for other in alike) for name in scores}
        return epoch.model_copy(update=means)

    epochs = tuple(validated(*numbered) for numbered in enumerate(history.epochs))
    resumed = any(course.resumed for course in (history, *folds))
    return history.model_copy(update={"epochs": epochs, "resumed": resumed})
