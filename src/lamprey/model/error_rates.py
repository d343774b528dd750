"""Measures on held-out reads how a model errs, so that fractions can be corrected for it.

A *per-read estimator* of a class turns a read's probabilities into a number that averages 1 over
the reads of that class, and 0 over those of any other. Its mean at a position is then the class's
true fraction, whatever the model's errors. Each class has three estimators, which are least noisy
where the class is rare, even or common.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from lamprey.common.arrays import Array, softmax, thin_classes, unpacked
from lamprey.settings.base import Settings, added
from lamprey.stats.scoring import LabelGroups

# A value, and the ends of its 95% interval.
Bounded = tuple[float, float, float]
# Indexed by the estimated class, by its estimator, and then as each field's comment says.
ByEstimator = tuple[tuple[tuple[float, ...], ...], ...]
# Each of a class's three estimators multiplies the class's odds by one of these.
ODDS_FACTORS = (1 / 20, 1.0, 20.0)
RARE, EVEN, COMMON = range(len(ODDS_FACTORS))
# Classes are told apart only if their mean probabilities differ by more than this.
LEAST_SEPARATION = 1e-4
# Keeps a division finite where all reads give the same estimate.
LEAST_DEVIATION = 1e-12
DIGITS = 7
# Scores beyond this say nothing more.
LEAST_PROBABILITY = 1e-7
# At most this many held-out probabilities are used. More would narrow no interval by much.
MOST_VALUES = 2_000_000
# The covariances of more classes would fill a model's file.
MOST_COVARYING = 32
# So would the typical scores of more, which are those of so many reads a class.
MOST_ADAPTED, TYPICAL_READS = 8, 50


class SiteRates(Settings):
    """What corrects a model's fractions at one site that a scan chose.

    Only some molecules of a labelled sample may be modified at such a site, and the share differs
    from site to site. So each has its own purities, and its own per-read estimators.
    """

    # Empty in the rates that serve for any other site.
    reference: str
    position: int
    strand: str
    # By class: its share of the reads that are labelled with it, and of the other reads.
    purities: tuple[Bounded, ...]
    strays: tuple[Bounded, ...]
    # As in `ErrorRates`. Empty where the model is not shown to tell the labels apart.
    weights: ByEstimator = ()
    # One read's variance at a share of 0 and of 1, and then the same of what depth does not lower.
    variances: ByEstimator = ()


class ErrorRates(Settings):
    # The class shares that the model's probabilities assume.
    prior: tuple[float, ...]
    # By class: the weight of its probability in the estimator.
    weights: ByEstimator
    # By true class: the second and third central moments of one read's estimate.
    variances: ByEstimator
    third_moments: ByEstimator
    # By true class and group of held-out reads: the group's weight in the class's mean.
    unmixing: tuple[tuple[float, ...], ...]
    # By group: the same moments of the error in its mean. More new reads do not shrink it.
    error_variances: ByEstimator
    error_third_moments: ByEstimator
    # By group: the standard deviation of its mean from one position or sample to another.
    context_deviations: ByEstimator
    # What the estimates cannot correct. It is repeated wherever they are made.
    caveats: tuple[str, ...] = ()
    # Each class's share of labelled reads that reached the model, if those surely differed.
    yields: tuple[float, ...] = added(())
    # With over two classes, by true class: the covariances of one read's even estimates.
    covariances: ByEstimator = added((), repr=False)
    # By true class: the `centred_scores` of reads at even quantiles. A background is compared with
    # them. A model of many classes has none.
    typical_scores: ByEstimator = added((), repr=False)
    # If a scan chose the sites: each one's own rates, and last those for any other site.
    sites: tuple[SiteRates, ...] = added((), repr=False)

    @property
    def free_classes(self) -> list[int]:
        """Returns the classes that need an estimate. Of two, the second is 1 minus the first."""
        return [0] if len(self.prior) == 2 else list(range(len(self.prior)))

    def read_estimates(self, probabilities: Array, classes: list[int]) -> Array:
        """Returns each read's estimates of these classes, as (reads, classes, estimators)."""
        weights, factors = np.array(self.weights)[classes], _odds_factors(len(self.prior))[classes]
        return _estimates(probabilities / np.array(self.prior), weights, factors)

    def of_all_classes(self, means: Array) -> Array:
        """Completes means of the free classes' estimators, as (rows, classes, estimators)."""
        return np.hstack([means, 1 - means[:, :, ::-1]]) if len(self.prior) == 2 else means

    def lasting_variances(self) -> Array:
        """Returns by group the variance at one position that no depth of reads removes."""
        return np.array(self.error_variances) + np.square(self.context_deviations)

    def scale_errors(self) -> Array:
        """Returns for each class the relative standard error of a difference between shares."""
        unmixing, classes = np.array(self.unmixing), len(self.prior)
        others = (unmixing.sum(axis=0) - unmixing) / (classes - 1)
        even = self.lasting_variances()[:, EVEN]
        return np.sqrt(((unmixing - others) ** 2 * even).sum(axis=1))


