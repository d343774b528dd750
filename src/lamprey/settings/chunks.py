"""How a chunk is cut, and its feature channels, which `rust/core/src/features.rs` computes."""

import base64
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, Several, added

ChannelSource = Literal["dwell", "signal", "table", "basecall", "alignment", "sequence"]

Molecule = Literal["dna", "rna"]
Normalisation = Literal["levels", "median_mad", "zscore", "quantile", "pa"]
Samples = Annotated[int, Field(ge=1, le=20_000)]
Bases = Annotated[int, Field(ge=0, le=500)]
StoreMaps = Annotated[bool, Field(description="Store base-to-signal maps, for signal_kmer.")]

# Bases of context on each side of a chunk's map, and on each side of the focus in `kmer`.
CONTEXT = 4
KMER_FLANK = 5
UNKNOWN_BASE = 4
# By molecule and base code.
BASE_LETTERS = {"dna": "ACGTN", "rna": "ACGUN"}

_MISFIT = "the level table's values or centre do not fit its k"


@dataclass(frozen=True)
class ChannelInfo:
    source: ChannelSource
    meaning: str
    standard: bool = False
    # How it follows a stretch of time, if it does.
    timing: Literal["linear", "log"] | None = None
    # Measured under the refined map, and not under the basecaller's moves.
    is_refined: bool = False

    @property
    def needs_table(self) -> bool:
        return self.source == "table" or self.is_refined

    @property
    def shows_sequence(self) -> bool:
        """Whether it is derived from the bases, and so is masked with them."""
        return self.source not in ("dwell", "signal")


CHANNELS = {
    "dwell": ChannelInfo("dwell", "samples spent on the base", standard=True, timing="linear"),
    "dwell_log": ChannelInfo("dwell", "natural log of dwell", standard=True, timing="log"),
    "dwell_mean": ChannelInfo("dwell", "mean dwell of 5 centred bases", timing="linear"),
    "dwell_std": ChannelInfo("dwell", "SD of the dwell of 5 centred bases", timing="linear"),
    "dwell_ratio": ChannelInfo("dwell", "dwell / dwell_mean"),
    "level_mean": ChannelInfo("signal", "mean normalised signal", standard=True),
    "level_median": ChannelInfo("signal", "its median", standard=True),
    "level_std": ChannelInfo("signal", "its SD", standard=True),
    "level_range": ChannelInfo("signal", "its highest less its lowest sample", standard=True),
    "level_skew": ChannelInfo("signal", "its skewness", standard=True),
    "level_kurtosis": ChannelInfo("signal", "its excess kurtosis", standard=True),
    "kmer_expected": ChannelInfo("table", "the level table's value", standard=True),
    "kmer_residual": ChannelInfo("table", "level_mean less kmer_expected", standard=True),
    "kmer_residual_abs": ChannelInfo("table", "its absolute value"),
    "base_quality": ChannelInfo("basecall", "Phred score; 0 where deleted", standard=True),
    "mismatch": ChannelInfo("alignment", "1 where another base was called", standard=True),
    "deletion": ChannelInfo("alignment", "1 where no base was called"),
    "base_a": ChannelInfo("sequence", "1 where the base is A"),
    "base_c": ChannelInfo("sequence", "1 where the base is C"),
    "base_g": ChannelInfo("sequence", "1 where the base is G"),
    "base_t": ChannelInfo("sequence", "1 where the base is T or U"),
}

REFINED = "refined_"
# Each channel that depends on where bases begin has a twin under the refined map.
CHANNELS |= {
    REFINED + name: replace(
        info, meaning=f"{name} under the refined map", standard=False, is_refined=True
    )
    for name, info in CHANNELS.items()
    if info.source in ("dwell", "signal", "table") and name != "kmer_expected"
}
# The usual channels are the standard ones, the bases, and with a level table these twins.
BASE_CHANNELS = tuple(name for name, info in CHANNELS.items() if info.source == "sequence")
USUAL_REFINED = tuple(
    REFINED + name
    for name in (
        "dwell_log",
        "level_mean",
        "level_std",
        "level_range",
        "level_skew",
        "level_kurtosis",
        "kmer_residual",
        "kmer_residual_abs",
    )
)


