"""The one error that users are meant to see."""

import errno


class LampreyError(Exception):
    """An expected problem. The message gives the file, the cause and the remedy."""


def describe_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{place}the disk is full; free some space and run again"
    return f"{place}{error.strerror or error}; check the path and its permissions"
