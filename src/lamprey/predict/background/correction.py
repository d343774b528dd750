"""Opens a background's calls, and takes each position's false calls off a sample's fractions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lamprey.common.arrays import Array, find
from lamprey.common.columns import site_keys
from lamprey.common.messages import log
from lamprey.errors import LampreyError
from lamprey.model.error_rates import COMMON, EVEN, ODDS_FACTORS, RARE, ErrorRates
from lamprey.model.metadata import ModelMetadata
from lamprey.model.status import OK, STATUSES
from lamprey.predict.background.adaptation import Adaptation, scores_and_terms
from lamprey.predict.background.comparison import (
    FEWEST_READS,
    MOST_FALSE,
    Comparison,
    PositionTable,
    position_means,
)
from lamprey.predict.caller import Caller
from lamprey.predict.calls import CALLS_FILE, Block, ModelCard, SampleCalls, has_surroundings
from lamprey.predict.fractions.estimators import UNIT, FractionEstimator, in_units, status_where
from lamprey.predict.fractions.shares import GAP_Z, Estimates, Noise, estimate_share, misfit

# A background is clearly of a class that has this share of its reads.
CLEAR_SHARE = 0.85
# Whether the position is compared, whether its difference is of another kind, 1 over the
# background's reads, and the least share that the signal allows.
FLAGS = 4
# Then, by class and estimator: the false calls, their variance, and the share of the estimator's
# mean that the class's reads lose by the adaptation.
MOMENTS = 3
# A background in which more of all reads score fully as a class has the chemistry itself.
MOST_USUALLY_FALSE = 0.4
# A background with fewer positions that can be compared says nothing of the others.
FEWEST_POSITIONS = 50
# From the first of these shares to the second, a model's estimate gives way to the signal's.
YIELDING_SHARES = (0.4, 0.7)
SHIFTED = STATUSES.index("shifted")


def open_background(folders: Sequence[Path], models: Sequence[ModelCard]) -> SampleCalls:
    if absent := [folder for folder in folders if not (folder / CALLS_FILE).is_file()]:
        raise LampreyError(
            f"{absent[0]}: not a folder of calls; call the background first, with the same models "
            "and lamprey predict --out-calls"
        )
    calls = SampleCalls.open(folders)
    if [card.sha256 for card in calls.first.models] != [card.sha256 for card in models]:
        raise LampreyError(
            f"{folders[0]}: the background was called with other models, or in another order; "
            "call it with this sample's"
        )
    return calls


def matched_to(sample: SampleCalls, background: SampleCalls) -> SampleCalls:
    """Returns the background with its references numbered as the sample's, if the two compare."""
    ours, theirs = sample.first.references, background.first.references
    source = background.folders[0]
    if unshared := set(ours) ^ set(theirs):
        raise LampreyError(
            f"{source}: only one of the sample and its background has the reference "
            f"{min(unshared)}; align both to the same FASTA"
        )
    if not all(has_surroundings(run.dtype) for run in (*sample.runs(0), *background.runs(0))):
        raise LampreyError(
            f"{source}: calls from lamprey 0.2 or older cannot be compared with a background; "
            "run predict again on both samples"
        )
    some = np.unique(next(sample.sites(0))["parent_key"])
    if any(find(some, sites["parent_key"])[1].any() for sites in background.sites(0)):
        raise LampreyError(f"{source}: it holds reads of the sample itself; give other reads")
    places = {name: place for place, name in enumerate(ours)}
    return replace(background, renumbered=np.array([*map(places.get, theirs), -1], np.int32))


def takes_background(model: ModelCard | ModelMetadata) -> bool:
    """Tells whether a background helps. Baselines and scanned sites already allow for one."""
    rates = model.error_rates
    return bool(rates and not (rates.sites or model.baseline or model.part_of))


def corrected(
    estimator: FractionEstimator, own: Caller, other: Caller, scratch: Path
) -> FractionEstimator:
    """Adapts the callers of the sample and of the background, and returns a new estimator."""
    model = estimator.model
    rates = model.error_rates
    if not (rates and takes_background(model)) or estimator.outers:
        log.info("the background is not used for the model %s", model.name)
        return estimator
    plain = _plain_class(model, rates, other)
    positions = position_means(other.new_sites(), scores_and_terms, scratch)
    adaptation = Adaptation.fit(positions, rates, plain)
    own.adapt = other.adapt = adaptation.adapted
    tables = [
        PositionTable.of(caller.new_sites(), adaptation, scratch.with_name(name))
        for caller, name in ((own, f"{scratch.name}_own"), (other, f"{scratch.name}_other"))
    ]
    log.info("%s: the background's reads are taken for %s", model.name, model.classes[plain])
    return CorrectedEstimator(estimator, adaptation, Comparison.of(*tables))


