"""Finds the peaks: the significant summits, less the flanks and echoes of stronger sites."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamprey.common.arrays import Array
from lamprey.common.outputs import whole_file
from lamprey.common.table_files import bed_file, summary_files, table_file
from lamprey.scan.contrasts import COMPARED, SQUARE_SPREAD, squares_within
from lamprey.scan.null import Null, PositionTests, QValues
from lamprey.scan.positions import MEASURES, Neighbours, PositionSums
from lamprey.scan.record import ScanRecord
from lamprey.scan.scores import IS_ERROR, STEPS, WEIGHTS, placing_statistic
from lamprey.settings.scan import BED_FILE, PEAK_NAME, RECORD_FILE

# Summits with a larger p value are not counted, which only makes q values larger.
LARGEST_P = 0.05
# Summits lie at least `NEAREST` bases apart. One site can disturb bases as far as `WIDTH`.
NEAREST, WIDTH = 3, 8
# Within that, a summit is a site of its own if the evidence falls to `DIP` times its own on the way
# to the stronger one, and its own is `WEAK` times the other's or more.
DIP, WEAK = 0.85, 0.25
# Where the two footprints overlap, chance makes such dips, so its own must also be `DISTINCT`.
OVERLAP, DISTINCT = 5, 4.0
# The miscalls' squared score marks a base by itself where it is this high, and this many times as
# high as beside it. The current of sites three apart merges, but such spikes do not.
LEAST_SPIKE, SHARPNESS = 12, 3
# A spike with less than this share of the effect beside it is on the flank of another site.
SPIKE_EFFECT = 0.7
SPIKE_WEIGHTS = IS_ERROR * WEIGHTS / WEIGHTS[IS_ERROR].max()
# A modified base of RNA also disturbs the motor, this many bases before it reaches the pore. That
# shows most in the dwell. A summit is taken for this echo if the dwell's share of it is over
# `ECHO` times its size beside the base's, unless that of the miscalls is over `OWN_ERRORS`.
MOTOR_STEPS, ECHO, OWN_ERRORS = range(8, 14), 0.3, 0.25
IS_DWELL = np.equal(COMPARED, "dwell")

# The bases that a site disturbs most. Those further off may belong to the next site.
OWN_STEPS = range(3)
# The difference is lessened by one standard error of chance and this many of runs, and each
# variance is moved by one. That is enough, since the bound lets the other molecules be all alike.
RUN_MARGIN = 2.0
# Chance alone gives a bound too. So only the surest difference counts, and any over this score.
SURE_SCORE = 5.0

MOST_BED_SCORE = 1000


def find_summits(tested: PositionTests, neighbours: Neighbours, molecule: str) -> Array:
    """Marks the positions that may be peaks."""
    effect, scores, is_open = tested.effect, tested.scores, tested.p <= LARGEST_P
    is_spike = is_open & _is_spike(scores.squares, neighbours)
    is_spike &= effect >= SPIKE_EFFECT * neighbours.largest(effect, range(1 - NEAREST, NEAREST))
    heights = np.where(is_spike, np.inf, effect)
    excess = placing_statistic(scores.squares, scores.weights, neighbours) - 1
    is_summit = is_spike | (
        is_open & _is_highest(heights, neighbours) & ~_is_flank(heights, excess, neighbours)
    )
    if molecule == "rna":
        is_summit &= ~_is_echo(effect * is_summit, scores.squares, neighbours)
    return is_summit


def _is_highest(values: Array, neighbours: Neighbours) -> Array:
    before = neighbours.largest(values, range(1 - NEAREST, 0))
    return (values > before) & (values >= neighbours.largest(values, range(1, NEAREST)))


def _is_spike(squares: Array, neighbours: Neighbours) -> Array:
    errors = squares @ SPIKE_WEIGHTS
    beside = np.mean(neighbours.at(errors, (-2, -1, 1, 2), 1), axis=0)
    return (errors > np.maximum(LEAST_SPIKE, SHARPNESS * beside)) & _is_highest(errors, neighbours)


def _is_flank(effect: Array, excess: Array, neighbours: Neighbours) -> Array:
    is_flank = np.zeros(len(effect), bool)
    for way, exceeds in ((-1, np.greater_equal), (1, np.greater)):
        steps = range(way, way * (WIDTH + 1), way)
        beside = np.array(neighbours.at(excess, steps, 0))
        is_joined = (np.minimum.accumulate(beside) > DIP * excess) | (excess < WEAK * beside)
        is_joined[:OVERLAP] |= excess < DISTINCT
        is_flank |= (exceeds(neighbours.at(effect, steps, 0), effect) & is_joined).any(axis=0)
    return is_flank


def _is_echo(heights: Array, squares: Array, neighbours: Neighbours) -> Array:
    parts = (squares - 1) @ np.c_[IS_DWELL, IS_ERROR, np.ones(len(COMPARED))]
    dwell, errors, whole = np.sum(neighbours.at(parts, STEPS, 0), axis=0).T
    base = neighbours.largest(heights, MOTOR_STEPS)
    return (base > 0) & (dwell * base > ECHO * whole * heights) & (errors < OWN_ERRORS * whole)


def least_shares(positions: PositionSums, rows: Array, null: Null, neighbours: Neighbours) -> Array:
    """Returns the least share of molecules that differ at each row, by any sure difference.

    If a class mixes molecules like the other's with a share s of any others, and the means differ
    by d, its variance is at least (1 - s)(v + d²/s), where v is the other's. A few molecules can
    only move a mean far by lying far out, which the variance would show.
    """
    near = np.array(neighbours.at(np.arange(len(positions)), OWN_STEPS, -1))[:, rows]
    wanted = positions[np.where(near < 0, rows, near).ravel()]
    pairs = combinations(sorted(set(null.design.classes)), 2)
    found = np.stack([_share_bounds(wanted, pair, null) for pair in pairs], axis=1)
    # By pair, step, site and measure.
    bounds, scores = found.reshape(*found.shape[:2], *near.shape, len(MEASURES))
    least = scores.max(axis=(0, 1, 3), keepdims=True).clip(max=SURE_SCORE)
    return np.where(scores >= least, bounds, 0).max(axis=(0, 1, 3))


def _share_bounds(positions: PositionSums, pair: tuple[int, int], null: Null) -> Array:
    """Returns the bound from each measure at each position, and its standard score."""
    is_taken = np.isin(null.design.classes, pair)
    design, positions = null.design.of_replicates(is_taken), positions.of_replicates(is_taken)
    (contrast,) = design.contrasts(positions).between_classes
    gap, chance = abs(contrast.difference[:, : len(MEASURES)]), contrast.variance[:, None]
    runs = null.noise.between.run_variance[: len(MEASURES)]
    margin = np.sqrt(chance + RUN_MARGIN**2 * runs)
    square = ((gap - margin).clip(0) * design.deviation(positions)) ** 2
    freedom, squares = (positions.counts - 1).clip(0), squares_within(positions)
    highs, lows = [], []
    for its in (np.equal(design.classes, each) for each in set(design.classes)):
        count = freedom[:, its].sum(axis=1, keepdims=True).clip(1)
        variance, doubt = squares[:, its].sum(axis=1) / count, 1 + SQUARE_SPREAD / np.sqrt(count)
        highs.append(variance * doubt)
        lows.append(variance / doubt)
    # The class that varies more is taken for the mixture, which gives the lower bound.
    mixed, plain = np.maximum(*highs), np.minimum(*lows)
    slope = mixed - plain + square
    bounds = 2 * square / (slope + np.sqrt(slope**2 + 4 * plain * square)).clip(1e-12)
    return np.array([bounds, gap / np.sqrt(chance + runs)])


def write_positions(
    profiles: Path, out: Path, classes: Sequence[str], discoveries: QValues, max_q: float
) -> pa.Table:
    """Writes every position with its q value, and returns the peaks, strongest first."""
    coverages = [f"coverage_{name}" for name in classes]
    names = ["reference", "position", "strand", *coverages, "effect", "p_value", "q_value", "base"]
    stored = [*(name for name in names if name != "q_value"), "is_summit", "share_low"]
    largest_p, peaks = discoveries.largest_significant_p(max_q), []
    with pq.ParquetFile(profiles) as source, table_file(out) as append:
        for group in range(source.num_row_groups):
            rows = source.read_row_group(group, stored, use_threads=False)
            p = rows["p_value"].to_numpy()
            shown = rows.append_column("q_value", pa.array(discoveries.q_values(p))).select(names)
            append(_columns(shown))
            is_peak = rows["is_summit"].to_numpy() & (p <= largest_p)
            peaks.append(shown.append_column("share_low", rows["share_low"]).filter(is_peak))
    return pa.concat_tables(peaks).sort_by([("effect", "descending")])


def write_peaks(peaks: pa.Table, table: Path, bed: Path) -> None:
    """Writes the peaks as a table and as BED, whose score is the q value on the Phred scale."""
    columns = _columns(peaks)
    with summary_files(table) as append:
        append(columns)
    phred = np.rint(-10 * np.log10(peaks["q_value"].to_numpy().astype(float)))
    with bed_file(bed) as append:
        append(
            {
                "reference": columns["reference"],
                "start": columns["position"],
                "end": pa.array(peaks["position"].to_numpy() + 1),
                "name": pa.array([f"{PEAK_NAME}{n + 1}" for n in range(len(peaks))], pa.string()),
                "score": pa.array(phred.clip(0, MOST_BED_SCORE).astype(int)),
                "strand": columns["strand"],
            }
        )


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return {name: table[name].combine_chunks() for name in table.column_names}


def join_scans(folders: Sequence[Path], out: Path) -> None:
    """Lists the peaks of several scans once each, so that one corpus can be cut at them all.

    Its record names all the samples and reads that chose them. The rest of that record is of the
    scan with the most peaks.
    """
    records = [ScanRecord.load(folder / RECORD_FILE) for folder in folders]
    scores: dict[tuple[str, ...], int] = {}
    for folder in folders:
        for line in (folder / BED_FILE).read_text(encoding="utf-8").splitlines():
            *place, _, score, strand = line.split("\t")
            scores[*place, strand] = max(int(score), scores.get((*place, strand), 0))
    strongest = max(records, key=lambda record: record.peaks)
    joined = strongest.model_copy(
        update={
            "samples": {name: its for record in records for name, its in record.samples.items()},
            "peaks": len(scores),
            "used_reads": tuple(dict.fromkeys(used for r in records for used in r.used_reads)),
        }
    )
    with whole_file(out / RECORD_FILE) as record_file, whole_file(out / BED_FILE) as bed:
        lines = (
            "\t".join([*place, f"{PEAK_NAME}{number}", str(score), strand]) + "\n"
            for number, ((*place, strand), score) in enumerate(scores.items(), 1)
        )
        bed.write_text("".join(lines), encoding="utf-8")
        record_file.write_text(joined.to_json(), encoding="utf-8")
