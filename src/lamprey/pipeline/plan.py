"""A run as a whole: the config, with its samples, arms and comparisons resolved and checked."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

from lamprey.pipeline.config import Config
from lamprey.samples.sheet import Sample, in_sheet_order, pins_of
from lamprey.settings.base import Settings
from lamprey.settings.classes import Classes, Nesting
from lamprey.settings.document import Document
from lamprey.settings.reads import Sites
from lamprey.settings.split import Pins, SparedReads
from lamprey.settings.training import Arm


class CallingModel(Settings):
    """A model that calls the predicted samples."""

    # None for the model of one of this run's comparisons.
    file: Path | None
    has_mod_codes: bool
    listed_sites: bool


class Plan(Document):
    FORMAT: ClassVar[str] = "lamprey plan"
    REFUSES_UNKNOWN_KEYS: ClassVar[bool] = True

    config: Config
    # Sorted by name, so that the sheet's order changes no result.
    samples: tuple[Sample, ...]
    predicted: tuple[str, ...]
    callers: dict[str, CallingModel]
    comparisons: dict[str, Classes] = Field({})
    arms: dict[str, Arm] = Field({})
    # Samples whose `read_labels` pick their reads out of a BAM that another sample has too.
    sharing_files: tuple[str, ...] = ()
    # The baseline first.
    conditions: tuple[str, ...] = ()
    # The models that are summed over one class of another.
    nestings: tuple[Nesting, ...] = ()
    # Under `sites: scan`: the comparisons to scan, and the samples that each one reads.
    scans: dict[str, Classes] = Field({})
    scanned: dict[str, tuple[str, ...]] = Field({})
    spared: SparedReads = SparedReads()
    # The warnings from reading the sheet and its tables.
    warnings: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return bool(self.comparisons)

    @property
    def peaks(self) -> Path | None:
        """Returns the list of sites that this run's scans are to write, if it trains on them."""
        return self.config.sites.bed if self.scans else None

    def up_to_the_scan(self) -> Self:
        """Returns what is left of the plan if the scans find no peak."""
        later = ("comparisons", "arms", "callers", "predicted", "conditions", "nestings")
        return self.model_copy(update={key: type(getattr(self, key))() for key in later})

    @property
    def labelled(self) -> list[Sample]:
        """Returns the samples in the corpus."""
        return [sample for sample in self.samples if self.trains and sample.is_labelled]

    @property
    def called(self) -> list[Sample]:
        """Returns the predicted samples, in the sheet's order."""
        predicted = set(self.predicted)
        return [sample for sample in in_sheet_order(self.samples) if sample.name in predicted]

    @property
    def with_background(self) -> list[Sample]:
        return [sample for sample in self.called if sample.background]

    @property
    def validated(self) -> list[Sample]:
        """Returns the samples that existing models are scored on."""
        return [sample for sample in self.samples if sample.is_labelled and not self.trains]

    @property
    def has_levels(self) -> bool:
        return self.trains and self.config.levels != "none"

    @property
    def control_sites(self) -> Sites | None:
        """Returns the control sites that the config names."""
        named = self.config.control_sites
        return named if self.trains and named and not named.is_empty else None

    @property
    def has_control(self) -> bool:
        return self.control_sites is not None

    @property
    def chooses_control_sites(self) -> bool:
        return self.trains and self.config.control_sites is None

    @property
    def pins(self) -> Pins:
        return pins_of(self.labelled)
