"""Turns each scored site into numbers that add up, and a position's sums into its estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.messages import log
from lamprey.errors import LampreyError
from lamprey.model.error_rates import ODDS_FACTORS
from lamprey.model.status import OK, STATUSES, Status
from lamprey.model.trained_on import NEW_CONTEXT
from lamprey.predict.calls import Block, ModelCard
from lamprey.predict.fractions.shares import (
    MOST_MISFIT,
    Estimates,
    MeanEstimates,
    estimate_shares,
    restricted_means,
)
from lamprey.settings.classes import resolve_nestings

# Per-read estimates are summed as multiples of this, so that their order changes no digit.
UNIT = 2.0**-22
# A model's sums start with its unfamiliar reads, and those of them that are in a new context.
UNFAMILIAR_SUMS, IN_NEW_CONTEXT = 2, 1

# A model's number, and one of its classes.
OuterClass = tuple[int, int]


@dataclass(frozen=True, eq=False)
class SiteSums:
    """The sites of one block that take part in a summary."""

    block: Block
    is_new: Array
    """Whether each is in the estimate: no model whose score is used has trained on its read."""
    is_counted: Array
    """Whether its call is counted too."""
    sums: Array
    """(sites, sums)"""


class FractionEstimator:
    """Estimates a model's fractions among all reads."""

    # The classes of other models that it is summed over.
    outers: Sequence[OuterClass] = ()

    def __init__(self, model: ModelCard, number: int) -> None:
        self.model, self.number = model, number
        self.rates = self.model.error_rates
        self._shape = (len(self.rates.free_classes) if self.rates else 0, len(ODDS_FACTORS))
        self._count = self._shape[0] * len(ODDS_FACTORS)
        # How many sums a position needs.
        self.width = UNFAMILIAR_SUMS + self._count
        # By free class: how far all the sample's reads are from any mixture of the classes.
        self.sample_misfit: Array = np.zeros(1)
        # Likewise, how far that may move a single position.
        self.worst_misfit: Array = np.zeros(1)

    def site_sums(self, blocks: Sequence[Block]) -> SiteSums:
        block = blocks[self.number]
        is_new = block.is_new
        return SiteSums(block, is_new, is_new, self.sums(block, is_new))

    def sums(self, block: Block, is_new: Array) -> Array:
        estimates = in_units(self._read_estimates(block)) * is_new[:, None]
        return np.c_[_unfamiliar_counts(block, is_new), estimates]

    def judge_sample(self, sums: Array, reads: Array, positions: int) -> None:
        """Sets `sample_misfit` from one row: the totals of at least so many positions."""
        if self.rates and reads.any():
            usual, worst = self.means(sums, reads).sample_misfit(self.rates, positions)
            self.sample_misfit, self.worst_misfit = usual[0], worst[0]

    def statuses(self, sums: Array, reads: Array, coverage: Array) -> Array:
        """Returns each position's status. `reads` are new, and `coverage` have counted calls."""
        unfamiliar, in_new_context = sums[:, :UNFAMILIAR_SUMS].T
        # Up to 3% of reads have odd signal by chance, so one alone says nothing of its position.
        is_unfamiliar = (unfamiliar > coverage / 2) & (unfamiliar + in_new_context > 1)
        found = np.minimum(
            status_where(reads == 0, "trained_on"), status_where(is_unfamiliar, "unfamiliar")
        )
        found = np.minimum(found, status_where(self.sample_misfit.max() > MOST_MISFIT, "shifted"))
        return np.minimum(found, STATUSES.index(self.model.status or "ok"))

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        """Returns the positions' shares and intervals, or None if the model lacks error rates."""
        if not self.rates:
            return None
        means = self.means(sums, reads)
        of_sample = np.maximum(self.sample_misfit, self.worst_misfit)
        misfit = np.maximum(means.misfit(self.rates), of_sample)
        return estimate_shares(means, self.rates).widened(misfit)

    def means(self, sums: Array, reads: Array) -> MeanEstimates:
        means = sums[:, UNFAMILIAR_SUMS:][:, : self._count] * UNIT / reads.clip(1)[:, None]
        return MeanEstimates(means.reshape(len(reads), *self._shape), reads.clip(1))

    def warnings(self) -> list[str]:
        caveats = self.rates.caveats if self.rates else ()
        return [f"in the training of the model {self.model.name}, {text}" for text in caveats]

    def class_estimates(self, sites: Array, classes: list[int]) -> Array:
        """Returns the per-read estimates of these classes, as (sites, classes, estimators)."""
        assert self.rates
        return self.rates.read_estimates(sites["probabilities"], classes)

    def _read_estimates(self, block: Block) -> Array:
        if not self.rates:
            return np.zeros((len(block.sites), 0))
        estimates = self.class_estimates(block.sites, self.rates.free_classes)
        return estimates.reshape(len(estimates), self._count)


