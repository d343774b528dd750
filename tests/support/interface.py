"""Lists the names that the manual promises, one a line."""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import lamprey
from lamprey.cli import COMMANDS, USER_COMMANDS, load_command
from lamprey.corpus.fates import GROUP
from lamprey.corpus.table import SPLIT_SCHEMA
from lamprey.pipeline import bundle
from lamprey.pipeline.config import Config
from lamprey.samples import sheet
from lamprey.settings.base import Settings, sections_in
from lamprey.settings.chunks import CHANNELS
from lamprey.settings.document import Document
from lamprey.settings.flags import command_parser
from lamprey.settings.training import MODELS

SNAPSHOT = Path(__file__).parents[1] / "release" / "interface.txt"
FORMATS = SNAPSHOT.with_name("formats")
RECORDS = SNAPSHOT.with_name("records")
# The manual promises every flag of these commands. Of the others, those in the snapshot.
WHOLLY_PROMISED = (*USER_COMMANDS, "prepare")


def package_sources():
    """Each module's name and text."""
    folder = Path(lamprey.__file__).parent
    return {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts): path.read_text()
        for path in sorted(folder.rglob("*.py"))
    }


def current_lines():
    named = {
        "channel": CHANNELS,
        "corpus column": SPLIT_SCHEMA.names,
        "fate": GROUP,
        "model": MODELS,
        "sheet column": (*sheet.REQUIRED, *sheet.OPTIONAL),
    }
    return sorted(
        [
            *(line for name in COMMANDS for line in _command(name)),
            *(f"config {key}" for key in _keys(Config)),
            *(f"python {line}" for name in lamprey.__all__ for line in _exported(name)),
            *(f"python pipeline.bundle.{name}" for name in vars(bundle) if name == "SNAKEFILE"),
            *(
                f"format {name}: version {version}"
                for name, kind in documents().items()
                for version in range(1, kind.VERSION + 1)
            ),
            *(f"{kind} {name}" for kind, names in named.items() for name in names),
        ]
    )


def documents():
    """Each stored format's class, by its name."""
    for module, source in package_sources().items():
        if "Document)" in source:
            import_module(module)
    documents = [
        kind for kind in Document.__subclasses__() if kind.__module__.startswith("lamprey.")
    ]
    return {kind.FORMAT: kind for kind in documents}


def current_formats_folder():
    formats, kinds = documents(), ("corpus", "checkpoint", "arm", "model")
    return FORMATS / "-".join(f"{kind}{formats[f'lamprey {kind}'].VERSION}" for kind in kinds)


def promised_flags(name):
    actions = (action for action in _promised_actions(name) if action.dest != "help")
    return [action.option_strings[0] for action in actions if action.option_strings]


def _promised_actions(name):
    command = load_command(name)
    parser = command_parser(name, name, command)
    listed = re.findall(rf"^command {name} (-[\w-]+)", SNAPSHOT.read_text(), re.M)
    for action in parser._actions:
        is_for_users = name in WHOLLY_PROMISED and not action.help.startswith("For the workflow")
        if is_for_users or not action.option_strings or action.option_strings[0] in listed:
            yield action


def _command(name):
    for action in _promised_actions(name):
        word = "/".join(action.option_strings) or action.dest.upper()
        count = {None: "VALUE", 0: "", "+": "VALUE..."}.get(action.nargs, f"{action.nargs} VALUES")
        values = "|".join(action.choices) if action.choices else count
        yield f"command {name} {word} {values}".strip() + " (required)" * action.required


def _keys(section):
    for key, field in section.model_fields.items():
        yield key
        for inner in sections_in(field.annotation):
            yield from (f"{key}.{inner_key}" for inner_key in _keys(inner))


def _exported(name):
    thing = getattr(lamprey, name)
    if not inspect.isclass(thing):
        return [name + _parameters(thing)]
    if issubclass(thing, Settings):
        return [name, *(f"{name}.{key}" for key in thing.model_fields)]
    members = {field.name: None for field in fields(thing)} if is_dataclass(thing) else {}
    members |= {key: getattr(thing, key) for key in vars(thing)}
    lines = [
        f"{name}.{key}{_parameters(member)}" for key, member in members.items() if key[0] != "_"
    ]
    is_built_by_hand = "__init__" in vars(thing) and not is_dataclass(thing)
    return [name + (_parameters(thing) if is_built_by_hand else ""), *lines]


def _parameters(function):
    """Without types, which print differently from one Python to the next."""
    if not callable(function):
        return ""
    parameters = inspect.signature(function).parameters.values()
    bare = [part.replace(annotation=part.empty) for part in parameters if part.name != "self"]
    return str(inspect.Signature(bare))
