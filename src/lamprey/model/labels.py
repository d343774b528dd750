"""Which of a model's classes the labels of new samples stand for."""

from collections.abc import Iterable, Mapping

from lamprey.common.words import listing
from lamprey.errors import LampreyError
from lamprey.settings.classes import Classes

MOST_LISTED = 30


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
            f"the model {name} has the classes {_described(classes)}"
            for name, classes in models.items()
        )
        raise LampreyError(
            f"{sheet}: no class has the label(s) {listing(unknown, MOST_LISTED)}, and {offered}; "
            "label each sample as one of these, or leave its label empty"
        )


def _described(classes: Classes) -> str:
    return listing(
        [
            name if labels == (name,) else f"{name} ({listing(labels, MOST_LISTED)})"
            for name, labels in classes.items()
        ],
        MOST_LISTED,
    )
