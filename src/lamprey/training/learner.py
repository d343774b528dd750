"""A network with its optimiser: one step of training, and its state."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lamprey.common.arrays import Array, blocks
from lamprey.training.batches import Loader, TensorBatch
from lamprey.training.checkpoint import Tensors
from lamprey.training.objective import make_loss
from lamprey.training.optimiser import AdamW
from lamprey.training.ranks import Rank
from lamprey.training.start import initial_network
from lamprey.training.task import Task

SCORING_BATCH = 256


class Learner:
    def __init__(self, task: Task, rank: Rank) -> None:
        self._task, self._rank, self._settings = task, rank, task.config.arm.network
        self.network = initial_network(task).to(rank.device)
        self._replica: nn.Module = self.network
        if rank.count > 1:
            self._replica = DistributedDataParallel(self.network)
        self._parameters = list(self.network.parameters())
        self._optimiser = AdamW(self._parameters, self._settings.weight_decay)
        self._is_mixed = rank.on_cuda and self._settings.mixed_precision
        # Only float16 needs its gradients scaled, and only older GPUs need float16.
        is_half = self._is_mixed and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.float16 if is_half else torch.bfloat16
        self._scaler = torch.GradScaler(rank.device.type, enabled=is_half)
        self._loss = make_loss(task)
        self.loader = Loader(task, rank.device, rank.loader_workers)

    def seed_dropout(self, step: int) -> None:
        """Seeds dropout from the step's number alone, so that no generator needs saving."""
        seed = np.random.SeedSequence([self._task.config.seed, self._rank.number, step])
        seed_device = (
            torch.cuda.manual_seed if self._rank.on_cuda else torch.default_generator.manual_seed
        )
        seed_device(int(seed.generate_state(1)[0]))

    def forward(self, batch: TensorBatch) -> Tensor:
        """Returns the batch's loss."""
        rows = batch.pop("row").numpy()
        with torch.autocast(self._rank.device.type, self._precision, enabled=self._is_mixed):
            logits = self._replica(batch)
        return self._loss(logits, rows)

    def backward(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        self._scaler.scale(loss).backward()

    def update(self, learning_rate: float) -> None:
        # The scaler takes any object with an optimiser's `param_groups` and `step`.
        optimiser = cast("torch.optim.Optimizer", self._optimiser)
        if self._settings.clip_norm:
            self._scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=True)
        self._scaler.step(optimiser, learning_rate)
        self._scaler.update()

    def val_logits(self) -> Array:
        """Scores the validation rows.

        Each rank takes a part, with the first rank's batch statistics.
        """
        if self._rank.count > 1:
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        rows = self._rank.share_of(self._task.val_rows)
        logits = network_logits(self.network, self._task, rows, self.loader)
        self.network.train()
        return self._rank.joined(logits)

    def weights(self) -> Tensors:
        return {
            name: tensor.detach().cpu().clone()
            for name, tensor in self.network.state_dict().items()
        }

    def state(self) -> dict[str, Tensors]:
        """Returns the parts of a checkpoint. That of the gradient scaler is empty if it is off."""
        scaler = {name: torch.tensor(value) for name, value in self._scaler.state_dict().items()}
        return {"network": self.weights(), "optimiser": self._optimiser.state, "scaler": scaler}

    def restore(self, parts: dict[str, Tensors]) -> None:
        self.network.load_state_dict(parts["network"])
        self._optimiser.restore(parts["optimiser"])
        if scaler := parts.get("scaler"):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})


@torch.no_grad()
def network_logits(network: nn.Module, task: Task, rows: Array, loader: Loader) -> Array:
    network.eval()
    logits, done = np.empty((len(rows), len(task.config.classes)), np.float32), 0
    for batch in loader(blocks(rows, SCORING_BATCH)):
        count = len(batch.pop("row"))
        logits[done : done + count] = network(batch).cpu().numpy()
        done += count
    return logits
