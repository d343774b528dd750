"""What one arm sees of a corpus's chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, Several, UserPath
from lamprey.settings.chunks import BASE_CHANNELS, Bases, Channel, ChunkSettings, Molecule, Samples

Encoding = Literal["signal_kmer", "base_onehot"]
InputKind = Literal["signal", "sequence", "features"]
Mask = Literal["none", "before", "after"]

# Samples on each side of the focus that the cnn looks at closely: four bases of DNA.
CLOSE_REACH = 48
# The same for Dorado's network. Wider windows take longer, and scored no better.
DORADO_REACH: dict[Molecule, int] = {"dna": 60, "rna": 120}
DORADO_LEAST_REACH = 20
# Its stride is chosen so that its LSTM takes about this many steps.
DORADO_STEPS, DORADO_MAX_STRIDE = 40, 6


class ViewSettings(Settings):
    crop: tuple[Samples, Samples] | None = Field(
        None,
        description="Current measurements kept on each side of the site. Default: all stored, or "
        f"{CLOSE_REACH} for a cnn whose features name their bases.",
    )
    crop_bases: tuple[Bases, Bases] | None = Field(
        None, description="Bases of features before and after the site. Default: the corpus's."
    )
    use_channels: Several[Channel] = Field((), description="Feature channels. Default: all.")
    drop_channels: Several[Channel] = Field((), description="Feature channels to leave out.")
    seq_encoding: Literal["auto", "signal_kmer", "base_onehot", "none"] = Field(
        "auto", description="How a network sees the bases; auto is signal_kmer where maps exist."
    )
    encoding_fallback: bool | None = Field(
        None, description="Use base_onehot on a corpus without maps. Default: only under auto."
    )
    mask: Mask = Field(
        "none", description="Hide the bases on this side of the site, and what derives from them."
    )
    dwell_templates: UserPath | None = Field(
        None, description="Table of label, position and dwell_mean; each label adds a channel."
    )

    def require_held_by(self, chunks: ChunkSettings, channels: Sequence[str]) -> None:
        """Refuses a view that asks for what chunks with these channels do not hold."""
        if chunks.refine and self.mask != "none":
            raise LampreyError(
                "mask cannot hide bases from chunks cut with refine, where those bases place every "
                "bound; leave out refine, or set mask to none"
            )
        if self.crop and chunks.window_bases:
            raise LampreyError("crop cannot cut chunks.window_bases; leave one out")
        for key, stored in (("crop", "window"), ("crop_bases", "feature_bases")):
            asked, limit = getattr(self, key), getattr(chunks, stored)
            if asked and (asked[0] > limit[0] or asked[1] > limit[1]):
                raise LampreyError(
                    f"{key} {list(asked)} reaches beyond chunks.{stored} {list(limit)}; "
                    "narrow the one or widen the other"
                )
        wanted = {*self.use_channels, *(["dwell"] if self.dwell_templates else [])}
        if absent := wanted.difference(channels):
            raise LampreyError(
                f"the chunks have no channel {min(absent)}; "
                f"add it to chunks.channels ({', '.join(channels)})"
            )


class Template(Settings):
    name: str
    # One value for each base of the view's features; 0 where the table gives none.
    dwell: tuple[float, ...]


class View(Settings):
    """Resolved view settings, which every arm and model stores."""

    inputs: tuple[InputKind, ...]
    window: tuple[Samples, Samples]
    feature_bases: tuple[Bases, Bases]
    channels: tuple[Channel, ...]
    templates: tuple[Template, ...] = ()
    # None for an arm that takes no sequence.
    seq_encoding: Encoding | None
    mask: Mask = "none"

    @model_validator(mode="after")
    def _states_an_encoding_for_its_sequence(self) -> Self:
        if ("sequence" in self.inputs) != bool(self.seq_encoding):
            raise ValueError(f"it states the encoding {self.seq_encoding} for {self.inputs}")
        return self

    def features_alone(self) -> Self:
        return self.model_copy(update={"inputs": ("features",), "seq_encoding": None})

    @property
    def has_base_channels(self) -> bool:
        return set(BASE_CHANNELS) <= set(self.channels)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return *self.channels, *(f"dwell_template:{template.name}" for template in self.templates)


@dataclass(frozen=True)
class DoradoWindow:
    """The centred part of a view's window that Dorado's network reads."""

    reach: int
    stride: int

    @classmethod
    def within(cls, window: tuple[int, int], molecule: Molecule) -> Self:
        reach = min(*window, DORADO_REACH[molecule])
        if reach < DORADO_LEAST_REACH:
            raise LampreyError(
                f"Dorado's network needs {DORADO_LEAST_REACH} measurements on each side of the "
                f"site, and the window has {reach}; widen window or crop"
            )
        return cls(reach, min(2 * reach // DORADO_STEPS, DORADO_MAX_STRIDE))
