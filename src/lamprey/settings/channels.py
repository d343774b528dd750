"""The per-base feature channels. `rust/core/src/features.rs` computes them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

Source = Literal["dwell", "signal", "table", "basecall", "alignment"]


@dataclass(frozen=True)
class ChannelInfo:
    source: Source
    meaning: str
    standard: bool = False

    @property
    def shows_sequence(self) -> bool:
        """Whether it is derived from the bases, and so is masked with them."""
        return self.source not in ("dwell", "signal")


CHANNELS = {
    "dwell": ChannelInfo("dwell", "samples spent on the base", standard=True),
    "dwell_log": ChannelInfo("dwell", "natural log of dwell", standard=True),
    "dwell_mean": ChannelInfo("dwell", "mean dwell of 5 centred bases"),
    "dwell_std": ChannelInfo("dwell", "SD of the dwell of 5 centred bases"),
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
}


def _known(name: str) -> str:
    if name not in CHANNELS:
        raise ValueError(f"not a channel; choose from {', '.join(CHANNELS)}")
    return name


Channel = Annotated[str, AfterValidator(_known)]
