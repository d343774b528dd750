"""Turns each model's probabilities into calls, and counts them."""

from collections.abc import Callable, Sequence

import numpy as np

from lamprey.arrays import Array
from lamprey.errors import LampreyError
from lamprey.model.comparisons import NO_CALL_NAME
from lamprey.model.runtime import calls
from lamprey.predict.calls import Block, ModelCard
from lamprey.predict.settings import Calling
from lamprey.progress import log

# Takes the keys of some reads' parents, and tells for each whether the model has learned from it.
Marker = Callable[[Array], Array]


class Caller:
    def __init__(self, model: ModelCard, threshold: float | None, marker: Marker | None) -> None:
        self.model, self._marker = model, marker
        self._thresholds = model.thresholds
        if threshold is not None:
            self._thresholds = (threshold,) * len(model.classes)
        # For each class, and last for the no-calls.
        self._counts = np.zeros(len(model.classes) + 1, np.int64)
        self._trained_on = 0

    def block(self, sites: Array) -> Block:
        own = calls(sites["probabilities"], self._thresholds)
        self._counts += np.bincount(own % len(self._counts), minlength=len(self._counts))
        marks = self._marker(sites["parent_key"]) if self._marker else None
        self._trained_on += 0 if marks is None else int(marks.sum())
        return Block(sites, own, marks)

    @property
    def has_called(self) -> bool:
        return bool(self._counts[:-1].any())

    def silence(self) -> str:
        thresholds = ", ".join(f"{threshold:.4g}" for threshold in self._thresholds)
        return (
            f"the model {self.model.name} called none of {self._counts[-1]:,} sites, as none "
            f"reached its class's threshold ({thresholds}); give a lower --threshold"
        )

    def count_line(self) -> str:
        names = (*self.model.classes, NO_CALL_NAME)
        counts = ", ".join(f"{n:,} {name}" for n, name in zip(self._counts, names, strict=True))
        marked = f"; {self._trained_on:,} on reads that it trained on" if self._marker else ""
        return f"calls of {self.model.name}: {counts}{marked}"


def callers_for(models: Sequence[ModelCard], calling: Calling) -> list[Caller]:
    found: Sequence[Marker | None] = [None] * len(models)
    if calling.corpus:
        from lamprey.predict.trained import markers

        found = markers(calling.corpus, models)
    return [Caller(own, calling.threshold, mark) for own, mark in zip(models, found, strict=True)]


def judge_calls(callers: Sequence[Caller], source: object) -> list[str]:
    """Stops if no model called anything, and else returns a warning for each that did not."""
    for caller in callers:
        log.info("%s", caller.count_line())
    silent = [f"{source}: {caller.silence()}" for caller in callers if not caller.has_called]
    if len(silent) == len(callers):
        raise LampreyError(silent[0])
    return silent
