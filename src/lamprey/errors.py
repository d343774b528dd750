"""The one error that users are meant to see."""


class LampreyError(Exception):
    """An expected problem. The message gives the file, the cause and the remedy."""
