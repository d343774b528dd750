from typing import Annotated

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.flags import POSITIONAL
from lamprey.predict.passes import gather
from lamprey.predict.settings import Calling, Outputs
from lamprey.progress import warn
from lamprey.reads.files import peek_bams
from lamprey.settings.base import Settings, Several, Threads, UserPath
from lamprey.storage import refuse_overwrite

EXAMPLE = """lamprey gather calls/0 calls/1 --bam aligned.bam \\
    --out-bam calls.bam --out-table calls.tsv.gz --out-summary summary.tsv"""


class Options(Settings):
    calls: Annotated[Several[UserPath], POSITIONAL] = Field(
        description="The --out-calls folder of each of the sample's shards."
    )
    bam: Several[UserPath] = Field(
        (), description="For --out-bam: the BAMs that were sharded, in the same order."
    )
    skip_bad_files: bool = Field(False, description="Go on without BAMs that do not open.")
    calling: Calling
    outputs: Outputs
    threads: Threads = 0


def run(options: Options) -> None:
    refuse_overwrite(options.outputs.paths(), options.bam)
    good, problems = peek_bams(options.bam)
    if problems and not (options.skip_bad_files and good):
        raise LampreyError("\n".join(problems))
    warn([f"skipped {problem}" for problem in problems])
    bams = [path for path in options.bam if path in good]
    gather(options.calls, bams, options.calling, options.outputs, options.threads)
