"""Two shortcuts on a GPU, CUDA graphs and chunks kept in its memory, and a check of both."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from lamprey.arms.network.batches import BatchSource, Loader, Tensors, batch_size, epoch_rows
from lamprey.arms.network.hardware import TrainingProcess
from lamprey.arms.network.learner import Learner, TensorFunction, eagerly
from lamprey.arms.network.networks import Network
from lamprey.arms.task import TrainingTask
from lamprey.common.arrays import Array, blocks
from lamprey.common.extension import native
from lamprey.common.messages import log
from lamprey.corpus.dataset import NOISE_STARTS, ONE, batch_random, noise_draws, stretch_steps
from lamprey.corpus.model_inputs import crop_batch, encode
from lamprey.errors import LampreyError
from lamprey.settings.chunks import CHANNELS, UNKNOWN_BASE
from lamprey.settings.training import AugmentConfig

# The rest of the free memory is left to the network, and to other jobs on the GPU.
SHARE_OF_FREE_MEMORY = 0.5
LOADING_BLOCK = 2048

# The first step warms up, the second is recorded, and only the third is replayed on new values.
CHECK_STEPS = 3
# High, so that the output layer leaves 0 and every layer gets a gradient that counts.
CHECK_LEARNING_RATE = 0.03
# Largest relative errors. A GPU sums gradients in no fixed order, and in bfloat16.
EXACT, ROUNDED = 1e-4, 0.05


def as_cuda_graph(device: torch.device, function: TensorFunction) -> TensorFunction:
    """Records the function on a GPU, where small kernels take longer to launch than to run.

    It may not branch on values or read them. A call may overwrite an earlier call's results.
    """
    return _Replayed(function, device) if device.type == "cuda" else function


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    results: Tensors


class _Replayed:
    def __init__(self, function: TensorFunction, device: torch.device) -> None:
        self._function, self._device, self._stream = function, device, torch.cuda.Stream(device)
        # By the inputs' shapes. None once the function has run, until it is recorded.
        self._recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        shapes = tuple(tensor.shape for tensor in inputs.values())
        if shapes not in self._recordings:
            self._recordings[shapes] = None
            return self._warm_up(inputs)
        recording = self._recordings[shapes] = self._recordings[shapes] or self._record(inputs)
        for name, tensor in inputs.items():
            recording.inputs[name].copy_(tensor, non_blocking=True)
        recording.graph.replay()
        return recording.results

    def _warm_up(self, inputs: Tensors) -> Tensors:
        """Runs the function once, since no graph may record how CUDA's libraries set up."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            results = self._function(self._copied(inputs))
        torch.cuda.synchronize()
        return results

    def _record(self, inputs: Tensors) -> _Recording:
        graph, own = torch.cuda.CUDAGraph(), self._copied(inputs)
        # The loader's thread and NCCL's go on using the GPU meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, own, self._function(own))

    def _copied(self, inputs: Tensors) -> Tensors:
        return {name: tensor.to(self._device, copy=True) for name, tensor in inputs.items()}


def choose_loader(task: TrainingTask, process: TrainingProcess, workers: int | None) -> BatchSource:
    """Keeps the chunks on the GPU if they fit, unless the user asks for worker processes."""
    if workers is None and process.on_cuda:
        if fits_on_gpu(task, torch.cuda.mem_get_info(process.device)[0]):
            log.info("copying the chunks to the GPU")
            return GpuLoader(task, process.device)
        workers = process.threads - 1
    return Loader(task, process.device, workers or 0)


def fits_on_gpu(task: TrainingTask, free_bytes: int) -> bool:
    """Whether the inputs fit, and the arm has no augmentation beyond the two that are done here."""
    augment, view = task.config.arm.augment, task.config.view
    others = augment.model_dump(exclude={"time_stretch", "jitter"})
    if AugmentConfig(**others) != AugmentConfig() or view.templates:
        return False
    chunk_bytes = sum(tensor.nbytes for tensor in _inputs(task, task.train_rows[:1]).values())
    return len(_rows(task)) * chunk_bytes <= SHARE_OF_FREE_MEMORY * free_bytes


def _rows(task: TrainingTask) -> Array:
    return np.union1d(task.train_rows, task.val_rows)


def _inputs(task: TrainingTask, rows: Array) -> Tensors:
    """Returns the rows' inputs, and the focus sample in the view's window."""
    spec, view = task.corpus.spec, task.config.view
    frame = crop_batch(task.chunks.take(rows.astype(np.int64)), spec, view)
    arrays = encode(frame, spec, view) | {"focus": frame.focus.astype(np.int64)}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _loaded(task: TrainingTask, rows: Array, device: torch.device) -> Tensors:
    stored = {
        name: tensor.new_empty((len(rows), *tensor.shape[1:]), device=device)
        for name, tensor in _inputs(task, rows[:1]).items()
    }
    for number, block in enumerate(blocks(rows, LOADING_BLOCK)):
        for name, tensor in _inputs(task, block).items():
            stored[name][number * LOADING_BLOCK :][: len(block)] = tensor
    return stored


