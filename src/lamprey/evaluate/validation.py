"""What `lamprey validate` records of a model on new labelled reads."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from lamprey.common.arrays import Array
from lamprey.evaluate.metrics import Performance
from lamprey.model.runtime import HIGHEST_CL
from lamprey.settings.base import Settings, added
from lamprey.settings.document import Document
from lamprey.stats.intervals import wilson_interval
from lamprey.stats.scoring import Scores

# A rate can be told only if it allows this many false positives among the uncharged reads.
FEWEST_ERRORS = 3

# A score that is surely this much worse than in the model's own test is a misfit.
NOTABLE_LOSS = 0.05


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
    counts = (np.bincount(cl[its], minlength=HIGHEST_CL + 1) for its in (~is_charged, is_charged))
    # The reads at or above each value.
    false, true = (each[::-1].cumsum()[::-1] for each in counts)
    return tuple(_cutoff(false, true, rate) for rate in rates)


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


class ContextCalls(Settings):
    """The calls at sites with one 5-mer around them."""

    context: str
    calls: int
    false_calls: int

    @property
    def least_false_share(self) -> float:
        """Returns the lower end of the share's 95% interval."""
        return float(wilson_interval(np.array(self.false_calls), np.array(self.calls))[0])


class SampleResult(Settings):
    """The calls on all reads of one sample and label, but for those that are left out."""

    sample: str
    label: str
    true_class: str
    reads: int
    chunks: int
    # Reads that were left out because the model trained on them.
    trained_on: int
    # Chunks by the class that was called, those without a call, and those unlike the training's.
    calls: dict[str, int]
    no_calls: int
    unfamiliar: int | None
    # Those that are surest to have many false calls come first.
    by_context: tuple[ContextCalls, ...] = added(())
    # Whether the sheet takes all its reads for its label.
    is_pure: bool = added(True)

    def worst_contexts(self, most: int) -> list[ContextCalls]:
        return [each for each in self.by_context if each.false_calls][:most]

    @property
    def right_share(self) -> float | None:
        """Returns the share of the calls that agree with the label; None without a call."""
        called = self.chunks - self.no_calls
        return self.calls[self.true_class] / called if called else None


class Validation(Document):
    """A model's calls on labelled samples: all there is if too few classes have reads to score."""

    FORMAT: ClassVar[str] = "lamprey validation"

    model: str
    model_sha256: str
    # The model's own, from when it was made.
    test_metrics: Scores
    samples: tuple[SampleResult, ...]
    # Reads that were left out because the model trained on them. None if that is not known.
    trained_on: int | None
    # Says which chemistries differ, if the reads are of another than the training reads.
    across_chemistries: str
    warnings: tuple[str, ...] = ()

    @property
    def is_misfit(self) -> bool:
        """Whether the samples show that the model's error rates do not hold for them."""
        return any(map(self.is_called_worse, self.samples))

    def is_called_worse(self, sample: SampleResult) -> bool:
        """Tells whether a sample is surely called well below any class in the model's own test."""
        if sample.right_share is None or not sample.is_pure:
            return False
        # The balanced accuracy bounds each class's share of right calls from below.
        least = 1 - len(sample.calls) * (1 - self.test_metrics.balanced_accuracy)
        right, reads = np.array(sample.right_share * sample.reads), np.array(sample.reads)
        return bool(wilson_interval(right, reads)[1] < least - NOTABLE_LOSS)


class ScoredValidation(Validation, Performance):
    """Its scores stand at the top level, under the names that `metrics.json` gives them."""

    # Only of a model that writes the cl tag.
    cl_cutoffs: tuple[Cutoff, ...] = added(())

    @property
    def is_misfit(self) -> bool:
        return self.falls_short("auroc") or self.falls_short("balanced_accuracy")

    def falls_short(self, score: str) -> bool:
        """Tells whether a score is surely well below that of the model's own test."""
        _, high = self.intervals.get(score, (0, 1))
        return bool(high < getattr(self.test_metrics, score) - NOTABLE_LOSS)

    def finding(self) -> str:
        """Says in one sentence how the model does here, beside its own test."""
        interval = self.intervals.get("auroc")
        spread = " ({:.3f} to {:.3f})".format(*interval) if interval else ""
        crossed = f" It was {self.across_chemistries}." if self.across_chemistries else ""
        return (
            f"Model {self.model}: AUROC {self.auroc:.3f}{spread} on {self.reads:,} labelled reads, "
            f"and {self.test_metrics.auroc:.3f} in its own test.{crossed}"
        )


def load_validation(path: Path) -> Validation:
    validation = Validation.load(path)
    return ScoredValidation.load(path) if "auroc" in json.loads(path.read_bytes()) else validation
