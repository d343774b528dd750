"""The lowest cl that keeps uncharged reads from being counted as charged, at a stated rate."""

from collections.abc import Sequence

import numpy as np

from lamprey.common.arrays import Array
from lamprey.model.charging import HIGHEST_CL
from lamprey.settings.base import Settings
from lamprey.stats.proportions import wilson_interval

# A rate can be told only if it allows this many false positives among the uncharged reads.
FEWEST_ERRORS = 3


class Cutoff(Settings):
    """What counting `cl` and above as charged does. The rates are None where `cl` is."""

    target_fpr: float
    uncharged_reads: int
    # None if the reads are too few, or if not even the highest value meets the target.
    cl: int | None = None
    fpr: float | None = None
    # The upper end of its 95% interval.
    fpr_high: float | None = None
    tpr: float | None = None

    def finding(self) -> str:
        target = f"a false-positive rate of {100 * self.target_fpr:g}%"
        reads = f"{self.uncharged_reads:,} uncharged reads"
        if self.cl is not None:
            return (
                f"cl >= {self.cl} meets {target}: it takes {self.fpr:.2%} of {reads} (at most "
                f"{self.fpr_high:.2%}) and {self.tpr:.1%} of the charged ones"
            )
        if self.uncharged_reads * self.target_fpr < FEWEST_ERRORS:
            return f"{reads} are too few to place a cl for {target}"
        return f"no cl meets {target} on {reads}"


def cutoffs(cl: Array, is_charged: Array, rates: Sequence[float]) -> tuple[Cutoff, ...]:
    """Returns a cutoff for each rate, or none unless there are charged and uncharged reads."""
    if is_charged.all() or not is_charged.any():
        return ()
    false, true = _at_or_above(cl[~is_charged]), _at_or_above(cl[is_charged])
    return tuple(_cutoff(false, true, rate) for rate in rates)


def _at_or_above(cl: Array) -> Array:
    return np.bincount(cl, minlength=HIGHEST_CL + 1)[::-1].cumsum()[::-1]


def _cutoff(false: Array, true: Array, rate: float) -> Cutoff:
    reads = int(false[0])
    meeting = np.flatnonzero(false / reads <= rate)
    if reads * rate < FEWEST_ERRORS or not len(meeting):
        return Cutoff(target_fpr=rate, uncharged_reads=reads)
    cl = int(meeting[0])
    return Cutoff(
        target_fpr=rate,
        uncharged_reads=reads,
        cl=cl,
        fpr=false[cl] / reads,
        fpr_high=float(wilson_interval(false[cl], false[0])[1]),
        tpr=true[cl] / true[0],
    )
