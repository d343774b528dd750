"""Measures what the scan finds, and prints the tables of benchmarks/README.md.

    python benchmarks/scan_accuracy.py DATA [real halves draws diluted told few power deep]

DATA is the folder of real reads.
"""

import io
import re
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pysam
from scipy.special import ndtr
from shared import argument_parser, print_header, print_row
from sklearn.metrics import average_precision_score, roc_auc_score

from lamprey.cli import run_command
from lamprey.scan.contrasts import Design
from lamprey.scan.null import Null, QValues
from lamprey.scan.peaks import find_summits
from lamprey.scan.positions import Neighbours, PositionSums
from lamprey.scan.record import ScanRecord
from lamprey.scan.samples import SummedComparison
from lamprey.scan.scores import STEPS
from lamprey.simulate.design import TRNAS, UNCHARGED, SimulatedSample, Simulation
from lamprey.simulate.experiment import write_run
from lamprey.simulate.pore import SITE
from lamprey.simulate.reads import simulate_run

RRNA_BASES = range(1804, 2895)
HALVED = ("rrna_m6a/wt", "rrna_m6a/ivt", "trna_pseudouridine/wt", "eligos_m7g/m7g_run1")
DEPTHS, DEEP, FRACTIONS = (10, 30, 100, 300, 1000), 3000, (0, 0.1, 0.25, 0.5, 1)
# No mixture takes more modified reads of a tRNA than this. With more, every site is found.
MOST_MODIFIED = 300
# Reads a tRNA and class in a draw, and the positions of a small scan.
DRAWN, FEW = 40, (12, 25, 40, 59)
# A peak this near a simulated site has found it. The site changes three bases on each side.
NEAR = 3


def scan(rows, work, *flags):
    """Returns the positions, the peaks and the record."""
    sheet, out = work / "samples.tsv", work / "scan"
    pd.DataFrame(rows).to_csv(sheet, sep="\t", index=False)
    with redirect_stdout(io.StringIO()):
        run_command(["scan", *map(str, ("--samples", sheet, "--threads", 1, "--out", out, *flags))])
    tables = (pd.read_csv(out / name, sep="\t") for name in ("positions.tsv.gz", "peaks.tsv"))
    return *tables, ScanRecord.load(out / "scan.json")


def rows_of(folder, *names):
    """Each sample is its own label. Some have their records in two BAMs."""
    reference = folder / "ref.fa"
    return [
        {"sample": name, "label": name, "pod5": folder / f"{name}.pod5", "bam": bam}
        | {"reference": reference if reference.exists() else ""}
        for name in names
        for bam in [*folder.glob(f"{name}.bam")] or sorted(folder.glob(f"{name}.t*.bam"))
    ]


def by_read(row, labels, work):
    """Returns the row with these labels for its reads, in place of one for all."""
    path = work / f"{row['sample']}.labels.tsv"
    pd.DataFrame(labels.items(), columns=["read_id", "label"]).to_csv(path, sep="\t", index=False)
    return row | {"label": "", "read_labels": path}


def names_of(row):
    return sorted({record.query_name for record in pysam.AlignmentFile(row["bam"])})


def pooled(rows, labels, work):
    """Returns the rows as one sample, whose reads have these labels."""
    return [by_read(row | {"sample": "pool"}, labels, work) for row in rows]


def from_known(positions, data):
    """Returns each position's distance from each known site of the rRNA."""
    known = pd.read_csv(data / "rrna_m6a/known_sites.bed", sep="\t", header=None)[1].to_numpy()
    return abs(np.asarray(positions)[:, None] - known[np.isin(known, RRNA_BASES)])


def from_psi55(peaks, data):
    entries = pysam.FastxFile(data / "trna_pseudouridine/ref.fa")
    sites = {entry.name: re.search("GTTCGA", entry.sequence).start() + 2 for entry in entries}
    return {name: peaks.position[peaks.reference == name] - site for name, site in sites.items()}


