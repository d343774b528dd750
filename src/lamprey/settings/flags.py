"""Command-line flags from settings, and settings back to flags.

Nested settings are flattened: each leaf `min_mapq` is the flag `--min-mapq`.
"""

import argparse
import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, explain, sections_in

Options = TypeVar("Options", bound=Settings)

# Marks in `Annotated`: a positional argument, and the field that takes all unknown arguments.
POSITIONAL = "positional"
REMAINDER = "remainder"
# A list whose flag takes one value each time, so that a positional argument may follow it.
REPEATED = "repeated"


class Command(Settings):
    """A command's flags. The docstring of each subclass is the example in its --help."""

    def run(self) -> None:
        raise NotImplementedError


def command_parser(name: str, summary: str, options: type[Command]) -> argparse.ArgumentParser:
    example = inspect.getdoc(options) or ""
    parser = argparse.ArgumentParser(
        prog=f"lamprey {name}",
        usage=example.splitlines()[0].rstrip(" \\") + " ...",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="example:\n  " + example.replace("\n", "\n  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for key, field in leaves(options):
        if POSITIONAL in field.metadata:
            count = "+" if _is_list(field) else None
            parser.add_argument(key, nargs=count, metavar=key.upper(), help=field.description)
        elif REMAINDER not in field.metadata:
            parser.add_argument(
                flag(key),
                required=field.is_required(),
                default=argparse.SUPPRESS,
                help=_help(field),
                **_parsing(field),
            )
    return parser


def parse(parser: argparse.ArgumentParser, options: type[Options], words: Sequence[str]) -> Options:
    remainder = [key for key, field in leaves(options) if REMAINDER in field.metadata]
    known, unknown = parser.parse_known_args(words)
    if unknown and not remainder:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return options.model_validate(
            nest(options, vars(known) | dict.fromkeys(remainder, unknown))
        )
    except ValidationError as error:
        raise LampreyError(explain(error, options, lambda keys: flag(keys[-1]))) from None


def to_flags(settings: Settings) -> list[str]:
    """Returns the flags that give these settings, less those at their defaults."""
    words = []
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        if isinstance(value, Settings):
            words += to_flags(value)
        elif value != field.default:
            words += flag_words(key, value, repeats=_is_list(field))
    return words


def flag_words(key: str, value: object, repeats: bool = True) -> list[str]:
    if isinstance(value, bool):
        return [flag(key if value else f"no_{key}")]
    if isinstance(value, tuple | list) and repeats:
        return [word for item in value for word in flag_words(key, item)]
    if isinstance(value, tuple):
        return [flag(key), *map(str, value)]
    if value is None:
        return []
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
    return [f"{flag(key)}={text}"] if text.startswith("-") or not text else [flag(key), text]


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def leaves(settings: type[Settings]) -> Iterator[tuple[str, FieldInfo]]:
    for key, field in settings.model_fields.items():
        section = _section(field)
        yield from leaves(section) if section else [(key, field)]


def nest(settings: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    """Sorts flat keys into their sections."""
    nested = {}
    for key, field in settings.model_fields.items():
        if section := _section(field):
            nested[key] = nest(section, values)
        elif key in values:
            nested[key] = values[key]
    return nested


def _section(field: FieldInfo) -> type[Settings] | None:
    return None if get_args(field.annotation) else next(sections_in(field.annotation), None)


def _bare(kind: Any) -> Any:
    """Returns a type without its annotations and its `| None`."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return _bare(next(option for option in get_args(kind) if option is not NoneType))
    return kind


def _is_list(field: FieldInfo) -> bool:
    return Ellipsis in get_args(_bare(field.annotation))


def _parsing(field: FieldInfo) -> dict[str, Any]:
    kind = _bare(field.annotation)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(kind) is dict:
        return {"type": json.loads, "metavar": "JSON"}
    if get_origin(kind) is Literal:
        return {"choices": get_args(kind)}
    if get_origin(kind) is not tuple:
        return {"metavar": _metavar(kind)}
    metavar = _metavar(_bare(get_args(kind)[0]))
    if REPEATED in field.metadata:
        return {"action": "append", "metavar": metavar}
    if _is_list(field):
        return {"action": "extend", "nargs": "+", "metavar": metavar}
    return {"nargs": len(get_args(kind)), "metavar": metavar}


def _metavar(kind: Any) -> str:
    return {int: "N", float: "X", Path: "PATH"}.get(kind, "TEXT")


def _help(field: FieldInfo) -> str:
    text, default = field.description or "", field.default
    if not (field.is_required() or default in (None, (), {}, "")):
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else str(default)
        text += f" Default: {shown.lower() if isinstance(default, bool) else shown}."
    return text.replace("%", "%%")