def _plain_class(model: ModelCard, rates: ErrorRates, background: Caller) -> int:
    """Returns the class without the chemistry.

    Where the model does not tell, it is the first, unless the background is clearly of another. A
    mere majority would not do, as false calls can be one.
    """
    if (named := model.plain_class()) is not None:
        return named
    every, reads = list(range(len(model.classes))), 0
    sums = np.zeros(len(every))
    for sites in background.new_sites():
        sums += rates.read_estimates(sites["probabilities"], every)[:, :, RARE].sum(axis=0)
        reads += len(sites)
    return int(sums.argmax()) if sums.max() > CLEAR_SHARE * reads else 0


class CorrectedEstimator(FractionEstimator):
    """Adds each site's background to its sums, so that the sums of positions still add up.

    A position without enough background reads is estimated only if the model fits the others.
    """

    def __init__(
        self, plain: FractionEstimator, adaptation: Adaptation, comparison: Comparison
    ) -> None:
        super().__init__(plain.model, plain.number)
        self._adaptation, self.comparison, self.classes = adaptation, comparison, adaptation.classes
        self._own_width = self.width
        self.width += FLAGS + MOMENTS * len(self.classes) * len(ODDS_FACTORS)

    def class_estimates(self, sites: Array, classes: list[int]) -> Array:
        own = self._adaptation.read_estimates(sites)
        rest = 1 - own[:, :, ::-1].sum(axis=1)
        return np.insert(own, self._adaptation.plain, rest, axis=1)[:, classes]

    def sums(self, block: Block, is_new: Array) -> Array:
        sites = block.sites
        keys, of_site = np.unique(site_keys(sites), return_inverse=True)
        is_compared, pairs = self.comparison.at(keys)
        is_other = self.comparison.is_other_difference(pairs, self.model.is_of_any_site)
        flags = np.c_[is_other, 1 / pairs.background_reads, self.comparison.least_share(pairs)]
        # Each compared site's place among the pairs.
        rows, at = is_compared[of_site], (is_compared.cumsum() - 1)[of_site][is_compared[of_site]]
        lost = np.abs(1 / self._adaptation.sensitivities_at(sites[rows]) - 1)
        moments = (
            pairs.false_calls()[at],
            self.comparison.read_variance(pairs, "estimates")[at],
            lost,
        )
        carried = np.zeros((len(sites), self.width - self._own_width))
        carried[rows, 0], carried[rows, 1:FLAGS] = 1, flags[at]
        carried[rows, FLAGS:] = np.stack(moments, 1).reshape(len(at), carried.shape[1] - FLAGS)
        return np.c_[super().sums(block, is_new), in_units(carried) * is_new[:, None]]

    def judge_sample(self, sums: Array, reads: Array, positions: int) -> None:
        """Also allows a position with no background as many false calls as the worst with one."""
        super().judge_sample(sums, reads, positions)
        rates, comparison = self._adaptation.rates, self.comparison
        groups = np.array(rates.unmixing)[self._adaptation.plain]
        foreseen = np.array(rates.context_deviations)[self.classes, EVEN] @ groups
        excess = np.sqrt(comparison.context_variances[:, EVEN]) - foreseen
        worst = comparison.usual["estimates"][0, :, EVEN] + GAP_Z * excess
        is_known = np.count_nonzero(comparison.background.reads >= FEWEST_READS) >= FEWEST_POSITIONS
        self.sample_misfit = np.maximum(self.sample_misfit, worst.max() if is_known else 1)

    def statuses(self, sums: Array, reads: Array, coverage: Array) -> Array:
        is_compared, flags, moments = self._carried(sums, reads)
        found = super().statuses(sums, reads, coverage)
        is_impure = self.comparison.usual["estimates"][0, :, RARE].max() > MOST_USUALLY_FALSE
        is_high = is_impure | (moments[:, 0, :, RARE].max(axis=1) > MOST_FALSE)
        own = np.minimum(
            status_where(is_high, "high_background"),
            status_where(flags[:, 1] > 0.5, "other_difference"),
        )
        found = np.where(is_compared & np.isin(found, (OK, SHIFTED)), own, found)
        return np.where(found == SHIFTED, STATUSES.index("no_background"), found)

    def estimates(self, sums: Array, reads: Array) -> Estimates | None:
        found = super().estimates(sums, reads)
        assert self.rates and found
        at, flags, moments = self._carried(sums, reads)
        means = self.rates.of_all_classes(self.means(sums[at], reads[at]).values)[:, self.classes]
        # The background's mean errs by its few reads, and by its being another run.
        errors = moments[at, 1] * (flags[at, 2, None] + self.comparison.run_variance)[:, :, None]
        by_class = np.stack([means, errors, *moments[at].swapaxes(0, 1)]).transpose(2, 0, 1, 3)
        # Contexts that move the background's reads are taken to move the class's as much. Those lie
        # at the other end of the scores, where the rare and common estimators change places.
        contexts = self.comparison.context_variances[:, ::-1]
        each = [
            _corrected_share(own, between, reads[at], self.rates, target)
            for own, between, target in zip(by_class, contexts, self.classes, strict=True)
        ]
        figures = _with_rest(_with_signal(np.stack(each, -1), flags[at, 3, None]), self.classes)
        for name, values in vars(Estimates.of(figures, self.rates.yields)).items():
            getattr(found, name)[at] = values
        return found

    def _carried(self, sums: Array, reads: Array) -> tuple[Array, Array, Array]:
        """Returns which rows are compared, and the means of their flags and their moments."""
        carried = sums[:, self._own_width :] * UNIT
        means = carried / carried[:, :1].clip(1)
        moments = means[:, FLAGS:].reshape(len(sums), MOMENTS, len(self.classes), len(ODDS_FACTORS))
        return carried[:, 0] > reads / 2, means[:, :FLAGS], moments


