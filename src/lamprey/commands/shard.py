import json
from contextlib import ExitStack

from pydantic import Field

from lamprey.progress import log
from lamprey.reads.files import OpenReads
from lamprey.settings.base import Settings, Several, Threads, UserPath
from lamprey.settings.reads import Filter, ReadFiles
from lamprey.storage import refuse_overwrite, whole_file

EXAMPLE = "lamprey shard --pod5 run/ --bam aligned.bam --out 0.bam 1.bam 2.bam"


class Options(Settings):
    files: ReadFiles
    threads: Threads = 0
    out: Several[UserPath] = Field(description="One BAM to write for each shard, in order.")


def run(options: Options) -> None:
    reads = OpenReads(options.files, options.out[0].parent, options.threads)
    refuse_overwrite(options.out, [*reads.pod5, *options.files.bam, *options.files.moves_bam])
    with ExitStack() as outputs:
        partials = [outputs.enter_context(whole_file(path)) for path in options.out]
        counts = reads.index.shard_bam(json.dumps(reads.records(Filter())), partials)
    log.info("records in each shard: %s", ", ".join(map(str, counts)))
