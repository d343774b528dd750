"""Lengthens a motif into the 3' adapter, so that a chance match in a tRNA's body is no site."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lamprey.common.progress import log, warn
from lamprey.common.words import listing
from lamprey.errors import LampreyError
from lamprey.settings.reads import Sites

# Bases after the site. The adapters of aa-tRNA-seq differ beyond it.
FURTHEST = 16
# Bases that fewer of the references have after their last match are taken for no adapter's.
LEAST_SHARE = 0.2


def lengthened(sites: Sites, reference: Path | None) -> Sites:
    """Returns the sites with at least `adapter_bases` more bases in their motif.

    The bases are those that follow the motif's last match in the references. More are taken
    while a reference still has two matches.
    """
    if not sites.adapter_bases:
        return sites
    ((motif, offset),) = sites.motifs
    if reference is None:
        warn([f"with no reference FASTA, any {motif} in a tRNA's body is a site too; give one"])
        return sites
    sequences, motifs, repeated = _holding(motif, reference), [motif], []
    shortest = len(motif) + sites.adapter_bases
    for length in range(shortest, max(shortest, offset + 1 + FURTHEST) + 1):
        if not (longer := _common_endings(list(sequences.values()), motif, length)):
            break
        motifs = longer
        if not (
            repeated := [name for name, bases in sequences.items() if _count(motifs, bases) > 1]
        ):
            break
    described = " or ".join(motifs)
    if sequences and motifs == [motif]:
        warn([f"{reference}: no adapter follows {motif} in it, so every match is a site"])
    if repeated:
        warn([f"{reference}: {listing(repeated)} hold {described} twice, and both are sites"])
    if lacking := [name for name, bases in sequences.items() if not _count(motifs, bases)]:
        remedy = "if they have another adapter, set adapter_bases to 0"
        warn([f"{reference}: {listing(lacking)} have no site, as they lack {described}; {remedy}"])
    log.info("with the adapter's bases, the motif is %s", described)
    return sites.model_copy(update={"motif": tuple(motifs), "offset": (offset,)})


def _holding(motif: str, reference: Path) -> dict[str, str]:
    """Returns by name the references that hold the motif."""
    import pysam

    try:
        with pysam.FastxFile(str(reference.absolute())) as entries:
            named = ((str(e.name), str(e.sequence).upper().replace("U", "T")) for e in entries)
            return {name: bases for name, bases in named if motif in bases}
    except (OSError, ValueError) as error:
        raise LampreyError(f"{reference}: not read as FASTA ({error})") from None


def _common_endings(sequences: Sequence[str], motif: str, length: int) -> list[str]:
    """Returns the words of this length that often start at a reference's last match."""
    words = Counter(bases[bases.rfind(motif) :][:length] for bases in sequences)
    return sorted(
        word
        for word, count in words.items()
        if count >= LEAST_SHARE * len(sequences) and re.fullmatch(f"[ACGT]{{{length}}}", word)
    )


def _count(motifs: Sequence[str], bases: str) -> int:
    return len(re.findall(f"(?={'|'.join(motifs)})", bases))
