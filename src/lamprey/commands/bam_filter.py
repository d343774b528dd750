import json

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.extension import native
from lamprey.progress import log, warn
from lamprey.reads.files import OpenReads, Traffic
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.reads import Filter, ReadFiles
from lamprey.storage import refuse_overwrite, whole_file

EXAMPLE = "lamprey bam-filter --pod5 run/ --bam aligned.bam --min-mapq 10 --out kept.pod5"


class Options(Settings):
    files: ReadFiles
    filter: Filter
    shard: bool = Field(False, description="One shard of a sample, which may select no read.")
    threads: Threads = 0
    out: UserPath = Field(description="The POD5 file to write.")


def run(options: Options) -> None:
    files = options.files
    reads = OpenReads(files, options.out.parent, options.threads)
    inputs = [*reads.pod5, *files.bam, *files.moves_bam, options.filter.region_bed]
    refuse_overwrite([options.out], inputs)
    with whole_file(options.out) as partial:
        records = json.dumps(reads.records(options.filter))
        outcome = json.loads(reads.index.filter_pod5(records, partial))
        warn(outcome["warnings"])
        kept, counts = outcome["reads"], outcome["fates"]
        fates = {name: count for (name, *_), count in zip(native.FATES, counts, strict=True)}
        fates = {"selected": fates.pop("extracted")} | {name: n for name, n in fates.items() if n}
        summary = f"{sum(counts):,} records: " + ", ".join(f"{n:,} {k}" for k, n in fates.items())
        if not kept and not options.shard:
            remedy = "check the filter, and that the POD5 is the one that was basecalled"
            raise LampreyError(f"{files.bam[0]}: it selects no read ({summary}); {remedy}")
    log.info("%s", Traffic(**outcome["traffic"]))
    log.info("kept %s of %s POD5 reads; %s", f"{kept:,}", f"{reads.index.read_count():,}", summary)
