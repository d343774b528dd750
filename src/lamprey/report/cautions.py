"""Gathers warnings, so that one which repeats over samples or comparisons is read once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Caution:
    message: str
    # The stages, samples or comparisons that gave it.
    sources: tuple[str, ...]


def gather(warnings: Iterable[tuple[str, str]], names: Iterable[str]) -> list[list[Caution]]:
    """Groups pairs of source and message that differ only in numbers, paths and these names."""
    sources: dict[str, dict[str, None]] = {}
    for source, message in warnings:
        sources.setdefault(message, {})[source] = None
    longest_first = [re.escape(name) for name in sorted(set(names) - {""}, key=len, reverse=True)]
    word = "|".join([r"\S*/[^\s:]+", *longest_first, r"\d[\d.,]*"])
    varying = re.compile(rf"(?<!\w)(?:{word})(?!\w)(?:(?:, | and )(?:{word})(?!\w))*")
    groups: dict[str, list[Caution]] = {}
    for message, its_sources in sources.items():
        groups.setdefault(varying.sub("_", message), []).append(
            Caution(message, tuple(its_sources))
        )
    return list(groups.values())
