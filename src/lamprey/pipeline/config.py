"""The config file's keys. Most sections are the settings of the command that they are for."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lamprey.samples.contrasts import Contrasts
from lamprey.settings.base import Seed, Settings, Several, UserPath, added
from lamprey.settings.calls import (
    AcrossChemistries,
    CalibrationSettings,
    Calling,
    SiteChoice,
    Tagging,
)
from lamprey.settings.chunks import ChunkSettings, StoreMaps
from lamprey.settings.reads import Accounting, Filter, ReferencePath, Sites, SkipBadFiles
from lamprey.settings.scan import ScanSettings
from lamprey.settings.split import SplitSettings
from lamprey.settings.training import (
    Arm,
    ArmAugment,
    KernelSettings,
    NetworkSettings,
    Sampling,
    TreeSettings,
)
from lamprey.settings.view import ViewSettings
from lamprey.simulate.design import Simulation

Shards = Annotated[int, Field(ge=1, le=500)]
ON, OFF = ("true", "yes", "on"), ("false", "no", "off", "none")


class FilterConfig(Filter):
    write_pod5: bool = Field(
        True, description="Copy the kept reads to a POD5 of their own, which prepare then reads."
    )
    temporary: bool = Field(False, description="Delete that POD5 once it has been prepared.")


class Reading(Accounting):
    skip_bad_files: SkipBadFiles = False


class ChunksConfig(ChunkSettings):
    maps: StoreMaps = True


class Training(KernelSettings, TreeSettings, ArmAugment, NetworkSettings, Sampling, ViewSettings):
    """The settings of `Arm`, without its sections."""

    only_if_useful: bool = Arm.model_fields["only_if_useful"]  # type: ignore[assignment]


class ArmEntry(Training):
    model: str | None = Field(
        None,
        description=f"{Arm.model_fields['model'].description} Default: the arm's name.",
    )
    grid: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(
        {}, description="Settings, each with a list of values: one arm for each combination."
    )


class Prediction(Calling, SiteChoice):
    # No key of the config: the sheet names each sample's own.
    background: ClassVar[tuple[Path, ...]] = ()  # type: ignore[misc]
    samples: Several[str] = Field(
        (),
        description="Labelled samples to call too, or all. Those with no label or with a "
        "condition always are.",
    )
    comparisons: Several[str] = Field((), description="The models that call. Default: all.")
    table: Literal["tsv.gz", "tsv", "parquet"] = Field(
        "tsv.gz", description="Format of the table of calls."
    )
    write_bam: bool = Field(True, description="Write a BAM with the calls as tags.")
    across_chemistries: AcrossChemistries = added(False)


class Cluster(Settings):
    account: str | None = Field(None, description="The Slurm account to charge.")
    partition: str | None = Field(None, description="For CPU jobs. Default: the cluster's own.")
    gpu_partition: str | None = Field(None, description="For GPU jobs. Default: partition.")
    gpus: NonNegativeInt | None = Field(
        None,
        description="GPUs that each network asks for and trains on; 0 is the CPU. "
        "Default: the CPU under Slurm; elsewhere, CUDA when present.",
    )
    gpu_model: str | None = Field(None, description="The kind of GPU to ask for, such as a100.")
    max_hours: PositiveFloat = Field(24, description="The longest run time that a job asks for.")
    max_memory_gb: PositiveFloat = Field(60, description="The most memory that a job asks for.")

    @model_validator(mode="after")
    def _counts_its_gpus(self) -> Self:
        if self.gpus is None and (self.gpu_partition or self.gpu_model):
            raise ValueError("no GPU is asked for; add gpus: 1, or gpus: 0 to train on the CPU")
        return self


class SimulateConfig(Simulation):
    seed: Seed = 1
    out: UserPath = Field(description="The folder to write; the sample sheet names files in it.")


def _spelt(meanings: dict[tuple[str, ...], object]) -> BeforeValidator:
    """Turns each of a value's spellings, in any case, into what it means."""
    by_word = {word: meaning for words, meaning in meanings.items() for word in words}
    return BeforeValidator(
        lambda given: None if given is None else by_word.get(str(given).lower(), given)
    )


# None leaves the choice to lamprey, and empty sites turn the check off.
ControlSites = Annotated[Sites | None, _spelt({(*ON, "auto"): None, (*OFF, "[]", ""): {}})]


