"""The simulated experiment's samples and files. The workflow imports this, so it stays light."""

from dataclasses import dataclass

MOTIF, OFFSET = "CCAGGC", 2
# Every tRNA has this motif too, too far from the amino acid to feel it.
CONTROL_MOTIF, CONTROL_OFFSET = "GTTCGA", 2

UNCHARGED = "uncharged"
LABELS = (UNCHARGED, "ala", "gly")

RECORD_FILE = "simulation.json"
SHEET_FILE = "samples.tsv"
REFERENCE_FILE = "reference.fa"
LEVELS_FILE = "levels.txt"
TRUE_READS_FILE = "true_reads.tsv"
TRUE_CHARGING_FILE = "true_charging.tsv"


@dataclass(frozen=True)
class Trna:
    name: str
    amino_acid: str
    # In the mixed sample. In a labelled one, every tRNA carries that sample's amino acid.
    charged_fraction: float


TRNAS = (
    Trna("tRNA-Ala-AGC", "ala", 0.9),
    Trna("tRNA-Ala-CGC", "ala", 0.6),
    Trna("tRNA-Ala-TGC", "ala", 0.2),
    Trna("tRNA-Gly-CCC", "gly", 0.1),
    Trna("tRNA-Gly-GCC", "gly", 0.8),
    Trna("tRNA-Gly-TCC", "gly", 0.5),
)


@dataclass(frozen=True)
class SimulatedSample:
    """One sequencing run, named as its sample is. The mixed sample has no label."""

    name: str
    label: str

    @property
    def pod5(self) -> str:
        return f"{self.name}.pod5"

    @property
    def bam(self) -> str:
        return f"{self.name}.bam"


SAMPLES = (
    *(SimulatedSample(f"{label}_{run}", label) for label in LABELS for run in (1, 2)),
    SimulatedSample("mixed", ""),
)

FILES = (
    SHEET_FILE,
    REFERENCE_FILE,
    LEVELS_FILE,
    TRUE_READS_FILE,
    TRUE_CHARGING_FILE,
    *(name for sample in SAMPLES for name in (sample.pod5, sample.bam)),
)


def sheet_text(prefix: str = "") -> str:
    """The sample sheet. `prefix` leads from the sheet's folder to the files."""
    rows = [f"{s.name}\t{s.label}\t{prefix}{s.pod5}\t{prefix}{s.bam}\t{s.name}\n" for s in SAMPLES]
    return "sample\tlabel\tpod5\tbam\trun\n" + "".join(rows)
