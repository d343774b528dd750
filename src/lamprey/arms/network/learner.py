"""One step of training: the forward and backward pass, and the optimiser's update."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lamprey.arms.network.batches import Tensors
from lamprey.arms.network.hardware import TrainingProcess
from lamprey.arms.network.networks import Network
from lamprey.arms.task import TrainingTask
from lamprey.settings.training import NetworkSettings

TensorFunction = Callable[[Tensors], Tensors]
# Wraps a function so that it runs on a device, and takes tensors from any device.
Runner = Callable[[torch.device, TensorFunction], TensorFunction]


def eagerly(device: torch.device, function: TensorFunction) -> TensorFunction:
    return lambda inputs: function({name: tensor.to(device) for name, tensor in inputs.items()})


class Learner:
    """Trains a network, a batch at a time."""

    def __init__(
        self,
        network: Network,
        task: TrainingTask,
        process: TrainingProcess,
        runner: Runner = eagerly,
    ) -> None:
        self.network, self._task, self._process = network.to(process.device), task, process
        self._class_weights = task.class_weights(task.train_rows)
        self._optimiser = Optimiser(network, task.config.arm.network)
        passes = ForwardBackward(network, task.config.arm.network, process.device)
        self._passes = runner(process.device, passes)
        self._update = runner(process.device, self._optimiser.step)

    def labelled(self, batch: Tensors) -> Tensors:
        """Replaces the batch's `row` by each row's target, and its weight in the loss."""
        rows = batch.pop("row").numpy()
        targets = self._task.targets[rows].astype(np.int64)
        weights = (self._class_weights[targets] * self._task.confidence_in(rows)).astype(np.float32)
        return batch | {"target": torch.from_numpy(targets), "weight": torch.from_numpy(weights)}

    def seed_dropout(self, step: int) -> None:
        """Seeds dropout from the step's number alone, so that no generator needs saving."""
        sequence = np.random.SeedSequence([self._task.config.seed, self._process.rank, step])
        seed = int(sequence.generate_state(1)[0])
        if self._process.on_cuda:
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def find_gradient(self, labelled: Tensors) -> tuple[Tensor, Tensor]:
        """Returns the mean gradient of all processes, and this process's loss."""
        found = self._passes(labelled)
        self._process.average(found["gradient"])
        return found["gradient"], found["loss"]

    def update(self, gradient: Tensor, learning_rate: float) -> None:
        self._update({"gradient": gradient, "learning_rate": torch.tensor(learning_rate)})

    def weights(self) -> Tensors:
        return {name: tensor.cpu().clone() for name, tensor in self.network.state_dict().items()}

    def state(self) -> dict[str, Tensors]:
        """Returns the parts of a checkpoint."""
        return {"network": self.weights(), "optimiser": self._optimiser.state()}

    def restore(self, parts: dict[str, Tensors]) -> None:
        """Takes the parts of a checkpoint. Raises `RuntimeError` if they do not fit the network."""
        self.network.load_state_dict(parts.get("network", {}))
        self._optimiser.restore(parts.get("optimiser", {}))


class ForwardBackward:
    """Gives a labelled batch's loss, and the gradients of all parameters as one vector."""

    def __init__(self, network: Network, settings: NetworkSettings, device: torch.device) -> None:
        self._network, self._settings, self._device = network, settings, device
        self._is_mixed = (
            device.type == "cuda"
            and settings.mixed_precision
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def __call__(self, labelled: Tensors) -> Tensors:
        with torch.autocast(self._device.type, torch.bfloat16, self._is_mixed, cache_enabled=False):
            logits = self._network(labelled)
        loss = weighted_loss(logits.float(), labelled, self._settings)
        gradients = torch.autograd.grad(loss, list(self._network.parameters()))
        gradient = torch.cat([part.flatten() for part in gradients])
        return {"gradient": gradient, "loss": loss.detach()}


def weighted_loss(logits: Tensor, labelled: Tensors, settings: NetworkSettings) -> Tensor:
    targets, smoothing = labelled["target"], settings.label_smoothing
    each = nn.functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    if settings.loss == "focal":
        right = logits.softmax(dim=1).gather(1, targets[:, None])[:, 0]
        # The floor keeps the gradient finite under an exponent below 1.
        each = each * torch.clamp(1 - right, min=1e-6) ** settings.focal_gamma
    return (each * labelled["weight"]).mean()


class Optimiser:
    """torch's AdamW, set up so that a CUDA graph can replay its step."""

    def __init__(self, network: Network, settings: NetworkSettings) -> None:
        self._parameters, self._clip_norm = list(network.parameters()), settings.clip_norm
        # Biases and gains, which have one axis, do not decay. Checkpoints rely on this order.
        weights = [tensor for tensor in self._parameters if tensor.ndim > 1]
        biases = [tensor for tensor in self._parameters if tensor.ndim == 1]
        groups: list[dict[str, object]] = [
            {"params": weights},
            {"params": biases, "weight_decay": 0},
        ]
        self._adamw = torch.optim.AdamW(
            groups, weight_decay=settings.weight_decay, fused=True, capturable=True
        )
        # A step runs outside a graph before it is recorded, and on the CPU.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

    def step(self, given: Tensors) -> Tensors:
        """Takes `gradient` as one vector, and `learning_rate` as a tensor."""
        parts = given["gradient"].split([tensor.numel() for tensor in self._parameters])
        for tensor, part in zip(self._parameters, parts, strict=True):
            tensor.grad = part.view_as(tensor)
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._clip_norm, foreach=True)
        for group in self._adamw.param_groups:
            group["lr"] = given["learning_rate"]
        self._adamw.step()
        return {}

    def state(self) -> Tensors:
        """Returns the tensors under names such as `0.exp_avg`, for the first parameter."""
        by_parameter = self._adamw.state_dict()["state"].items()
        return {f"{at}.{name}": state[name] for at, state in by_parameter for name in state}

    def restore(self, stored: Tensors) -> None:
        in_order = (tensor for group in self._adamw.param_groups for tensor in group["params"])
        state: dict[int, Tensors] = {}
        for at, tensor in enumerate(in_order):
            shapes = {"step": (), "exp_avg": tensor.shape, "exp_avg_sq": tensor.shape}
            state[at] = {name: stored[key] for name in shapes if (key := f"{at}.{name}") in stored}
            # torch does not check the shapes, and its fused step would run past a small tensor.
            if {name: found.shape for name, found in state[at].items()} != shapes:
                raise RuntimeError(f"the optimiser's state does not fit parameter {at}")
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": state})
