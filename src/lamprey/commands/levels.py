from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.pipeline.sheet import read_sheet
from lamprey.progress import log
from lamprey.reads.files import OpenReads
from lamprey.reads.request import Scope
from lamprey.reads.settle_levels import Profile, sample_profiles, settle
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.chunks import Anchoring
from lamprey.settings.reads import Filter, ReadFiles, ReferencePath
from lamprey.storage import refuse_overwrite

EXAMPLE = "lamprey levels --samples samples.tsv --reference ref.fa --out levels.json"


class Options(Settings):
    samples: UserPath = Field(description="The sample sheet.")
    table: UserPath | None = Field(None, description="A published table. Default: learn one.")
    reference: ReferencePath = None
    anchoring: Anchoring
    skip_bad_files: bool = Field(
        False, description=ReadFiles.model_fields["skip_bad_files"].description
    )
    threads: Threads = 0
    out: UserPath = Field(description="The JSON file to write, for `prepare --levels`.")


def run(options: Options) -> None:
    refuse_overwrite([options.out], [options.samples, options.table, options.reference])
    by_name = sorted(read_sheet(options.samples), key=lambda sample: sample.name)
    samples = [sample for sample in by_name if sample.is_labelled and sample.split != "test"]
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
