"""How scores become probabilities and calls, and how calls are written."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from lamprey.settings.base import Settings

OpenShare = Annotated[float, Field(gt=0, lt=1)]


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


def _mod_code(code: str) -> str:
    if not re.fullmatch(r"[a-z]|[1-9]\d{0,8}", code):
        raise ValueError("a modification code is one small letter, or a ChEBI number")
    return code


class Tagging(Settings):
    mod_codes: dict[str, Annotated[str, AfterValidator(_mod_code)]] = Field(
        {}, description="Each modified class's code in MM tags, such as m or 17802."
    )
    uncharged_class: str | None = Field(
        None, description="Write the cl tag: the probability of any class but this one."
    )
