"""Choosing GPUs. The cards are described, not real, so these run anywhere."""

import tempfile

import pytest

from lamprey.arms.network.hardware import Gpu, least_busy, usable_gpus
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
V100, L40, H100 = (
    Gpu(at, name, f"uuid-{at}", capability)
    for at, (name, capability) in enumerate({"V100": (7, 0), "L40": (8, 9), "H100": (9, 0)}.items())
)


@pytest.mark.parametrize(
    ("capability", "builds", "runs"),
    [
        ((7, 0), CUDA_13, False),
        ((8, 9), CUDA_13, True),
        ((11, 0), CUDA_13, False),
        ((13, 0), CUDA_13, True),
        ((7, 0), ["sm_60", "sm_70"], True),
        ((10, 0), ["sm_90a"], False),
    ],
)
def test_a_card_runs_only_kernels_that_suit_it(capability, builds, runs):
    assert Gpu(0, "card", "uuid", capability).runs(builds) == runs


def test_auto_passes_over_a_card_without_kernels_and_names_the_build(caplog):
    assert usable_gpus(Hardware(), [V100, H100], CUDA_13) == [H100]
    assert not caplog.text
    assert usable_gpus(Hardware(), [V100], CUDA_13) == []
    assert "training on the CPU" in caplog.text and "--torch-backend cu126" in caplog.text


def test_cuda_asked_for_on_such_a_card_is_refused():
    with pytest.raises(LampreyError, match=r"finds 0.*V100 \(compute capability 7.0\).*cu126"):
        usable_gpus(Hardware(device="cuda"), [V100], CUDA_13)


def test_jobs_spread_over_the_cards_and_give_them_back(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cards = [V100, L40, H100]
    with least_busy(cards, 2) as first:
        with least_busy(cards, 2) as second, least_busy(cards, 1) as third:
            assert (first, second, third) == ((V100, L40), (H100, V100), (L40,))
        with least_busy(cards, 1) as later:
            assert later == (H100,)
    assert not list(tmp_path.iterdir())
