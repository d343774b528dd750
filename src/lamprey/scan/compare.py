"""The `scan` stage: compares summed samples, and writes the scan's files.

It reads the sums twice, a block at a time: to learn the null, and to test each position.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from lamprey.common.arrays import Array
from lamprey.common.columns import coded_text, place_columns, position_keys
from lamprey.common.messages import counted, log, progress, warn, warnings_so_far
from lamprey.common.outputs import discard, refuse_overwrite, scratch_folder, whole_file
from lamprey.common.table_files import table_file
from lamprey.corpus.fates import READ_FATES_FILE, Fates
from lamprey.errors import LampreyError
from lamprey.reads.barcodes import demultiplexed
from lamprey.reads.sparing import samples_of, samples_to_scan
from lamprey.samples.checks import require_separate_reads
from lamprey.samples.sheet import Sample, read_sheet
from lamprey.scan.contrasts import Design
from lamprey.scan.null import Null, QValues, sample_positions
from lamprey.scan.peaks import find_summits, join_scans, least_shares, write_peaks, write_positions
from lamprey.scan.positions import MEASURES, Neighbours, PositionSums, with_margins
from lamprey.scan.record import Peak, ScanCounts, ScanRecord
from lamprey.scan.samples import SummedComparison, require_usable
from lamprey.scan.sums import SummedSample, SumOptions, write_sums
from lamprey.settings.base import Seed, Several, UserPath
from lamprey.settings.chunks import BASE_LETTERS
from lamprey.settings.flags import Command
from lamprey.settings.reads import SkipBadFiles
from lamprey.settings.scan import (
    BED_FILE,
    MOST_DISAGREEING,
    OTHER_REFERENCES,
    PEAKS_FILE,
    POSITIONS_FILE,
    PROFILES_FILE,
    RECORD_FILE,
    SCAN_FILES,
    ScanSettings,
    resolve_scan_classes,
)
from lamprey.settings.split import SparedReads, SplitSettings

TOP_PEAKS, TOP_REFERENCES = 50, 6
FEW_POSITIONS = 60

# For each set of bits in `PositionSums.bases`, its place in the letters.
_CODES = np.full(256, 4)
_CODES[[1, 2, 4, 8]] = range(4)
# Means are kept to 1/128, which is finer than a picture shows and compresses well.
GRID = 128


class ScanCommand(Command):
    """lamprey scan --samples samples.tsv --reference ref.fa --out scan
    lamprey scan --sums sums/wt sums/knockout --out scan
    """

    samples: UserPath | None = Field(
        None, description="The sample sheet. Samples of one class are replicates."
    )
    sums: Several[UserPath] = Field((), description="Outputs of `lamprey tally`, in its place.")
    join: Several[UserPath] = Field(
        (), description="Outputs of `lamprey scan`, in its place: lists all their peaks as one BED."
    )
    classes: dict[str, Several[str]] = Field(
        {}, description="Each class with its labels. Default: one class a label."
    )
    batches: dict[str, str] = Field(
        {}, description="Each sample's batch, with --sums. Classes are compared within batches."
    )
    scan: ScanSettings
    summing: SumOptions
    skip_bad_files: SkipBadFiles = False
    out: UserPath = Field(description="The folder for the tables of positions and peaks.")
    split: SplitSettings
    seed: Seed = 1

    def run(self) -> None:
        if sum(map(bool, (self.samples, self.sums, self.join))) != 1:
            raise LampreyError("give a sample sheet with --samples, or else --sums, or else --join")
        if self.batches and not self.sums:
            raise LampreyError("--batches goes with --sums; a sample sheet has a column batch")
        outputs = [self.out / name for name in SCAN_FILES]
        joined = [folder / BED_FILE for folder in self.join]
        refuse_overwrite(outputs, [self.samples, *self.summing.inputs, *joined])
        if self.join:
            join_scans(self.join, self.out)
            return
        record = scan_samples(self.samples, self) if self.samples else scan_sums(self.sums, self)
        print(record.next_step(self.out / BED_FILE))


def scan_sums(folders: Sequence[Path], options: ScanCommand) -> ScanRecord:
    comparison = SummedComparison(folders, options.classes, options.scan.min_coverage)
    sample = sample_positions(comparison.blocks())
    _require_one_reference(sample)
    classes = [replicate.class_index for replicate in comparison.columns]
    design = Design.of(sample, classes, comparison.batches_of_columns(options.batches))
    null = Null.fit(sample, design, Neighbours(sample, comparison.molecule, comparison.junctions))
    record = _compare(comparison, null, options.scan, options.out)
    log.info("%s: %s", " against ".join(record.classes), record.finding())
    return record


def scan_samples(sheet: Path, options: ScanCommand) -> ScanRecord:
    """Sums the samples that have reads of the classes in a temporary folder, and scans those."""
    listed = read_sheet(sheet)
    spared, labels = samples_to_scan(listed, options.split, options.seed, options.skip_bad_files)
    require_separate_reads(list(labels), sheet, "scan")
    classes = resolve_scan_classes(options.classes, set().union(*labels.values()), sheet)
    scanned = samples_of(classes, labels)
    reference, threads = options.summing.reference, options.summing.threads
    with (
        scratch_folder(options.out.resolve()) as scratch,
        demultiplexed(scanned, reference, options.out, options.skip_bad_files, threads) as samples,
    ):
        folders = [scratch / str(number) for number in range(len(samples))]
        for sample, folder in zip(samples, folders, strict=True):
            _sum_sample(sample, spared, options, folder)
        batches = {sample.name: sample.batch for sample in scanned}
        return scan_sums(folders, options.model_copy(update={"batches": batches}))


def _sum_sample(sample: Sample, spared: SparedReads, options: ScanCommand, folder: Path) -> None:
    summed = SummedSample(
        files=sample.files(options.skip_bad_files),
        sample=sample.name,
        label=sample.label,
        read_labels=sample.read_labels,
        run=sample.run,
    )
    reference = sample.reference or options.summing.reference
    summing = options.summing.model_copy(update={"reference": reference})
    sums = write_sums(summed, summing, spared, folder)
    require_usable(Fates.total([sums]), sample.bam[0], sums.max_failure_fraction)


def _compare(
    comparison: SummedComparison, null: Null, settings: ScanSettings, out: Path
) -> ScanRecord:
    """Writes a scan's files into the folder `out`. They appear only once all are whole."""
    classes = list(comparison.classes)
    batches = zip(comparison.columns, null.design.batches, strict=True)
    with ExitStack() as stack:
        # The record is renamed last.
        paths = {name: stack.enter_context(whole_file(out / name)) for name in SCAN_FILES[::-1]}
        profiles = paths[PROFILES_FILE]
        tested, summit_p = _write_profiles(comparison, null, profiles)
        positions = int(tested.sum())
        discoveries = QValues.of(summit_p, positions)
        peaks = write_positions(
            profiles, paths[POSITIONS_FILE], classes, discoveries, settings.max_q
        )
        write_peaks(peaks, paths[PEAKS_FILE], paths[BED_FILE])
        _join_read_fates(comparison, out / READ_FATES_FILE)
        top_peaks = [_peak(row, classes) for row in peaks.slice(0, TOP_PEAKS).to_pylist()]
        earlier = [text for sums in comparison.parts.values() for text in sums.warnings]
        comparison.warn()
        _warn_of_null(null, positions)
        record = ScanRecord(
            classes=comparison.classes,
            replicates=_samples_by_class(comparison),
            samples={name: ScanCounts(**dict(fates)) for name, fates in comparison.fates.items()},
            molecule=comparison.molecule,
            settings=settings,
            positions=positions,
            usual_difference=null.usual_difference,
            most_differ=null.most_differ,
            largest_significant_p=discoveries.largest_significant_p(settings.max_q),
            peaks=len(peaks),
            top_peaks=top_peaks,
            top_references=_top_references((p.reference for p in top_peaks), comparison, tested),
            batches={column.sample: batch for column, batch in batches if batch},
            used_reads=comparison.used_reads(),
            warnings=tuple(dict.fromkeys([*earlier, *warnings_so_far()])),
        )
        paths[RECORD_FILE].write_text(record.to_json(), encoding="utf-8")
    return record


