"""Which base each modification code belongs to."""

from collections.abc import Collection, Mapping, Sequence

# The letters of the SAM specification, their ChEBI numbers, and the further numbers of Dorado.
_CODES = {
    "C": "C m h f c 27551 76792 76794 76793 21839 19228",
    "T": "T g e b 16964 80961 17477 17802 19227",
    "U": "U",
    "A": "A a 28871 21891 17596 69426",
    "G": "G o 44605 19229",
    "N": "N n 18107",
}
# The base's letter in MM, where N is any base. Other codes may stand on any base.
BASE_OF_CODE = {code: base for base, codes in _CODES.items() for code in codes.split()}


def suits(code: str, base: str) -> bool:
    """Tells whether a base, one of A, C, G and T, can have the modification."""
    return BASE_OF_CODE.get(code, "N").replace("U", "T") in ("N", base)


def site_bases(motifs: Sequence[tuple[str, int]]) -> set[str]:
    """Returns the bases that the motifs put at a site; none if they leave that open."""
    letters = {motif[offset] for motif, offset in motifs}
    return letters if letters <= set("ACGT") else set()


def misplaced(mod_codes: Mapping[str, str], bases: Collection[str]) -> dict[str, str]:
    """Returns the codes, by class, that none of the bases can have."""
    return {
        name: code for name, code in mod_codes.items() if not any(suits(code, b) for b in bases)
    }
