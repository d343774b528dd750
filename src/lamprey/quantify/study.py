"""The called samples, their conditions, and the models that called them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lamprey.common.words import listing
from lamprey.model.contract import Contract


@dataclass(frozen=True)
class CalledSample:
    name: str
    # Empty for a sample that is compared with none.
    condition: str
    # By model.
    summaries: Mapping[str, Path]


@dataclass(frozen=True)
class Study:
    samples: tuple[CalledSample, ...]
    # The baseline first.
    conditions: tuple[str, ...]
    models: tuple[Contract, ...]

    @property
    def compared(self) -> list[CalledSample]:
        return [sample for sample in self.samples if sample.condition]

    def replication_warnings(self) -> list[str]:
        given = [sample.condition for sample in self.compared]
        single = [condition for condition in self.conditions if given.count(condition) == 1]
        if len(single) == len(self.conditions):
            return [
                "each condition has one sample, so nothing shows how much replicates differ: the "
                "differences have no p or q value, and their intervals cover only the reads and "
                "the model, not the spread between runs or cultures; sequence replicates"
            ]
        if single:
            return [
                f"one sample alone stands for {listing(single)}, so the tests assume that its "
                "replicates would differ no more than those of the other conditions"
            ]
        return []
