"""Which reads a validation leaves out, because the model learned from them or may have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.model.seen_reads import SeenReads
from lamprey.predict.trained import Marker
from lamprey.validation.samples import LabelledCalls


@dataclass(frozen=True, eq=False)
class LeavingOut:
    # None where nothing says which reads the model trained on.
    is_trained_on: Marker | None
    # A record of only some training reads, where the samples hold any of them. Reads that it does
    # not cover may be training reads too.
    partial_record: SeenReads | None = None

    @classmethod
    def of(
        cls, from_corpus: Marker | None, record: SeenReads | None, samples: Sequence[LabelledCalls]
    ) -> Self:
        if from_corpus or not record:
            return cls(from_corpus)
        is_in_doubt = not record.is_complete and holds_any(record, samples)
        return cls(record.holds, record if is_in_doubt else None)

    def trained_on(self, parent_keys: Array) -> Array:
        if not self.is_trained_on:
            return np.zeros(len(parent_keys), bool)
        return self.is_trained_on(parent_keys)

    def new(self, parent_keys: Array) -> Array:
        """Tells which reads may be scored."""
        is_new = ~self.trained_on(parent_keys)
        return is_new & self.partial_record.covers(parent_keys) if self.partial_record else is_new

    def warnings(self, model: str, trained_on: int) -> list[str]:
        if not self.is_trained_on:
            return [
                f"the model {model} does not record its training reads, so any among these samples "
                "flatter its scores; give its corpus to leave them out"
            ]
        if self.partial_record:
            return [
                f"these samples hold reads that the model {model} trained on. Its file records "
                f"only some of its {self.partial_record.count:,} reads, so only reads that are "
                "surely new were scored; give its corpus to score all new reads"
            ]
        if trained_on:
            return [f"{trained_on:,} read(s) that the model {model} trained on were left out"]
        return []


def holds_any(record: SeenReads, samples: Sequence[LabelledCalls]) -> bool:
    return any(
        record.holds(sites["parent_key"]).any()
        for sample in samples
        for _, sites in sample.labelled_sites()
    )
