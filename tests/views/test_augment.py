from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import planted, simulated

from lamprey.corpus.dataset import BatchEditor, ChunkDataset
from lamprey.corpus.model_inputs import crop_batch, encode, resolve_view
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.training import AugmentConfig
from lamprey.settings.view import ViewSettings

GOLDEN = Path(__file__).with_name("golden.npz")
ROWS = np.arange(200)
EACH = {
    "jitter": 0.2,
    "scale": (0.5, 2),
    "shift": 3,
    "time_mask": 4,
    "feature_noise": 0.5,
    "time_stretch": (0.6, 1.7),
}
MOVING = [["shift"], ["time_mask"], ["time_stretch"], ["shift", "time_mask", "time_stretch"]]
DWELL, DWELL_LOG, LEVEL = 0, 1, 2


@pytest.fixture(scope="module")
def corpus():
    return planted.corpus_of(planted.chunks_of(*planted.telltale_reads(200)), ROWS % 2)


def view_of(corpus, encoding="signal_kmer"):
    settings = ViewSettings(seq_encoding=encoding)
    return resolve_view(settings, ("signal", "sequence", "features"), corpus)


def batch(corpus, names=(), encoding="signal_kmer", rows=ROWS):
    config = AugmentConfig(**{name: EACH[name] for name in names})
    return ChunkDataset(corpus, config, view_of(corpus, encoding), seed=3).__getitems__(rows)


def level_of(codes):
    return (codes + 1) % 5


@pytest.mark.parametrize("names", MOVING, ids="+".join)
def test_signal_kmer_stays_in_register(corpus, names):
    found = batch(corpus, names)
    assert (found["signal"] != batch(corpus)["signal"]).any(axis=(1, 2)).mean() > 0.7
    assert_array_equal(found["signal"][:, 0], level_of(found["sequence"][:, :, 4]))
    at_focus = found["sequence"][:, 40]
    is_shown = (at_focus != 4) & (found["features"][:, LEVEL, 1:10] != 0)
    assert is_shown.mean() > 0.5
    assert_array_equal(found["features"][:, LEVEL, 1:10][is_shown], level_of(at_focus)[is_shown])


@pytest.mark.parametrize("names", MOVING, ids="+".join)
def test_base_onehot_stays_in_register(corpus, names):
    found = batch(corpus, names, "base_onehot")
    assert_array_equal(found["features"][:, LEVEL], np.arange(1, 5) @ found["sequence"])
    assert_array_equal(found["signal"][:, 0, 40], found["features"][:, LEVEL, 5])


@pytest.mark.parametrize("names", MOVING, ids="+".join)
def test_without_maps_a_base_is_taken_to_last_the_mean_dwell(names):
    bases, levels, _ = planted.telltale_reads(200)
    chunks = planted.chunks_of(bases, levels, np.full(bases.shape, 6))
    corpus = planted.corpus_of(chunks, ROWS % 2)
    unmapped = batch(planted.with_chunks(corpus, chunks.without_maps()), names, "base_onehot")
    for name, array in batch(corpus, names, "base_onehot").items():
        assert_array_equal(unmapped[name], array)


def test_a_time_mask_always_hides_whole_bases_of_signal(corpus):
    plain, masked = batch(corpus), batch(corpus, ["time_mask"])
    hidden = (masked["signal"] == 0).sum(axis=(1, 2))
    assert hidden.min() >= 1 and 20 < hidden.max() <= 4 * 7
    is_inner = ~(masked["features"][:, LEVEL] == 0)[:, [0, -1]].any(axis=1)
    dwells = (plain["features"] - masked["features"])[:, DWELL].sum(axis=1)
    assert (is_inner & (dwells > 0)).sum() > 30
    assert_array_equal(hidden[is_inner & (dwells > 0)], dwells[is_inner & (dwells > 0)])


