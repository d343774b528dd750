from pydantic import Field

from lamprey.common.outputs import refuse_overwrite
from lamprey.common.progress import log
from lamprey.errors import LampreyError
from lamprey.levels.build import settle
from lamprey.levels.sample import LevelSource, draw_traces
from lamprey.pipeline.barcodes import by_barcode
from lamprey.pipeline.sheet import Sample, read_sheet
from lamprey.reads.request import Scope
from lamprey.settings.base import Settings, Several, Threads, UserPath
from lamprey.settings.chunks import Anchoring
from lamprey.settings.reads import (
    Demuxed,
    Filter,
    ReferencePath,
    SiteMotifs,
    SkipBadFiles,
)

EXAMPLE = "lamprey levels --samples samples.tsv --reference ref.fa --out levels.json"


class Options(Settings):
    samples: UserPath = Field(description="The sample sheet.")
    table: UserPath | None = Field(None, description="A published table. Default: learn one.")
    reference: ReferencePath = None
    anchoring: Anchoring
    sites: SiteMotifs = SiteMotifs()
    filter: Filter = Filter()
    test_runs: Several[str] = Field((), description="Runs that are held out, and so not used.")
    skip_bad_files: SkipBadFiles = False
    demuxed: Demuxed = ()
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file to write, for `prepare --levels`.")


def run(options: Options) -> None:
    refuse_overwrite([options.out], [options.samples, options.table, options.reference])
    sheet = read_sheet(options.samples)
    samples = [sample for sample in sheet if sample.is_labelled and sample.split != "test"]
    if not samples:
        raise LampreyError(f"{options.samples}: no sample to train on; label some, not as test")
    out, skips_bad, threads = options.out, options.skip_bad_files, options.threads
    with by_barcode(samples, options.reference, out, skips_bad, threads, options.demuxed) as dealt:
        sources = [_source(sample, options) for sample in dealt]
        traces = draw_traces(sources, options.test_runs, options.anchoring, out.parent, threads)
    settled = settle(traces, options.sites.motifs, options.table)
    settled.save(options.out)
    table = settled.table
    log.info("%d-mers, %s: centre %d, r = %.2f", table.k, settled.origin, table.centre, settled.fit)
    if settled.learned_fit is not None:
        log.info("a table learned from these reads has r = %.2f", settled.learned_fit)


def _source(sample: Sample, options: Options) -> LevelSource:
    files = sample.files(options.skip_bad_files)
    scope = Scope(options.filter, sample.reference or options.reference)
    return LevelSource(sample.name, files, scope, sample.run, sample.read_labels)
