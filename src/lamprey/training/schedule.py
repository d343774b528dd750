"""The learning rate over time, and which epoch to keep."""

import math
from collections.abc import Sequence

from lamprey.arms.records import Epoch
from lamprey.settings.training import SizedNetwork

# Under the plateau schedule the rate halves after this many epochs with no gain.
PLATEAU_EPOCHS = 3


def best_epoch(epochs: Sequence[Epoch], watched: str) -> Epoch:
    """Returns the epoch with the best value of this field. A tie goes to the lower log loss."""
    if watched.endswith("loss"):
        return min(epochs, key=lambda epoch: getattr(epoch, watched))
    return min(epochs, key=lambda epoch: (-getattr(epoch, watched), epoch.val_log_loss))


def learning_rate(
    time: float, epochs: Sequence[Epoch], settings: SizedNetwork, watched: str
) -> float:
    """Returns the rate at `time`, which counts in epochs. `epochs` are the finished ones."""
    warmup = min(settings.warmup_epochs, settings.epochs / 2)
    if time < warmup:
        return settings.learning_rate * time / warmup
    if settings.schedule == "cosine":
        angle = math.pi * (time - warmup) / (settings.epochs - warmup)
        return settings.learning_rate * (1 + math.cos(angle)) / 2
    waits = [epoch.epoch - best_epoch(epochs[: epoch.epoch], watched).epoch for epoch in epochs]
    halvings = [wait for wait in waits if wait > 0 and wait % PLATEAU_EPOCHS == 0]
    return settings.learning_rate / 2 ** len(halvings)
