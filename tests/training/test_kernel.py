import numpy as np
import pytest
from support import planted
from support.commands import lamprey

from lamprey.arms.kernel import KernelModel, feature_groups

RANDOM = np.random.default_rng(3)


def kernel_by_definition(family, first, second):
    total = 0
    for members, s, weight in zip(family.members, family.sharpness, family.weights, strict=True):
        x, y = first.ravel()[members], second.ravel()[members]
        d = s * x @ y
        total += weight * np.exp(-s * (x @ x + y @ y) / 2) * (1 + d + d**2)
    return total


@pytest.mark.parametrize("shape", [(3, 5), (1, 4), (4, 1)])
def test_the_forms_are_the_kernel_summed_over_the_training_points(shape):
    points, new = RANDOM.normal(size=(2, 6, *shape))
    coefficients = RANDOM.normal(size=(6, 2))
    for family in feature_groups(points, RANDOM.random(shape)):
        own, theirs = (
            np.array([[kernel_by_definition(family, x, y) for y in points] for x in some])
            for some in (points, new)
        )
        np.testing.assert_allclose(family.similarities(points), own)
        np.testing.assert_allclose(family.forms(points, coefficients)(new), theirs @ coefficients)


def test_groups_are_neighbouring_bases_and_single_channels():
    importance = np.array([[1, 0, 0], [1, 0, 2]])
    by_bases, by_channel = feature_groups(RANDOM.normal(size=(9, 2, 3)), importance)
    assert by_bases.members.tolist() == [[0, 1, 3, 4], [1, 2, 4, 5]]
    assert by_channel.members.tolist() == [[0, 1, 2], [3, 4, 5]]
    np.testing.assert_allclose([by_bases.weights, by_channel.weights], [[0.35] * 2, [0.075, 0.225]])


def test_a_long_channel_is_cut_into_stretches_that_cover_it():
    _, by_channel = feature_groups(RANDOM.normal(size=(9, 2, 70)), np.ones((2, 70)))
    assert by_channel.members.shape == (6, 32)
    assert np.unique(by_channel.members[:3]).tolist() == list(range(70))


def test_features_that_never_vary_give_even_logits():
    features, targets = np.ones((20, 2, 3), np.float32), np.arange(20) % 2
    model = KernelModel.fit(features, targets, np.ones(20), 0.3)
    np.testing.assert_allclose(model(np.stack([features[0], 9 * features[0]])), 0, atol=1e-6)


def test_the_model_is_no_larger_for_more_chunks(tmp_path):
    corpus, sizes = planted.saved(planted.planted(), tmp_path / "corpus"), set()
    for rows in (20, 200):
        flags = "--model", "kernel", "--max-kernel-rows", rows
        lamprey("train", corpus, *flags, "--out", tmp_path / "arm")
        sizes.add((tmp_path / "arm" / "logits.onnx").stat().st_size)
    assert len(sizes) == 1
