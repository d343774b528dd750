"""Fits each of a scan's sites its own purities and error rates, on the held-out reads there.

At a site, one label is the background: a knockout, or RNA made in vitro. Each other label mixes
reads like the background's with those of its own class. The model is the binormal one of ROC
analysis: on some rising scale, the scores of both kinds are normal. It trusts only the order of the
scores, since a model that was trained on impure labels has learned their impurity too. Where the
two kinds overlap much, a pure label with a weak signal fits as well as an impure one with a strong
signal, and the interval spans both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import logsumexp, ndtr

from lamprey.arms.trained import Calibration
from lamprey.common.arrays import Array, scramble
from lamprey.corpus.comparison import ClassedRows
from lamprey.evaluate.purity import LabelledRows
from lamprey.model.error_rates import ErrorRates, SiteRates, fit_error_rates
from lamprey.stats.intervals import Z
from lamprey.stats.scoring import LabelGroups

# The values that are weighed: the purity, and the mean and SD of the class's scores, in SDs of the
# background's.
PURITIES = np.linspace(0.04, 1, 49)
MEANS = np.geomspace(0.4, 7, 24)
SPREADS, SPREAD_PRIOR = np.array([0.7, 0.85, 1, 1.2, 1.45]), np.array([0.1, 0.2, 0.35, 0.25, 0.1])
# The prior chance that a label is pure. All other purities are equally likely.
PURE_PRIOR = 0.25
BINS = 16
# The model is not exact, so no site counts for more reads of a label than this.
MOST_READS = 500
# The prior chance that all sites have one background, and the share of sites that then differ.
ONE_BACKGROUND, EXCEPTIONS = 0.9, 0.01
# Some modified reads show nothing, as their signal is misplaced. Intervals reach this much higher.
UNSEEN = 1.04
QUANTILES = (0.5, 0.025, 0.975)

# A site needs this many held-out reads of each label, and labels that differ by this many standard
# errors.
FEWEST_READS, LEAST_Z = 5, 2.5
# One run's mean score differs from another's by about 0.1 standard deviations of a read.
RUN_VARIANCE = 0.1**2 / 2
# An estimate with more variance than this says nothing, and a larger one could overflow a sum.
MOST_VARIANCE = 1e4
DIGITS = 5


@dataclass(frozen=True)
class SitePurities:
    background: int
    # By class: the purity of its label, and the ends of the interval.
    purities: Array


def site_purities(sites: Sequence[tuple[Array, Array]], is_pure: Array) -> list[SitePurities]:
    """Estimates each site's purities from its logits and labels. `is_pure` goes by label."""
    evidence = np.array([_evidence(logits, labels, is_pure) for logits, labels in sites])
    totals = logsumexp(evidence, axis=3)
    # Only within a pair of labels can the two ways round be compared.
    backgrounds = _background_chances((totals - np.logaddexp(totals, totals.mT)).sum(axis=2))
    found = []
    for given, chances in zip(np.exp(evidence - totals[..., None]), backgrounds, strict=True):
        likeliest = int(chances.argmax())
        ends = np.array([_quantiles(each) for each in np.tensordot(chances, given, 1)])
        middles = np.array([_quantiles(each)[0] for each in given[likeliest]])
        low, high = np.minimum(ends[:, 1], middles), np.maximum(ends[:, 2], middles) * UNSEEN
        found.append(SitePurities(likeliest, np.c_[middles, low, high.clip(max=1)]))
    return found


def _evidence(logits: Array, labels: Array, is_pure: Array) -> Array:
    """Returns log likelihood times prior, by background, label and purity."""
    classes = len(is_pure)
    pure = np.where(PURITIES == 1, 0.0, -np.inf)
    prior = np.log((1 - PURE_PRIOR) / len(PURITIES) + PURE_PRIOR * (PURITIES == 1))
    evidence = np.tile(pure, (classes, classes, 1))
    for background, label in np.argwhere(~np.eye(classes, dtype=bool)):
        rows = np.isin(labels, (background, label))
        scores = logits[rows, label] - logits[rows, background]
        fit = _log_likelihoods(scores, labels[rows] == label)
        evidence[background, label] = fit + (pure if is_pure[label] else prior)
    return evidence