def _require_one_reference(sample: PositionSums) -> None:
    disagreeing = np.mean(np.bitwise_count(sample.bases) > 1)
    if disagreeing > MOST_DISAGREEING:
        found = f"bases at {disagreeing:.0%} of the positions"
        raise LampreyError(OTHER_REFERENCES.format(found))


def _write_profiles(comparison: SummedComparison, null: Null, path: Path) -> tuple[Array, Array]:
    """Tests every position. Returns how many each reference has, and the summits' p values."""
    references, molecule = pa.array(comparison.references, pa.string()), comparison.molecule
    members = {
        name: np.flatnonzero(np.array(null.design.classes) == index).tolist()
        for index, name in enumerate(comparison.classes)
    }
    counts, summit_p = np.zeros(len(references), int), []
    with table_file(path) as append, progress("testing positions") as report:
        for block, rows in with_margins(comparison.blocks(), comparison.junctions):
            neighbours = Neighbours(block, molecule, comparison.junctions)
            tested = null.test(block, neighbours)
            is_summit, p = find_summits(tested, neighbours, molecule), tested.p
            share = np.zeros(len(block), np.float32)
            share[is_summit] = least_shares(block, np.flatnonzero(is_summit), null, neighbours)
            positions = block[rows]
            columns = _position_columns(positions, references, molecule)
            for name, replicates in members.items():
                columns |= _class_columns(positions, name, replicates)
            results = {"effect": tested.effect, "p_value": p, "is_summit": is_summit}
            results["share_low"] = np.floor(share * 100).astype(float) / 100
            append(columns | {name: pa.array(values[rows]) for name, values in results.items()})
            summit_p.append(p[rows][is_summit[rows]])
            counts += np.bincount(positions.reference, minlength=len(counts))
            report(int(counts.sum()))
    return counts, np.concatenate(summit_p)


