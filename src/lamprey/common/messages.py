"""Messages for people: progress, warnings, counts and lists."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

log = logging.getLogger("lamprey")

SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done so far."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(what, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    last_line = time.monotonic()

    def report(done: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s%s", what, f"{done:,}", f" of {total:,}" if total else "")

    yield report


@dataclass(frozen=True)
class Notice:
    """A warning. Its code names its kind, whichever files, names and numbers the text holds."""

    code: str
    text: str


@dataclass(eq=False)
class Collected:
    is_quiet: bool
    notices: list[Notice] = field(default_factory=list)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(notice.text for notice in self.notices)


_collecting: list[Collected] = []


@contextmanager
def collected_warnings(quiet: bool = False) -> Iterator[Collected]:
    """Collects the block's warnings, each once. Quiet ones reach no log and no outer block."""
    _collecting.append(collected := Collected(quiet))
    try:
        yield collected
    finally:
        _collecting.remove(collected)


def warnings_so_far() -> tuple[str, ...]:
    """Returns the texts that the innermost block has collected, for a file that keeps them."""
    return _collecting[-1].texts if _collecting else ()


def warn(code: str, *texts: str) -> None:
    """Gives warnings of one kind."""
    for notice in (Notice(code, text) for text in texts):
        for collected in reversed(_collecting):
            if notice not in collected.notices:
                collected.notices.append(notice)
            if collected.is_quiet:
                break
        else:
            log.warning("%s", notice.text)


def counted(count: int, noun: str) -> str:
    plural = re.sub("lys$", "lies", noun + ("es" if noun.endswith("s") else "s"))
    return f"{count:,} {noun if count == 1 else plural}"


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return ", ".join(names)
