"""The scores at the control sites that lamprey chose."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lamprey.errors import LampreyError
from lamprey.evaluation.metrics import Metrics, Performance
from lamprey.settings.document import Document

CONTROL_SCORES_FILE = "scores.json"


@dataclass(frozen=True)
class Unchecked:
    """Stands for the scores of a comparison that no control site could be found for."""

    reason: str


class ChosenControl(Performance):
    # Where the score is above chance: that of an arm that sees no base qualities.
    auroc_without_qualities: float | None = None


class ControlScores(Document):
    FORMAT: ClassVar[str] = "lamprey control scores"

    # In words; empty if none was found.
    sites: str = ""
    # Every comparison has either its scores, or the reason why it has none.
    scores: dict[str, ChosenControl] = {}
    unchecked: dict[str, str] = {}


def load_control(path: Path, metrics: Metrics) -> Performance | Unchecked:
    """Loads a comparison's control, from the folder of chosen sites or from a metrics file."""
    name = metrics.comparison
    control: Performance | None
    if path.is_dir():
        found = ControlScores.load(path / CONTROL_SCORES_FILE)
        if name in found.unchecked:
            return Unchecked(found.unchecked[name])
        control = found.scores.get(name)
    else:
        control = Metrics.load(path)
    if control is None or control.classes.keys() != metrics.classes.keys():
        raise LampreyError(f"{path}: it has no scores of the comparison {name}; give its control")
    return control
