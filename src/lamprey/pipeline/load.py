"""From config files, overrides and a preset to one `Config`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lamprey.errors import LampreyError
from lamprey.pipeline.bundle import PRESETS
from lamprey.pipeline.config import Config
from lamprey.pipeline.yaml_text import parse_yaml, read_yaml
from lamprey.settings.base import Settings, Written, explain, nearest, sections_in

# A part of these makes no sense beside the rest of another, so they are replaced whole.
WHOLE = ("sites", "control_sites", "comparisons", "arms", "tagging")


def load_config(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Reads the config files and lays them over the preset.

    Later files win over earlier ones, and `overrides` (Snakemake's `--config`) over all.
    """
    source = name_sources(files)
    given: dict[str, Any] = {}
    for file in files:
        given = _overlay(given, _without_empty(read_yaml(file), Config))
    given = _overlay(given, _as_written(dict(overrides or {})))
    defaults = parse_yaml("outdir: results", source, files[0].parent.resolve())
    # An empty override has by now replaced the files' value and the preset's.
    values = _without_empty(_overlay(_preset(given.get("preset"), source), given), Config)
    try:
        return Config.model_validate(defaults | values)
    except ValidationError as error:
        raise LampreyError(f"{source}: {explain(error, Config)}") from None


def name_sources(files: Sequence[Path]) -> str:
    return " with ".join(map(str, files))


def _preset(name: object, source: str) -> dict[str, Any]:
    if name is None:
        return {}
    if str(name) not in PRESETS:
        raise LampreyError(f"{source}: there is no preset {name}; {nearest(str(name), PRESETS)}")
    return read_yaml(PRESETS[str(name)])


def _without_empty(values: Any, settings: type[Settings] | None) -> Any:
    """Drops the keys that have no value. An unknown key stays, so that it is refused."""
    if settings is None or not isinstance(values, dict):
        return values
    kept = {}
    for key, value in values.items():
        field = settings.model_fields.get(key)
        section = next(sections_in(field.annotation), None) if field else None
        if key == "arms" and isinstance(value, dict):
            kept[key] = {name: _without_empty(arm, section) for name, arm in value.items()}
        elif key == "control_sites" and field and value is None:
            # Here alone, empty is not the same as absent: it turns the check off.
            kept[key] = {}
        elif value is not None or field is None:
            kept[key] = _without_empty(value, section)
    return kept


def _overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = under | over
    for key, value in over.items():
        if key not in WHOLE and isinstance(value, dict) and isinstance(under.get(key), dict):
            merged[key] = under[key] | value
    return merged


def _as_written(value: Any) -> Any:
    """Turns the values of `--config`, which Snakemake has parsed, back into text.

    Their paths are relative to the working directory.
    """
    if isinstance(value, dict):
        return {str(key): _as_written(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item) for item in value]
    return None if value in (None, "") else Written(value)
