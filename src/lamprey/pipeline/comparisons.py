"""The config's comparisons, as the classes of each model."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from lamprey.errors import LampreyError
from lamprey.model.comparisons import (
    Classes,
    all_pairs,
    one_against_rest,
    one_class_a_label,
    read_leech_file,
    require_valid,
)
from lamprey.pipeline.names import require_distinct
from lamprey.settings.base import UserPath

# In place of a class's list of labels: every label that no other class has.
REST = "rest"


def _all(labels: Sequence[str]) -> dict[str, Classes]:
    return {"all": one_class_a_label(labels)}


KEYWORDS = {"all": _all, "all_pairs": all_pairs, "one_against_rest": one_against_rest}


def resolve_comparisons(
    entries: Sequence[Any], labels: Sequence[str], source: str
) -> dict[str, Classes]:
    found = [item for entry in entries for item in _entry(entry, labels, source).items()]
    if not found:
        raise LampreyError(f"{source}: comparisons is empty; name one, or leave the key out")
    require_distinct((name for name, _ in found), "comparison", source)
    for name, classes in found:
        require_valid(classes, labels, f"{source}: comparison {name}")
        require_distinct(classes, "class name", f"{source}: comparison {name}")
    return dict(found)


def _entry(entry: object, labels: Sequence[str], source: str) -> dict[str, Classes]:
    if isinstance(entry, dict):
        return {
            name: _classes(value, labels, f"{source}: comparison {name}")
            for name, value in entry.items()
        }
    if not isinstance(entry, str):
        raise LampreyError(f"{source}: comparison {entry} has no name; write NAME: [LABEL, LABEL]")
    if entry in KEYWORDS:
        return KEYWORDS[entry](labels)
    path = TypeAdapter(UserPath).validate_python(entry)
    if not path.is_file():
        raise LampreyError(
            f"{source}: comparisons: {entry} is neither a file nor one of {', '.join(KEYWORDS)}; "
            "to compare labels, write NAME: [LABEL, LABEL]"
        )
    return read_leech_file(path)


def _classes(value: object, labels: Sequence[str], place: str) -> Classes:
    if isinstance(value, list):
        listed = _labels(value, place)
        if len(set(listed)) < len(listed):
            raise LampreyError(f"{place}: it lists a label twice; list each once")
        return {label: (label,) for label in listed}
    if not isinstance(value, dict):
        raise LampreyError(f"{place}: give a list of labels, or each class with its labels")
    if REST in labels and REST in value.values():
        raise LampreyError(f"{place}: {REST} is also a label; write each class as a list of labels")
    named = {name: _labels(own, place) for name, own in value.items() if own != REST}
    taken = {label for own in named.values() for label in own}
    rest = tuple(label for label in labels if label not in taken)
    return {name: named.get(name, rest) for name in value}


def _labels(value: object, place: str) -> tuple[str, ...]:
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(label, str) for label in listed):
        raise LampreyError(f"{place}: {value} is not a list of labels; write [LABEL, LABEL]")
    return tuple(unicodedata.normalize("NFC", str(label)) for label in listed)
