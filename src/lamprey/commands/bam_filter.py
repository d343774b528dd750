from pydantic import Field

from lamprey.common.outputs import refuse_overwrite
from lamprey.reads.files import OpenReads, input_files
from lamprey.reads.subset import write_filtered_pod5
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.reads import CramReference, Filter, ReadFiles

EXAMPLE = "lamprey bam-filter --pod5 run/ --bam aligned.bam --min-mapq 10 --out kept.pod5"


class Options(Settings):
    files: ReadFiles
    reference: CramReference = None
    filter: Filter
    shard: bool = Field(False, description="One shard of a sample, which may select no read.")
    threads: Threads = 0
    out: UserPath = Field(description="The POD5 file to write.")


def run(options: Options) -> None:
    files = options.files
    reads = OpenReads(files, options.out.parent, options.threads, options.reference)
    inputs = [*input_files(files), options.filter.region_bed, options.reference]
    refuse_overwrite([options.out], inputs)
    write_filtered_pod5(reads, options.filter, options.out, may_be_empty=options.shard)
