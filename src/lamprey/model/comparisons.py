"""Comparisons: which labels make up which class."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.tables import read_text

# Each class, in the order of the model's outputs, with the labels that it is made of.
Classes = dict[str, tuple[str, ...]]

NO_CALL_NAME = "no_call"


def one_class_a_label(labels: Iterable[str]) -> Classes:
    return {label: (label,) for label in sorted(set(labels))}


def all_pairs(labels: Iterable[str]) -> dict[str, Classes]:
    pairs = combinations(sorted(set(labels)), 2)
    return {"_vs_".join(pair): one_class_a_label(pair) for pair in pairs}


def one_against_rest(labels: Iterable[str]) -> dict[str, Classes]:
    """The one is the second class, which scores treat as positive."""
    names = sorted(set(labels))
    return {
        f"{one}_vs_rest": {f"not_{one}": tuple(n for n in names if n != one), one: (one,)}
        for one in names
    }


def read_leech_file(path: Path) -> dict[str, Classes]:
    """Four tab-separated columns: a class, its labels with commas between, and the same again."""
    comparisons: dict[str, Classes] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = [cell.strip(' "') for cell in re.sub(r"(^|\s)\"?#.*", "", line).strip().split("\t")]
        if not any(cells):
            continue
        if len(cells) != 4 or not all(cells) or cells[0] == cells[2]:
            raise LampreyError(
                f"{path}, line {number}: write four cells with tabs between: a class, its labels, "
                "another class, its labels"
            )
        classes = {cells[0]: _listed(cells[1]), cells[2]: _listed(cells[3])}
        if comparisons.setdefault("_vs_".join(classes), classes) != classes:
            raise LampreyError(f"{path}, line {number}: these two classes stand above; rename one")
    if not comparisons:
        raise LampreyError(f"{path}: it lists no comparison; add a line for each")
    return comparisons


def require_valid(classes: Classes, labels: Sequence[str], source: object) -> None:
    """`labels` are those that exist."""
    if len(classes) < 2:
        found = ", ".join(classes) or "none"
        raise LampreyError(f"{source}: a comparison needs two classes or more (found: {found})")
    seen: dict[str, str] = {}
    for name, own in classes.items():
        if not name or not own:
            raise LampreyError(f"{source}: class {name!r} needs a name and at least one label")
        if name == NO_CALL_NAME:
            raise LampreyError(f"{source}: {name} stands for an uncalled site; rename that class")
        for label in own:
            if label not in labels:
                raise LampreyError(f"{source}: no label {label}; choose from {', '.join(labels)}")
            if seen.setdefault(label, name) != name:
                raise LampreyError(
                    f"{source}: label {label} is in the classes {seen[label]} and {name}; "
                    "give it to one"
                )


def _listed(cell: str) -> tuple[str, ...]:
    return tuple(label.strip() for label in cell.split(",") if label.strip())
