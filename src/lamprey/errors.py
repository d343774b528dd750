"""The one error that users are meant to see."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class LampreyError(Exception):
    """An expected problem. The message gives the file, the cause and the remedy."""


def _describe(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{place}the disk is full; free some space and run again"
    return f"{place}{error.strerror or error}; check the path and its permissions"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the program with one line, and no traceback, for an expected error."""
    try:
        yield
    except LampreyError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {_describe(error)}")


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Puts a place, such as a file or a key, before the message of any error in the block."""
    try:
        yield
    except LampreyError as error:
        raise LampreyError(f"{place}: {error}") from None
