import tempfile
from pathlib import Path

from pydantic import Field

from lamprey.reads.check import check_sample
from lamprey.reads.cutting import Cutting
from lamprey.settings.base import Settings, UserPath
from lamprey.storage import refuse_overwrite

EXAMPLE = "lamprey check --pod5 wt.pod5 --bam wt.bam --motif GTTCGA --offset 2"


class Options(Settings):
    cutting: Cutting
    read_labels: UserPath | None = Field(None, description="Table of read_id and label.")
    out: UserPath | None = Field(None, description="Also write the findings as JSON.")


def run(options: Options) -> None:
    refuse_overwrite([options.out], [*options.cutting.inputs, options.read_labels])
    scratch = options.out.parent if options.out else Path(tempfile.gettempdir())
    check = check_sample(options.cutting, options.read_labels, scratch)
    print(check.describe())
    if options.out:
        check.save(options.out)
