"""Finds classes that lose reads unequally before any is scored."""

from collections.abc import Sequence

import numpy as np

from lamprey.corpus.fates import group_of
from lamprey.corpus.manifest import Source
from lamprey.settings.classes import Classes
from lamprey.stats.proportions import wilson_interval

# Beside the failures, the fates that a molecule's own class can bring about.
LOSSES = ("unmapped", "filtered", "no_site")
# At this ratio between two classes' yields, a true 50% shows as 54%.
LEAST_RATIO = 1.17


def uneven_losses(sources: Sequence[Source], classes: Classes) -> list[str]:
    """Returns a warning if one class's labelled samples keep clearly fewer reads than another's."""
    counts = {name: _kept_and_lost(sources, labels) for name, labels in classes.items()}
    names = [name for name, (kept, _) in counts.items() if kept]
    if len(names) < 2:
        return []
    kept, lost = np.array([counts[name] for name in names]).T
    shares, (low, high) = kept / (kept + lost), wilson_interval(kept, kept + lost)
    worst, best = shares.argmin(), shares.argmax()
    if shares[best] < LEAST_RATIO * shares[worst] or low[best] <= high[worst]:
        return []
    shown = shares[worst] / (shares[worst] + shares[best])
    return [
        f"{shares[worst]:.0%} of the reads of class {names[worst]} reach the model, and "
        f"{shares[best]:.0%} of those of {names[best]}; if the class itself causes that, an even "
        f"mixture will show as {shown:.0%} {names[worst]}, which no estimate corrects; compare "
        "the samples' fates"
    ]


def _kept_and_lost(sources: Sequence[Source], labels: Sequence[str]) -> tuple[int, int]:
    fates = [fate for source in sources if source.label in labels for fate in source.fates.items()]
    kept = sum(count for name, count in fates if name == "extracted")
    return kept, sum(n for name, n in fates if name in LOSSES or group_of(name) == "failure")
