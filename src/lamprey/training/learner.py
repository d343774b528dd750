"""A network with its optimiser: one step of training, and its state."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from lamprey.common.arrays import Array, blocks
from lamprey.common.progress import log
from lamprey.training.batches import Batches, Loader, TensorBatch
from lamprey.training.checkpoint import Tensors
from lamprey.training.held import HeldInputs, can_hold
from lamprey.training.optimiser import AdamW
from lamprey.training.passes import Passes
from lamprey.training.ranks import Rank
from lamprey.training.replay import repeated_on
from lamprey.training.start import initial_network
from lamprey.training.task import Task

SCORING_BATCH = {"cpu": 256, "cuda": 4096}


class Learner:
    def __init__(self, task: Task, rank: Rank) -> None:
        self._task, self._rank, self._settings = task, rank, task.config.arm.network
        self.network = initial_network(task).to(rank.device)
        self._parameters = list(self.network.parameters())
        self._optimiser = AdamW(self._parameters, self._settings.weight_decay)
        self.passes = Passes(self.network, task, rank.device)
        self._scaler, self._both = self.passes.scaler, repeated_on(rank.device, self.passes.both)
        self.loader = _batches_for(task, rank)

    def seed_dropout(self, step: int) -> None:
        """Seeds dropout from the step's number alone, so that no generator needs saving."""
        seed = np.random.SeedSequence([self._task.config.seed, self._rank.number, step])
        seed_device = (
            torch.cuda.manual_seed if self._rank.on_cuda else torch.default_generator.manual_seed
        )
        seed_device(int(seed.generate_state(1)[0]))

    def find_gradients(self, labelled: TensorBatch) -> Tensor:
        """Gives each parameter its gradient over all ranks, and returns this rank's loss."""
        found = self._both(labelled)
        for name, parameter in self.passes.parameters.items():
            parameter.grad = found[name]
        self._rank.average([found[name] for name in self.passes.parameters])
        return found["loss"]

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


def _batches_for(task: Task, rank: Rank) -> Batches:
    workers = rank.loader_workers
    if workers is None and rank.on_cuda:
        if can_hold(task, torch.cuda.mem_get_info(rank.device)[0]):
            log.info("copying the chunks to the GPU")
            return HeldInputs(task, rank.device)
        workers = rank.threads - 1
    return Loader(task, rank.device, workers or 0)


@torch.no_grad()
def network_logits(network: nn.Module, task: Task, rows: Array, loader: Batches) -> Array:
    """Scores the rows, and leaves the network in evaluation mode."""
    network.eval()
    size = SCORING_BATCH[next(network.parameters()).device.type]
    logits, done = np.empty((len(rows), len(task.config.classes)), np.float32), 0
    for batch in loader(blocks(rows, size)):
        count = len(batch.pop("row"))
        logits[done : done + count] = network(batch).cpu().numpy()
        done += count
    return logits