def centred_scores(probabilities: Array) -> Array:
    """Returns each read's log probabilities, less their mean."""
    scores = np.log(probabilities.clip(LEAST_PROBABILITY), dtype=np.float64)
    return scores - scores.mean(axis=1, keepdims=True)


def fit_error_rates(
    probabilities: Array,
    targets: Array,
    reads: Array,
    prior: Array,
    contexts: Array | None = None,
    groups: LabelGroups | None = None,
    purity_errors: Array | float = 0,
) -> ErrorRates | None:
    """Fits the estimators to held-out rows. Returns None if the model cannot tell classes apart.

    `reads` numbers each row's read. `contexts` numbers the sets of rows, such as those of one
    sample at one position, between which the errors may differ. `groups` gives impure labels, and
    `purity_errors` the standard error of each group's purity.
    """
    classes = probabilities.shape[1]
    kept = thin_classes(targets, MOST_VALUES // classes)
    contexts = np.zeros(len(kept), int) if contexts is None else contexts[kept]
    probabilities, reads = probabilities[kept], reads[kept]
    groups = groups or LabelGroups.pure(targets, classes)
    present, of_row, sizes = np.unique(groups.of_row[kept], return_inverse=True, return_counts=True)
    shares = groups.shares[present]
    share_errors = (
        replace(groups, purities=groups.purities + purity_errors).shares[present] - shares
    )
    weighted = shares.T * sizes
    if np.linalg.matrix_rank(weighted) < classes:
        return None
    unmixing = np.linalg.solve(weighted @ shares, weighted)
    # A sum over the rows under these weights is a true class's mean: (classes, rows).
    by_label = (unmixing / sizes)[:, of_row]
    likelihoods = probabilities.astype(np.float64) / prior
    weights = _estimator_weights(likelihoods, by_label)
    if weights is None:
        return None
    estimates = _estimates(likelihoods, weights, _odds_factors(classes))
    by_model = _by_model(likelihoods, weighted.sum(axis=1))
    variances, thirds = _read_moments(estimates, by_label, by_model)
    group_variances, group_thirds = _group_moments(variances, thirds, shares)
    rows = [of_row == group for group in range(len(sizes))]
    effective_rows = np.stack([_independent_rows(estimates[at], reads[at]) for at in rows], axis=-1)
    unseen = np.array([_unseen_read_variance(reads[at]) for at in rows])
    error_variances = group_variances / effective_rows + share_errors.T[:, None] ** 2 + unseen
    between = np.stack([_context_variance(estimates[at], contexts[at]) for at in rows], axis=-1)
    return ErrorRates(
        prior=prior.tolist(),
        weights=_rounded(weights),
        variances=_rounded(variances),
        third_moments=_rounded(thirds),
        unmixing=_rounded(unmixing),
        error_variances=_rounded(error_variances),
        error_third_moments=_rounded(group_thirds / effective_rows**2),
        context_deviations=_rounded(np.sqrt(between)),
        covariances=_covariances(estimates[:, :, EVEN], (by_label + by_model) / 2),
        typical_scores=_typical_scores(centred_scores(probabilities), by_label),
    )


def _odds_factors(classes: int) -> Array:
    """Returns the factor on each class's likelihood, as (estimated class, estimators, classes)."""
    return np.where(np.eye(classes, dtype=bool)[:, None], np.array(ODDS_FACTORS)[:, None], 1.0)


def _estimates(likelihoods: Array, weights: Array, factors: Array) -> Array:
    # einsum's own loop gives a row the same result in a block of any size; BLAS's does not.
    weighted = np.einsum("rk,ctk->ctr", likelihoods, factors * weights)
    return (weighted / np.einsum("rk,ctk->ctr", likelihoods, factors)).transpose(2, 0, 1)


def _estimator_weights(likelihoods: Array, by_label: Array) -> Array | None:
    classes = len(by_label)
    factors = _odds_factors(classes)
    weights = np.empty_like(factors)
    for estimated, estimator in np.ndindex(factors.shape[:2]):
        scaled = likelihoods * factors[estimated, estimator]
        confusion = by_label @ (scaled / scaled.sum(axis=1, keepdims=True))
        if np.linalg.svd(confusion, compute_uv=False).min() < LEAST_SEPARATION:
            return None
        weights[estimated, estimator] = np.linalg.solve(confusion, np.eye(classes)[estimated])
    return weights


def _by_model(likelihoods: Array, class_sizes: Array) -> Array:
    """Returns weights like `by_label`, but from each row's probabilities and not its label."""
    posterior = likelihoods * class_sizes
    posterior /= posterior.sum(axis=1, keepdims=True)
    return (posterior / posterior.sum(axis=0)).T


def _read_moments(estimates: Array, by_label: Array, by_model: Array) -> tuple[Array, Array]:
    """Returns the variance and third moment of an estimate within each true class.

    Few reads often lack the rare bad errors, which the calibrated probabilities still foresee. So
    the moments are taken both by label and by probability, and the larger variance holds.
    """
    found = []
    for row_weights in (by_label, by_model):
        mean, square, cube = (np.tensordot(estimates**n, row_weights, (0, 1)) for n in (1, 2, 3))
        found.append((square - mean**2, cube - 3 * mean * square + 2 * mean**3))
    variances, thirds = np.where(found[0][0] > found[1][0], found[0], found[1])
    return variances.clip(0), thirds


def _covariances(estimates: Array, by_class: Array) -> list[object]:
    """Returns each class's covariances, less the negative eigenvalues that impure labels give."""
    if not 2 < len(by_class) <= MOST_COVARYING:
        return []
    residuals = (estimates - weights @ estimates for weights in by_class)
    values, axes = np.linalg.eigh([(r.T * w) @ r for r, w in zip(residuals, by_class, strict=True)])
    return _rounded(axes * values.clip(0)[:, None] @ axes.swapaxes(1, 2))


def _typical_scores(scores: Array, by_label: Array) -> list[object]:
    if len(by_label) > MOST_ADAPTED:
        return []
    quantiles, found = (np.arange(TYPICAL_READS) + 0.5) / TYPICAL_READS, []
    for own, weights in zip(scores.T, by_label, strict=True):
        order = np.argsort(own, kind="stable")
        # Impure labels give some rows negative weights.
        shares = np.maximum.accumulate(weights[order].cumsum())
        found.append(scores[order[shares.searchsorted(quantiles)]])
    return np.round(found, 2).tolist()


def _group_moments(variances: Array, thirds: Array, shares: Array) -> tuple[Array, Array]:
    """Returns the same moments within each group, which mixes the true classes."""
    # Each true class's mean less the group's: (estimated class, 1, groups, true classes).
    offsets = np.eye(len(variances))[:, None, None] - shares.T[:, None, :, None]
    variances, thirds = variances[:, :, None], thirds[:, :, None]
    return (
        (shares * (variances + offsets**2)).sum(axis=-1),
        (shares * (thirds + 3 * offsets * variances + offsets**3)).sum(axis=-1),
    )


def _totals(values: Array, owners: Array) -> tuple[Array, Array]:
    """Returns each owner's sum of `values`, and its number of rows."""
    order = np.argsort(owners, kind="stable")
    _, starts, counts = np.unique(owners[order], return_index=True, return_counts=True)
    return np.add.reduceat(values[order], starts), counts


def _independent_rows(estimates: Array, reads: Array) -> Array:
    """Returns how many independent rows these are worth, as one read's rows err together."""
    residuals = estimates - estimates.mean(axis=0)
    totals, counts = _totals(residuals, reads)
    spread = (residuals**2).sum(axis=0) + np.finfo(float).tiny
    inflation = (totals**2).sum(axis=0) / spread
    return len(estimates) / inflation.clip(1, (counts**2).sum() / len(estimates))


def _unseen_read_variance(reads: Array) -> float:
    """Returns what one read that errs at all its rows would add to the variance of the mean.

    A few long reads may hold no such read, and then their many rows agree all too well.
    """
    count = len(np.unique(reads))
    return (1 - count / len(reads)) / (count + 1) ** 2


def _context_variance(estimates: Array, contexts: Array) -> Array:
    """Returns the expected variance of the mean estimate between contexts.

    It is above 0 even where chance could explain their spread: a deep position is thrown off by a
    variance that is too small for the held-out reads to prove.
    """
    residuals = estimates - estimates.mean(axis=0)
    totals, counts = _totals(residuals, contexts)
    between_df, within_df = len(counts) - 1, len(estimates) - len(counts)
    if min(between_df, within_df) < 1:
        return np.zeros(estimates.shape[1:])
    between = np.tensordot(1 / counts, totals**2, 1)
    within = ((residuals**2).sum(axis=0) - between) / within_df
    excess = between / between_df - within
    by_chance = within * np.sqrt(2 / between_df + 2 / within_df)
    rows_each = (len(estimates) - (counts**2).sum() / len(estimates)) / between_df
    return _mean_above_zero(excess, by_chance.clip(LEAST_DEVIATION)) / rows_each


def _mean_above_zero(centre: Array, deviation: Array) -> Array:
    """Returns the mean of those values of a normal distribution that are above 0."""
    # Imported here so that predict, which only reads error rates, does not wait for scipy.
    from scipy.special import erfcx

    density_over_tail = np.sqrt(2 / np.pi) / erfcx(-centre / deviation / np.sqrt(2))
    return centre + deviation * density_over_tail


def _rounded(values: Array) -> list[object]:
    return np.vectorize(lambda value: float(f"{value:.{DIGITS}g}"))(values).tolist()


class UnchargedClass(Settings):
    """A linear discriminant of the model's classes and, last, the uncharged reads.

    Another model's calls of charging would not do: it finds some amino acids more readily than
    others, and the reads that it mistakes look most like the faintest.
    """

    # Base64 of little-endian float32, by feature of the model's first member and then by class.
    slopes: str = Field(repr=False)
    bias: tuple[float, ...]
    # Those of `with_uncharged`, whose last class is the uncharged one.
    error_rates: ErrorRates

    def chances(self, features: Array) -> Array:
        slopes = unpacked(self.slopes).reshape(-1, len(self.bias))
        return uncharged_chances(features, slopes, np.array(self.bias))


def uncharged_chances(features: Array, slopes: Array, bias: Array) -> Array:
    # einsum's own loop gives a row the same result in a block of any size; BLAS's does not.
    points = features.reshape(len(features), len(slopes)).astype(float)
    return softmax(np.einsum("rf,fc->rc", points, slopes.astype(float)) + bias)[:, -1]


def with_uncharged(probabilities: Array, prior: Array, chances: Array) -> Array:
    """Returns the probabilities of the classes and of being uncharged, all at even priors."""
    likelihoods = probabilities.astype(float) / prior
    charged = likelihoods / likelihoods.sum(axis=1, keepdims=True) * (1 - chances[:, None])
    return np.c_[charged, chances]
