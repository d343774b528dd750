"""Which labels make up which class, which models divide a class, and how pure a label is."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Final, Literal

from pydantic import BeforeValidator

from lamprey.common.messages import listing
from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, nearest

# Each class, in the order of the model's outputs, with the labels that it is made of.
Classes = dict[str, tuple[str, ...]]

NO_CALL_NAME = "no_call"
MAX_LABELS = 1_000
# What aa-tRNA-seq adds to the name of a tRNA with the adapter of uncharged samples.
OTHER_ADAPTER = "-uncharged"
# Words that mark the label of unmodified reads, the surest first. "Control" comes last, because
# the control of a knockout is the modified sample.
CONTROL_WORDS = (
    "un(mod|modified|charged|methylated|meth|acylated|edited|labell?ed)|deacylated|canonical|can",
    "non?(mod|modified|methylated)?|not|none|neg|negative",
    "ivt|(in)?vitro|wga|pcr",
    r"(.*\d)?k[od]\d*|knock(out|down)?|null|delta|δ.*",
    r"(control|ctrl|ctl)\d*|untreated|mock",
)

AUTO: Final = "auto"

MOST_LISTED = 30

NONE = "none"


def one_class_a_label(labels: Iterable[str]) -> Classes:
    """Returns the classes by name, but a control first, so that it is not the positive class."""
    names = sorted(set(labels))
    control = min(filter(control_rank, names), key=control_rank, default=None)
    return {label: (label,) for label in sorted(names, key=lambda label: label != control)}


def control_rank(label: str) -> tuple[int, ...]:
    """Returns a sort key that is lowest for the surest control, and empty for other labels."""
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=KO|KD|IVT)", " ", label).casefold())
    if {"pos", "positive"}.isdisjoint(words):
        for rank, pattern in enumerate(CONTROL_WORDS):
            if any(re.fullmatch(pattern, word) for word in words):
                return rank, len(words)
    return ()


def require_few_labels(labels: Collection[str], source: object) -> None:
    if len(labels) > MAX_LABELS:
        raise LampreyError(
            f"{source}: {len(labels):,} labels are over the limit of {MAX_LABELS:,}; "
            "check that the label column names classes, not reads"
        )


def require_valid(classes: Classes, labels: Sequence[str], source: object) -> None:
    """Refuses classes that overlap, are empty, or name a label that is not among `labels`."""
    require_few_labels(labels, source)
    if len(classes) < 2:
        found = ", ".join(classes) or "none"
        raise LampreyError(f"{source}: a comparison needs two classes or more (found: {found})")
    seen: dict[str, str] = {}
    for name, class_labels in classes.items():
        if not name or not class_labels:
            raise LampreyError(f"{source}: class {name!r} needs a name and at least one label")
        if name == NO_CALL_NAME:
            raise LampreyError(f"{source}: {name} stands for an uncalled site; rename that class")
        for label in class_labels:
            if label not in labels:
                raise LampreyError(f"{source}: no label {label}; choose from {', '.join(labels)}")
            if seen.setdefault(label, name) != name:
                raise LampreyError(
                    f"{source}: label {label} is in the classes {seen[label]} and {name}; "
                    "give it to one"
                )


def parse_purity(value: object) -> float | Literal["auto"]:
    """Reads `0.6`, `0,6`, `6E-01`, `60%` or `auto`."""
    text = str(value).strip().lower()
    if text == AUTO:
        return "auto"
    if found := re.fullmatch(r"((?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d\d?)?)\s*(%?)", text):
        share = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
        if 0 < share <= 1:
            return share
    raise ValueError("write a share above 0 and up to 1, such as 0.6 or 60%, or auto")


Purity = Annotated[float | Literal["auto"], BeforeValidator(parse_purity)]
# By sample. A sample that is left out is pure, unless its reads show a mixture.
Purities = dict[str, Purity]


class SamplePurity(Settings):
    """The purity that a sample was taken to have."""

    share: float
    # The 95% interval of an estimate; None where the user gave the share.
    interval: tuple[float, float] | None = None


def class_by_label(classes: Classes) -> dict[str, str]:
    """Returns the class of each label that the model trained on. A class's name is a label too."""
    by_name = {name: name for name in classes}
    return by_name | {label: name for name, labels in classes.items() for label in labels}


def require_known_labels(
    labels: Iterable[str], models: Mapping[str, Classes], sheet: object
) -> None:
    """Refuses labels that are in no class of any of these models."""
    known = {label for classes in models.values() for label in class_by_label(classes)}
    if unknown := sorted(set(labels) - known):
        offered = "; ".join(
            f"the model {name} has the classes "
            + listing(described(classes, MOST_LISTED), MOST_LISTED)
            for name, classes in models.items()
        )
        raise LampreyError(
            f"{sheet}: no class has the label(s) {listing(unknown, MOST_LISTED)}, and {offered}; "
            "label each sample as one of these, or leave its label empty"
        )


def described(classes: Classes, most: int = 8) -> list[str]:
    """Returns each class's name, with at most so many of its labels if they are not just that."""
    return [n if its == (n,) else f"{n} ({listing(its, most)})" for n, its in classes.items()]


@dataclass(frozen=True)
class Nesting:
    inner: str
    outer: str
    outer_class: str

    def __str__(self) -> str:
        return f"{self.inner}={self.outer}:{self.outer_class}"


def resolve_nestings(
    choices: Sequence[str], models: Mapping[str, Classes], place: str
) -> dict[str, Nesting]:
    """Returns by inner model what the `within` setting says, given each model's classes."""
    if tuple(choices) in ((), (AUTO,)):
        return _by_labels(models)
    nestings: dict[str, Nesting] = {}
    for choice in choices if tuple(choices) != (NONE,) else ():
        nesting = _parse(choice, models, place)
        if nestings.setdefault(nesting.inner, nesting) != nesting:
            raise LampreyError(f"{place}: it restricts {nesting.inner} twice; keep one")
    return nestings


def _by_labels(models: Mapping[str, Classes]) -> dict[str, Nesting]:
    """Nests each model in the narrowest class that holds all its labels, unless two tie."""
    grouped = [
        (outer, name, set(labels))
        for outer, classes in models.items()
        for name, labels in classes.items()
        if len(labels) > 1
    ]
    nestings = {}
    for inner, classes in models.items():
        labels = {label for class_labels in classes.values() for label in class_labels}
        holders = [holder for holder in grouped if labels and labels <= holder[2]]
        narrowest = [one for one in holders if all(one[2] <= other[2] for other in holders)]
        if len(narrowest) == 1:
            nestings[inner] = Nesting(inner, *narrowest[0][:2])
    return nestings


def _parse(choice: str, models: Mapping[str, Classes], place: str) -> Nesting:
    # Names may hold = and : themselves, so the text is matched and not split.
    inners = [name for name in models if choice.startswith(f"{name}=")]
    possible = {
        str(nesting): nesting
        for inner in inners
        for outer, classes in models.items()
        for nesting in (Nesting(inner, outer, name) for name in classes if outer != inner)
    }
    if choice in possible:
        return possible[choice]
    form = (
        f"write {AUTO}, {NONE}, or MODEL=OTHER:CLASS with two of the models ({', '.join(models)})"
    )
    remedy = nearest(choice, possible) if possible else form
    raise LampreyError(f"{place}: {choice} names no model and class of another; {remedy}")