def _corrected_share(
    moments: Array, contexts: Array, reads: Array, rates: ErrorRates, target: int
) -> Array:
    """Returns one class's share, its interval's ends and its sampling error, as (4, positions).

    `moments` hold, by position and estimator: the sample's mean, the variance of the background's
    mean, and the `MOMENTS`. Each estimator is rescaled to average 0 over the background's reads,
    and still 1 over the class's held-out reads.
    """
    # One that the background nearly saturates gives way to the next rarer.
    used = np.tile(np.arange(len(ODDS_FACTORS)), (len(reads), 1))
    for at in (EVEN, COMMON):
        used[:, at] = np.where(moments[2, :, at] > MOST_FALSE, used[:, at - 1], at)
    moments = np.take_along_axis(moments, used[None], 2)
    means, errors, false_calls, variances, lost = moments.swapaxes(1, 2)
    scale, groups = 1 / (1 - false_calls.clip(max=MOST_FALSE)), np.array(rates.unmixing)[target]
    lasting = np.array(rates.error_variances)[target] @ groups**2
    lasting += np.maximum((np.array(rates.context_deviations)[target] @ groups) ** 2, contexts)
    # The class's reads lie nearer the adapted threshold, unless they moved with the background.
    within = np.array(rates.variances)[target, :, target][used.T] + lost / 2
    lasting = lasting[used.T] + (lost / 2) ** 2
    v0, v1, e0, e1 = (scale**2 * part for part in (variances, within, errors, lasting))
    shares = (means - false_calls) * scale
    share, low, high, error = estimate_share(shares.T, Noise.between(reads, (v0, v1), (e0, e1)))
    around = ((1 - share) * v0 + share * v1) / reads.clip(1) + (1 - share) ** 2 * e0 + share**2 * e1
    gap = misfit(shares.T, around.T)
    return np.stack([share, (low - gap).clip(0), (high + gap).clip(max=1), error])


def _with_signal(found: Array, least: Array) -> Array:
    """Lets the figures, (4, positions, classes), reach the least share that the signal allows.

    The signal does not say what has changed it. So the lower end stays, and the estimate follows
    only where the model itself takes most of the reads for the class.
    """
    share, low, high, error = found
    rise = (least - share).clip(0) * np.interp(share, YIELDING_SHARES, (0, 1))
    return np.stack([share + rise, low, np.maximum(high, least), np.hypot(error, rise / 2)])


def _with_rest(found: Array, classes: list[int]) -> Array:
    """Adds the background's class, which has what the others leave: (4, positions, classes)."""
    share, low, high, error = found
    share = share / share.sum(axis=1, keepdims=True).clip(1)
    rest = 1 - share.sum(axis=1)
    down, up = (np.linalg.norm(end - share, axis=1) for end in (high, low))
    added = rest, (rest - down).clip(0), (rest + up).clip(max=1), np.linalg.norm(error, axis=1)
    (place,) = set(range(len(classes) + 1)) - set(classes)
    return np.insert([share, np.minimum(low, share), high, error], place, np.stack(added), axis=2)
