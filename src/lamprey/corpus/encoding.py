"""Chooses the sequence encoding from how many of a corpus's rows have a map."""

from typing import Literal

from lamprey.common.progress import log
from lamprey.errors import LampreyError
from lamprey.settings.view import Encoding


def describe_unmapped(mapped: int, total: int) -> str:
    lacking = total - mapped
    share = 100 * lacking / total
    verb = "has" if lacking == 1 else "have"
    return f"{lacking:,} of {total:,} chunks ({share:.3g}%) {verb} no base-to-signal map"


def choose_encoding(
    mapped: int,
    total: int,
    asked: Encoding | Literal["auto"],
    fallback: bool | None,
    source: object,
) -> Encoding:
    """Returns the sequence encoding that a corpus with this many mapped rows allows.

    With `fallback` unset, only `auto` may fall back.
    """
    if asked == "base_onehot":
        return "base_onehot"
    if mapped == total:
        return "signal_kmer"
    problem = f"{source}: {describe_unmapped(mapped, total)}"
    if mapped:
        raise LampreyError(f"{problem}, which is damage; prepare again, or ask for base_onehot")
    if not (asked == "auto" if fallback is None else fallback):
        remedy = "prepare with maps, or train with the encoding base_onehot"
        raise LampreyError(f"{problem}, which signal_kmer needs; {remedy}")
    log.warning("%s; falling back from signal_kmer to base_onehot", problem)
    return "base_onehot"
