"""The config's arms, with their grids multiplied out and the shared settings filled in."""

from collections.abc import Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lamprey.errors import LampreyError, errors_at
from lamprey.pipeline.config import ArmEntry, Config, Training
from lamprey.samples.names import require_distinct
from lamprey.settings.base import Settings, explain, nearest
from lamprey.settings.flags import nest
from lamprey.settings.training import DEFAULT_ARMS, MODELS, Arm, require_network_folder

MAX_ARMS = 500

# Settings by key, without their sections.
Flat = dict[str, Any]


def resolve_arms(config: Config, source: str) -> dict[str, Arm]:
    """Returns the config's arms by name.

    An arm's own settings win over those under `train`, which win over a default arm's.
    """
    shared = _given(config.train)
    if not config.arms:
        with errors_at(f"{source}: train"):
            return {name: _arm(defaults | shared) for name, defaults in DEFAULT_ARMS.items()}
    arms: list[tuple[str, Arm]] = []
    for name, entry in config.arms.items():
        with errors_at(f"{source}: arms.{name}"):
            arms += _arms_of(name, entry, shared)
        if len(arms) > MAX_ARMS:
            raise LampreyError(f"{source}: over the limit of {MAX_ARMS} arms; try fewer")
    require_distinct((name for name, _ in arms), "arm", source)
    return dict(arms)


def _arms_of(name: str, entry: ArmEntry, shared: Flat) -> Iterator[tuple[str, Arm]]:
    """Yields one arm for each combination in the entry's grid, or just one if it has none."""
    own = _given(entry)
    own.pop("grid", None)
    settings = shared | own
    if entry.model is None and "model" not in entry.grid:
        settings.pop("model", None)
        settings = _defaults_by_name(name) | settings
    known = ["model", *Training.model_fields]
    for key in entry.grid.keys() - set(known):
        raise LampreyError(f"grid.{key}: unknown key; {nearest(key, known)}")
    if prod(map(len, entry.grid.values())) > MAX_ARMS:
        raise LampreyError(f"its grid has over {MAX_ARMS} arms; try fewer values")
    unused = {*own, *entry.grid}
    for values in product(*entry.grid.values()):
        point = dict(zip(entry.grid, values, strict=True))
        arm = _arm(settings | point)
        unused &= set(arm.unused_keys())
        yield "_".join([name, *(f"{key}-{_word(value)}" for key, value in point.items())]), arm
    if unused:
        raise LampreyError(f"{arm.model} has no use for {min(unused)}; leave it out")


def _given(settings: Settings) -> Flat:
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def _defaults_by_name(name: str) -> Flat:
    """Returns the settings of an arm that names no model: it is the model of that name."""
    if name not in MODELS:
        raise LampreyError(f"it names no model; add model: and one of {', '.join(MODELS)}")
    return {"model": name}


def _word(value: object) -> str:
    if isinstance(value, list):
        return "-".join(map(_word, value)) or "none"
    return Path(str(value)).name


def _arm(flat: Flat) -> Arm:
    """Builds an arm from flat settings.

    Settings that the model has no use for are dropped, so that editing them reruns nothing.
    """
    try:
        unused = Arm.model_validate(nest(Arm, flat)).unused_keys()
        arm = Arm.model_validate(nest(Arm, {key: flat[key] for key in flat.keys() - unused}))
    except ValidationError as error:
        raise LampreyError(explain(error, ArmEntry, lambda keys: keys[-1])) from None
    if arm.network.start_from:
        require_network_folder(arm.network.start_from)
    return arm
