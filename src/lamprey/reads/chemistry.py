"""What was sequenced, on which pore, and what basecalled it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings
from lamprey.settings.chunks import Molecule

# Patterns over "KIT FLOW-CELL", tried in order.
PORES = {
    "rna004": r"SQK-RNA004|SQK-DRB|004RA$",
    "rna002": r"SQK-RNA00[12]",
    "dna_r10.4.1": r"114",
    "dna_r9.4.1": r"MIN106|PRO00[12]|FLG001|LSK1(08|09|10)",
}

# The first Dorado version with a fault, the first without, and the molecule that it concerns.
DORADO_FAULTS = (
    ((0, 4, 0), (0, 4, 3), None, "split reads lack their offset"),
    ((0, 4, 0), (0, 5, 1), None, "ns is wrong after trimming"),
    ((0, 0, 0), (0, 6, 0), "rna", "untrimmed reads get a spurious ts"),
    ((0, 0, 0), (1, 4, 0), "rna", "sequence-based trimming corrupts move tables"),
    ((0, 4, 3), (2, 1, 0), "dna", "split reads are offset by about 10 samples"),
)


class Chemistry(Settings):
    molecule: Molecule
    pore: str
    sample_rate: int

    def __str__(self) -> str:
        return f"{self.molecule.upper()} ({self.pore}, {self.sample_rate} Hz)"


def basecall_models(texts: Iterable[str]) -> set[str]:
    """The models named in `@RG` lines or `RG` values."""
    pattern = r"(?:basecall_model=|_)((?:rna\d{3}|dna_r\d+)[\w.]*(?:@v\d+(?:\.\d+)*)?)"
    return {name for text in texts for name in re.findall(pattern, text, re.IGNORECASE)[:1]}


def detect(
    runs: Sequence[Mapping[str, Any]], models: set[str], stated: Molecule | None, source: Path
) -> Chemistry | None:
    """The one chemistry of a sample; None if its POD5s hold no run."""
    evidence = {f"basecall model {name}": _model_molecule(name) for name in sorted(models)}
    evidence |= {f"kit {_kit(run)}": kind for run in runs if (kind := _kit_molecule(run))}
    if not evidence:
        kinds = {run["experiment_type"].lower() for run in runs}
        evidence = {f"experiment type {kind!r}": _model_molecule(kind) for kind in kinds}
    # Stating the molecule overrules the run's settings, but not reads of both kinds.
    if len(set(map(_model_molecule, models)) if stated else set(evidence.values())) > 1:
        found = ", ".join(f"{clue} is {kind.upper()}" for clue, kind in evidence.items())
        raise LampreyError(
            f"{source}: DNA is mixed with RNA ({found}); give the files of one kind of molecule "
            "or, if the run was set up with the wrong kit, state the molecule"
        )
    molecule = stated or next(iter(evidence.values()), "dna")
    found_in_runs = {
        Chemistry(molecule=molecule, pore=_pore(run), sample_rate=run["sample_rate"])
        for run in runs
    }
    if len(found_in_runs) > 1:
        names = " and ".join(sorted(map(str, found_in_runs)))
        raise LampreyError(f"{source}: it mixes {names}; give the files of one chemistry")
    return next(iter(found_in_runs), None)


def basecall_programs(header: str) -> list[str]:
    """The basecallers in `@PG` lines, with their versions. Dorado's other tools do not count."""
    found = set()
    for line in header.splitlines():
        fields = {field[:2]: field[3:] for field in line.split("\t")[1:]}
        name, step = fields.get("PN", "").lower(), fields.get("ID", "").lower()
        is_basecaller = re.search("dorado|guppy|bonito|buttery|basecall", name)
        if line.startswith("@PG") and is_basecaller and not re.match("align|demux|trim", step):
            found.add(f"{name} {fields.get('VN', '')}".strip())
    return sorted(found)


def known_faults(header: str, molecule: Molecule) -> list[str]:
    programs = "\n".join(basecall_programs(header))
    versions = re.findall(r"^dorado (\d{1,9})\.(\d{1,9})\.(\d{1,9})", programs, re.MULTILINE)
    return [
        f"Dorado {'.'.join(version)} has a known tag fault: {fault}; "
        f"Dorado {'.'.join(map(str, fixed))} mends it"
        for version in sorted(set(versions))
        for first, fixed, concerns, fault in DORADO_FAULTS
        if first <= tuple(map(int, version)) < fixed and concerns in (None, molecule)
    ]


def _kit(run: Mapping[str, Any]) -> str:
    return f"{run['sequencing_kit']} {run['flow_cell_product_code']}".upper().strip()


def _pore(run: Mapping[str, Any]) -> str:
    known = (name for name, pattern in PORES.items() if re.search(pattern, _kit(run)))
    return next(known, _kit(run).lower() or "unknown")


def _kit_molecule(run: Mapping[str, Any]) -> Molecule | None:
    if re.search(r"^SQK-(RNA|DRB)|004RA$", _kit(run)):
        return "rna"
    return "dna" if re.match(r"SQK-(LSK|NBD|RBK|RAD|PCS|PCB|DCS|ULK)", _kit(run)) else None


def _model_molecule(name: str) -> Molecule:
    return "rna" if name.lower().startswith("rna") else "dna"
