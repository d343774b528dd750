"""Writes the manual's reference from the code. Run it after changing a setting, flag or status.

    PYTHONPATH=tests python -m support.reference

Each part stands between `<!-- generated: NAME -->` and `<!-- end -->`. The tables' columns are
written by `support.recipes`, from the files that the recipes make.
"""

import inspect
import re
import textwrap
from typing import Literal, get_args, get_origin

import yaml

from lamprey.cli import JOB_COMMANDS, USER_COMMANDS, load_command
from lamprey.corpus.fates import GROUP, MEANING
from lamprey.model.status import MEANINGS
from lamprey.pipeline.bundle import PRESETS
from lamprey.pipeline.config import ArmEntry, Config, Training
from lamprey.pipeline.rules import STAGES
from lamprey.settings.base import sections_in
from lamprey.settings.chunks import CHANNELS, ChunkSettings
from lamprey.settings.flags import flag, leaves
from support.interface import promised_flags
from support.manual import DOCS

# The keys that describe an experiment or a cluster. The others have defaults that serve.
EVERYDAY = {
    *("samples", "outdir", "reference", "preset", "comparisons", "model", "contrasts", "linkage"),
    *("families", "threads", "shards", "dorado", "sites", "control_sites", "tagging", "cluster"),
    "filter.min_mapq",
}
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)


def filled(text, parts):
    """Returns a page with those of its generated parts renewed that `parts` can write."""

    def renewed(found):
        return f"{found[1]}{parts[found[2]]()}\n{found[3]}" if found[2] in parts else found[0]

    return PART.sub(renewed, text)


def write(parts):
    for page in DOCS.glob("*.md"):
        page.write_text(filled(page.read_text(encoding="utf-8"), parts), encoding="utf-8")


def names(words):
    return ", ".join(f"`{word}`" for word in words)


def wrapped(text):
    indent = "  " * text.startswith("- ")
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _keys():
    """Yields each key's full name, a section before its own keys, which are given only once."""
    shown = {}
    for key, field in Config.model_fields.items():
        section = next(sections_in(field.annotation), None)
        twin = f" Keys are as in `{shown[section]}`." if section in shown else ""
        yield key, "" if section else _default(field), _meaning(field) + twin
        if section and not twin:
            shown[section] = key
            for name, inner in section.model_fields.items():
                if section is not ArmEntry or name not in Training.model_fields:
                    yield f"{key}.{name}", _default(inner), _meaning(inner)


def _is_everyday(key):
    return key in EVERYDAY or key.partition(".")[0] in EVERYDAY


def _default(field):
    default = field.default
    if field.is_required() or default is None or default in ((), {}):
        return ""
    if isinstance(default, tuple):
        return f"`[{', '.join(map(str, default))}]`"
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


def _meaning(field):
    choices = _choices(field.annotation)
    is_open = any(field is Config.model_fields.get(key) for key in ("levels", "families"))
    return field.description + (f" One of {names(choices)}." if choices and not is_open else "")


def _choices(kind):
    if get_origin(kind) is Literal:
        return get_args(kind)
    return [choice for part in get_args(kind) for choice in _choices(part)]


def _item(name, default, meaning):
    return wrapped(f"- `{name}`{f' ({default})' if default else ''}: {meaning}")


def everyday_keys():
    return "\n".join(_item(*row) for row in _keys() if _is_everyday(row[0]))


def other_keys():
    rows = [row for row in _keys() if not _is_everyday(row[0])]
    sections = dict.fromkeys(key.partition(".")[0] for key, *_ in rows if "." in key)
    blocks = ["\n".join(_item(*row) for row in rows if row[0].partition(".")[0] not in sections)]
    for section in sections:
        heading, *inner = (row for row in rows if row[0].partition(".")[0] == section)
        items = "\n".join(_item(key.partition(".")[2], *rest) for key, *rest in inner)
        blocks += [f"### `{section}`", wrapped(heading[2]), items]
    return "\n\n".join(blocks)


def channels():
    usual = ChunkSettings().resolved_channels(has_levels=True)

    def marked(name):
        return f"`{name}`" + "†" * (name not in usual)

    plain = (f"- {marked(n)}: {c.meaning}" for n, c in CHANNELS.items() if not c.is_refined)
    refined = ", ".join(marked(name) for name, channel in CHANNELS.items() if channel.is_refined)
    return "\n".join([*plain, wrapped(f"- the same under the refined map: {refined}")])


def presets():
    settings = {name: yaml.safe_load(path.read_text()) for name, path in PRESETS.items()}
    lines = []
    for name, keys in settings.items():
        lines.append(f"{name}:")
        for key, value in keys.items():
            text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=200)
            lines.append(f"  {key}: {text.strip()[1:-1]}")
    return "\n".join(["```yaml", *lines, "```"])


def typed_commands():
    """A flag is explained where it first appears, unless it is a key of the config."""
    explained, blocks = {key.rpartition(".")[2] for key, *_ in _keys()}, []
    for name, (_, summary) in USER_COMMANDS.items():
        command, promised = load_command(name), promised_flags(name)
        fields = {key: field for key, field in leaves(command) if flag(key) in promised}
        example = re.match(r"(.*\\\n)*.*", inspect.getdoc(command))[0]
        blocks += [f"### `{name}`", f"{summary[0].upper()}{summary[1:]}.", f"```sh\n{example}\n```"]
        items = [
            _item(flag(key), "", field.description)
            for key, field in fields.items()
            if key not in explained
        ]
        known = [flag(key) for key in fields if key in explained]
        blocks.append("\n".join([*items, *([wrapped(f"- {names(known)}")] if known else [])]))
        explained |= fields.keys()
    return "\n\n".join(filter(None, blocks))


def job_commands():
    return "\n".join(
        wrapped(f"- `{name}`: {summary}. {names(promised_flags(name))}".rstrip())
        for name, (_, summary) in JOB_COMMANDS.items()
    )


def statuses():
    return _table(("`status`", "Cause and remedy"), [(f"`{w}`", t) for w, t in MEANINGS.items()])


def fates():
    marks = {"left_out": " (left out)", "failure": ""}
    return "\n".join(
        wrapped(f"- `{name}`{marks.get(group, ' (no failure)')}: {MEANING[name]}")
        for name, group in GROUP.items()
    )


def targets():
    return wrapped(names(f"all_{stage}" for stage in STAGES) + ".")


PARTS = {
    part.__name__: part
    for part in (
        *(everyday_keys, other_keys, channels, presets, typed_commands, job_commands),
        *(statuses, fates, targets),
    )
}

if __name__ == "__main__":
    write(PARTS)
