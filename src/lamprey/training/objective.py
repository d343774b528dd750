"""The loss that a network minimises."""

import numpy as np
import torch
from torch import Tensor, nn

from lamprey.common.arrays import Array
from lamprey.settings.training import NetworkSettings
from lamprey.training.batches import TensorBatch
from lamprey.training.task import Task


class Objective:
    """The mean loss of a batch, with each row weighted by its class and confidence."""

    def __init__(self, task: Task) -> None:
        self._task, self._class_weights = task, task.class_weights(task.train_rows)

    def labels(self, rows: Array) -> TensorBatch:
        targets = self._task.targets[rows].astype(np.int64)
        weights = (self._class_weights[targets] * self._task.confidence_in(rows)).astype(np.float32)
        return {"target": torch.from_numpy(targets), "weight": torch.from_numpy(weights)}

    def __call__(self, logits: Tensor, labels: TensorBatch) -> Tensor:
        each = row_losses(logits.float(), labels["target"], self._task.config.arm.network)
        return (each * labels["weight"]).mean()


def row_losses(logits: Tensor, targets: Tensor, settings: NetworkSettings) -> Tensor:
    smoothing = settings.label_smoothing
    each = nn.functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    if settings.loss == "focal":
        right = logits.softmax(dim=1).gather(1, targets[:, None])[:, 0]
        # The floor keeps the gradient finite under an exponent below 1.
        return each * torch.clamp(1 - right, min=1e-6) ** settings.focal_gamma
    return each