def _log_likelihoods(scores: Array, is_mixed: Array) -> Array:
    """Returns by purity how well it explains which label each bin's reads have, over chance."""
    count, mixed = len(scores), int(is_mixed.sum())
    if not 0 < mixed < count:
        return np.zeros(len(PURITIES))
    # Ties must not fall in the order of the samples.
    order = np.lexsort([scramble(np.arange(count, dtype=np.uint64), 0), scores])
    bins = np.arange(count) * BINS // count
    own, other = (np.bincount(bins, its[order], BINS) for its in (is_mixed, ~is_mixed))
    share = mixed / count
    ratios = _bin_ratios(float(np.clip(round(share * 20), 1, 19)) / 20)
    logs = np.log(ratios) @ own - np.log(1 - share + share * ratios) @ (own + other)
    logs *= min(1, MOST_READS / min(mixed, count - mixed))
    return np.asarray(logsumexp(logs, axis=(1, 2), b=SPREAD_PRIOR / len(MEANS)))


@cache
def _bin_ratios(mixed_share: float) -> Array:
    """Returns how much likelier each bin is under the mixed label than under the background.

    Each bin holds equally many of all reads. The axes are purity, mean, spread and bin.
    """
    purity, mean, spread = (axis[..., None] for axis in np.ix_(PURITIES, MEANS, SPREADS))

    def mixed_below(cuts: Array) -> Array:
        return (1 - purity) * ndtr(cuts) + purity * ndtr((cuts - mean) / spread)

    cuts, step = np.full((len(PURITIES), len(MEANS), len(SPREADS), BINS - 1), 4.0), 8.0
    while (step := step / 2) > 1e-3:
        below = mixed_share * mixed_below(cuts) + (1 - mixed_share) * ndtr(cuts)
        cuts += np.where(below < np.arange(1, BINS) / BINS, step, -step)
    mixed, plain = (np.diff(each, prepend=0, append=1) for each in (mixed_below(cuts), ndtr(cuts)))
    # A few reads score far from their kind.
    return (mixed + 1e-4) / (plain + 1e-4)


def _background_chances(evidence: Array) -> Array:
    """Turns the log evidence by site and background into chances, using all sites for each."""
    classes = evidence.shape[1]
    usual = np.where(np.eye(classes), 1 - EXCEPTIONS, EXCEPTIONS / (classes - 1))
    # By hypothesis, site and background. Under the last, each site has a background of its own.
    joint = np.log(np.r_[usual, np.full((1, classes), 1 / classes)])[:, None] + evidence
    by_site = logsumexp(joint, axis=2, keepdims=True)
    prior = np.r_[np.full(classes, ONE_BACKGROUND / classes), 1 - ONE_BACKGROUND]
    weights = np.log(prior) + by_site.sum(axis=(1, 2))
    return np.tensordot(np.exp(weights - logsumexp(weights)), np.exp(joint - by_site), 1)


def _quantiles(chances: Array) -> Array:
    """Returns the median purity and its interval, which reaches half a step further each way."""
    found = PURITIES[np.searchsorted(np.cumsum(chances), QUANTILES).clip(max=len(PURITIES) - 1)]
    half = (PURITIES[1] - PURITIES[0]) / 2
    return (found + np.array([0, -half * (found[1] < 1), half])).clip(max=1)


@dataclass(frozen=True, eq=False)
class OverBackground(LabelGroups):
    """Groups whose mislabelled reads are all of one class, the background."""

    background: int

    @property
    def shares(self) -> Array:
        shares = np.eye(self.classes)[self.labels] * self.purities[:, None]
        shares[:, self.background] += 1 - self.purities
        return shares