def _known(name: str) -> str:
    if name not in CHANNELS:
        raise ValueError(f"not a channel; choose from {', '.join(CHANNELS)}")
    return name


Channel = Annotated[str, AfterValidator(_known)]


@lru_cache(maxsize=4)
def _decoded(text: str) -> bytes:
    """Returns the finite float32 that base64 text holds. A job meets its table many times."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("the level table is not valid base64") from None
    if len(data) % 4 or not math.isfinite(sum(memoryview(data).cast("f"))):
        raise ValueError("the level table holds values that are not numbers")
    return data


def _word_length(text: str) -> int:
    """Returns the length of the words for which the text holds one value each."""
    count = len(_decoded(text)) // 4
    length = count.bit_length() // 2
    if not length or count != 4**length:
        raise ValueError(_MISFIT)
    return length


class LevelTerm(Settings):
    """What the word at one place in a k-mer adds to its level."""

    start: int = Field(ge=0, description="Place in the k-mer of the word's first base.")
    gap: int = added(0, ge=0, description="Bases that the word skips after its first.")
    values: str = Field(repr=False, description="As a table's, with one value for each word.")


class LevelTable(Settings):
    """The current that each k-mer is expected to give, standardised over the table.

    It has `values`, or else `terms` that add up to them and take a hundredth of the space.
    """

    k: int = Field(ge=1, le=10)
    centre: int = Field(ge=0, description="Place in its k-mer of the base that a level is for.")
    values: str = added(
        "", repr=False, description="Base64 of 4^k little-endian float32, AA…A first."
    )
    terms: tuple[LevelTerm, ...] = added((), repr=False, max_length=100)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.centre >= self.k or bool(self.terms) == bool(self.values):
            raise ValueError(_MISFIT)
        fits = [t.start + t.gap + _word_length(t.values) <= self.k for t in self.terms]
        if not (all(fits) if self.terms else _word_length(self.values) == self.k):
            raise ValueError(_MISFIT)
        return self

    def decode_values(self) -> bytes:
        """Returns the 4^k levels as little-endian float32."""
        return _summed(self.terms, self.k) if self.terms else _decoded(self.values)


@lru_cache(maxsize=4)
def _summed(terms: tuple[LevelTerm, ...], k: int) -> bytes:
    # Settings are imported before numpy is needed.
    import numpy as np

    levels = np.zeros(4**k, "<f4")
    for term in terms:
        effects = np.frombuffer(_decoded(term.values), "<f4")
        by_word = levels.reshape(4**term.start, 4, 4**term.gap, len(effects) // 4, -1)
        by_word += effects.reshape(4, 1, -1, 1)
    return levels.tobytes()


class Anchoring(Settings):
    molecule: Molecule | None = Field(None, description="Default: detected from the files.")
    anchor: Literal["reference", "basecall"] = Field(
        "reference", description="Find sites in the aligned reference, or in each read's basecall."
    )


class ChunkSettings(Anchoring):
    justify: Literal["start", "middle", "end"] = Field(
        "middle", description="Where in the site's base a chunk is centred: its focus."
    )
    window: tuple[Samples, Samples] = Field(
        (200, 200), description="Current measurements kept on each side of the site."
    )
    window_bases: tuple[Bases, Bases] | None = Field(
        None, description="Cut this many bases before and after the site, fitted to the window."
    )
    feature_bases: tuple[Bases, Bases] = Field(
        (7, 7), description="Bases before and after the site that get features."
    )
    channels: Several[Channel] = Field(
        (), description="Feature channels. Default: the usual ones that the inputs allow."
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
    refine_band: int = Field(
        5,
        ge=1,
        le=20,
        description="Bases by which refinement may move a base's start. Raise it for poor moves.",
    )
    refine_penalty: tuple[
        Annotated[int, Field(ge=0, le=100)],
        Annotated[int, Field(ge=0, le=100)],
        Annotated[float, Field(ge=0, le=1000)],
    ] = Field(
        (4, 3, 0.5),
        description="Keeps refinement from squeezing bases: one of d measurements, with d up to "
        "the second number, costs the third times (first + 1 − d)². Lower the first two for "
        "a faster pore.",
    )
    like_dorado: bool = added(
        False,
        description="Scale the signal and fill the window beyond a read's ends as Dorado does. "
        "`dorado: true` sets it for the model that needs it.",
    )

    @model_validator(mode="after")
    def _suits_dorado(self) -> Self:
        lacking = {
            "anchor: basecall": self.anchor != "basecall",
            "normalisation: levels": self.normalisation not in (None, "levels"),
            "justify: start or middle": self.justify == "end",
            "no refine": self.refine,
            "no window_bases": self.window_bases,
            "no signal_residual": self.signal_residual,
        }
        if self.like_dorado and any(lacking.values()):
            needs = ", ".join(need for need, is_lacking in lacking.items() if is_lacking)
            raise ValueError(f"like_dorado needs {needs}")
        return self

    def check_inputs(self, has_levels: bool) -> None:
        """Refuses settings that need a level table or an alignment and have none."""
        needs_table = [name for name in self.channels if CHANNELS[name].needs_table]
        switches = ("refine", "signal_residual", "like_dorado")
        needs_table += [name for name in switches if getattr(self, name)]
        if self.normalisation == "levels":
            needs_table.append("levels normalisation")
        if needs_table and not has_levels:
            raise LampreyError(f"{needs_table[0]} needs a level table; give one as levels")
        for name in self.channels:
            if CHANNELS[name].source == "alignment" and self.anchor == "basecall":
                raise LampreyError(f"channel {name} needs reference anchoring; leave it out")
            if self.channels.count(name) > 1:
                raise LampreyError(f"channel {name} is named twice; name it once")

    def standard_channels(self, has_levels: bool) -> tuple[str, ...]:
        """Returns the standard channels that the inputs allow."""
        lacks: dict[ChannelSource, bool] = {
            "table": not has_levels,
            "alignment": self.anchor == "basecall",
        }
        return tuple(name for name, c in CHANNELS.items() if c.standard and not lacks.get(c.source))

    def resolved_channels(self, has_levels: bool) -> tuple[str, ...]:
        """Returns `channels`, or its default. Under `refine`, a twin would repeat its channel."""
        refined = USUAL_REFINED if has_levels and not self.refine else ()
        return self.channels or (*self.standard_channels(has_levels), *BASE_CHANNELS, *refined)

    def resolve(self, molecule: Molecule, levels: LevelTable | None) -> "ChunkSpec":
        self.check_inputs(levels is not None)
        resolved = {
            "molecule": molecule,
            "levels": levels,
            "channels": self.resolved_channels(levels is not None),
            "normalisation": self.normalisation or ("levels" if levels else "median_mad"),
        }
        return ChunkSpec.model_validate(dict(self) | resolved)


class ChunkSpec(ChunkSettings):
    """Chunk settings with nothing left open. It travels with every corpus and model."""

    molecule: Molecule
    normalisation: Normalisation
    levels: LevelTable | None = None
    cut_by: Literal["lamprey", "leech"] = "lamprey"

    @property
    def signal_shape(self) -> tuple[int, int]:
        return 2 if self.signal_residual else 1, sum(self.window)

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self.channels), sum(self.feature_bases) + 1

    def differences(self, other: "ChunkSpec") -> list[str]:
        return [
            "level table" if key == "levels" else f"{key} ({value} and {getattr(other, key)})"
            for key, value in self
            if value != getattr(other, key)
        ]
