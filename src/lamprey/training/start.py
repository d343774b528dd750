"""A network as training finds it: fresh, or with an earlier arm's weights."""

from pathlib import Path

import torch

from lamprey.arms.records import CONFIG_FILE, ArmConfig
from lamprey.common.progress import log
from lamprey.errors import LampreyError
from lamprey.settings.start_from import require_network_folder
from lamprey.training.blocks import ScaleFeatures, ScaleSignal
from lamprey.training.feature_scaling import FeatureScaling
from lamprey.training.feature_table import capped_rows, features_of
from lamprey.training.networks import Network, build_network, load_network
from lamprey.training.seen_reads import require_unseen_test_reads
from lamprey.training.task import Task
from lamprey.views.dataset import MOMENT_ROWS


def initial_network(task: Task) -> Network:
    torch.manual_seed(task.config.seed)
    network = build_network(task.config)
    if earlier := task.config.arm.network.start_from:
        _take_weights(network, task.config, earlier)
        require_unseen_test_reads(task, earlier)
        return network
    rows = capped_rows(task, MOMENT_ROWS)
    for layer in network.modules():
        if isinstance(layer, ScaleFeatures):
            layer.take(FeatureScaling.fit(features_of(task, rows), task.targets[rows]))
        elif isinstance(layer, ScaleSignal):
            layer.fit(torch.from_numpy(task.dataset().__getitems__(rows)["signal"]))
    return network


def _take_weights(network: Network, config: ArmConfig, folder: Path) -> None:
    """Loads an earlier arm's weights and standardisation. Other classes get a new output layer."""
    require_network_folder(folder)
    earlier = ArmConfig.load(folder / CONFIG_FILE)
    ours, theirs = _shaping(config), _shaping(earlier)
    if differing := [key for key in ours if ours[key] != theirs[key]]:
        key = differing[0]
        raise LampreyError(
            f"{folder}: its {key} is {theirs[key]}, not {ours[key]}; start from a like arm"
        )
    if differences := config.spec.differences(earlier.spec):
        log.warning("%s: its chunks differed in %s", folder, "; ".join(differences))
    weights = load_network(folder).state_dict()
    if list(earlier.classes) != list(config.classes):
        weights |= {
            f"output.{name}": tensor for name, tensor in network.output.state_dict().items()
        }
    network.load_state_dict(weights)


def _shaping(config: ArmConfig) -> dict[str, object]:
    view = config.view
    return {
        "model": config.arm.model,
        "width": config.arm.network.width,
        "molecule": config.spec.molecule,
        "normalisation": (config.spec.normalisation, config.spec.pa_shift, config.spec.pa_scale),
        "signal_residual": config.spec.signal_residual,
        "window": view.window,
        "feature_bases": view.feature_bases,
        "channels": view.feature_names,
        "seq_encoding": view.seq_encoding,
    }
