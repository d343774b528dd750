"""How a chunk is cut."""

import base64
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, Several
from lamprey.settings.channels import CHANNELS, Channel, Source

Molecule = Literal["dna", "rna"]
Normalisation = Literal["levels", "median_mad", "zscore", "quantile", "pa"]
Samples = Annotated[int, Field(ge=1, le=20_000)]
Bases = Annotated[int, Field(ge=0, le=500)]
StoreMaps = Annotated[bool, Field(description="Store base-to-signal maps, for signal_kmer.")]

# Bases of context on each side of a chunk's map, and on each side of the focus in `kmer`.
CONTEXT = 4
KMER_FLANK = 5
UNKNOWN_BASE = 4


class LevelTable(Settings):
    """The current that each k-mer is expected to give, standardised over the table."""

    k: int = Field(ge=1, le=10)
    centre: int = Field(ge=0, description="Place in its k-mer of the base that a level is for.")
    values: str = Field(repr=False, description="Base64 of 4^k little-endian float32, AA…A first.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.centre >= self.k or len(self.values) != -(-4 * 4**self.k // 3) * 4:
            raise ValueError("the level table's values or centre do not fit its k")
        return self

    def decode_values(self) -> bytes:
        return base64.b64decode(self.values)


class Anchoring(Settings):
    molecule: Molecule | None = Field(None, description="Default: detected from the files.")
    anchor: Literal["reference", "basecall"] = Field(
        "reference", description="The sequence in which sites are found."
    )


class ChunkSettings(Anchoring):
    justify: Literal["start", "middle", "end"] = Field(
        "middle", description="Which sample of the site's base is the focus."
    )
    window: tuple[Samples, Samples] = Field(
        (200, 200), description="Samples before and after the focus."
    )
    window_bases: tuple[Bases, Bases] | None = Field(
        None, description="Cut this many bases before and after the site, fitted to the window."
    )
    feature_bases: tuple[Bases, Bases] = Field(
        (5, 5), description="Bases before and after the site that get features."
    )
    channels: Several[Channel] = Field(
        (), description="Feature channels. Default: the standard ones that the inputs allow."
    )
    signal_residual: bool = Field(
        False, description="Add a signal channel: each sample less its base's expected level."
    )
    normalisation: Normalisation | None = Field(
        None, description="Default: levels with a level table, else median_mad."
    )
    pa_shift: float = Field(0.0, description="Picoamps taken off under pa normalisation.")
    pa_scale: float = Field(1.0, gt=0, description="Picoamps divided by under pa normalisation.")
    refine: bool = Field(False, description="Refine the base-to-signal map against the table.")
    refine_band: int = Field(5, ge=1, le=20, description="Bases that refinement may move a bound.")
    refine_penalty: tuple[
        Annotated[int, Field(ge=0, le=100)],
        Annotated[int, Field(ge=0, le=100)],
        Annotated[float, Field(ge=0, le=1000)],
    ] = Field((4, 3, 0.5), description="Target, limit and weight of the penalty on short dwells.")

    def check_inputs(self, has_levels: bool) -> None:
        """Refuses settings that need a level table or an alignment and have none."""
        needs_table = [name for name in self.channels if CHANNELS[name].source == "table"]
        needs_table += [name for name in ("refine", "signal_residual") if getattr(self, name)]
        needs_table += ["levels normalisation"] * (self.normalisation == "levels")
        if needs_table and not has_levels:
            raise LampreyError(f"{needs_table[0]} needs a level table; give one as levels")
        for name in self.channels:
            if CHANNELS[name].source == "alignment" and self.anchor == "basecall":
                raise LampreyError(f"channel {name} needs reference anchoring; leave it out")
            if self.channels.count(name) > 1:
                raise LampreyError(f"channel {name} is named twice; name it once")

    def resolve(self, molecule: Molecule, levels: LevelTable | None) -> "ChunkSpec":
        self.check_inputs(levels is not None)
        lacks: dict[Source, bool] = {"table": not levels, "alignment": self.anchor == "basecall"}
        standard = [name for name, c in CHANNELS.items() if c.standard and not lacks.get(c.source)]
        settled = {
            "molecule": molecule,
            "levels": levels,
            "channels": self.channels or standard,
            "normalisation": self.normalisation or ("levels" if levels else "median_mad"),
        }
        return ChunkSpec.model_validate(dict(self) | settled)


class ChunkSpec(ChunkSettings):
    """Chunk settings with nothing left open. It travels with every corpus and model."""

    molecule: Molecule
    normalisation: Normalisation
    levels: LevelTable | None = None
    cut_by: Literal["lamprey", "leech"] = "lamprey"

    @property
    def signal_shape(self) -> tuple[int, int]:
        return 1 + self.signal_residual, sum(self.window)

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self.channels), sum(self.feature_bases) + 1

    def differences(self, other: "ChunkSpec") -> list[str]:
        return [
            "level table" if key == "levels" else f"{key} ({value} and {getattr(other, key)})"
            for key, value in self
            if value != getattr(other, key)
        ]
