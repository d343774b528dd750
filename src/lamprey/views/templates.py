"""Dwell templates: each adds a channel of observed over expected dwell."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.tables import read_table
from lamprey.errors import LampreyError
from lamprey.settings.view import Template

MISSING = ("", "na", "nan")


def read_templates(path: Path, feature_bases: tuple[int, int]) -> tuple[Template, ...]:
    dwells: dict[tuple[str, int], float] = {}
    for row in read_table(path, ("aa", "label"), "position", "dwell_mean"):
        key = row["aa"], row.integer("position")
        dwell = 0.0 if row["dwell_mean"].lower() in MISSING else row.number("dwell_mean")
        if not row["aa"] or not row["aa"].isprintable():
            raise row.error("its aa or label is empty, or holds an invisible character")
        if dwells.setdefault(key, dwell) != dwell:
            raise row.error(f"{key[0]} has two dwells at position {key[1]}; keep one")
    positions = range(-feature_bases[0], feature_bases[1] + 1)
    if not any(position in positions for _, position in dwells):
        raise LampreyError(
            f"{path}: no position lies from {positions[0]} to {positions[-1]}, where the features "
            "are; count positions from the site"
        )
    return tuple(
        Template(name=name, dwell=tuple(max(dwells.get((name, at), 0), 0) for at in positions))
        for name in sorted({name for name, _ in dwells})
    )


def template_channels(dwell: Array, templates: Sequence[Template]) -> Array:
    """Returns observed over expected dwell, as (chunks, templates, bases).

    It is 1 where either dwell is not positive.
    """
    expected = np.array([template.dwell for template in templates], np.float32)
    observed = dwell[:, None, :]
    ratios = np.ones((len(dwell), *expected.shape), np.float32)
    return np.divide(observed, expected, out=ratios, where=(observed > 0) & (expected > 0))