def real(data, work, _):
    positions, peaks, _ = scan(rows_of(data / "rrna_m6a", "wt", "ivt"), work)
    judged = positions[positions.position.isin(RRNA_BASES)]
    pair = from_known(judged.position, data).min(axis=1) == 0, judged.effect
    distances = from_known(peaks.position, data)
    print(f"rRNA: AUROC {roc_auc_score(*pair):.3f}, AP {average_precision_score(*pair):.2f}")
    print(f"rRNA: {len(peaks)} peaks, at these distances from a known site: {distances.min(1)}")
    print(f"rRNA: {(distances.min(axis=0) <= 1).sum()} sites have a peak within one base")

    peaks = scan(rows_of(data / "trna_pseudouridine", "wt", "trub"), work)[1]
    for name, offsets in from_psi55(peaks, data).items():
        print(f"{name}: peaks at {offsets.tolist()} from Ψ55")

    for folder, *names in (
        ("rrna_m6a", "wt", "ivt"),
        ("trna_pseudouridine", "wt", "trub"),
        ("eligos_m7g", "m7g_run1", "m7g_run2"),
        ("eligos_m7g", "m7g_run1", "unmod"),
        ("curlcake_m6a", "m6a", "unmod"),
        ("ivet_m6a", "m6a", "unmod"),
        ("dna_5mc", "mod", "can"),
    ):
        record = scan(rows_of(data / folder, *names), work)[2]
        print(f"{folder} {names}: {record.finding()}; usually by {record.usual_difference:.2f}")


def divided(row, share, seed):
    names = names_of(row)
    is_first = np.random.default_rng(seed).permutation(len(names)) < share * len(names)
    return dict(zip(names, np.where(is_first, "a", "b"), strict=True))


def halves(data, work, seeds):
    """Divides one sample's reads at random, evenly and one to nine. Every peak is false."""
    for path, share in product(HALVED, (0.5, 0.1)):
        (row,) = rows_of((data / path).parent, Path(path).name)
        with_peak, p = 0, []
        for seed in range(seeds):
            positions, peaks, _ = scan([by_read(row, divided(row, share, seed), work)], work)
            with_peak += int(not peaks.empty)
            p += positions.p_value.tolist()
        small = ", ".join(f"p < {at}: {np.mean(np.less(p, at)):.3%}" for at in (0.01, 0.001))
        print(f"{path}, {share:.0%} against the rest: {with_peak} of {seeds} have a peak; {small}")


def draws(data, work, seeds):
    """Draws few reads of each tRNA from the wild type and from the mutant."""
    rows, found, others = rows_of(data / "trna_pseudouridine", "wt", "trub"), [], 0
    for seed in range(5 * seeds):
        drawn = []
        for row in rows:
            records = [(r.query_name, r.reference_name) for r in pysam.AlignmentFile(row["bam"])]
            names = pd.DataFrame(records).drop_duplicates(0).groupby(1)[0]
            labels = dict.fromkeys(names.sample(DRAWN, random_state=seed), row["label"])
            drawn.append(by_read(row, labels, work))
        offsets = from_psi55(scan(drawn, work)[1], data).values()
        found.append([(abs(each) <= NEAR).any() for each in offsets])
        others += sum((abs(each) > NEAR).sum() for each in offsets)
    print(f"Ψ55 is found in {np.mean(found):.0%}; by tRNA {np.mean(found, axis=0)}")
    print(f"{others} of {others + np.sum(found)} peaks lie elsewhere")