class GpuLoader:
    """Gives the batches that `Loader` gives, from chunks that are kept in the GPU's memory."""

    def __init__(self, task: TrainingTask, device: torch.device) -> None:
        self._task, self._device, rows = task, device, _rows(task)
        self._places = np.zeros(rows[-1] + 1, np.min_scalar_type(len(rows)))
        self._places[rows] = np.arange(len(rows))
        self._chunks = _GpuChunks(task, rows, device)
        self._augmented = as_cuda_graph(device, self._chunks.augmented)

    def __call__(self, batches: Iterable[Array], epoch: int | None = None) -> Iterator[Tensors]:
        for rows in batches:
            places = self._places[rows].astype(np.int64)
            if epoch is None:
                batch = self._chunks.take(torch.from_numpy(places).to(self._device))
            else:
                choices = np.stack([places, *self._draw(rows, epoch)])
                batch = self._augmented({"choices": torch.from_numpy(choices)})
            yield batch | {"row": torch.from_numpy(rows)}

    def _draw(self, rows: Array, epoch: int) -> tuple[Array, Array]:
        """Returns each row's step through its samples and the start of its noise.

        They are drawn as `Augmenter` draws them.
        """
        augment = self._task.config.arm.augment
        random, factors = batch_random(self._task.epoch_seed(epoch), rows), np.ones(len(rows))
        if augment.time_stretch != (1, 1):
            factors = random.uniform(*augment.time_stretch, len(rows))
        return stretch_steps(factors), random.integers(NOISE_STARTS, size=len(rows))


class _GpuChunks:
    """The chunks on a GPU. Within `GpuLoader`, a cycle of references would keep them allocated."""

    def __init__(self, task: TrainingTask, rows: Array, device: torch.device) -> None:
        self._config, view = task.config, task.config.view
        self._stored = _loaded(task, rows, device)
        self._focus = self._stored.pop("focus")
        self._samples = torch.arange(sum(view.window), device=device)
        values = math.prod(self._stored["signal"].shape[1:]) if "signal" in self._stored else 0
        self._noise = torch.tensor(noise_draws(values), device=device)
        self._is_linear, self._is_log = (
            torch.tensor([[CHANNELS[name].timing == kind] for name in view.channels], device=device)
            for kind in ("linear", "log")
        )

    def take(self, places: Tensor) -> Tensors:
        return {name: tensor[places] for name, tensor in self._stored.items()}

    def augmented(self, given: Tensors) -> Tensors:
        """Stretches time and adds noise, as `Augmenter` does."""
        places, steps, noise_starts = given["choices"][:, :, None]
        batch, focus = self.take(places[:, 0]), self._focus[places]
        sources = (focus * ONE + (self._samples - focus) * steps) >> native.FRACTION_BITS
        inside = sources.clamp(0, len(self._samples) - 1)
        if "signal" in batch:
            signal = batch["signal"].take_along_dim(inside[:, None], dim=2)
            noise = self._config.arm.augment.jitter * self._noise[noise_starts + self._samples]
            batch["signal"] = signal.masked_fill((inside != sources)[:, None], 0) + noise[:, None]
        if self._config.view.seq_encoding == "signal_kmer":
            kmers = batch["sequence"].take_along_dim(inside[:, :, None], dim=1)
            batch["sequence"] = kmers.masked_fill((inside != sources)[:, :, None], UNKNOWN_BASE)
        if "features" in batch:
            batch["features"] = self._with_dwells_times(batch["features"], ONE / steps[:, :, None])
        return batch

    def _with_dwells_times(self, features: Tensor, factors: Tensor) -> Tensor:
        features = torch.where(self._is_linear, features * factors, features)
        return torch.where(self._is_log & (features > 0), features + factors.log(), features)


def check_shortcuts(
    network: Network, task: TrainingTask, process: TrainingProcess, loader: BatchSource
) -> None:
    """Takes a few steps with the shortcuts and without, on copies of the network."""
    alone, size = replace(process, ranks=1), max(batch_size(task) // process.ranks, 2)
    rows = list(np.sort(np.resize(epoch_rows(task, 0), (CHECK_STEPS, size))))
    replayed = Learner(deepcopy(network), task, alone, as_cuda_graph)
    plain = Learner(deepcopy(network), task, alone, eagerly)
    batches = zip(loader(rows, 0), Loader(task, process.device, 0)(rows, 0), strict=True)
    for step, (batch, expected) in enumerate(batches):
        for name, tensor in expected.items():
            _require_close(f"the augmented {name}", batch[name], tensor, EXACT)
        _compare_step(replayed, plain, plain.labelled(expected), step)


def _compare_step(replayed: Learner, plain: Learner, labelled: Tensors, step: int) -> None:
    gradients, weights = [], []
    for learner in (replayed, plain):
        learner.seed_dropout(step)
        gradients.append(learner.find_gradient(labelled)[0])
    _require_close("a replayed step's gradient", gradients[0], gradients[1], ROUNDED)
    for learner in (replayed, plain):
        learner.update(gradients[1].clone(), CHECK_LEARNING_RATE)
        weights.append(parameters_to_vector(learner.network.parameters()).detach())
    _require_close("a replayed step's update", weights[0], weights[1], EXACT)


def _require_close(what: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    """Refuses a wrong result. Where the plain one is not finite, training blames the corpus."""
    error, size = (found.double() - expected.double()).norm(), expected.double().norm()
    if size.isfinite() and not error <= tolerance * size:
        raise LampreyError(
            f"on this GPU, with torch {torch.__version__}, {what} is {error / size:.2%} off the "
            "plain result, so training there would be wrong; install another torch, or train on "
            "the CPU with --device cpu (cluster: {gpus: 0} in a config)"
        )
