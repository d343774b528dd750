from typing import Annotated

from pydantic import Field

from lamprey.flags import POSITIONAL
from lamprey.pipeline.record import RECORD_FILE
from lamprey.progress import log
from lamprey.settings.base import Settings, Several, UserPath
from lamprey.storage import refuse_overwrite, write_text

EXAMPLE = "lamprey report results --out results/report.html --out-table results/comparisons.tsv"


class Options(Settings):
    results: Annotated[UserPath, POSITIONAL] = Field(
        description="A run's results folder. Only what its run.json names is reported."
    )
    plot: Several[str] = Field(
        (), description="The comparisons that get plots. Default: up to six, best and worst."
    )
    out: UserPath = Field(description="The HTML file to write.")
    out_table: UserPath | None = Field(
        None, description="Also write the scores of every comparison and arm, as a TSV."
    )


def run(options: Options) -> None:
    # Imported here so that --help does not wait for matplotlib.
    from lamprey.report import overview
    from lamprey.report.page import render
    from lamprey.report.results import Results
    from lamprey.report.table import comparisons_table

    refuse_overwrite([options.out, options.out_table], [options.results / RECORD_FILE])
    results = Results.load(options.results)
    write_text(options.out, render(results, overview.plotted(results, options.plot)))
    if options.out_table:
        write_text(options.out_table, comparisons_table(results.comparisons.values()))
    log.info("%s\nreport: %s", overview.summarise(results), options.out)
