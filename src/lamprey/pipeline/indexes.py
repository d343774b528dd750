"""Keeps each output BAM's index at least as new as the BAM."""

from collections.abc import Iterable
from pathlib import Path


def touch_indexes(outputs: Iterable[str]) -> None:
    """Renews the indexes of the BAMs among the outputs of the jobs that just ran.

    Snakemake touches a job's outputs when it ends. Only a sorted BAM gets an index, so that cannot
    be declared as one, and samtools and IGV would take it to be out of date.
    """
    for bam in (Path(output) for output in outputs if output.endswith(".bam")):
        for index in bam.parent.glob(f"{bam.name}.[bc][as]i"):
            index.touch()