def _arm_names(value: object) -> object:
    """Turns a list of models into one arm of each. An arm with no settings may be left empty."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in value}
    return {name: arm or {} for name, arm in value.items()} if isinstance(value, dict) else value


def _one_or_two_models(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > 2 or len(set(names)) < len(names):
        raise ValueError("name two different models, or one for the pairs among its own sites")
    return names


class Config(Settings):
    samples: UserPath = Field(description="The sample sheet.")
    outdir: UserPath = Field(Path("results"), description="The folder for all results.")
    reference: ReferencePath = None
    levels: Annotated[
        Literal["auto", "none"] | UserPath,
        Field(union_mode="left_to_right"),
        _spelt({("auto",): "auto", ("none",): "none"}),
    ] = Field("auto", description="A k-mer level table, auto to learn one, or none.")
    seed: Seed = 1
    preset: str | None = Field(None, description="Starting settings for one kind of experiment.")
    model: Several[UserPath] = Field(
        (),
        description="Existing ONNX models: call every sample with them, score them on the "
        "labelled ones, and train nothing.",
    )
    comparisons: Several[Any] = Field(
        ("all",), description="Which labels each model tells apart. All is one model of them all."
    )
    threads: PositiveInt = Field(4, description="The most threads that one job uses.")
    shards: Shards = Field(1, description="Jobs that share the reading of each sample.")
    sample_shards: dict[str, Shards] = Field({}, description="Other counts for named samples.")

    sites: Sites = Field(
        Sites(),
        description="Where chunks are cut. `sites: scan` finds them, and goes on to train on them "
        "if the sheet has samples to call.",
    )
    scan: ScanSettings | None = added(None, description="What `sites: scan` tests and reports.")
    control_sites: ControlSites = Field(
        None,
        description="Where the classes should not differ; every arm is trained there too. Without "
        "this key lamprey chooses the sites and trains one quick arm. `false` turns that off.",
    )
    filter: Annotated[FilterConfig, _spelt({ON: {}, OFF: {"write_pod5": False}})] = Field(
        FilterConfig(), description="Which reads are used. `filter: false` turns the stage off."
    )
    reading: Reading = Field(Reading(), description="What happens to bad files and reads.")
    chunks: ChunksConfig = Field(ChunksConfig(), description="How a chunk is cut.")
    split: SplitSettings = Field(SplitSettings(), description="Training, validation and test rows.")
    train: Training = Field(Training(), description="Settings for every arm.")
    arms: Annotated[dict[str, ArmEntry], BeforeValidator(_arm_names)] = Field(
        {}, description="The arms that each comparison trains, by name."
    )
    calibration: CalibrationSettings = Field(
        CalibrationSettings(), description="How scores become probabilities and calls."
    )
    tagging: Tagging = Field(Tagging(), description="How calls are written to the BAM.")
    dorado: bool = added(
        False, description="Also train a model that Dorado can run, for each comparison."
    )
    predict: Prediction = Field(Prediction(), description="Which samples are called, and how.")
    contrasts: Contrasts = Field({})
    linkage: Annotated[Several[str], AfterValidator(_one_or_two_models)] = Field(
        (),
        description="Two models whose calls are joined on each molecule, or one for the pairs "
        "among its own sites.",
    )
    families: Annotated[
        Literal["anticodon", "none"] | UserPath,
        Field(union_mode="left_to_right"),
        _spelt({(*ON, "anticodon", "anticodons"): "anticodon", OFF: "none"}),
    ] = Field(
        "none",
        description="Also sum reads by family: anticodon for GtRNAdb's names, or a table with the "
        "columns reference and family.",
    )
    cluster: Cluster = Field(Cluster(), description="Cluster settings. None of them reruns a job.")
    simulate: SimulateConfig | None = Field(
        None, description="Simulate the samples, as in the demo."
    )

    @model_validator(mode="before")
    @classmethod
    def _scan_in_place_of_sites(cls, values: Any) -> Any:
        """Turns `sites: scan` into no sites, and a section `scan`."""
        if isinstance(values, dict) and str(values.get("sites")).lower() == "scan":
            return {"scan": {}} | values | {"sites": {}}
        return values

    @property
    def scans(self) -> bool:
        return self.scan is not None and self.sites.is_empty

    @property
    def level_table(self) -> Path | None:
        return self.levels if isinstance(self.levels, Path) else None

    @property
    def family_table(self) -> Path | None:
        return self.families if isinstance(self.families, Path) else None
