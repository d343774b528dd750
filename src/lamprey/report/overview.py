"""What is said and shown of a run's comparisons together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from lamprey.errors import LampreyError
from lamprey.facts import counted, listing
from lamprey.report.results import Comparison, Results
from lamprey.report.verdict import Tone, Word, auroc_text

MOST_PLOTTED = 6
FEWEST_PAIRS = 3

TALLY: dict[Word, str] = {
    "strong": "strong",
    "moderate": "moderate",
    "weak": "weak",
    "inconclusive": "with too few test reads to judge",
    "none": "no better than chance",
    "confounded": "confounded, so not to be trusted",
}


@dataclass(frozen=True)
class Summary:
    headline: str
    reasons: tuple[str, ...]
    tone: Tone

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.reasons])


def summarise(results: Results) -> Summary:
    comparisons = list(results.comparisons.values())
    if not comparisons:
        return _of_predictions(results)
    if len(comparisons) == 1:
        verdict = comparisons[0].verdict
        return Summary(verdict.headline, verdict.reasons, verdict.tone)
    tones = {own.verdict.tone for own in comparisons}
    tone = tones.pop() if len(tones) == 1 else "caution"
    reasons = map(_line, comparisons) if len(comparisons) <= MOST_PLOTTED else _tally(comparisons)
    return Summary(_headline(comparisons), (*reasons, _controls(comparisons)), tone)


def _headline(comparisons: Sequence[Comparison]) -> str:
    count, usable = len(comparisons), sum(own.verdict.is_usable for own in comparisons)
    if not usable:
        return f"None of the {count} models can be relied on."
    if usable < count:
        return f"{usable} of the {count} models can tell the classes apart usefully."
    well = "well" if {own.verdict.word for own in comparisons} == {"strong"} else "usefully"
    return f"{'Both' if count == 2 else f'All {count}'} models tell their classes apart {well}."


def _line(own: Comparison) -> str:
    control = f", and {own.control.auroc:.2f} at the control sites" if own.control else ""
    return f"{own.name}: {TALLY[own.verdict.word]}. AUROC {auroc_text(own.metrics)}{control}."


def _tally(comparisons: Sequence[Comparison]) -> list[str]:
    names = {word: [own.name for own in comparisons if own.verdict.word == word] for word in TALLY}
    return [f"{len(own)} {TALLY[word]}: {listing(own, 3)}." for word, own in names.items() if own]


def _controls(comparisons: Sequence[Comparison]) -> str:
    found = Counter(own.verdict.control for own in comparisons)
    if found["absent"]:
        return (
            "None was checked at control sites, so they may be telling sequencing runs apart "
            "rather than chemistry. Set control_sites to find out."
        )
    if found["at_chance"] == len(comparisons):
        return (
            "At the control sites, where the classes should not differ, every score is near "
            "chance (0.5), which points to the site itself."
        )
    counts = {
        "near chance": found["at_chance"],
        "above chance but well below the model": found["above_chance"],
        "near the model's own score": found["as_good"],
        "too uncertain to say": found["unclear"],
    }
    told = "; ".join(f"{count} {meaning}" for meaning, count in counts.items() if count)
    return f"Scores at the control sites, where the classes should not differ: {told}."


def _of_predictions(results: Results) -> Summary:
    reasons = []
    for model in results.predictions:
        called = sum(own.calls.called for own in model.samples)
        sites = sum(own.calls.coverage for own in model.samples)
        reason = f"Model {model.name} called {called:,} of {counted(sites, 'site')}."
        if model.contract:
            reason += (
                f" When it was made, its test AUROC was {model.contract.test_metrics.auroc:.2f}."
            )
        reasons.append(reason)
    samples = counted(sum(sample.predicted for sample in results.record.samples), "sample")
    reasons.append("This run trained nothing, so it does not test how right the calls are.")
    return Summary(f"Calls were made on {samples}.", tuple(reasons), "plain")


def plotted(results: Results, asked: Sequence[str]) -> list[Comparison]:
    """Of many: those with the most classes, and then the best and the worst in turn."""
    for name in set(asked) - set(results.comparisons):
        raise LampreyError(
            f"{results.folder}: no comparison is named {name}; choose from "
            f"{listing(results.comparisons) or 'a run that trains'}"
        )
    if asked:
        return [results.comparisons[name] for name in dict.fromkeys(asked)]
    if len(results.comparisons) <= MOST_PLOTTED:
        return list(results.comparisons.values())
    ranked = sorted(results.comparisons.values(), key=lambda c: (c.verdict.rank, c.metrics.auroc))
    in_turn = [ranked[i // 2 if i % 2 else -1 - i // 2] for i in range(len(ranked))]
    return sorted(in_turn, key=lambda own: -len(own.metrics.classes))[:MOST_PLOTTED]


@dataclass(frozen=True)
class Pairs:
    """The comparisons of one label with another, by their sorted labels."""

    labels: list[str]
    comparisons: dict[tuple[str, ...], Comparison]


def pairs(results: Results) -> Pairs | None:
    found = {}
    for own in results.comparisons.values():
        labels = sorted(label for labels in own.metrics.classes.values() for label in labels)
        if len(labels) == 2:
            found[tuple(labels)] = own
    labels = sorted({label for pair in found for label in pair})
    return Pairs(labels, found) if len(found) >= FEWEST_PAIRS else None
