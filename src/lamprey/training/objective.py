"""The loss that a network minimises."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lamprey.common.arrays import Array
from lamprey.settings.training import NetworkSettings
from lamprey.training.task import Task

# Takes a batch's logits and its rows of the corpus.
Loss = Callable[[Tensor, Array], Tensor]


def make_loss(task: Task) -> Loss:
    """Returns the mean loss of a batch, with each row weighted by its class and confidence."""
    class_weights = task.class_weights(task.train_rows)

    def loss(logits: Tensor, rows: Array) -> Tensor:
        classes = task.targets[rows].astype(np.int64)
        row_weights = (class_weights[classes] * task.confidence_in(rows)).astype(np.float32)
        targets, weights = (
            torch.from_numpy(array).to(logits.device, non_blocking=True)
            for array in (classes, row_weights)
        )
        return (row_losses(logits.float(), targets, task.config.arm.network) * weights).mean()

    return loss


def row_losses(logits: Tensor, targets: Tensor, settings: NetworkSettings) -> Tensor:
    smoothing = settings.label_smoothing
    each = nn.functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    if settings.loss == "focal":
        right = logits.softmax(dim=1).gather(1, targets[:, None])[:, 0]
        # The floor keeps the gradient finite under an exponent below 1.
        return each * torch.clamp(1 - right, min=1e-6) ** settings.focal_gamma
    return each