def test_each_chunk_takes_its_own_parameter(corpus):
    view, plain = view_of(corpus), batch(corpus, rows=ROWS[:3])

    def after(step, parameters):
        editor = BatchEditor(
            crop_batch(corpus.chunks.take(ROWS[:3]), corpus.spec, view), corpus.spec, view
        )
        step(editor, parameters)
        return encode(editor.finished(), corpus.spec, view)

    factors = np.array([1, 2, 0.5])
    assert_array_equal(
        after(BatchEditor.scale, factors)["signal"], plain["signal"] * factors[:, None, None]
    )
    shifted = after(BatchEditor.shift, np.array([0, 2, -1]))["features"]
    assert_array_equal(shifted[0], plain["features"][0])
    assert_array_equal(shifted[1], np.pad(plain["features"][1], ((0, 0), (2, 0)))[:, :11])
    assert_array_equal(shifted[2], np.pad(plain["features"][2], ((0, 0), (0, 1)))[:, 1:])
    stretched = after(BatchEditor.time_stretch, factors)
    assert_array_equal(stretched["signal"][1, 0], np.repeat(plain["signal"][1, 0, 20:60], 2))
    assert_array_equal(stretched["signal"][2, 0], np.pad(plain["signal"][2, 0, ::2], 20))
    dwells = plain["features"][:, DWELL] * factors[:, None]
    assert_array_equal(stretched["features"][:, DWELL], dwells)
    assert_allclose(stretched["features"][:, DWELL_LOG], np.log(dwells), rtol=1e-5)


def test_noise_has_the_stated_size(corpus):
    plain, noisy = batch(corpus), batch(corpus, ["jitter", "feature_noise"])
    jitter = noisy["signal"] - plain["signal"]
    assert abs(jitter.mean()) < 0.01 and jitter.std() == pytest.approx(0.2, rel=0.03)
    assert abs(np.corrcoef(jitter[:-1].ravel(), jitter[1:].ravel())[0, 1]) < 0.03
    training_sd = plain["features"][ROWS % 10 < 6].std(axis=(0, 2))
    added = (noisy["features"] - plain["features"]).std(axis=(0, 2))
    assert_allclose(added, 0.5 * training_sd, rtol=0.06)


def test_feature_noise_ignores_rows_that_do_not_train(corpus):
    features = corpus.chunks.features * np.where(ROWS % 10 < 6, 1, 50).astype("f4")[:, None, None]
    wild = planted.with_values(corpus, features=features)
    found = [
        batch(source, ["feature_noise"], rows=ROWS[:6])["features"] for source in (corpus, wild)
    ]
    assert_array_equal(*found)


def test_an_arm_without_signal_has_all_of_its_bases_masked_in_turn(corpus):
    masked = ChunkDataset(corpus, AugmentConfig(time_mask=1), ["features"], seed=1).__getitems__(
        ROWS
    )
    is_zero = masked["features"][:, LEVEL] == 0
    assert (is_zero.sum(axis=1) == 1).all() and is_zero.any(axis=0).all()


def test_the_residual_channel_stays_the_signal_less_the_expected_level():
    corpus = TensorCorpus.open(simulated.prepared("ala_1", "--signal-residual"))
    config, rows = AugmentConfig(jitter=0.3, scale=(0.5, 2)), ROWS[:20]
    plain, changed = (
        ChunkDataset(corpus, augment).__getitems__(rows)["signal"] for augment in (None, config)
    )
    assert np.abs(changed - plain).mean() > 0.2
    assert_allclose(np.diff(changed, axis=1), np.diff(plain, axis=1), atol=1e-5)


def golden_tensors(corpus):
    return {
        f"{'+'.join(names) or 'plain'}.{encoding}.{kind}": array
        for names in ([], *([name] for name in EACH), list(EACH))
        for encoding in ("signal_kmer", "base_onehot")
        for kind, array in batch(corpus, names, encoding, ROWS[:3]).items()
    }


def test_golden_tensors(corpus):
    """To accept a change: `np.savez_compressed(GOLDEN, **golden_tensors(corpus))`."""
    with np.load(GOLDEN) as golden:
        found = golden_tensors(corpus)
        assert set(found) == set(golden)
        for name, array in found.items():
            assert array.dtype == golden[name].dtype
            assert_allclose(array, golden[name], atol=1e-5, err_msg=name)
