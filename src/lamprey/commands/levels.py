from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.pipeline.sheet import read_sheet
from lamprey.progress import log
from lamprey.reads.extraction import Scope
from lamprey.reads.files import OpenReads
from lamprey.reads.settle_levels import Profile, sample_profiles, settle
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.chunks import Anchoring
from lamprey.settings.reads import Filter, ReferencePath

EXAMPLE = "lamprey levels --samples samples.tsv --reference ref.fa --out levels.json"


class Options(Settings):
    samples: UserPath = Field(description="The sample sheet.")
    table: UserPath | None = Field(None, description="A published table. Default: learn one.")
    reference: ReferencePath = None
    anchoring: Anchoring
    skip_bad_files: bool = Field(
        False, description="Go on without POD5s and BAMs that do not open."
    )
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file to write, for `prepare --levels`.")


def run(options: Options) -> None:
    samples = [s for s in read_sheet(options.samples) if s.is_labelled and s.split != "test"]
    if not samples:
        raise LampreyError(f"{options.samples}: no sample to train on; label some, not as test")
    by_label: dict[str, list[list[Profile]]] = {}
    chemistries = {}
    for sample in samples:
        reads = OpenReads(sample.files(options.skip_bad_files), options.out.parent, options.threads)
        chemistries[reads.chemistry(options.anchoring.molecule)] = sample.name
        if len(chemistries) > 1:
            found = " but ".join(f"{name} is {kind}" for kind, name in chemistries.items())
            raise LampreyError(f"{options.samples}: {found}; train on one chemistry at a time")
        scope = Scope(Filter(), sample.reference or options.reference)
        by_label.setdefault(sample.label, []).append(
            sample_profiles(reads, options.anchoring, scope)
        )
    settled = settle(list(by_label.values()), options.table)
    settled.save(options.out)
    table = settled.table
    log.info("%d-mers, %s: centre %d, r = %.2f", table.k, settled.origin, table.centre, settled.fit)
