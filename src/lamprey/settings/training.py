"""How an arm is trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, UserPath, added
from lamprey.settings.view import InputKind, ViewSettings

Factor = Annotated[float, Field(ge=0.1, le=10)]
Width = Annotated[int, Field(ge=4, le=1024)]


@dataclass(frozen=True)
class ModelInfo:
    meaning: str
    inputs: tuple[InputKind, ...]
    # The module of `lamprey.arms` whose `fit` trains it.
    trainer: str = "network.loop"
    # The sections of `Arm` that it reads, beside the view and the sampling.
    sections: tuple[str, ...] = ("network", "augment")


_FEATURES: tuple[InputKind, ...] = ("features",)
_ALL: tuple[InputKind, ...] = ("signal", "sequence", "features")
MODELS = {
    "linear": ModelInfo("a linear discriminant", _FEATURES, "linear", sections=()),
    "trees": ModelInfo("gradient-boosted trees", _FEATURES, "trees", sections=("boosting",)),
    "kernel": ModelInfo("kernel ridge regression", _FEATURES, "kernel", sections=("kernel",)),
    "feature_net": ModelInfo("a neural network on per-base features", _FEATURES),
    "cnn": ModelInfo("a convolutional network", _ALL),
    "conv_lstm": ModelInfo("a convolutional LSTM", _ALL),
    "tcn": ModelInfo("a temporal convolutional network", _ALL),
    "dorado": ModelInfo("the network that Dorado runs", ("signal", "sequence")),
}


def _known(name: str) -> str:
    if name not in MODELS:
        raise ValueError(f"not a model; choose from {', '.join(MODELS)}")
    return name


class AugmentConfig(Settings):
    """Random changes to a network's training chunks. Each draws one parameter a chunk."""

    jitter: NonNegativeFloat = Field(0.0, description="SD of the noise added to each sample.")
    scale: tuple[Factor, Factor] = Field(
        (1.0, 1.0), description="Least and greatest factor on the signal."
    )
    shift: NonNegativeInt = Field(0, description="Most bases by which all inputs move.")
    time_mask: NonNegativeInt = Field(0, description="Most bases zeroed in all inputs.")
    feature_noise: NonNegativeFloat = Field(
        0.0, description="Noise on features, as a multiple of each channel's training SD."
    )
    time_stretch: tuple[Factor, Factor] = Field(
        (1.0, 1.0), description="Least and greatest stretch of time about the focus."
    )

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for name in ("scale", "time_stretch"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise ValueError(f"{name} gives the least factor first")
        return self


def _with_default(key: str, default: object) -> Any:
    return Field(default, description=AugmentConfig.model_fields[key].description)


class ArmAugment(AugmentConfig):
    """By default an arm uses the two that keep a network from learning raw signal by heart."""

    jitter: NonNegativeFloat = _with_default("jitter", 0.1)
    time_stretch: tuple[Factor, Factor] = _with_default("time_stretch", (0.8, 1.25))


class Sampling(Settings):
    max_chunks_per_read: PositiveInt | None = Field(
        None, description="Most training chunks taken from one read."
    )
    max_chunks_per_class: PositiveInt | None = Field(
        None, description="Most training chunks taken from one class."
    )
    balance: Literal["weights", "sampling", "none"] = Field(
        "weights", description="Even out the classes in the loss, or in what a network draws."
    )
    confound: Literal["reference", "site", "run", "sample", "strand"] | None = added(
        None,
        description="What no arm may learn the class from: each of its groups gives equally many "
        "training chunks of each class.",
    )


class NetworkSettings(Settings):
    width: Width | None = Field(
        None,
        description="A network's channels. Default: 32, or 48 for a cnn on a large corpus.",
    )
    dropout: float = Field(
        0.2, ge=0, lt=1, description="Share of features and units dropped in training."
    )
    epochs: PositiveInt | None = Field(
        None,
        description="Most passes over the training rows. Default: 20; for a cnn, 5 to 20 by the "
        "corpus's size.",
    )
    patience: PositiveInt = Field(10, description="Stop after this many epochs with no gain.")
    batch_size: PositiveInt | None = Field(
        None, description="Chunks a step, over all GPUs. Default: 32 to 512, by the corpus's size."
    )
    learning_rate: PositiveFloat = Field(0.003, description="AdamW's peak learning rate.")
    weight_decay: NonNegativeFloat = Field(0.05, description="AdamW's weight decay.")
    warmup_epochs: NonNegativeFloat = Field(1.0, description="Epochs in which the rate rises.")
    schedule: Literal["cosine", "plateau"] = Field("cosine", description="How it then falls.")
    clip_norm: NonNegativeFloat = Field(1.0, description="Largest gradient norm; 0 is no limit.")
    loss: Literal["cross_entropy", "focal"] = Field("cross_entropy", description="The loss.")
    focal_gamma: NonNegativeFloat = Field(2.0, description="The focal loss's exponent.")
    label_smoothing: float = Field(0.0, ge=0, lt=1, description="Share spread over all classes.")
    checkpoint_metric: Literal["log_loss", "auroc", "balanced_accuracy"] = Field(
        "auroc", description="The validation score that chooses the epoch to keep."
    )
    mixed_precision: bool = Field(True, description="Compute in bfloat16 on a GPU that has it.")
    start_from: UserPath | None = Field(
        None, description="A trained arm's folder, whose weights training starts from."
    )


class SizedNetwork(NetworkSettings):
    width: Width
    epochs: PositiveInt


class TreeSettings(Settings):
    trees: PositiveInt = Field(200, description="Rounds of boosting.")
    tree_leaves: int | None = Field(
        None, ge=2, le=1024, description="Most leaves of a tree. Default: 4 to 64, by the rows."
    )
    tree_learning_rate: PositiveFloat = Field(0.1, description="Weight of each round.")
    max_tree_rows: PositiveInt = Field(200_000, description="Most chunks that trees train on.")


class KernelSettings(Settings):
    kernel_ridge: PositiveFloat = Field(0.3, description="The kernel model's ridge penalty.")
    max_kernel_rows: int = Field(
        2000, ge=1, le=20_000, description="Most chunks that it trains on."
    )


class Arm(Settings):
    """A model, its inputs and its settings."""

    model: Annotated[str, AfterValidator(_known)] = Field(
        "cnn", description=f"One of {', '.join(MODELS)}."
    )
    only_if_useful: bool = added(
        False,
        description="Do not train an arm where its model cannot win, by the corpus's size and "
        "classes. It is on for the default arms.",
    )
    view: ViewSettings = ViewSettings()
    sampling: Sampling = Sampling()
    network: NetworkSettings = NetworkSettings()
    augment: ArmAugment = ArmAugment()
    boosting: TreeSettings = TreeSettings()
    kernel: KernelSettings = KernelSettings()

    @property
    def info(self) -> ModelInfo:
        return MODELS[self.model]

    @property
    def is_network(self) -> bool:
        return "network" in self.info.sections

    def unused_keys(self) -> set[str]:
        """Returns the settings that this arm's model has no use for."""
        others = {name for info in MODELS.values() for name in info.sections} - {
            *self.info.sections
        }
        unused = {key for name in others for key in type(getattr(self, name)).model_fields}
        of_input = {"signal": {"crop"}, "sequence": {"seq_encoding", "encoding_fallback"}}
        return unused.union(
            *(keys for kind, keys in of_input.items() if kind not in self.info.inputs)
        )


class SizedArm(Arm):
    """An arm as it is trained and stored, so that no later default changes its layers."""

    network: SizedNetwork


# The arms of a config that names none, as flat settings.
DEFAULT_ARMS: dict[str, dict[str, object]] = {
    name: {"model": name, "only_if_useful": True} for name in ("linear", "trees", "kernel", "cnn")
}


class Hardware(Settings):
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where a network trains; auto is CUDA when present."
    )
    ranks: PositiveInt = Field(1, description="Processes that train together, one a GPU.")
    loader_workers: NonNegativeInt | None = Field(
        None,
        description="Processes that load batches for each. Default: none on the CPU, or where "
        "the chunks are held on the GPU.",
    )


def require_network_folder(path: Path) -> None:
    """Refuses anything but a trained network's folder. One that is not there yet passes."""
    if any(path.glob("weights.*")) or not (path.exists() or path.suffix == ".onnx"):
        return
    found = "a folder without a network's weights" if path.is_dir() else "a file"
    raise LampreyError(
        f"start_from names {path}, {found}; give the folder of a trained network, "
        "such as results/models/all/arms/cnn"
    )
