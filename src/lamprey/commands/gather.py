from typing import Annotated

from pydantic import Field

from lamprey.flags import POSITIONAL
from lamprey.predict.passes import gather
from lamprey.predict.settings import Calling, Outputs
from lamprey.settings.base import Settings, Several, Threads, UserPath

EXAMPLE = """lamprey gather calls/0 calls/1 --bam aligned.bam \\
    --out-bam calls.bam --out-table calls.tsv.gz --out-summary summary.tsv"""


class Options(Settings):
    calls: Annotated[Several[UserPath], POSITIONAL] = Field(
        description="The --out-calls folder of each of the sample's shards."
    )
    bam: Several[UserPath] = Field(
        (), description="For --out-bam: the BAMs that were sharded, in the same order."
    )
    calling: Calling
    outputs: Outputs
    threads: Threads = 0


def run(options: Options) -> None:
    gather(options.calls, options.bam, options.calling, options.outputs, options.threads)
