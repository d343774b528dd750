"""The per-base feature channels. `rust/core/src/features.rs` computes them."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AfterValidator

ChannelSource = Literal["dwell", "signal", "table", "basecall", "alignment", "sequence"]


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
# What the workflow adds to the standard channels: the bases, and with a level table these twins.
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
