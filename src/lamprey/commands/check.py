from pydantic import Field

from lamprey.reads.check import check_sample
from lamprey.reads.prepare import Cutting
from lamprey.settings.base import Settings, UserPath

EXAMPLE = "lamprey check --pod5 wt.pod5 --bam wt.bam --motif GTTCGA --offset 2"


class Options(Settings):
    cutting: Cutting
    out: UserPath | None = Field(None, description="Also write the findings as JSON.")


def run(options: Options) -> None:
    cutting = options.cutting
    if cutting.sites.is_empty:
        # Without sites, every read that can be cut at all counts.
        any_base = cutting.sites.model_copy(update={"motif": ("A",), "offset": (0,)})
        cutting = cutting.model_copy(update={"sites": any_base})
    check = check_sample(cutting)
    print(check.describe())
    if options.out:
        check.save(options.out)
