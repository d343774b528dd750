"""A run that scans for sites, and a later one that trains on what it found."""

from collections.abc import Sequence
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.pipeline.comparisons import resolve_comparisons
from lamprey.pipeline.config import Config
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.sheet import Sample
from lamprey.reads.per_read import read_labels
from lamprey.scan.record import ScanRecord
from lamprey.settings.classes import Classes
from lamprey.settings.scan import PEAK_NAME, RECORD_FILE, settle_classes

# Of a BED file, enough to hold its first line.
FIRST_BYTES = 2_000


def scannable(samples: Sequence[Sample]) -> dict[Sample, set[str]]:
    """Returns the samples that a scan may read, each with its labels."""
    return {
        sample: set(read_labels(sample.read_labels).values())
        if sample.read_labels
        else {sample.label}
        for sample in samples
        if sample.is_labelled and sample.split != "test"
    }


def samples_of(classes: Classes, labels: dict[Sample, set[str]]) -> list[Sample]:
    """Returns those of the `scannable` samples that have reads of these classes."""
    wanted = set().union(*classes.values())
    return [sample for sample, its in labels.items() if its & wanted]


def scan_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    """Settings for training may stay in the config, for the run that follows. None is used."""
    if config.model:
        raise LampreyError(f"{source}: a scan uses no model; leave out model, or sites: scan")
    labels = scannable(samples)
    found = list(settle_classes({}, set().union(*labels.values()), config.samples))
    scans = resolve_comparisons(config.comparisons, found, source)
    members = {name: samples_of(classes, labels) for name, classes in scans.items()}
    used = set().union(*members.values())
    chunks = config.chunks.model_copy(update={"anchor": "reference"})
    return Plan(
        config=config.model_copy(update={"chunks": chunks, "dorado": False}),
        samples=tuple(sample for sample in samples if sample in used),
        predicted=(),
        callers={},
        scans=scans,
        scanned={name: tuple(sample.name for sample in its) for name, its in members.items()},
    )


def flattered_test(plan: Plan) -> list[str]:
    """Returns a warning if the sites are a scan's peaks, and the scan may have seen the test."""
    beds = sorted({sample.bed for sample in plan.labelled if sample.bed})
    from_scan = [bed for bed in beds if _holds_peaks(bed) and not _test_was_kept_out(plan, bed)]
    if not from_scan:
        return []
    return [
        f"the sites in {from_scan[0]} come from a scan. If it read these samples, the test reads "
        "helped to choose them, which flatters the test AUROC (by up to 0.04 where it was "
        "measured); to avoid that, pin a sample of each label to test before you scan"
    ]


def _test_was_kept_out(plan: Plan, bed: Path) -> bool:
    """Whether each label has a pinned test sample, and the scan's record names none of those."""
    tests, record = [s for s in plan.labelled if s.split == "test"], bed.with_name(RECORD_FILE)
    if {s.label for s in tests} != {s.label for s in plan.labelled} or not record.is_file():
        return False
    return ScanRecord.load(record).samples.keys().isdisjoint(sample.name for sample in tests)


def _holds_peaks(bed: Path) -> bool:
    if not bed.is_file():
        return False
    with bed.open("rb") as file:
        return PEAK_NAME.encode() in file.read(FIRST_BYTES)
