"""A batch's way forward through a network, and its gradients' way back."""

from typing import cast

import torch
from torch import Tensor, nn

from lamprey.training.batches import TensorBatch
from lamprey.training.objective import Objective
from lamprey.training.task import Task


class Passes:
    def __init__(self, network: nn.Module, task: Task, device: torch.device) -> None:
        self._network, self._kind, self._objective = network, device.type, Objective(task)
        self.parameters = dict(network.named_parameters())
        self._is_mixed = self._kind == "cuda" and task.config.arm.network.mixed_precision
        # Only float16 needs its gradients scaled, and only older GPUs need float16.
        is_half = self._is_mixed and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.float16 if is_half else torch.bfloat16
        self.scaler = torch.GradScaler(self._kind, enabled=is_half)

    def labelled(self, batch: TensorBatch) -> TensorBatch:
        """Puts targets and weights in the place of the batch's `row`."""
        labels = self._objective.labels(batch.pop("row").numpy())
        return batch | labels

    def forward(self, labelled: TensorBatch) -> Tensor:
        """Returns the batch's loss."""
        with torch.autocast(self._kind, self._precision, self._is_mixed, cache_enabled=False):
            logits = self._network(labelled)
        return self._objective(logits, labelled)

    def backward(self, loss: Tensor) -> TensorBatch:
        """Returns each parameter's gradient by its name."""
        for parameter in self.parameters.values():
            parameter.grad = None
        self.scaler.scale(loss).backward()
        return {name: cast("Tensor", tensor.grad) for name, tensor in self.parameters.items()}

    def both(self, labelled: TensorBatch) -> TensorBatch:
        """Returns the gradients and the `loss`."""
        loss = self.forward(labelled)
        return self.backward(loss) | {"loss": loss.detach()}
