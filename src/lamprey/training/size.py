"""A network's width and epochs, where the user leaves them to the corpus's size."""

from lamprey.arms.records import CONFIG_FILE, ArmConfig
from lamprey.settings.training import USUAL_SIZE, Arm, SizedArm, SizedNetwork
from lamprey.settings.view import View

# From this many training chunks on, a wider cnn learns more, and in less time.
LARGE_CORPUS = 100_000
LARGE_SIZE = {"width": 48, "epochs": 5}


def sized(arm: Arm, view: View, chunks: int) -> SizedArm:
    """An arm that starts from an earlier one takes that one's width."""
    # Without the bases among its features a cnn has other layers, as in every 0.1.0 checkpoint.
    is_large = arm.model == "cnn" and view.has_base_channels and chunks >= LARGE_CORPUS
    size = LARGE_SIZE if is_large else USUAL_SIZE
    if folder := arm.network.start_from:
        size = size | {"width": ArmConfig.load(folder / CONFIG_FILE).arm.network.width}
    network = SizedNetwork.model_validate(size | arm.network.model_dump(exclude_none=True))
    return SizedArm.model_validate(dict(arm) | {"network": network})
