"""The loss, and the learning rate over time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lamprey.model.records import Epoch
from lamprey.settings.training import NetworkSettings

# Under the plateau schedule the rate halves after this many epochs with no gain.
PLATEAU_EPOCHS = 3


def batch_loss(
    logits: Tensor, targets: Tensor, weights: Tensor, settings: NetworkSettings
) -> Tensor:
    """`weights` are the classes'."""
    logits, smoothing = logits.float(), settings.label_smoothing
    each = nn.functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    if settings.loss == "focal":
        right = logits.softmax(dim=1).gather(1, targets[:, None])[:, 0]
        # The floor keeps the gradient finite under an exponent below 1.
        each = each * torch.clamp(1 - right, min=1e-6) ** settings.focal_gamma
    return (each * weights[targets]).mean()


def best_epoch(epochs: Sequence[Epoch], settings: NetworkSettings) -> Epoch:
    """A tie, as at an AUROC of 1, goes to the lower log loss."""
    sign = 1 if settings.checkpoint_metric == "log_loss" else -1
    name = f"val_{settings.checkpoint_metric}"
    return min(epochs, key=lambda epoch: (sign * getattr(epoch, name), epoch.val_log_loss))


def learning_rate(time: float, epochs: Sequence[Epoch], settings: NetworkSettings) -> float:
    """`time` is in epochs, at the middle of the step. `epochs` are the finished ones."""
    warmup = min(settings.warmup_epochs, settings.epochs / 2)
    if time < warmup:
        return settings.learning_rate * time / warmup
    if settings.schedule == "cosine":
        angle = math.pi * (time - warmup) / (settings.epochs - warmup)
        return settings.learning_rate * (1 + math.cos(angle)) / 2
    waits = [own.epoch - best_epoch(epochs[: own.epoch], settings).epoch for own in epochs]
    return settings.learning_rate / 2 ** sum(w > 0 and w % PLATEAU_EPOCHS == 0 for w in waits)
