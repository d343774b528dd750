"""Trains one arm, and writes its folder."""

from importlib import import_module
from pathlib import Path

from safetensors.numpy import save

from lamprey.model.records import (
    CONFIG_FILE,
    HISTORY_FILE,
    LOGITS_FILE,
    SCORES_FILE,
    WEIGHTS_FILE,
)
from lamprey.model.trained import TrainedArm
from lamprey.model.verify import verify_arm
from lamprey.progress import log
from lamprey.training.seen_reads import seen_reads
from lamprey.training.task import Job, Task, Trained


def train_arm(task: Task, job: Job, folder: Path) -> None:
    # torch and scikit-learn each take seconds to import, so only the trainer in use is imported.
    trained: Trained = import_module(f"lamprey.training.{task.config.arm.info.trainer}").fit(
        task, job
    )
    (folder / SCORES_FILE).write_bytes(
        save({"val_logits": trained.val_logits, "seen_reads": seen_reads(task)})
    )
    (folder / LOGITS_FILE).write_bytes(trained.graph.SerializeToString())
    if trained.weights:
        (folder / WEIGHTS_FILE).write_bytes(save(trained.weights))
    trained.history.save(folder / HISTORY_FILE)
    task.config.save(folder / CONFIG_FILE)
    verify_arm(TrainedArm.open(folder, task.corpus), task.corpus, task.val_rows)
    kept = task.score_epoch(trained.history.kept_epoch, 0.0, trained.val_logits)
    log.info("kept epoch %d: validation AUROC %.3f", kept.epoch, kept.val_auroc)
