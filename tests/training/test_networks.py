import numpy as np
import onnx
import pytest
import torch
from support import planted
from support.stages import task_of, train_network

from lamprey.arms.network import batches
from lamprey.arms.network.hardware import TrainingProcess
from lamprey.arms.network.learner import Learner, Optimiser, weighted_loss
from lamprey.arms.network.loop import best_epoch, learning_rate
from lamprey.arms.network.networks import initial_network
from lamprey.arms.network.to_onnx import network_graph
from lamprey.arms.trained import Epoch
from lamprey.errors import LampreyError
from lamprey.model.runtime import Session
from lamprey.settings.training import MODELS, Hardware, NetworkSettings

NETWORKS = [name for name, info in MODELS.items() if "network" in info.sections]
SMALL = {"width": 8, "epochs": 6, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def corpus():
    return planted.planted()


def final_auroc(task, folder):
    return train_network(task, folder / "checkpoint")[1].epochs[-1].val_auroc


@pytest.mark.parametrize("model", [name for name in NETWORKS if name != "dorado"])
def test_a_planted_effect_is_learned(corpus, tmp_path, model):
    assert final_auroc(task_of(corpus, model=model, **SMALL), tmp_path) > 0.9


def test_dorados_network_learns_a_strong_effect_without_features(tmp_path):
    task = task_of(planted.planted(1000, effect=4), model="dorado", **SMALL | {"epochs": 4})
    history = train_network(task, tmp_path / "checkpoint")[1]
    assert history.epochs[history.kept_epoch - 1].val_auroc > 0.95


def test_an_effect_in_the_signal_alone_is_learned(corpus, tmp_path):
    task = task_of(corpus, use_channels="dwell", crop_bases=(0, 0), **SMALL | {"epochs": 10})
    assert final_auroc(task, tmp_path) > 0.9


def test_shuffled_labels_are_not_learned(tmp_path):
    task = task_of(planted.planted(1000, shuffled=True), model="feature_net", **SMALL)
    assert 0.38 < final_auroc(task, tmp_path) < 0.62


def test_three_classes_on_an_unmapped_corpus(tmp_path):
    corpus = planted.planted(600, classes=3)
    task = task_of(planted.with_chunks(corpus, corpus.chunks.without_maps()), **SMALL)
    assert task.config.view.seq_encoding == "base_onehot"
    assert final_auroc(task, tmp_path) > 0.9


def test_dorados_network_refuses_a_window_that_its_convolutions_would_use_up(corpus):
    with pytest.raises(LampreyError, match="needs 20 measurements on each side"):
        initial_network(task_of(corpus, model="dorado", crop=(19, 30)))


@pytest.mark.parametrize("model", [name for name in NETWORKS if name != "dorado"])
@pytest.mark.parametrize("window", [(1, 1), (333, 668)])
def test_any_window_fits(model, window):
    bases, levels, dwells = planted.telltale_reads(20)
    spec = planted.SPEC.model_copy(update={"window": window})
    chunks = planted.chunks_of(bases, levels, dwells * 12, spec)
    task = task_of(planted.corpus_of(chunks, np.arange(20) // 10, spec=spec), model=model)
    inputs = {k: torch.from_numpy(v) for k, v in task.dataset().__getitems__([0, 1]).items()}
    assert initial_network(task)(inputs).shape == (2, 2)
    assert_graph_equals_network(task)


@pytest.mark.parametrize("model", NETWORKS)
def test_the_onnx_graph_gives_the_networks_logits(corpus, model):
    assert_graph_equals_network(task_of(corpus, model=model))


@pytest.mark.parametrize("encoding", ["base_onehot", "none"])
def test_it_does_so_under_each_encoding(corpus, encoding):
    assert_graph_equals_network(task_of(corpus, seq_encoding=encoding))


def assert_graph_equals_network(task):
    network = initial_network(task).eval()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and ".scale." not in name:
            tensor += 0.1 * torch.rand_like(tensor) - 0.04
    graph = network_graph(network, task)
    onnx.checker.check_model(graph, full_check=True)
    arrays = task.dataset().__getitems__(np.arange(7))
    arrays = {kind: arrays[kind] for kind in task.config.view.inputs}
    wanted = network({kind: torch.from_numpy(array) for kind, array in arrays.items()}).detach()
    assert wanted.std(dim=0).min() > 1e-4 * wanted.abs().max()
    found = Session(graph.SerializeToString(), 1, "the graph")(arrays)
    np.testing.assert_allclose(found, wanted, atol=1e-5 * float(wanted.abs().max()))


def test_the_optimiser_clips_the_gradient_and_spares_biases_from_decay():
    ours, theirs = (torch.nn.Linear(3, 2) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    optimiser = Optimiser(ours, NetworkSettings(weight_decay=0.5, clip_norm=2))
    reference = torch.optim.AdamW(groups, lr=0.1, weight_decay=0.5)
    for values in torch.rand(5, 4, 3):
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(values).square().sum().backward()
        gradient = torch.cat([tensor.grad.flatten() for tensor in ours.parameters()])
        optimiser.step({"gradient": gradient, "learning_rate": torch.tensor(0.1)})
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_standardisation_is_fitted_on_training_rows_only(corpus):
    offsets = np.where(np.arange(len(corpus)) % 10 < 6, 0, 1000)[:, None, None]
    signal, features = corpus.chunks.signal, corpus.chunks.features
    others = {
        "signal": (signal + offsets).astype("f2"),
        "features": (features + offsets).astype("f4"),
    }
    first, second = (
        initial_network(task_of(chunks))
        for chunks in (corpus, planted.with_values(corpus, **others))
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    by_base, by_sample = first.branches[0].scale, first.branches[1].stem.scale
    is_training = offsets.ravel() == 0
    np.testing.assert_allclose(by_base.centre, np.median(features[is_training], axis=0), rtol=1e-5)
    assert by_sample.deviation.item() == pytest.approx(
        signal[is_training].astype(float).std(), 1e-4
    )
    # The planted effect is in level_mean at the site.
    assert np.unravel_index(by_base.gain.argmax().item(), by_base.gain.shape) == (2, 5)


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    corpus = planted.planted(200, shuffled=True)
    task = task_of(
        corpus,
        model="feature_net",
        checkpoint_metric="log_loss",
        epochs=50,
        patience=3,
        learning_rate=0.02,
    )
    network, history = train_network(task, tmp_path / "checkpoint")
    assert len(history.epochs) == history.kept_epoch + 3 < 50
    inputs = {k: torch.from_numpy(v) for k, v in task.dataset().__getitems__(task.val_rows).items()}
    kept = task.score_epoch(0, 0, network.eval()(inputs).detach().numpy())
    assert kept.val_log_loss == pytest.approx(min(epoch.val_log_loss for epoch in history.epochs))


def test_a_loss_that_is_not_finite_stops_training(corpus, tmp_path):
    signal = corpus.chunks.signal.copy()
    signal[0] = np.nan
    with pytest.raises(LampreyError, match="loss is not finite in epoch 1"):
        train_network(task_of(planted.with_values(corpus, signal=signal), **SMALL), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_the_weights_depend_on_the_seed_and_each_setting(corpus, tmp_path):
    def weights(name, **settings):
        network, _ = train_network(task_of(corpus, width=4, epochs=1, **settings), tmp_path / name)
        return torch.cat([tensor.flatten() for tensor in network.parameters()])

    first = weights("first")
    assert torch.equal(first, weights("again"))
    changes = {"seed": 2, "clip_norm": 0.01, "weight_decay": 1, "loss": "focal", "jitter": 0.7}
    for key, value in changes.items():
        assert not torch.equal(first, weights(key, **{key: value})), key


def test_losses_by_hand():
    logits, targets = torch.tensor([[0.8, 0.2], [0.5, 0.5]]).log(), torch.tensor([0, 1])

    def loss(**settings):
        labels = {"target": targets, "weight": torch.ones(2)}
        return weighted_loss(logits, labels, NetworkSettings(**settings)).item()

    first, second = -np.log(0.8), -np.log(0.5)
    assert loss() == pytest.approx((first + second) / 2)
    # Of 18 training rows 12 are of the first class, so the classes weigh 0.75 and 1.5.
    uneven = task_of(planted.planted(30), model="feature_net")
    learner = Learner(initial_network(uneven), uneven, TrainingProcess.first(Hardware(), 1))
    labels = learner.labelled({"row": torch.tensor([0, 10])})
    weighted = weighted_loss(logits, labels, NetworkSettings()).item()
    assert weighted == pytest.approx((0.75 * first + 1.5 * second) / 2)
    assert loss(loss="focal") == pytest.approx((0.04 * first + 0.25 * second) / 2)
    smoothed = 0.9 * first - 0.1 * np.log(0.2)
    assert loss(label_smoothing=0.2) == pytest.approx((smoothed + second) / 2)


def epochs_of(losses, aurocs=None):
    return [
        Epoch(epoch=at, train_loss=0, val_log_loss=loss, val_auroc=auroc, val_balanced_accuracy=0)
        for at, (loss, auroc) in enumerate(zip(losses, aurocs or losses, strict=True), 1)
    ]


def test_schedules_by_hand():
    cosine = NetworkSettings(learning_rate=1, epochs=12, warmup_epochs=2)
    assert [learning_rate(t, [], cosine, "val_auroc") for t in (0.5, 2, 7, 12)] == pytest.approx(
        [0.25, 1, 0.5, 0]
    )
    plateau = cosine.model_copy(update={"schedule": "plateau", "checkpoint_metric": "log_loss"})
    epochs = epochs_of([5, 4, 6, 6, 6, 3, 6, 6, 6])
    rates = [learning_rate(n + 0.5, epochs[:n], plateau, "val_log_loss") for n in (4, 5, 8, 9)]
    assert rates == [1, 0.5, 0.5, 0.25]


def test_the_checkpoint_metric_chooses_the_epoch():
    epochs = epochs_of([0.3, 0.5, 0.4], [0.8, 1, 1])
    chosen = [best_epoch(epochs, f"val_{m}") for m in ("log_loss", "auroc")]
    assert [epoch.epoch for epoch in chosen] == [1, 3]


def test_classes_are_evened_out_by_weights_or_by_sampling():
    corpus, classes = planted.planted(400, classes=4), {"one": ("a",), "rest": ("b", "c", "d")}
    weighted, sampled = (task_of(corpus, classes, balance=kind) for kind in ("weights", "sampling"))
    assert weighted.class_weights(weighted.train_rows) == pytest.approx([2, 2 / 3])
    assert sorted(batches.epoch_rows(weighted, 0)) == list(weighted.train_rows)
    drawn = batches.epoch_rows(sampled, 0)
    assert np.bincount(sampled.targets[drawn]).tolist() == [120, 120]
    assert set(drawn) <= set(sampled.train_rows)
    assert set(drawn) != set(batches.epoch_rows(sampled, 1))


def test_ranks_divide_each_batch(corpus):
    task = task_of(corpus, batch_size=50)
    whole, *parts = (batches.epoch_batches(task, 0, 0, *keys) for keys in ((0, 1), (0, 2), (1, 2)))
    for batch, first, second in zip(whole, *parts, strict=True):
        assert sorted([*first, *second]) == list(batch)


def test_caps_take_training_rows_only():
    corpus = planted.planted(400, per_read=5)
    by_read, by_class = (
        task_of(corpus, max_chunks_per_read=2),
        task_of(corpus, max_chunks_per_class=7),
    )
    assert set(np.bincount(by_read.train_rows // 5)) == {0, 2}
    assert by_class.config.training_chunks == (7, 7)
    assert len(by_read.val_rows) == len(by_class.val_rows) == 80
