"""Turns scored sites into votes that add up, and their sums into corrected fractions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array, find
from lamprey.common.progress import log
from lamprey.errors import LampreyError
from lamprey.model.nesting import resolve_nestings
from lamprey.predict.calls import Block, ModelCard
from lamprey.stats.error_rates import TILTS, ErrorRates
from lamprey.stats.fractions import Ballot, Estimates, estimate_shares
from lamprey.stats.restricted import restricted_ballot

# Votes are summed as whole numbers of this, so that their order changes no digit.
UNIT = 2.0**-22


@dataclass(frozen=True, eq=False)
class Tallied:
    """The sites of one block that take part in a summary."""

    block: Block
    is_counted: Array
    """Whether each one's call is counted."""
    votes: Array
    """(sites, sums)"""


class Voting:
    """A model that is summed over all its reads."""

    def __init__(self, models: Sequence[ModelCard], number: int) -> None:
        self.model, self._number = models[number], number
        self._rates = self.model.error_rates

    @property
    def width(self) -> int:
        """Returns how many sums a position needs."""
        return len(self._rates.free_classes) * len(TILTS) if self._rates else 0

    def tally(self, blocks: Sequence[Block]) -> Tallied:
        block = blocks[self._number]
        return Tallied(block, np.ones(len(block.sites), bool), _whole(self._votes(block)))

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        """Returns None if a model lacks error rates. A share is NaN where no read has a vote."""
        if not self._rates:
            return None
        means = (sums * UNIT / reads[:, None]).reshape(_shape(self._rates, len(reads)))
        return estimate_shares(Ballot(means, reads), self._rates)

    def finish(self) -> list[str]:
        """Returns any warning about the estimates."""
        return _doubts(self.model)

    def _votes(self, block: Block) -> Array:
        if not self._rates:
            return np.zeros((len(block.sites), 0))
        votes = self._rates.votes(block.sites["probabilities"], self._rates.free_classes)
        return votes.reshape(len(votes), len(self._rates.free_classes) * len(TILTS))


class RestrictedVoting(Voting):
    """A model that is summed over the reads of one class of an outer model."""

    def __init__(self, models: Sequence[ModelCard], number: int, outer: int, within: int) -> None:
        super().__init__(models, number)
        self._outer, self._outer_number, self._within = models[outer], outer, within
        self._outer_rates = self._outer.error_rates if self._rates else None
        self._matched = 0

    @property
    def width(self) -> int:
        # Each outer vote alone, and times each inner one.
        return len(TILTS) * (1 + super().width) if self._outer_rates else 0

    def tally(self, blocks: Sequence[Block]) -> Tallied:
        inner, outer = _shared_sites(blocks[self._number], blocks[self._outer_number])
        self._matched += len(inner.sites)
        products = np.zeros((len(inner.sites), 0))
        if self._outer_rates:
            weights = self._outer_rates.votes(outer.sites["probabilities"], [self._within])[:, 0]
            votes = np.c_[np.ones(len(weights)), self._votes(inner)]
            products = (weights[:, :, None] * votes[:, None]).reshape(len(votes), self.width)
        return Tallied(inner, outer.calls == self._within, _whole(products))

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        if not (self._rates and self._outer_rates):
            return None
        sums = (sums * UNIT).reshape(len(reads), len(TILTS), 1 + super().width)
        products = sums[:, :, 1:].reshape(_shape(self._rates, len(reads), len(TILTS)))
        ballot = restricted_ballot(products, sums[:, :, 0], reads, self._outer_rates, self._within)
        return estimate_shares(ballot, self._rates)

    def finish(self) -> list[str]:
        if not self._matched:
            raise LampreyError(
                f"the models {self.model.name} and {self._outer.name} score no site in common, so "
                "one cannot restrict the other; set within to none"
            )
        return [*_doubts(self.model), *_doubts(self._outer)]


def votings_for(models: Sequence[ModelCard], within: Sequence[str]) -> list[Voting]:
    names = [model.name for model in models]
    if within and len(set(names)) < len(names):
        raise LampreyError("--within needs models of different names; call them one at a time")
    classes = {model.name: model.labels_by_class() for model in models}
    nestings, votings = resolve_nestings(within, classes, "--within"), []
    for number, name in enumerate(names):
        if not (nesting := nestings.get(name)):
            votings.append(Voting(models, number))
            continue
        outer = names.index(nesting.outer)
        within_class = models[outer].classes.index(nesting.outer_class)
        votings.append(RestrictedVoting(models, number, outer, within_class))
        log.info("%s is summed over the reads that are %s", name, nesting.outer_class)
    return votings


def _doubts(model: ModelCard) -> list[str]:
    if model.error_rates:
        return [f"where {model.name} was trained, {text}" for text in model.error_rates.caveats]
    return [
        f"the model {model.name} holds no error rates, so estimates that need it are empty; it is "
        "from lamprey 0.1 or no better than chance: train it again"
    ]


def _whole(votes: Array) -> Array:
    return np.rint(votes / UNIT).astype(np.int64)


def _shape(rates: ErrorRates, *leading: int) -> tuple[int, ...]:
    return *leading, len(rates.free_classes), len(TILTS)


def _shared_sites(inner: Block, outer: Block) -> tuple[Block, Block]:
    """Returns the sites that both blocks have, in one order."""
    keys, outer_keys = (
        block.sites["key"] << 32 | block.sites["position"].astype(np.uint32)
        for block in (inner, outer)
    )
    order = np.argsort(outer_keys, kind="stable")
    places, is_found = find(outer_keys[order], keys)
    return inner.take(is_found), outer.take(order[places[is_found]])
