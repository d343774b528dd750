"""One simulated run's reads: what each truly is, and what the instrument and aligner made of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.random import Generator

from lamprey.arrays import Array
from lamprey.settings.simulation import Simulation
from lamprey.simulate.basecall import Basecall, call
from lamprey.simulate.design import TRNAS, UNCHARGED
from lamprey.simulate.pore import SITE, FlowCell, references

# The share of reads with each kind of alignment. A `short` one ends before the site; an
# `ambiguous` one has a mapping quality of 0 and a secondary record.
ALIGNMENTS = {"good": 0.88, "unmapped": 0.05, "ambiguous": 0.04, "short": 0.03}


@dataclass(frozen=True)
class SimulatedRead:
    read_id: UUID
    label: str
    reference: str
    alignment: str
    start: int
    basecall: Basecall
    # In time order, with the `trimmed` samples that the basecaller skipped.
    picoamps: Array
    trimmed: int


def simulate_reads(label: str, settings: Simulation, random: Generator) -> Iterator[SimulatedRead]:
    """With no label, each tRNA carries its own amino acid at its own rate."""
    flow_cell = FlowCell.draw(random)
    for alignment in random.choice(list(ALIGNMENTS), settings.reads, p=list(ALIGNMENTS.values())):
        trna = TRNAS[random.integers(len(TRNAS))]
        is_charged = random.random() < trna.charged_fraction
        truth = label or (trna.amino_acid if is_charged else UNCHARGED)
        strength = settings.effect * random.uniform(0.6, 1.4) * (truth != UNCHARGED)
        bases = references()[trna.name]
        end = SITE - 5 if alignment == "short" else len(bases)
        aligned = range(random.integers(12), end - random.integers(6))
        trace = flow_cell.trace(bases, truth, strength, random)
        adapter = random.normal(flow_cell.baseline - 15, 6, random.integers(100, 400))
        yield SimulatedRead(
            read_id=UUID(bytes=random.bytes(16), version=4),
            label=truth,
            reference=trna.name,
            alignment=str(alignment),
            start=aligned.start,
            basecall=call(bases, trace, aligned, strength, random),
            picoamps=np.concatenate([adapter, trace.picoamps[::-1]]),
            trimmed=len(adapter),
        )
