"""Turns users' names into file names."""

from collections.abc import Iterable
from urllib.parse import quote

from lamprey.errors import LampreyError

MAX_BYTES = 150


def folder_name(name: str) -> str:
    """Letters, digits, `_`, `-` and inner dots stay; all else is percent-encoded."""
    kept = (c if c.isalnum() or c in "_-." else quote(c, safe="").replace("~", "%7E") for c in name)
    text = "".join(kept)
    return f"%{ord(text[0]):02X}{text[1:]}" if text.startswith((".", "-")) else text


def require_distinct(names: Iterable[str], kind: str, source: object) -> None:
    """Names that differ only in case would share a folder on some file systems."""
    seen = set()
    for name in names:
        if not name or not name.isprintable() or len(folder_name(name).encode()) > MAX_BYTES:
            raise LampreyError(f"{source}: {name!r} cannot name a {kind}; use a short, plain name")
        if name.casefold() in seen:
            raise LampreyError(f"{source}: two {kind}s are named {name}; rename one")
        seen.add(name.casefold())
