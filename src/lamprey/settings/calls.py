"""How scores become probabilities and calls, and how calls are written."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, Several, Share, UserPath

OpenShare = Annotated[float, Field(gt=0, lt=1)]
AcrossChemistries = Annotated[
    bool,
    Field(description="Call reads of another kit than the model's. Every output then says so."),
]

# The letters of the SAM specification, their ChEBI numbers, and the further numbers of Dorado.
_CODES = {
    "C": "C m h f c 27551 76792 76794 76793 21839 19228",
    "T": "T g e b 16964 80961 17477 17802 19227",
    "U": "U",
    "A": "A a 28871 21891 17596 69426",
    "G": "G o 44605 19229",
    "N": "N n 18107",
}
# The base's letter in MM, where N is any base. Other codes may stand on any base.
BASE_OF_CODE = {code: base for base, codes in _CODES.items() for code in codes.split()}


class CalibrationSettings(Settings):
    prior: dict[str, PositiveFloat] = Field(
        {}, description="Each class's expected share of new reads. Default: equal shares."
    )
    target_precision: OpenShare | None = Field(
        None, description="Make no call below the probability that gives this precision."
    )
    target_fpr: OpenShare | None = Field(
        None, description="Likewise for a false-positive rate. With neither, every site is called."
    )

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if self.target_precision and self.target_fpr:
            raise ValueError("give target_precision or target_fpr, not both")
        return self


def _mod_code(given: object) -> str:
    code = str(given)
    if not re.fullmatch(r"[a-zACGTUN]|[1-9]\d{0,8}", code):
        raise ValueError(
            "a modification code is one small letter, a ChEBI number, or A, C, G, T, U or N"
        )
    return code


ModCodes = dict[str, Annotated[str, BeforeValidator(_mod_code)]]


class Tagging(Settings):
    mod_codes: ModCodes = Field(
        {}, description="Each modified class's code in MM tags, such as m or 17802."
    )
    uncharged_class: str | None = Field(
        None, description="Write the cl tag: the probability of any class but this one."
    )


class SiteChoice(Settings):
    """Narrows the sites that the models' own motifs give."""

    bed: UserPath | None = Field(None, description="Score only the sites in this BED file.")
    anchors: UserPath | None = Field(
        None, description="Score only each read's sites in this table of read_id and position."
    )
    all_motif_sites: bool = Field(
        False, description="Score every motif match with a model that trained on listed sites."
    )


class Calling(Settings):
    """How probabilities become calls."""

    threshold: Share | None = Field(
        None, description="Make no call below this probability. Default: the model's thresholds."
    )
    corpus: Several[UserPath] = Field(
        (), description="A model's corpus, where its file does not record all its training reads."
    )
    background: Several[UserPath] = Field(
        (),
        description="Calls of the same molecules without the chemistry, as from --out-calls. "
        "They adapt the model, and correct each position's false calls.",
    )
    within: Several[str] = Field(
        (),
        description="Sum a model over only the reads that another gives one class, as in "
        "amino_acid=charging:charged; or auto, where one class holds all of a model's labels; "
        "or none. Default: auto.",
    )

    @property
    def inputs(self) -> tuple[Path, ...]:
        return *self.corpus, *self.background


def suits(code: str, base: str) -> bool:
    """Tells whether a base, one of A, C, G and T, can have the modification."""
    return BASE_OF_CODE.get(code, "N").replace("U", "T") in ("N", base)


def site_bases(motifs: Sequence[tuple[str, int]]) -> set[str]:
    """Returns the bases that the motifs put at a site; none if they leave that open."""
    letters = {motif[offset] for motif, offset in motifs}
    return letters if letters <= set("ACGT") else set()


def misplaced(mod_codes: Mapping[str, str], bases: Collection[str]) -> dict[str, str]:
    """Returns the codes, by class, that none of the bases can have."""
    return {
        name: code for name, code in mod_codes.items() if not any(suits(code, b) for b in bases)
    }


def refuse_misplaced(
    mod_codes: Mapping[str, str], bases: Collection[str], place: str, remedy: str
) -> None:
    """Refuses a code that none of the bases at `place` can have, if the bases are known."""
    if bases and (wrong := misplaced(mod_codes, bases)):
        name, code = next(iter(wrong.items()))
        raise LampreyError(
            f"mod_codes: {name} has the code {code}, a modification of {BASE_OF_CODE[code]}, but "
            f"{place} are at {' or '.join(sorted(bases))}; {remedy}, or change the code"
        )