def dilution(rows, seed):
    """Mixes half of the unmodified rRNA reads with as many native ones, against the other half."""
    labels = divided(rows[1], 0.5, seed)
    native = np.random.default_rng(seed).choice(names_of(rows[0]), len(labels) // 2, False)
    return labels | dict.fromkeys(native, "a")


def diluted(data, work, seeds):
    rows, counts = rows_of(data / "rrna_m6a", "wt", "ivt"), []
    for seed in range(2 * seeds):
        peaks = scan(pooled(rows, dilution(rows, seed), work), work)[1]
        distances = from_known(peaks.position, data).min(axis=1)
        counts.append([(distances <= 1).sum(), (distances <= NEAR).sum(), len(peaks)])
    print(f"mean peaks within 1 base of a site, within {NEAR}, and in all: {np.mean(counts, 0)}")


def told(data, work, seeds):
    """Tests the diluted rRNA along each known site's own signal, as the other native reads show it.

    It is also spared the scan's heavy tail, so it bounds what any scan could find.
    """
    rows, found = rows_of(data / "rrna_m6a", "wt", "ivt"), []
    for seed in range(seeds):
        labels = dilution(rows, seed)
        others = dict.fromkeys(set(names_of(rows[0])) - set(labels), "a")
        mixed = [by_read(row, labels, work) for row in rows]
        seen, count = site_scores(summed(mixed, work), data)
        pure = [by_read(rows[0], others, work), rows[1] | {"label": "b"}]
        signal, _ = site_scores(summed(pure, work), data)
        z = (seen * signal).sum(axis=1) / np.linalg.norm(signal, axis=1).clip(1e-9)
        found.append((QValues.of(ndtr(-z), count).summit_q <= 0.05).sum())
    print(f"told each site's place and signal, a test finds {np.mean(found):.1f} sites")


def site_scores(positions, data):
    """Returns the standard scores around each known site of the rRNA, and the positions tested."""
    neighbours = Neighbours(positions, "rna")
    (signed,) = fitted(positions, neighbours).test(positions, neighbours).scores.signed
    is_site = from_known(positions.position, data) == 0
    return is_site.T @ np.hstack(neighbours.at(signed, STEPS, 0)), len(positions)


def few(data, work, seeds):
    """Scans short stretches where nothing differs: of two runs, and of one sample's halves."""
    (halved,) = rows_of(data / "rrna_m6a", "ivt")
    print_header("Positions", "Scans", "With a peak", "p < 0.05", "p < 0.01")
    sums = {}
    for seed in range(seeds):
        for share in (0.5, 0.1):
            sums[seed, share] = summed([by_read(halved, divided(halved, share, seed), work)], work)
    sums["runs"] = summed(rows_of(data / "eligos_m7g", "m7g_run1", "m7g_run2"), work)
    for length in FEW:
        p, has_peak = [], []
        for name, positions in sums.items():
            for start in range(0, len(positions) - length, 60 if name == "runs" else 180):
                its_p, summit_p = tested(positions[start : start + length])
                p += its_p.tolist()
                has_peak.append(QValues.of(summit_p, length).largest_significant_p(0.05) > 0)
        shares = np.mean(has_peak), np.mean(np.less(p, 0.05)), np.mean(np.less(p, 0.01))
        print_row(length, len(has_peak), *(f"{share:.1%}" for share in shares))


def summed(rows, work):
    """Returns the sums of two classes, at all positions that a scan of these rows would test."""
    for row in rows:
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in row.items() if value]
        run_command(["tally", *flags, "--threads=1", f"--out={work / row['sample']}"])
    comparison = SummedComparison([work / row["sample"] for row in rows], {}, 5)
    apart = PositionSums.joined(comparison.blocks())
    of_class = np.eye(2, dtype=int)[[column.class_index for column in comparison.columns]]
    names = ("counts", "ends", "sums", "squares")
    totals = {name: np.einsum("pr...,rc->pc...", getattr(apart, name), of_class) for name in names}
    return replace(apart, **totals)


def fitted(positions, neighbours):
    return Null.fit(positions, Design.of(positions, (0, 1), ("", "")), neighbours)


def tested(positions):
    """Returns the p values of all positions, and of the summits."""
    neighbours = Neighbours(positions, "rna")
    found = fitted(positions, neighbours).test(positions, neighbours)
    return found.p, found.p[find_summits(found, neighbours, "rna")]


