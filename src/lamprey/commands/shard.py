from pydantic import Field

from lamprey.common.outputs import refuse_overwrite
from lamprey.reads.files import OpenReads, input_files
from lamprey.reads.subset import write_shards
from lamprey.settings.base import Settings, Several, Threads, UserPath
from lamprey.settings.reads import CramReference, ReadFiles

EXAMPLE = "lamprey shard --pod5 run/ --bam aligned.bam --out 0.bam 1.bam 2.bam"


class Options(Settings):
    files: ReadFiles
    reference: CramReference = None
    threads: Threads = 0
    out: Several[UserPath] = Field(description="One BAM to write for each shard, in order.")


def run(options: Options) -> None:
    reads = OpenReads(options.files, options.out[0].parent, options.threads, options.reference)
    refuse_overwrite(options.out, [*input_files(options.files), options.reference])
    write_shards(reads, options.out)
