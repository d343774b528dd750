"""Works out from the sheet which reads merge will test, so that earlier stages can leave them out.

The level table and a scan come before the split, and must not learn from the test reads.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
from pydantic import JsonValue

from lamprey.corpus.split import TEST, Rows, Splitter
from lamprey.corpus.table import CodedColumn
from lamprey.errors import LampreyError
from lamprey.reads.files import OpenReads
from lamprey.samples.sheet import Sample, pins_of
from lamprey.settings.classes import Classes
from lamprey.settings.document import Document
from lamprey.settings.scan import PEAK_NAME, RECORD_FILE
from lamprey.settings.split import SparedReads, SplitSettings, UsedReads

# Of a BED file, enough to hold its first peak.
FIRST_BYTES = 20_000


def spare(
    samples: Sequence[Sample], split: SplitSettings, seed: int, share: float, skips_bad: bool
) -> SparedReads:
    """Returns the labelled samples and runs that merge will test whole.

    Unless these cover every label, `share` of the other reads is spared too. POD5s are opened only
    where the split goes by runs that the sheet does not name.
    """
    if not samples:
        return SparedReads()
    by_runs = split.by == "run" or bool(split.test_runs)
    runs = {s: _runs_in_pod5(s, skips_bad) if by_runs and not s.run else {} for s in samples}
    rows = _rows(samples, runs)
    is_test = Splitter(split, pins_of(samples), seed).held_out(rows) == TEST

    def only_tested(column: CodedColumn) -> tuple[str, ...]:
        codes = np.setdiff1d(column.codes[is_test], column.codes[~is_test])
        return tuple(column.names[code] for code in codes)

    is_whole = len(set(rows.label.codes[is_test])) == len(rows.label.names)
    return SparedReads(
        seed=seed,
        spared_share=0 if is_whole else share,
        spared_runs=only_tested(rows.run) if by_runs else (),
        spared_samples=only_tested(rows.sample),
    )


def samples_to_scan(
    samples: Sequence[Sample], split: SplitSettings, seed: int, skips_bad: bool
) -> tuple[SparedReads, dict[Sample, set[str]]]:
    """Returns what a scan leaves for the test, and the samples that it reads, with their labels."""
    labelled = [sample for sample in samples if sample.is_labelled]
    # Folds divide the spared reads further.
    spared = spare(labelled, split, seed, 0.5 if split.folds else split.test_fraction, skips_bad)
    return spared, {s: s.labels() for s in labelled if s.name not in spared.spared_samples}


def samples_of(classes: Classes, labels: dict[Sample, set[str]]) -> list[Sample]:
    """Returns those of the `samples_to_scan` samples that have reads of these classes."""
    wanted = set().union(*classes.values())
    return [sample for sample, its in labels.items() if its & wanted]


def require_fair_test(samples: Sequence[Sample], split: SplitSettings) -> None:
    """Refuses pins that test the labels unevenly, and peaks that leave a label no test read."""
    if not split.test_runs:
        splitting, rows = Splitter(split, pins_of(samples), 0), _rows(samples, {})
        splitting.require_even_tests(rows.label, splitting.pinned(rows))
    for bed in sorted({sample.bed for sample in samples if sample.bed}):
        whole = [used for used in used_by_scan(bed) if not used.spared_share]
        unread = [s for s in samples if not any(used.covers(s.name, ()) for used in whole)]
        lacking = set().union(*map(Sample.labels, samples)).difference(*map(Sample.labels, unread))
        if lacking:
            raise LampreyError(
                f"the peaks in {bed} were chosen on every read of {min(lacking)}, or their "
                "scan.json is not beside them, so a test would flatter the model; scan again "
                "into a new outdir, which spares test reads, or add samples that it did not read"
            )


def _rows(samples: Sequence[Sample], runs: dict[Sample, dict[str, str]]) -> Rows:
    """Returns a row for each label in each run of each sample."""
    cells = [
        (sample.name, label, run, flow_cell or run)
        for sample in samples
        for label in sample.labels()
        for run, flow_cell in (runs.get(sample) or {sample.run or sample.name: ""}).items()
    ]
    sample, label, run, flow_cell = (
        CodedColumn.concat([(np.arange(len(cells)), list(column))])
        for column in zip(*cells, strict=True)
    )
    return Rows(sample, label, run, flow_cell, np.zeros(len(cells), bool))


def _runs_in_pod5(sample: Sample, skips_bad: bool) -> dict[str, str]:
    with TemporaryDirectory(prefix="lamprey-") as scratch:
        return OpenReads(sample.files(skips_bad), Path(scratch), 1, sample.reference).flow_cells


class _Scan(Document):
    """The part of a scan's record that says what it read."""

    FORMAT: ClassVar[str] = "lamprey scan"

    samples: dict[str, JsonValue]
    used_reads: tuple[UsedReads, ...] = ()


def used_by_scan(bed: Path | None) -> tuple[UsedReads, ...]:
    """Returns the reads that chose these sites, if they are a scan's peaks."""
    if not (bed and _holds_peaks(bed)):
        return ()
    record = bed.resolve().with_name(RECORD_FILE)
    if not record.is_file():
        return (UsedReads(spared_share=0, sources=None, chose_sites=True),)
    scan = _Scan.load(record)
    # Release 0.2.0 read all of each sample that it names.
    used = scan.used_reads or (UsedReads(spared_share=0, sources=tuple(scan.samples)),)
    return tuple(each.model_copy(update={"chose_sites": True}) for each in used)


def _holds_peaks(bed: Path) -> bool:
    if not bed.is_file():
        return False
    with bed.open("rb") as file:
        return PEAK_NAME.encode() in file.read(FIRST_BYTES)
