"""What a GPU does otherwise than the CPU, as far as a CPU can show it. No CUDA call is made."""

from contextlib import nullcontext

import pytest
import torch
from support import planted
from support.stages import task_of, train_network
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lamprey.arms.network import gpu, loop
from lamprey.arms.network.batches import Loader
from lamprey.arms.network.hardware import TrainingProcess
from lamprey.arms.network.learner import ForwardBackward, Learner
from lamprey.arms.network.networks import NETWORKS, initial_network
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware

CORPUS = planted.planted()
ON_CPU = TrainingProcess.first(Hardware(device="cpu"), 1)


class Tape(TorchDispatchMode):
    """Stands for a CUDA graph: it repeats the operations on the same memory, without Python."""

    def __init__(self):
        super().__init__()
        self.steps, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and operation.namespace != "profiler":
            step = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))
            self.steps.append((operation, *step))
        return result

    def replay(self):
        self.replays += 1
        # Unlike a graph, a tape has done the work once as it recorded it.
        for operation, args, kwargs, result in self.steps if self.replays > 1 else ():
            fresh = tree_leaves(operation(*args, **kwargs))
            for kept, value in zip(tree_leaves(result), fresh, strict=True):
                if kept is not None:
                    kept.copy_(value)


def stand_in_for_a_gpu(task, monkeypatch):
    """Returns a list that takes each tape as it is recorded."""
    tapes = []
    stand_ins = {
        "CUDAGraph": Tape,
        "graph": lambda tape, **_: tapes.append(tape) or tape,
        "Stream": lambda _: None,
        "stream": nullcontext,
        "synchronize": lambda: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for module in (gpu, loop):
        monkeypatch.setattr(module, "as_cuda_graph", lambda on, work: gpu._Replayed(work, on))
    monkeypatch.setattr(loop, "choose_loader", lambda *_: gpu.GpuLoader(task, ON_CPU.device))
    return tapes


@pytest.mark.parametrize("model", NETWORKS)
def test_replayed_steps_on_the_gpus_chunks_give_the_plain_weights(model, tmp_path, monkeypatch):
    """The batches are of two sizes, so the augmentations and the passes have two graphs each.

    The fifth is the optimiser's.
    """
    task = task_of(CORPUS, model=model, width=8, epochs=2, batch_size=36)
    plain = train_network(task, tmp_path / "plain")[0]
    tapes = stand_in_for_a_gpu(task, monkeypatch)
    replayed = train_network(task, tmp_path / "replayed")[0]
    assert len(tapes) == 5 and all(tape.replays > 1 for tape in tapes)
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def check_stand_in(monkeypatch, model="cnn"):
    task = task_of(CORPUS, model=model, width=8)
    stand_in_for_a_gpu(task, monkeypatch)
    network = initial_network(task)
    gpu.check_shortcuts(network, task, ON_CPU, gpu.GpuLoader(task, ON_CPU.device))
    return initial_network(task).state_dict(), network.state_dict()


@pytest.mark.parametrize("model", NETWORKS)
def test_a_sound_card_passes_its_check_and_the_network_stays_as_it_was(model, monkeypatch):
    torch.testing.assert_close(*check_stand_in(monkeypatch, model), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("skipped", "fault"),
    [("gather", "augmented signal"), ("convolution_backward", "gradient"), ("adamw", "update")],
)
def test_a_card_that_replays_one_operation_wrongly_is_refused(skipped, fault, monkeypatch):
    replay_all = Tape.replay

    def replay_the_others(tape):
        tape.steps = [step for step in tape.steps if skipped not in str(step[0])]
        replay_all(tape)

    monkeypatch.setattr(Tape, "replay", replay_the_others)
    with pytest.raises(LampreyError, match=f"{fault} is .* off the plain result"):
        check_stand_in(monkeypatch)


def labelled_batch(task):
    batch = next(Loader(task, ON_CPU.device, 0)([task.train_rows[:64]]))
    return Learner(initial_network(task), task, ON_CPU).labelled(batch)


@pytest.mark.parametrize("loss", [{}, {"loss": "focal", "label_smoothing": 0.1}], ids=str)
@pytest.mark.parametrize("model", NETWORKS)
def test_a_step_reads_no_value_and_leaves_no_tensor_on_the_cpu(model, loss, monkeypatch):
    """Either would end the recording of a graph. Tensors on `meta` have no values to read."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    task = task_of(CORPUS, model=model, width=8, **loss)
    network = initial_network(task).to("meta")
    passes = ForwardBackward(network, task.config.arm.network, ON_CPU.device)
    batch = {name: tensor.to("meta") for name, tensor in labelled_batch(task).items()}
    found = passes(batch)
    assert len(found["gradient"]) == sum(tensor.numel() for tensor in network.parameters())
    assert all(tensor.is_meta for tensor in found.values())


@pytest.mark.parametrize("model", ["conv_lstm", "dorado"])
def test_an_lstm_keeps_its_precision_among_layers_of_16_bits(model):
    task, seen = task_of(CORPUS, model=model, width=8), []
    network = initial_network(task)
    (lstm,) = (layer for layer in network.modules() if isinstance(layer, torch.nn.LSTM))
    lstm.register_forward_hook(lambda _, given, made: seen.append((given[0].dtype, made.dtype)))
    batch = labelled_batch(task)
    with torch.autocast("cpu", torch.bfloat16):
        network(batch)
    assert seen == [(torch.bfloat16, torch.float32)]
