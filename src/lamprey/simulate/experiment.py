"""Writes every file of a simulated experiment."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import ClassVar, TextIO

from numpy.random import default_rng

from lamprey.errors import LampreyError
from lamprey.progress import progress
from lamprey.settings.simulation import Simulation
from lamprey.simulate import design, pore
from lamprey.simulate.reads import SimulatedRead, simulate_reads
from lamprey.simulate.sequencer import write_run
from lamprey.storage import Document, whole_file, write_text


class SimulationRecord(Document):
    """Marks a folder's files as simulated, and so as safe to replace."""

    FORMAT: ClassVar[str] = "lamprey simulation"

    settings: Simulation
    seed: int


def write_experiment(settings: Simulation, seed: int, folder: Path) -> None:
    """Other files in the folder are left alone."""
    _refuse_real_data(folder)
    for name in design.FILES:
        (folder / name).unlink(missing_ok=True)
    SimulationRecord(settings=settings, seed=seed).save(folder / design.RECORD_FILE)
    with (
        whole_file(folder / design.TRUE_READS_FILE) as partial,
        partial.open("w") as listing,
        progress("simulating samples", len(design.SAMPLES)) as report,
    ):
        listing.write("sample\tread_id\tlabel\treference\talignment\n")
        for number, sample in enumerate(design.SAMPLES):
            reads = simulate_reads(sample.label, settings, default_rng([seed, number, 1]))
            listed = _listed(reads, sample.name, listing)
            write_run(sample.name, listed, folder / sample.pod5, folder / sample.bam)
            report(number + 1)
    write_text(folder / design.REFERENCE_FILE, _fasta())
    write_text(folder / design.LEVELS_FILE, _level_table())
    write_text(folder / design.TRUE_CHARGING_FILE, _charging_table())
    write_text(folder / design.SHEET_FILE, design.sheet_text())


def _refuse_real_data(folder: Path) -> None:
    taken = [folder / name for name in design.FILES if (folder / name).exists()]
    if taken and not (folder / design.RECORD_FILE).exists():
        raise LampreyError(f"{taken[0]}: exists and was not simulated; choose another folder")


def _listed(reads: Iterator[SimulatedRead], sample: str, out: TextIO) -> Iterator[SimulatedRead]:
    for read in reads:
        print(sample, read.read_id, read.label, read.reference, read.alignment, sep="\t", file=out)
        yield read


def _fasta() -> str:
    return "".join(f">{name}\n{pore.to_text(bases)}\n" for name, bases in pore.references().items())


def _level_table() -> str:
    levels = zip(product(pore.LETTERS, repeat=pore.K), pore.kmer_levels(), strict=True)
    return "".join(f"{''.join(kmer)}\t{level:.4f}\n" for kmer, level in levels)


def _charging_table() -> str:
    rows = [f"{trna.name}\t{trna.amino_acid}\t{trna.charged_fraction}\n" for trna in design.TRNAS]
    return "reference\tamino_acid\tcharged_fraction\n" + "".join(rows)
