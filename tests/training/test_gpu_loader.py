"""Chunks that are kept on a GPU. The same code runs on the CPU, so only some cases need a GPU."""

import pytest
import torch
from support import planted
from support.stages import task_of

from lamprey.arms.network import gpu
from lamprey.arms.network.batches import Loader, epoch_batches
from lamprey.arms.network.gpu import GpuLoader, fits_on_gpu
from lamprey.settings.view import Template

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CORPUS = planted.planted()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"crop": (12, 30), "crop_bases": (2, 3), "mask": "before"},
        {"seq_encoding": "base_onehot", "time_stretch": (0.3, 3), "drop_channels": ("dwell",)},
        {"time_stretch": (1, 1), "max_chunks_per_class": 70},
        {"jitter": 0, "balance": "sampling"},
        {"jitter": 0, "time_stretch": (1, 1)},
        {"model": "feature_net"},
        {"model": "dorado"},
    ],
    ids=str,
)
def test_chunks_on_the_gpu_give_the_loaders_batches(settings, device, monkeypatch):
    monkeypatch.setattr(gpu, "LOADING_BLOCK", 100)
    task, device = task_of(CORPUS, batch_size=36, **settings), torch.device(device)
    sources = GpuLoader(task, device), Loader(task, device, 0)
    passes = {epoch: list(epoch_batches(task, epoch, 0, 0, 1)) for epoch in (0, 3)}
    assert fits_on_gpu(task, 10**9)
    for epoch, rows in (passes | {None: [task.val_rows]}).items():
        for ours, theirs in zip(*(source(rows, epoch) for source in sources), strict=True):
            torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "augment", [{"scale": (0.9, 1.1)}, {"shift": 1}, {"time_mask": 1}, {"feature_noise": 0.1}]
)
def test_other_augmentations_are_left_to_the_loader(augment):
    assert not fits_on_gpu(task_of(CORPUS, **augment), 10**9)


def test_dwell_templates_are_left_to_the_loader():
    task = task_of(CORPUS)
    view = task.config.view.model_copy(update={"templates": (Template(name="a", dwell=[5] * 11),)})
    assert not fits_on_gpu(task.with_config(view=view), 10**9)


def test_chunks_take_at_most_half_of_the_free_memory():
    # 320 chunks, each of 80 samples with their 9-mers, 4 by 11 features and a focus.
    needed = 320 * (80 * (4 + 9) + 4 * 11 * 4 + 8)
    assert fits_on_gpu(task_of(CORPUS), 2 * needed) and not fits_on_gpu(
        task_of(CORPUS), 2 * needed - 1
    )
