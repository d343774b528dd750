"""Writes the differences between conditions: one row for each position and class."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array
from lamprey.common.progress import log
from lamprey.common.words import counted
from lamprey.corpus.columns import coded_text, numbers, texts
from lamprey.corpus.table_files import Append, Columns, table_file
from lamprey.model.contract import Contract
from lamprey.predict.places import DECIMALS, place_columns, present_where
from lamprey.quantify.comparing import Tested, compare, tested_dtype
from lamprey.quantify.study import Study
from lamprey.quantify.summaries import CROSSING, crossing_note
from lamprey.stats.differences import FALSE_DISCOVERY_RATE

DIGITS = 4


def write_differences(study: Study, out: Path, scratch: Path) -> list[str]:
    """Writes the table, and returns any warnings."""
    warnings, baseline = study.replication_warnings(), study.conditions[0]
    with table_file(out, is_summary=True) as append:
        first, no_rows = study.models[0], np.zeros(0, tested_dtype(1))
        append(_columns(no_rows, no_rows["p_value"], first, ("", "", ""), texts([""])))
        for model in study.models:
            if not model.error_rates:
                warnings.append(f"the model {model.name} has no estimates, and so no differences")
                continue
            note = crossing_note(sample.summaries[model.name] for sample in study.compared)
            for tested in compare(study, model, model.error_rates, scratch):
                warnings += _write_pair(append, model, baseline, note, tested)
    return warnings


def _write_pair(
    append: Append, model: Contract, baseline: str, note: str, tested: Tested
) -> list[str]:
    positions = differing = 0
    names = baseline, tested.condition, note
    for rows, q_values in tested.with_q_values():
        append(_columns(rows, q_values, model, names, tested.references))
        positions += len(rows)
        differing += int((q_values < FALSE_DISCOVERY_RATE).any(axis=1).sum())
    pair = f"{model.name}, {tested.condition} against {baseline}"
    if not positions:
        return [f"{pair}: no position has an estimate in both; check that they share a reference"]
    found = f"{differing:,} of {counted(positions, 'position')}"
    log.info("%s: %s have a q value under %s", pair, found, FALSE_DISCOVERY_RATE)
    return []


def _columns(
    rows: Array, q_values: Array, model: Contract, names: tuple[str, str, str], references: pa.Array
) -> Columns:
    """`names` holds the baseline, the condition, and any note on calls across chemistries."""
    at, classes = np.indices((len(rows), len(model.classes))).reshape(2, -1)
    baseline, difference = rows["baseline"], rows["difference"]
    if difference.shape[1] == 1:
        # The second of two classes has what the first leaves.
        baseline, difference = np.c_[baseline, 1 - baseline], np.c_[difference, -difference]

    def name(text: str) -> pa.Array:
        return coded_text(np.zeros(len(at), np.int32), [text])

    def share(values: Array) -> pa.Array:
        # Adding 0 turns -0 into 0.
        return numbers(values.ravel().clip(-1, 1).round(DECIMALS) + 0)

    def chance(values: Array) -> pa.Array:
        values = np.broadcast_to(_significant_digits(values), difference.shape).ravel()
        return present_where(np.isfinite(values), values)

    return {
        "comparison": name(model.name),
        **place_columns(rows["key"][at], references),
        "class": coded_text(classes, model.classes),
        "baseline": name(names[0]),
        "condition": name(names[1]),
        "difference": share(difference),
        "difference_low": share(difference - rows["reach"]),
        "difference_high": share(difference + rows["reach"]),
        "p_value": chance(rows["p_value"]),
        "q_value": chance(q_values),
        "baseline_estimate": share(baseline),
        "condition_estimate": share(baseline + difference),
        "baseline_replicates": numbers(rows["replicates"][at, 0].astype(np.int64)),
        "condition_replicates": numbers(rows["replicates"][at, 1].astype(np.int64)),
        CROSSING: name(names[2]),
    }


def _significant_digits(values: Array) -> Array:
    scale = 10 ** (DIGITS - np.ceil(np.log10(values.clip(1e-300))))
    return np.rint(values * scale) / scale