def with_site_rates(fitted: Calibration, labelled: LabelledRows, logits: Array) -> Calibration:
    """Adds the rates of each site of the rows, and refits those of all to the sites' purities."""
    overall, comparison, rows = fitted.error_rates, labelled.comparison, labelled.rows
    if not (overall and comparison.is_on_reference):
        return fitted
    labels, places = comparison.targets[rows], _rows_by_site(comparison, rows)
    scored = [(logits[at], labels[at]) for at in places.values()]
    purities, prior = site_purities(scored, _stated_pure(labelled)), np.array(overall.prior)
    probabilities, reads = fitted.probabilities(logits), comparison.reads(rows)
    contexts = comparison.contexts(rows)

    def rates_of(at: Array, found: SitePurities, errors: Array | float = 0) -> ErrorRates | None:
        groups = OverBackground(
            labels[at], np.arange(len(prior)), found.purities[:, 0], len(prior), found.background
        )
        given = probabilities[at], labels[at], reads[at], prior, contexts[at]
        return fit_error_rates(*given, groups, errors)

    sites = []
    for (place, at), found in zip(places.items(), purities, strict=True):
        differs = _labels_differ(probabilities[at], labels[at], found.background)
        sites.append(_site(place, found, rates_of(at, found) if differs else None))
    usual = _mean_purities(purities, [len(at) for at in places.values()])
    errors = np.ptp(usual.purities, axis=1) / (2 * Z)
    pooled = rates_of(np.arange(len(rows)), usual, errors) or overall
    elsewhere = _site(("", 0, "+"), SitePurities(0, np.ones((len(prior), 3))), pooled)
    changes = {"yields": overall.yields, "caveats": overall.caveats, "sites": (*sites, elsewhere)}
    return fitted.model_copy(update={"error_rates": pooled.model_copy(update=changes)})


def _stated_pure(labelled: LabelledRows) -> Array:
    """Tells for each class whether all its samples have a purity of 1 in the sheet."""
    comparison, rows = labelled.comparison, labelled.rows
    codes, names = comparison.table.codes("sample")
    is_doubted = np.array([labelled.stated.get(name) != 1 for name in names])[codes[rows]]
    return np.bincount(comparison.targets[rows], is_doubted, len(comparison.classes)) == 0


def _mean_purities(sites: Sequence[SitePurities], rows: Sequence[int]) -> SitePurities:
    """Averages the intervals' ends too, since a weak signal misleads all sites the same way."""
    background = np.bincount([site.background for site in sites], rows).argmax()
    return SitePurities(int(background), np.average([site.purities for site in sites], 0, rows))


def _rows_by_site(comparison: ClassedRows, rows: Array) -> dict[tuple[str, int, str], Array]:
    table = comparison.table
    (references, names), (strands, signs) = table.codes("reference"), table.codes("strand")
    columns = np.c_[references[rows], table.numbers("position")[rows], strands[rows]]
    sites, of_row, counts = np.unique(columns, axis=0, return_inverse=True, return_counts=True)
    parts = np.split(np.argsort(of_row.ravel(), kind="stable"), np.cumsum(counts)[:-1])
    places = ((names[reference], at, signs[strand]) for reference, at, strand in sites.tolist())
    return dict(zip(places, parts, strict=True))


def _labels_differ(probabilities: Array, labels: Array, background: int) -> bool:
    """Tells whether some label's reads surely look less like the background than its own do."""
    parts = [probabilities[labels == label, background] for label in range(probabilities.shape[1])]
    if min(map(len, parts)) < FEWEST_READS:
        return False
    means = np.array([part.mean() for part in parts])
    errors = np.array([part.var(ddof=1) * (1 / len(part) + RUN_VARIANCE) for part in parts])
    return bool((means[background] - means > LEAST_Z * np.sqrt(errors[background] + errors)).any())


def _site(place: tuple[str, int, str], found: SitePurities, rates: ErrorRates | None) -> SiteRates:
    classes, (reference, position, strand) = len(found.purities), place
    rest = 1 - found.purities[:, [0, 2, 1]]
    strays = rest[::-1] if classes == 2 else np.zeros_like(rest)
    if classes > 2:
        strays[found.background] = np.delete(rest, found.background, axis=0).mean(axis=0)
    return SiteRates(
        reference=reference,
        position=position,
        strand=strand,
        purities=found.purities.round(DIGITS).tolist(),
        strays=strays.round(DIGITS).tolist(),
        weights=rates.weights if rates else (),
        variances=_variances(rates).round(DIGITS).tolist() if rates else (),
    )


def _variances(rates: ErrorRates) -> Array:
    """Returns `SiteRates.variances`. At a share of 0, the reads are of the worst other class."""
    within, is_own = np.array(rates.variances), np.eye(len(rates.prior), dtype=bool)[:, None]
    # The labelled reads were one run, and the called reads are another.
    lasting = rates.lasting_variances() @ np.square(rates.unmixing).T + 2 * RUN_VARIANCE * within
    ends = [
        np.where(is_end, values, 0).max(axis=2)
        for values in (within, lasting)
        for is_end in (~is_own, is_own)
    ]
    return np.stack(ends, axis=2).clip(max=MOST_VARIANCE)
