"""Whether to believe a model, judged from its test scores and those at the control sites."""

import numpy as np

from lamprey.common.words import counted, listing
from lamprey.evaluation.control_scores import ChosenControl, Unchecked
from lamprey.evaluation.metrics import Metrics, Performance
from lamprey.model.verdict import Control, Verdict, Word, name_suspect
from lamprey.settings.purity import SamplePurity
from lamprey.stats.scoring import Interval

CHANCE = 0.5
# Grades go by the lower end of the AUROC's interval.
STRONG, MODERATE = 0.9, 0.7
# With fewer, a bootstrap interval can be narrow by luck.
MIN_TEST_READS, MIN_CLASS_CHUNKS = 20, 5
# Shares of the way from chance to the model's score. A control below the first is negligible,
# however many reads make it certain; one from the second on confounds the score.
NEGLIGIBLE_SHARE, CONFOUNDING_SHARE = 0.1, 0.5


def judge(
    metrics: Metrics, control: Performance | Unchecked | None, on_reference: bool = True
) -> Verdict:
    """Returns the verdict on a model, from its test scores and those at the control sites.

    Under basecall anchoring the sequence holds the basecaller's errors, which may be real evidence,
    so there a telling sequence is pointed out but confounds nothing.
    """
    scored = control if isinstance(control, Performance) else None
    found = _control(metrics, scored) if scored else "absent"
    alone = metrics.sequence_alone_auroc
    by_sequence = _reaches(alone, CONFOUNDING_SHARE, metrics)
    sequence_suffices = on_reference and by_sequence and alone >= _interval(metrics)[0]
    word = _word(metrics, is_confounded=found == "as_good" or sequence_suffices)
    reasons = [*map(str, metrics.odd_samples), _score_reason(metrics)]
    reasons += [*_purity_reason(metrics), *_hardest_pair(metrics)]
    if word == "inconclusive":
        reasons.append("A score on so few reads can be luck. Add reads.")
    elif word != "none":
        if by_sequence:
            reasons.append(
                f"The bases around the site alone score {alone:.2f}, so the model may be "
                "recognising the sequence. Compare reads of the same references."
            )
        if metrics.shares_runs:
            reasons.append("The classes were sequenced together, which rules out the flow cell.")
        reason = _control_reason(found, control, metrics.shares_runs)
        reasons.append(name_suspect(reason, metrics.shares_runs))
        if found in ("above_chance", "as_good") and isinstance(control, ChosenControl):
            reasons += _quality_reason(control)
    return Verdict(
        verdict=word,
        reasons=reasons,
        auroc=metrics.auroc,
        control=found,
        control_auroc=scored.auroc if scored else None,
        control_interval=scored.intervals.get("auroc") if scored else None,
        by_sequence=by_sequence,
        shares_runs=metrics.shares_runs,
        odd_samples=[odd.sample for odd in metrics.odd_samples],
    )


def auroc_text(metrics: Performance) -> str:
    form = ".3f" if 0.995 <= metrics.auroc < 1 else ".2f"
    low, high = _interval(metrics)
    interval = f" (95% interval {low:{form}} to {high:{form}})" if metrics.intervals else ""
    return f"{metrics.auroc:{form}}{interval}"


def _interval(metrics: Performance) -> Interval:
    """Returns the AUROC's interval: 0 to 1 where a class has a single test read."""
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


def _is_too_small(metrics: Performance) -> bool:
    smallest = min(result.chunks for result in metrics.by_class.values())
    return not metrics.intervals or metrics.reads < MIN_TEST_READS or smallest < MIN_CLASS_CHUNKS


def _control(metrics: Metrics, control: Performance) -> Control:
    low, high = _interval(control)
    overlaps = high >= _interval(metrics)[0]
    if _is_too_small(control):
        return "unclear"
    if low <= CHANCE:
        return "unclear" if overlaps else "at_chance"
    if overlaps or _reaches(control.auroc, CONFOUNDING_SHARE, metrics):
        return "as_good"
    return "above_chance" if _reaches(high, NEGLIGIBLE_SHARE, metrics) else "at_chance"


def _reaches(auroc: float, share: float, metrics: Performance) -> bool:
    return auroc - CHANCE >= share * (metrics.auroc - CHANCE)


def _score_reason(metrics: Metrics) -> str:
    reads = counted(metrics.reads, "read")
    scored = f"On test data that it never saw ({reads})"
    if metrics.pooled_folds:
        scored = f"On all {reads}, each scored by a model that was trained without it"
    return (
        f"{scored}, its AUROC is "
        f"{auroc_text(metrics)}, where 0.5 is chance and 1 is perfect. It picks the right class "
        f"{metrics.balanced_accuracy:.0%} of the time; guessing would give "
        f"{1 / len(metrics.classes):.0%}."
    )


def _purity_reason(metrics: Metrics) -> list[str]:
    def described(sample: str, purity: SamplePurity) -> str:
        if purity.interval is None:
            return f"{sample} {purity.share:.0%}"
        return "{} about {:.0%} ({:.0%} to {:.0%})".format(sample, purity.share, *purity.interval)

    if not metrics.purities:
        return []
    samples = listing(described(*item) for item in metrics.purities.items())
    return [f"These scores are for pure classes. They allow for the purity of {samples}."]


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


def _quality_reason(control: ChosenControl) -> list[str]:
    without = control.auroc_without_qualities
    if without is None or _reaches(without, CONFOUNDING_SHARE, control):
        return []
    return [
        f"Without base qualities the control sites score {without:.2f}, so it is mostly those "
        "that differ. Add train: {drop_channels: base_quality} to the config, and run again."
    ]


def _control_reason(
    found: Control, control: Performance | Unchecked | None, shares_runs: bool
) -> str:
    together = "" if shares_runs else ", or on classes that share a flow cell"
    doubt = "it may be telling {units} apart rather than chemistry"
    if control is None:
        return (
            f"It was not checked at control sites, so {doubt}. A run checks that unless its "
            "control_sites is empty."
        )
    if isinstance(control, Unchecked):
        return (
            f"It was not checked at control sites, as {control.reason}. So {doubt}. Name "
            "control_sites yourself, or test on a further {unit} of each class."
        )
    meaning = {
        "at_chance": "That is near chance and clearly lower, which points to the site itself.",
        "above_chance": "That is well below the model but above chance, so the classes differ "
        "somewhat there too. That may be a {unit} effect, or a modification at further bases. "
        "Expect somewhat less on a new {unit}.",
        "as_good": "That is much of the model's score, so the classes differ there too. That may "
        "be a {unit} effect, or a modification at many bases, as in transcripts made in vitro with "
        "a modified nucleotide. The score cannot say which, and may not hold for a lone modified "
        "base. Test on a further {unit} of each class" + f"{together}.",
        "unclear": "That is too uncertain to rule out a {unit} effect; more reads would settle it.",
    }
    return (
        "At the control sites, which lie away from the site on the same molecules, a model scores "
        f"{auroc_text(control)}. {meaning[found]}"
    )
