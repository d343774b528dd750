"""The table of calls: one row for each site of each read."""

import numpy as np
import pyarrow as pa

from lamprey.corpus.columns import coded_text, numbers, packed_text
from lamprey.corpus.table_files import Columns
from lamprey.predict.calls import Block, ModelCard
from lamprey.settings.classes import NO_CALL_NAME


def site_columns(block: Block, model: ModelCard, references: pa.Array) -> Columns:
    """Returns the table's columns. The last of `references` is empty, for unaligned sites."""
    sites, calls = block.sites, [*model.classes, NO_CALL_NAME]
    letters = np.ascontiguousarray(sites["name"]).view(np.uint8)
    columns = {
        "read_id": packed_text(letters[letters != 0], np.strings.str_len(sites["name"])),
        "reference": coded_text(sites["reference"] % len(references), references),
        "position": numbers(sites["position"].astype(np.int64)),
        "strand": coded_text(sites["reverse"], ["+", "-"]),
        "call": coded_text(block.calls % len(calls), calls),
    }
    for name, probabilities in zip(model.classes, sites["probabilities"].T, strict=True):
        columns[f"p_{name}"] = numbers(probabilities)
    if block.trained_on is not None:
        columns["trained_on"] = numbers(block.trained_on)
    return columns
