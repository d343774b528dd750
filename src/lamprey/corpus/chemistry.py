"""Whether reads are of one chemistry. What a run does not state is no mismatch."""

import math
import re
from collections.abc import Iterable
from itertools import combinations

from lamprey.corpus.manifest import Chemistry

# RNA002 runs state 3000 or 3012 Hz. The rates of different chemistries lie a fifth apart or more.
RATE_TOLERANCE = 0.01


def known_pore(chemistry: Chemistry) -> str | None:
    """Returns the pore, unless the run's kit left it unrecognised or names the other molecule's."""
    is_named = re.fullmatch(r"rna\d{3}|dna_r[\d.]+", chemistry.pore)
    return chemistry.pore if is_named and chemistry.pore.startswith(chemistry.molecule) else None


def differ(first: Chemistry, second: Chemistry) -> bool:
    """Tells whether the two contradict each other. A sample rate of 0 is unknown."""
    pores = {known_pore(first), known_pore(second)} - {None}
    rates = first.sample_rate, second.sample_rate
    has_other_rate = all(rates) and not math.isclose(*rates, rel_tol=RATE_TOLERANCE)
    return first.molecule != second.molecule or len(pores) > 1 or has_other_rate


def find_mismatch(chemistries: Iterable[Chemistry]) -> tuple[Chemistry, Chemistry] | None:
    """Returns the first two that contradict each other, if any do."""
    pairs = combinations(dict.fromkeys(chemistries), 2)
    return next((pair for pair in pairs if differ(*pair)), None)


def combine(chemistries: Iterable[Chemistry]) -> Chemistry | None:
    """Returns all that is known of some chemistries that agree, whatever their order."""
    found = list(chemistries)
    if not found:
        return None
    best = max(found, key=lambda chemistry: (known_pore(chemistry) or "", chemistry.pore))
    return best.model_copy(update={"sample_rate": max(each.sample_rate for each in found)})
