"""Holds modification codes against the bases at a sample's sites."""

from collections.abc import Mapping

from lamprey.errors import LampreyError
from lamprey.reads.extraction import Extraction
from lamprey.settings.chunks import KMER_FLANK, UNKNOWN_BASE
from lamprey.settings.mod_codes import BASE_OF_CODE, misplaced, suits
from lamprey.settings.reads import Sites


def first_site_bases(extraction: Extraction) -> set[str]:
    """Returns the bases at the sites of the first batch of chunks."""
    for (batch,) in extraction.batches():
        if codes := set(batch.chunks.kmer[:, KMER_FLANK].tolist()) - {UNKNOWN_BASE}:
            return {"ACGT"[code] for code in codes}
    return set()


def judge_mod_codes(mod_codes: Mapping[str, str], bases: set[str], sites: Sites) -> list[str]:
    """Stops on a code that suits none of the bases, and warns of a base that suits no code."""
    place = f"the sites ({sites.describe()})"
    remedy = "check the offset or the positions, which count from 0, and the strands"
    if sites.bed:
        remedy += " (a scan's peak can lie a base or two from the modified base)"
    if bases and (wrong := misplaced(mod_codes, bases)):
        name, code = next(iter(wrong.items()))
        raise LampreyError(
            f"mod_codes: {name} has the code {code}, a modification of {BASE_OF_CODE[code]}, but "
            f"{place} are at {' or '.join(sorted(bases))}; {remedy}, or change the code"
        )
    bare = [base for base in sorted(bases) if not any(suits(c, base) for c in mod_codes.values())]
    if not bare:
        return []
    return [f"some of {place} are at {' or '.join(bare)}, which none of mod_codes suits; {remedy}"]
