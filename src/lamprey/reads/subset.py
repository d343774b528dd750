"""Writes parts of a sample to files of their own: filtered signal, shards and barcodes."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pydantic import Field

from lamprey.common.extension import Filtered, native
from lamprey.common.messages import log, warn
from lamprey.common.outputs import refuse_overwrite, whole_file, whole_folder
from lamprey.corpus.fates import GROUP
from lamprey.errors import LampreyError
from lamprey.reads.files import (
    BARCODES_FILE,
    Alignments,
    BarcodeIndex,
    OpenReads,
    describe_traffic,
    input_files,
)
from lamprey.samples.paths import find_bams
from lamprey.settings.base import Several, Threads, UserPath
from lamprey.settings.flags import Command
from lamprey.settings.reads import BarcodeTable, CramReference, Filter, MovesBams, ReadFiles


class BamFilterCommand(Command):
    """lamprey bam-filter --pod5 run/ --bam aligned.bam --min-mapq 10 --out kept.pod5"""

    files: ReadFiles
    reference: CramReference = None
    filter: Filter
    shard: bool = Field(False, description="One shard of a sample, which may select no read.")
    threads: Threads = 0
    out: UserPath = Field(description="The POD5 file to write.")

    def run(self) -> None:
        files = self.files
        reads = OpenReads(files, self.out.parent, self.threads, self.reference)
        inputs = [*input_files(files), self.filter.region_bed, self.reference]
        refuse_overwrite([self.out], inputs)
        with whole_file(self.out) as partial:
            records = json.dumps(reads.records(self.filter))
            outcome: Filtered = json.loads(reads.index.filter_pod5(records, partial))
            warn("selection", *outcome["warnings"])
            kept, summary = outcome["reads"], _summary(outcome["fates"])
            if not kept and not self.shard:
                raise LampreyError(
                    f"{reads.files.bam[0]}: it selects no read ({summary}); "
                    "check the filter, and that the POD5 is the one that was basecalled"
                )
        log.info("%s", describe_traffic(outcome["traffic"]))
        log.info("%s", f"kept {kept:,} of {reads.index.read_count():,} POD5 reads; {summary}")


def _summary(counts: Sequence[int]) -> str:
    fates = dict(zip(GROUP, counts, strict=True))
    fates = {"selected": fates.pop("extracted")} | {name: n for name, n in fates.items() if n}
    return f"{sum(counts):,} records: " + ", ".join(f"{n:,} {name}" for name, n in fates.items())


class ShardCommand(Command):
    """lamprey shard --pod5 run/ --bam aligned.bam --out 0.bam 1.bam 2.bam"""

    files: ReadFiles
    reference: CramReference = None
    threads: Threads = 0
    out: Several[UserPath] = Field(description="One BAM to write for each shard, in order.")

    def run(self) -> None:
        reads = OpenReads(self.files, self.out[0].parent, self.threads, self.reference)
        refuse_overwrite(self.out, [*input_files(self.files), self.reference])
        with ExitStack() as outputs:
            partials = [outputs.enter_context(whole_file(path)) for path in self.out]
            counts = reads.index.shard_bam(json.dumps(reads.records(Filter())), partials)
        log.info("records in each shard: %s", ", ".join(map(str, counts)))


class DemuxCommand(Command):
    """lamprey demux --bam run.bam --out by_barcode"""

    bam: Several[UserPath] = Field(min_length=1, description="BAM, CRAM or SAM files of the run.")
    moves_bam: MovesBams = ()
    barcode_table: BarcodeTable = None
    reference: CramReference = None
    skip_bad_files: bool = Field(False, description="Go on without BAMs that do not open.")
    threads: Threads = 0
    out: UserPath = Field(description="The folder to write. Give it as --bam, with --barcode.")

    def run(self) -> None:
        table, reference = self.barcode_table, self.reference
        bams = [*self.bam, *self.moves_bam]
        refuse_overwrite([self.out], [*bams, *find_bams(bams), table, reference])
        files = Alignments(self.bam, self.moves_bam, reference, barcode_table=table)
        write_barcodes(files, self.out, self.skip_bad_files, self.threads)


def write_barcodes(run: Alignments, out: Path, skips_bad: bool, threads: int) -> None:
    with whole_folder(out, BARCODES_FILE) as folder:
        opened, _ = run.opened(folder, skips_bad)
        parts = json.loads(native.demux_bam(opened.all_records(folder, threads), folder))
        index = BarcodeIndex(source=run.bam[0], barcodes=parts)
        index.save(folder / BARCODES_FILE)
    counts = (f"{name} {part.records:,}" for name, part in index.barcodes.items())
    log.info("records of each barcode: %s", ", ".join(counts))
