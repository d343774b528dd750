"""Groups references into families: tRNAs by their names, or any by the user's table."""

import re
from collections.abc import Sequence
from pathlib import Path

from lamprey.common.messages import listing
from lamprey.common.tables import read_table
from lamprey.errors import LampreyError
from lamprey.samples.names import require_spelt_alike

# As GtRNAdb names a tRNA. What follows the anticodon tells isodecoders and copies apart.
TRNA = re.compile(
    r"(?P<prefix>.*?)(?:pre)?tRNA-(?P<isotype>[A-Za-z]+\d?)-(?P<anticodon>[ACGTUN]{3})(?![A-Za-z])"
)
# Words of a prefix that mark the cell's own nuclear tRNAs, and those of another genome.
OWN_GENOME = re.compile(r"(?<![a-z])(host|nuc|nuclear|cyto)[-_]", re.IGNORECASE)
OTHER_GENOME = re.compile(r"(?<![a-z])(mt|mito|chloro|plastid|phage)[a-z]*[-_]", re.IGNORECASE)


def families_of(references: Sequence[str], table: Path | None) -> list[str]:
    """Returns each reference's family. One that has none is a family of its own."""
    known = _by_anticodon(references) if table is None else read_families(table)
    return [known.get(name, name) for name in references]


def require_families_to_fit(references: Sequence[str], table: Path) -> None:
    """A table may list more references than the reads have, or fewer. Both at once is suspect.

    It takes the references of all samples that share the table, as each may have its own FASTA.
    """
    listed = set(read_families(table))
    if references and listed.isdisjoint(references):
        raise LampreyError(
            f"{table}: it lists none of the reads' references; name them as the BAM does, "
            f"such as {references[0]}"
        )
    unknown, unlisted = listed.difference(references), set(references) - listed
    if unknown and unlisted:
        raise LampreyError(
            f"{table}: it lists {listing(map(repr, sorted(unknown)), 3)}, which the BAM lacks, and "
            f"leaves {listing(sorted(unlisted), 3)} without a family; spell them as the BAM does, "
            "or delete those lines"
        )


def read_families(table: Path) -> dict[str, str]:
    families: dict[str, str] = {}
    by_line: dict[int, str] = {}
    for row in read_table(table, "reference", "family"):
        reference, family = row["reference"], row["family"]
        if not (reference and family):
            raise row.error("a cell is empty; give a reference and its family")
        if (earlier := families.setdefault(reference, family)) != family:
            raise row.error(f"{reference} is in the family {earlier} above; keep one")
        by_line[row.line] = family
    require_spelt_alike("families", by_line, table)
    if not families:
        raise LampreyError(f"{table}: it lists no reference; add a line for each")
    return families


def isotype_of(name: str) -> str:
    """Returns the isotype in a tRNA's name, such as Ala or iMet; nothing for any other name."""
    return found["isotype"] if (found := TRNA.match(name)) else ""


def _by_anticodon(references: Sequence[str]) -> dict[str, str]:
    """Returns each tRNA's family. A prefix stays only if it marks an organelle or a species."""
    parts = {
        name: (
            OWN_GENOME.sub("", found["prefix"]),
            f"tRNA-{found['isotype']}-{found['anticodon'].replace('U', 'T')}",
        )
        for name in references
        if (found := TRNA.match(name))
    }
    species: dict[str, set[str]] = {}
    for prefix, family in parts.values():
        if not OTHER_GENOME.search(prefix):
            species.setdefault(family, set()).add(prefix)
    return {
        name: prefix + family
        if OTHER_GENOME.search(prefix) or len(species.get(family, ())) > 1
        else family
        for name, (prefix, family) in parts.items()
    }
