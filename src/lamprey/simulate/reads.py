"""One simulated run's reads: what each truly is, and what the instrument and aligner made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.random import Generator

from lamprey.common.arrays import Array
from lamprey.settings.simulation import Simulation
from lamprey.simulate.basecall import Basecall, call
from lamprey.simulate.design import REPLICATE_SPREAD, STARVED, TRNAS, UNCHARGED, SimulatedSample
from lamprey.simulate.pore import SITE, FlowCell, references

# The share of reads with each kind of alignment. A `short` one ends before the site; an
# `ambiguous` one has a mapping quality of 0 and a secondary record.
ALIGNMENTS = {"good": 0.88, "unmapped": 0.05, "ambiguous": 0.04, "short": 0.03}


@dataclass(frozen=True)
class SimulatedRead:
    sample: SimulatedSample
    read_id: UUID
    label: str
    reference: str
    alignment: str
    start: int
    basecall: Basecall
    # In time order, with the `trimmed` samples that the basecaller skipped.
    picoamps: Array
    trimmed: int


def _charged_shares(sample: SimulatedSample, purity: float, random: Generator) -> Array:
    """Returns each tRNA's chance of carrying the sample's label, or else its amino acid."""
    if sample.label:
        return np.full(len(TRNAS), purity)
    is_starved = sample.condition == STARVED
    shares = np.array([t.starved_fraction if is_starved else t.charged_fraction for t in TRNAS])
    if not sample.condition:
        return shares
    odds = shares / (1 - shares) * random.lognormal(0, REPLICATE_SPREAD, len(shares))
    return odds / (1 + odds)


def simulate_run(
    samples: Sequence[SimulatedSample], settings: Simulation, random: Generator
) -> Iterator[SimulatedRead]:
    """Yields the reads of one flow cell, which takes its samples' molecules in any order."""
    flow_cell = FlowCell.draw(random)
    streams = [_sample_reads(sample, flow_cell, settings, random) for sample in samples]
    # A generator of its own, so that a lone sample's reads do not depend on it.
    turns = random.spawn(1)[0].permutation(len(samples) * settings.reads) % len(samples)
    return (next(streams[turn]) for turn in turns)


def _sample_reads(
    sample: SimulatedSample, flow_cell: FlowCell, settings: Simulation, random: Generator
) -> Iterator[SimulatedRead]:
    """Yields a sample's reads. With no label, each tRNA carries its amino acid at its own rate."""
    shares = dict(zip(TRNAS, _charged_shares(sample, settings.purity, random), strict=True))
    for alignment in random.choice(list(ALIGNMENTS), settings.reads, p=list(ALIGNMENTS.values())):
        trna = TRNAS[random.integers(len(TRNAS))]
        is_charged = random.random() < shares[trna]
        truth = (sample.label or trna.amino_acid) if is_charged else UNCHARGED
        effect = 0 if truth == UNCHARGED else settings.effect
        strength = effect * random.uniform(0.6, 1.4)
        bases = references()[trna.name]
        end = SITE - 5 if alignment == "short" else len(bases)
        aligned = range(random.integers(12), end - random.integers(6))
        trace = flow_cell.trace(bases, truth, strength, random)
        adapter = random.normal(flow_cell.baseline - 15, 6, random.integers(100, 400))
        yield SimulatedRead(
            sample=sample,
            read_id=UUID(bytes=random.bytes(16), version=4),
            label=truth,
            reference=trna.name,
            alignment=str(alignment),
            start=aligned.start,
            basecall=call(bases, trace, aligned, strength, random),
            picoamps=np.concatenate([adapter, trace.picoamps[::-1]]),
            trimmed=len(adapter),
        )