def simulated_run(name, depths, seed, work):
    """Writes a run with reads of each label. Returns its row, and their ids by label and tRNA."""
    reads, work = {}, work / f"run{seed[0]}"
    work.mkdir(exist_ok=True)
    for label, depth in depths.items():
        settings = Simulation(reads=int(len(TRNAS) * (1.14 * depth + 70)))
        # One seed gives one flow cell.
        made = simulate_run([SimulatedSample(name, label)], settings, np.random.default_rng(seed))
        reads = {read.read_id: read for read in made if read.alignment == "good"} | reads
    row = {"sample": name, "pod5": work / f"{name}.pod5", "bam": work / f"{name}.bam"}
    write_run([SimulatedSample(name, "")], iter(reads.values()), work)
    ids = {}
    for read in reads.values():
        ids.setdefault((read.label, read.reference), []).append(str(read.read_id))
    return row, ids


def mixture(run, counts, label, work):
    """Returns a row that takes this many reads of each kind from each tRNA."""
    row, ids = run
    taken = [read for (kind, _), reads in ids.items() for read in reads[: counts[kind]]]
    return by_read(row, dict.fromkeys(taken, label), work)


def power(_, work, seeds, depths=DEPTHS, fractions=FRACTIONS):
    """Each seed has two flow cells, and six tRNAs with one site each."""
    found = {
        (n, share): [] for n, share in product(depths, fractions) if n * share <= MOST_MODIFIED
    }
    bounds = {cell: [] for cell in found}
    for seed in range(seeds):
        amino_acid, plain = ("ala", "gly")[seed % 2], {UNCHARGED: max(depths)}
        control = simulated_run("control", plain, [seed, 0], work)
        treated = simulated_run("treated", plain | {amino_acid: MOST_MODIFIED}, [seed, 1], work)
        for depth, fraction in found:
            modified = round(depth * fraction)
            rows = [
                mixture(control, {UNCHARGED: depth}, "control", work),
                mixture(treated, {UNCHARGED: depth - modified, amino_acid: modified}, "mix", work),
            ]
            peaks = scan(rows, work)[1]
            is_true = (abs(peaks.position - SITE) <= NEAR) & (fraction > 0)
            found[depth, fraction].append((peaks.reference[is_true].nunique(), len(peaks)))
            bounds[depth, fraction] += peaks.share_low[is_true].tolist()

    def cell(*at):
        if at not in found:
            return ""
        share = np.mean(found[at], axis=0)[0] / len(TRNAS)
        return f"{share:.0%}" + (f" ({np.median(bounds[at]):.2f})" if bounds[at] else "")

    print("Sites found, and the median of their share_low")
    print_header("Reads a class", *(f"{share:.0%}" for share in fractions[1:]))
    for depth in depths:
        print_row(depth, *(cell(depth, share) for share in fractions[1:]))
    true, peaks = np.concatenate(list(found.values())).T
    print(f"{(peaks - true).sum()} of {peaks.sum()} peaks are false, in {len(peaks)} scans")
    rates = [np.mean([(n - hits) / max(n, 1) for hits, n in cell]) for cell in found.values()]
    print(f"false discovery rate: {np.mean(rates):.1%}, and {max(rates):.1%} in the worst cell")
    nulls = [count > 0 for depth in depths for _, count in found[depth, 0]]
    print(f"{sum(nulls)} of {len(nulls)} scans with no modified read have a peak")
    too_high = [bound > share for (_, share), its in bounds.items() for bound in its]
    print(f"{sum(too_high)} of {len(too_high)} bounds are above the true share")


def deep(data, work, seeds):
    power(data, work, max(seeds // 5, 1), [DEEP], FRACTIONS[:2])


def main():
    parts = {part.__name__: part for part in (real, halves, draws, diluted, told, few, power, deep)}
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    for name in given.parts:
        with TemporaryDirectory() as work:
            parts[name](given.data.absolute(), Path(work), given.seeds)


if __name__ == "__main__":
    main()
