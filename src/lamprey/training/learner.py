"""A network with its optimiser: one step of training, and its state."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lamprey.arrays import Array, blocks
from lamprey.training.batches import Batch, Loader
from lamprey.training.checkpoint import Tensors
from lamprey.training.objective import batch_loss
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
        groups: list[dict[str, Any]] = [
            {"params": [own for own in self._parameters if own.ndim > 1]},
            {"params": [own for own in self._parameters if own.ndim == 1], "weight_decay": 0.0},
        ]
        decay = self._settings.weight_decay
        self._optimiser = torch.optim.AdamW(groups, weight_decay=decay, fused=True)
        self._is_mixed = rank.on_cuda and self._settings.mixed_precision
        # Only float16 needs its gradients scaled, and only older GPUs need float16.
        is_half = self._is_mixed and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.float16 if is_half else torch.bfloat16
        self._scaler = torch.GradScaler(rank.device.type, enabled=is_half)
        weights = task.class_weights(task.train_rows) ** (
            task.config.arm.sampling.balance == "weights"
        )
        self._class_weights = torch.tensor(weights, dtype=torch.float32, device=rank.device)

    def seed_dropout(self, step: int) -> None:
        """Each step's draws depend on its number alone, so that no generator needs saving."""
        seed = np.random.SeedSequence([self._task.config.seed, self._rank.number, step])
        seed_device = (
            torch.cuda.manual_seed if self._rank.on_cuda else torch.default_generator.manual_seed
        )
        seed_device(int(seed.generate_state(1)[0]))

    def forward(self, batch: Batch) -> Tensor:
        """The batch's loss."""
        device = self._rank.device
        targets = torch.from_numpy(self._task.targets[batch.pop("row").numpy()].astype(np.int64))
        with torch.autocast(device.type, self._precision, enabled=self._is_mixed):
            logits = self._replica(batch)
        targets = targets.to(device, non_blocking=True)
        return batch_loss(logits, targets, self._class_weights, self._settings)

    def backward(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()

    def update(self, learning_rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        if self._settings.clip_norm:
            self._scaler.unscale_(self._optimiser)
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def val_logits(self) -> Array:
        """Each rank scores a part, with the first rank's batch statistics."""
        if self._rank.count > 1:
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        rows = self._rank.own_part(self._task.val_rows)
        logits = network_logits(self.network, self._task, rows, self._rank.loader)
        self.network.train()
        return self._rank.joined(logits)

    def weights(self) -> Tensors:
        return {name: own.detach().cpu().clone() for name, own in self.network.state_dict().items()}

    def optimiser_state(self) -> Tensors:
        state = self._optimiser.state_dict()["state"]
        return {f"{at}.{name}": tensor for at, own in state.items() for name, tensor in own.items()}

    def restore(self, weights: Tensors, optimiser: Tensors) -> None:
        self.network.load_state_dict(weights)
        state: dict[int, Tensors] = {}
        for key, tensor in optimiser.items():
            at, name = key.split(".")
            state.setdefault(int(at), {})[name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})


@torch.no_grad()
def network_logits(network: nn.Module, task: Task, rows: Array, loader: Loader) -> Array:
    network.eval()
    logits, done = np.empty((len(rows), len(task.config.classes)), np.float32), 0
    for batch in loader(task.dataset(), blocks(rows, SCORING_BATCH)):
        count = len(batch.pop("row"))
        logits[done : done + count] = network(batch).cpu().numpy()
        done += count
    return logits