def _samples_by_class(comparison: SummedComparison) -> Mapping[str, tuple[str, ...]]:
    return {
        name: tuple(each.sample for each in comparison.replicates if each.class_index == index)
        for index, name in enumerate(comparison.classes)
    }


def _peak(row: dict[str, Any], classes: Sequence[str]) -> Peak:
    coverage = [row.pop(f"coverage_{name}") for name in classes]
    return Peak(coverage=coverage, **row)


def _top_references(
    with_peaks: Iterable[str], comparison: SummedComparison, tested: Array
) -> tuple[str, ...]:
    longest = np.argsort(-tested, kind="stable")[:TOP_REFERENCES]
    others = [comparison.references[at] for at in longest if tested[at]]
    return tuple(dict.fromkeys([*with_peaks, *others]))[:TOP_REFERENCES]


def _warn_of_null(null: Null, positions: int) -> None:
    if null.most_differ:
        remedy = (
            "so the replicates alone set the bar for a peak"
            if null.has_replicates
            else "so a peak must stand out from those too, and most real sites are missed; "
            "add another run of a class, or train on a motif"
        )
        warn(
            "most_differ",
            "most positions differ between the classes, as when every base of a kind is modified "
            f"or the libraries were made differently: by {null.usual_difference:.2f} standard "
            f"deviations of a read, where ordinary runs differ by 0.1, {remedy}",
        )
    if positions < FEW_POSITIONS:
        warn(
            "few_positions",
            f"only {counted(positions, 'position')} could be tested, too few to learn well how the "
            "runs differ where nothing is modified; the p values allow for that, so only a strong "
            "site gives a peak, and a longer stretch of the reference would find more",
        )


def _join_read_fates(comparison: SummedComparison, out: Path) -> None:
    listings = {
        folder / READ_FATES_FILE: sums.sample.encode()
        for folder, sums in comparison.parts.items()
        if (folder / READ_FATES_FILE).exists()
    }
    if not listings:
        discard(out, "a table of sample and read_id")
        return
    with whole_file(out) as partial, partial.open("wb") as joined:
        joined.write(b"sample\tread_id\tfate\n")
        for path, sample in listings.items():
            with path.open("rb") as lines:
                next(lines)
                joined.writelines(sample + b"\t" + line for line in lines)


def _position_columns(
    positions: PositionSums, references: pa.Array, molecule: str
) -> dict[str, pa.Array]:
    keys = position_keys(positions.reference, positions.position, positions.reverse)
    base = coded_text(_CODES[positions.bases], list(BASE_LETTERS[molecule]))
    return place_columns(keys, references) | {"base": base}


def _class_columns(
    positions: PositionSums, name: str, replicates: Sequence[int]
) -> dict[str, pa.Array]:
    """Describes a class's reads. Levels are in SDs, and dwells in logs over the read's usual."""
    reads = positions.counts[:, replicates].sum(axis=1)
    means, squares = (
        dict(zip(MEASURES, totals[:, replicates].sum(axis=1).T / reads, strict=True))
        for totals in (positions.sums, positions.squares)
    )
    columns = {f"coverage_{name}": pa.array(reads)}
    for measure in ("level", "dwell"):
        deviation = np.sqrt((squares[measure] - means[measure] ** 2).clip(0))
        columns[f"{measure}_mean_{name}"] = _rounded(means[measure])
        columns[f"{measure}_sd_{name}"] = _rounded(deviation)
    return columns | {f"errors_{name}": _rounded(means["mismatch"] + means["deletion"])}


def _rounded(values: Array) -> pa.Array:
    return pa.array((np.rint(values * GRID) / GRID).astype(np.float32))
