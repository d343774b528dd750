"""Whether to believe a model, judged from its test scores and those at the control sites."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lamprey.facts import counted
from lamprey.model.metrics import Interval, Metrics

CHANCE = 0.5
# Grades go by the lower end of the AUROC's interval.
STRONG, MODERATE = 0.9, 0.7
# With fewer, a bootstrap interval can be narrow by luck.
MIN_TEST_READS, MIN_CLASS_CHUNKS = 20, 5
# Shares of the way from chance to the model's score. A control below the first is negligible,
# however many reads make it certain; one from the second on confounds the score.
NEGLIGIBLE_SHARE, CONFOUNDING_SHARE = 0.1, 0.5

Word = Literal["confounded", "none", "inconclusive", "weak", "moderate", "strong"]
Control = Literal["absent", "at_chance", "above_chance", "as_good", "unclear"]
Tone = Literal["good", "caution", "bad", "plain"]

# From the least to the most believable.
HEADLINES: dict[Word, str] = {
    "confounded": "Do not trust this score: something other than the site can explain it.",
    "none": "The model does not tell the classes apart better than chance.",
    "inconclusive": "There are too few test reads to judge the model.",
    "weak": "The model tells the classes apart, but only weakly.",
    "moderate": "The model tells the classes apart moderately well.",
    "strong": "The model tells the classes apart well.",
}


@dataclass(frozen=True)
class Verdict:
    word: Word
    control: Control
    # Whether the sequence alone gets much of the score.
    by_sequence: bool
    reasons: tuple[str, ...]

    @property
    def headline(self) -> str:
        return HEADLINES[self.word]

    @property
    def rank(self) -> int:
        return list(HEADLINES).index(self.word)

    @property
    def is_usable(self) -> bool:
        return self.word in ("moderate", "strong")

    @property
    def tone(self) -> Tone:
        if self.word in ("confounded", "none"):
            return "bad"
        is_cleared = self.control == "at_chance" and not self.by_sequence
        return "good" if self.is_usable and is_cleared else "caution"


def judge(metrics: Metrics, control: Metrics | None, on_reference: bool = True) -> Verdict:
    """Under basecall anchoring the sequence holds the basecaller's errors, which may be real
    evidence, so there a telling sequence is pointed out but confounds nothing.
    """
    found = _control(metrics, control) if control else "absent"
    alone = metrics.sequence_alone_auroc
    by_sequence = _reaches(alone, CONFOUNDING_SHARE, metrics)
    sequence_suffices = on_reference and by_sequence and alone >= _interval(metrics)[0]
    word = _word(metrics, is_confounded=found == "as_good" or sequence_suffices)
    reasons = [_score_reason(metrics), *_hardest_pair(metrics)]
    if word == "inconclusive":
        reasons.append("A score on so few reads can be luck. Add reads, or raise test_fraction.")
    elif word != "none":
        if by_sequence:
            reasons.append(
                f"The bases around the site alone score {alone:.2f}, so the model may be "
                "recognising the sequence. Compare reads of the same references."
            )
        reasons.append(_control_reason(found, control))
    return Verdict(word, found, by_sequence, tuple(reasons))


def auroc_text(metrics: Metrics) -> str:
    form = ".3f" if 0.995 <= metrics.auroc < 1 else ".2f"
    low, high = _interval(metrics)
    interval = f" (95% interval {low:{form}} to {high:{form}})" if metrics.intervals else ""
    return f"{metrics.auroc:{form}}{interval}"


def _interval(metrics: Metrics) -> Interval:
    """With one test read of a class there is none, and the AUROC could be anything."""
    return metrics.intervals.get("auroc", (0, 1))


def _word(metrics: Metrics, is_confounded: bool) -> Word:
    low = _interval(metrics)[0]
    if _is_too_small(metrics):
        return "inconclusive"
    if low <= CHANCE:
        return "none"
    if is_confounded:
        return "confounded"
    return "strong" if low >= STRONG else "moderate" if low >= MODERATE else "weak"


def _is_too_small(metrics: Metrics) -> bool:
    smallest = min(result.chunks for result in metrics.by_class.values())
    return not metrics.intervals or metrics.reads < MIN_TEST_READS or smallest < MIN_CLASS_CHUNKS


def _control(metrics: Metrics, control: Metrics) -> Control:
    low, high = _interval(control)
    overlaps = high >= _interval(metrics)[0]
    if _is_too_small(control):
        return "unclear"
    if low <= CHANCE:
        return "unclear" if overlaps else "at_chance"
    if overlaps or _reaches(control.auroc, CONFOUNDING_SHARE, metrics):
        return "as_good"
    return "above_chance" if _reaches(high, NEGLIGIBLE_SHARE, metrics) else "at_chance"


def _reaches(auroc: float, share: float, metrics: Metrics) -> bool:
    return auroc - CHANCE >= share * (metrics.auroc - CHANCE)


def _score_reason(metrics: Metrics) -> str:
    return (
        f"On test data that it never saw ({counted(metrics.reads, 'read')}), its AUROC is "
        f"{auroc_text(metrics)}, where 0.5 is chance and 1 is perfect. It picks the right class "
        f"{metrics.balanced_accuracy:.0%} of the time; guessing would give "
        f"{1 / len(metrics.classes):.0%}."
    )


def _hardest_pair(metrics: Metrics) -> list[str]:
    names, counts = list(metrics.classes), np.array(metrics.confusion)
    errors = counts / counts.sum(axis=1, keepdims=True).clip(1) * (1 - np.eye(len(names)))
    if len(names) == 2 or not errors.any():
        return []
    true, taken = divmod(int(errors.argmax()), len(names))
    return [
        f"Its commonest mistake is to take {names[true]} for {names[taken]}, in "
        f"{errors.max():.0%} of the {names[true]} chunks."
    ]


def _control_reason(found: Control, control: Metrics | None) -> str:
    if not control:
        return (
            "It was not checked at control sites, so it may be telling sequencing runs apart "
            "rather than chemistry. Set control_sites to find out."
        )
    meaning = {
        "at_chance": "That is near chance and clearly lower, which points to the site itself.",
        "above_chance": "That is well below the model but above chance, so the sample or the "
        "flow cell may add to the score. Expect somewhat less on a new run.",
        "as_good": "That is much of the model's score, so the samples or flow cells differ "
        "away from the site too. Test on a further run of each class, or on classes that "
        "share a flow cell.",
        "unclear": "That is too uncertain to rule out the flow cell; more reads would settle it.",
    }
    return (
        "At the control sites, where the classes should not differ, the same training scores "
        f"{auroc_text(control)}. {meaning[found]}"
    )
