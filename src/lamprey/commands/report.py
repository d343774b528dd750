from typing import Annotated

from pydantic import Field

from lamprey.flags import POSITIONAL
from lamprey.settings.base import Settings, UserPath

EXAMPLE = "lamprey report results --out results/report.html --out-table results/comparisons.tsv"


class Options(Settings):
    results: Annotated[UserPath, POSITIONAL] = Field(
        description="A run's results folder. Only what its run.json names is reported."
    )
    out: UserPath = Field(description="The HTML file to write.")
    out_table: UserPath | None = Field(
        None, description="Also write the scores of every comparison and arm, as a TSV."
    )