class RestrictedEstimator(FractionEstimator):
    """Estimates a model's fractions within one class of an outer model, and of any around that.

    After the counts of unfamiliar reads, its sums hold the outer estimate alone and times each
    inner one, and then each outer model's own sums.
    """

    def __init__(
        self, models: Sequence[ModelCard], number: int, outers: Sequence[OuterClass]
    ) -> None:
        super().__init__(models[number], number)
        self.outers = outers
        self._outers = [
            (FractionEstimator(models[outer], outer), within) for outer, within in outers
        ]
        self._outer_rates = [(outer.rates, within) for outer, within in self._outers if outer.rates]
        if len(self._outer_rates) < len(outers):
            self.rates, self._count = None, 0
        widths = [
            UNFAMILIAR_SUMS,
            len(ODDS_FACTORS) * (1 + self._count),
            *(o.width for o, _ in self._outers),
        ]
        *self._bounds, self.width = np.cumsum(widths).tolist()
        self._matched = 0

    def site_sums(self, blocks: Sequence[Block]) -> SiteSums:
        inner, *shared = shared_sites(
            blocks[self.number], [blocks[outer.number] for outer, _ in self._outers]
        )
        self._matched += len(inner.sites)
        is_new = np.logical_and.reduce([block.is_new for block in (inner, *shared)])
        is_counted, weights, own_sums = is_new, np.ones((len(is_new), len(ODDS_FACTORS))), []
        for (outer, within), block in zip(self._outers, shared, strict=True):
            is_counted = is_counted & (block.calls == within)
            own_sums.append(outer.sums(block, is_new))
            if outer.rates:
                weights *= outer.rates.read_estimates(block.sites["probabilities"], [within])[:, 0]
        own = np.c_[np.ones(len(is_new)), self._read_estimates(inner)]
        products = (weights[:, :, None] * own[:, None]).reshape(
            -1, len(ODDS_FACTORS) * own.shape[1]
        )
        sums = np.hstack(
            [_unfamiliar_counts(inner, is_counted), in_units(products) * is_new[:, None], *own_sums]
        )
        return SiteSums(inner, is_new, is_counted, sums)

    def statuses(self, sums: Array, reads: Array, coverage: Array) -> Array:
        found = [super().statuses(sums, reads, coverage)]
        if self.rates:
            found.append(status_where(np.isnan(self.means(sums, reads).reads), "absent"))
        outer_sums = np.split(sums, self._bounds, axis=1)[2:]
        for (outer, within), own in zip(self._outers, outer_sums, strict=True):
            found.append(outer.statuses(own, reads, reads))
            if shares := outer.estimates(own, reads):
                found.append(status_where(shares.low[:, within] <= UNIT, "absent"))
        return np.minimum.reduce(found)

    def judge_sample(self, sums: Array, reads: Array, positions: int) -> None:
        super().judge_sample(sums, reads, positions)
        outer_sums = np.split(sums, self._bounds, axis=1)[2:]
        for (outer, _), own in zip(self._outers, outer_sums, strict=True):
            outer.judge_sample(own, reads, positions)

    def warnings(self) -> list[str]:
        """Returns all the models' caveats, and stops if they have no site in common."""
        if not self._matched:
            raise LampreyError(
                f"the models {self.model.name} and {self._outers[0][0].model.name} score no site "
                "in common, so one cannot restrict the other; set within to none"
            )
        return super().warnings() + [text for outer, _ in self._outers for text in outer.warnings()]

    def means(self, sums: Array, reads: Array) -> MeanEstimates:
        """Returns the means within the outer classes, allowing for the reads that leak in."""
        sums = np.split(sums, self._bounds, axis=1)[1] * UNIT
        sums = sums.reshape(len(reads), len(ODDS_FACTORS), 1 + self._count)
        products = sums[:, :, 1:].reshape(len(reads), len(ODDS_FACTORS), *self._shape)
        each = [
            restricted_means(products, sums[:, :, 0], reads.clip(1), rates, within)
            for rates, within in self._outer_rates
        ]
        return MeanEstimates(
            each[0].values,
            np.minimum.reduce([means.reads for means in each]),
            sum(means.leak_sampling for means in each),
            sum(means.leak_error for means in each),
        )


def outer_classes(models: Sequence[ModelCard], within: Sequence[str]) -> list[list[OuterClass]]:
    """Returns for each model the classes that it is summed over, the narrowest first."""
    names = [model.name for model in models]
    if len(set(names)) < len(names):
        names = [f"{name}.{number}" for number, name in enumerate(names, 1)]
    classes = {name: model.labels_by_class() for name, model in zip(names, models, strict=True)}
    nestings, found = resolve_nestings(within, classes, "--within"), []
    for name in names:
        unused, inner, outers = dict(nestings), name, []
        while (nesting := unused.pop(inner, None)) and nesting.outer != name:
            inner, number = nesting.outer, names.index(nesting.outer)
            outers.append((number, models[number].classes.index(nesting.outer_class)))
            log.info("%s is summed over the reads that are %s", name, nesting.outer_class)
        found.append(outers)
    return found


def estimators_for(
    models: Sequence[ModelCard], outers: Sequence[Sequence[OuterClass]]
) -> list[FractionEstimator]:
    return [
        RestrictedEstimator(models, number, around)
        if around
        else FractionEstimator(models[number], number)
        for number, around in enumerate(outers)
    ]


def status_where(holds: Array, status: Status) -> Array:
    return np.where(holds, STATUSES.index(status), OK)


def _unfamiliar_counts(block: Block, is_counted: Array) -> Array:
    marks: Array = is_counted * (0 if block.unfamiliar is None else block.unfamiliar)
    return np.c_[marks > 0, marks & NEW_CONTEXT > 0]


def in_units(values: Array) -> Array:
    return np.rint(values / UNIT).astype(np.int64)


def shared_sites(inner: Block, outers: Sequence[Block]) -> list[Block]:
    """Returns the sites that all the blocks have, in one order."""
    keys, *outer_keys = (
        block.sites["key"] << 32 | block.sites["position"].astype(np.uint32)
        for block in (inner, *outers)
    )
    is_shared = np.logical_and.reduce([np.isin(keys, other) for other in outer_keys])
    shared = [inner.take(is_shared)]
    for block, other in zip(outers, outer_keys, strict=True):
        order = np.argsort(other, kind="stable")
        shared.append(block.take(order[other.searchsorted(keys[is_shared], sorter=order)]))
    return shared
