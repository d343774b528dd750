"""Learns the null distribution from the data, and tests each position against it.

A position's statistic gets its p value from a fitted `Tail`. A second test looks for the `Pattern`
that the strongest sites share.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import fdtrc, fdtri, stdtr

from lamprey.common.arrays import Array, find, scramble
from lamprey.scan.contrasts import Contrasts, Design
from lamprey.scan.positions import MEASURES, Neighbours, PositionSums
from lamprey.scan.scores import (
    FREEDOM,
    STEPS,
    SUSPECT,
    LocalNoise,
    Noise,
    Scores,
    Statistics,
    fit_run_variance,
    placing_statistic,
    weights_of,
)

# An F distribution's second degrees of freedom. Their inverse is the heaviness of its tail.
TAILS = np.array([60, 40, 30, 20, 17, 14, 12, 10, 8, 6, 5, 4.0])
# Halves of real samples have more outliers than their bulk suggests, so no tail may be lighter
# than theirs. Where runs differ by far more than chance, it is heavier still.
CHANCE_TAIL, RUN_TAIL = 36, 18
# A fitted tail is drawn toward that, as if this many positions had shown it.
TAIL_PRIOR_POSITIONS = 300
# The heaviness grows by this share of the groups' imbalance.
IMBALANCE = 0.25
# The degrees of freedom that each position gives the scale. A small scan's tail is heavier by that.
SCALE_FREEDOM = 2.0
# Sites hardly reach these quantiles, whose ratio tells the tail.
LOW, HIGH = 0.15, 0.8
# The deepest positions are fitted apart. Each shallower layer is twice as large.
DEEPEST_LAYER = 1_500
LEAST_MEDIAN = 0.5

# A position's p value is the lower of the two tests', each over its share of the error rate.
PATTERN_SHARE = 0.2
# The pattern is learned from sites that need not be sure, since a false one only blurs it.
# Surprise is minus the log of a p value.
FEWEST_SITES, LARGEST_Q, LEAST_SURPRISE = 2, 0.5, -np.log(0.01)
# A site's signal reaches this far. Those that it is learned from lie over twice as far apart.
OWN_STEPS, APART = range(-5, 6), range(-10, 11)
# Scores along the pattern are taken to spread at least this much, if few positions show it.
LEAST_SPREAD = 0.9

SMALLEST_P = 1e-37
# The null is learned on at most this many positions times replicates, in runs of `TILE`.
MOST_SAMPLED, TILE = 200_000, 256
# Each round leaves out the surroundings of the high statistics, as far as the motor's echo, and
# fits again.
ROUNDS, SURROUNDINGS, LEAST_PLAIN_SHARE = 3, range(-7, 13), 0.4
# Replicates are used if they have reads in common at this many positions.
FEWEST_REPLICATED = 50
# Ordinary runs differ by 0.1 standard deviations of a read; fully modified RNA by 0.2 to 0.4.
MOST_DIFFER_ABOVE = 0.18
# The bases that compete to explain one difference.
RIVALS = range(-3, 4)
# An effect's square is halved where chance has this variance, as with 20 reads a class.
SHRINKAGE = 0.1


@dataclass(frozen=True)
class Tail:
    """A scaled F distribution for each layer of depth. Depth shows as the variance of chance."""

    freedom: float
    log_variances: Array
    scales: Array
    heaviness: Array

    @classmethod
    def fit(cls, found: Statistics, noise: Noise, contrasts: int) -> Self:
        order, freedom = np.argsort(found.variance, kind="stable"), FREEDOM * contrasts
        ends = DEEPEST_LAYER * (2 ** np.arange(1, 30) - 1)
        layers = np.split(order, ends[2 * ends <= len(order)])
        middles = np.array([np.median(found.variance[layer]) for layer in layers])
        shares = noise.run_variance / (noise.run_variance + middles[:, None])
        of_runs = (shares * weights_of(middles, noise.run_variance)).sum(axis=1)
        fits = [
            _fit_layer(found.statistic[layer], freedom, max(1 / CHANCE_TAIL, share**2 / RUN_TAIL))
            for layer, share in zip(layers, of_runs, strict=True)
        ]
        return cls(freedom, np.log(middles), *np.array(fits).T)

    def at(self, found: Statistics) -> tuple[Array, Array]:
        """Returns each position's scale, and its second degrees of freedom."""
        scale, heaviness = (
            np.interp(np.log(found.variance), self.log_variances, by_layer)
            for by_layer in (self.scales, self.heaviness)
        )
        return scale, 1 / (heaviness + IMBALANCE * found.imbalance)

    def p_values(self, found: Statistics) -> Array:
        scale, tail = self.at(found)
        return fdtrc(self.freedom, tail, found.statistic.clip(0) / scale)


def _fit_layer(statistics: Array, freedom: float, least_heaviness: float) -> tuple[float, float]:
    low, median, high = np.quantile(statistics, [LOW, 0.5, HIGH])
    ratios = fdtri(freedom, TAILS, HIGH) / fdtri(freedom, TAILS, LOW)
    excess = max(np.interp(high / max(low, 1e-9), ratios, 1 / TAILS) - least_heaviness, 0)
    trust = len(statistics) / (len(statistics) + TAIL_PRIOR_POSITIONS)
    heaviness = least_heaviness + trust * excess + 1 / (SCALE_FREEDOM * len(statistics))
    return max(median, LEAST_MEDIAN) / fdtri(freedom, 1 / heaviness, 0.5), heaviness


@dataclass(frozen=True)
class QValues:
    """Benjamini and Hochberg's q values, with every position a test but only summits discoveries.

    A site makes several positions significant, and chance mostly one. Counting positions would
    therefore let more false peaks through than the stated rate.
    """

    summit_p: Array
    summit_q: Array

    @classmethod
    def of(cls, summit_p: Array, positions: int) -> Self:
        ascending = np.sort(summit_p)
        rates = ascending.astype(float) * positions / np.arange(1, len(ascending) + 1)
        return cls(ascending, np.minimum.accumulate(rates[::-1])[::-1].clip(max=1))

    def q_values(self, p: Array) -> Array:
        """Returns, for each p value, the q value of the next summit that is no more significant."""
        return np.append(self.summit_q, 1).astype(np.float32)[np.searchsorted(self.summit_p, p)]

    def largest_significant_p(self, max_q: float) -> float:
        return float(self.summit_p[self.summit_q <= max_q].max(initial=0))


@dataclass(frozen=True)
class Pattern:
    """What a scan's strongest sites have in common. No site helps to test itself.

    One enzyme's sites, or one kind of molecule's, tend to move the measures the same way. A test of
    that one direction finds sites too weak for a test of all.
    """

    # Of each site that it was learned from: its key, and the scores around it, scaled to length 1.
    keys: Array
    directions: Array
    # The standard deviation that chance gives the scores along their sum.
    spread: float = 1.0

    @classmethod
    def learn(
        cls, scores: Array, p: Array, keys: Array, is_background: Array, neighbours: Neighbours
    ) -> Self | None:
        """Learns from `scores` by contrast, position and `COMPARED`. `keys` ascend."""
        surprise = -np.log(p.clip(1e-300))
        summits = np.flatnonzero(
            surprise >= neighbours.largest(surprise, APART).clip(LEAST_SURPRISE)
        )
        sites = summits[QValues.of(p[summits], len(p)).q_values(p[summits]) <= LARGEST_Q]
        if len(sites) < FEWEST_SITES or not is_background.any():
            return None
        around = _windows(scores, neighbours)[sites]
        rough = cls(keys[sites], around / np.linalg.norm(around, axis=1, keepdims=True))
        along = rough._along(scores, keys, neighbours)[is_background]
        return replace(rough, spread=max(float(np.sqrt(np.mean(along**2))), LEAST_SPREAD))

    def sharpened(
        self, p: Array, scores: Array, tail: Array, keys: Array, neighbours: Neighbours
    ) -> Array:
        """Returns the p values of both tests together."""
        own = stdtr(tail, -self._along(scores, keys, neighbours) / self.spread)
        return np.minimum(_over(p, 1 - PATTERN_SHARE), _over(own, PATTERN_SHARE))

    def _along(self, scores: Array, keys: Array, neighbours: Neighbours) -> Array:
        """Returns each position's score along the sum of the other sites' directions."""
        total = self.directions.sum(axis=0)
        others = np.vstack([total, total - self.directions])
        others /= np.linalg.norm(others, axis=1, keepdims=True).clip(1e-9)
        places, is_site = find(self.keys, keys)
        nearest = neighbours.largest((places + 1) * is_site, OWN_STEPS)
        return np.einsum("pw,pw->p", _windows(scores, neighbours), others[nearest])


def _windows(scores: Array, neighbours: Neighbours) -> Array:
    return np.hstack(neighbours.at(np.hstack(list(scores)), STEPS, 0))


def _over(p: Array, share: float) -> Array:
    """Returns about p / share, by Šidák's rule, which leaves plain positions' near uniform."""
    return -np.expm1(np.log1p(-p.clip(max=1 - 1e-12)) / share)


def sample_positions(blocks: Iterable[PositionSums]) -> PositionSums:
    """Returns all positions or, of many, stretches that a hash of their place picks."""
    kept: list[PositionSums] = []
    one_in = 1
    for block in blocks:
        kept.append(_thinned(block, one_in))
        while sum(part.counts.size for part in kept) > MOST_SAMPLED:
            one_in *= 2
            kept = [_thinned(PositionSums.joined(kept), one_in)]
    return PositionSums.joined(kept)


def _thinned(positions: PositionSums, one_in: int) -> PositionSums:
    tiles = positions.keys(positions.position // TILE)
    return positions[scramble(tiles, 0) % np.uint64(one_in) == 0]


@dataclass(frozen=True)
class NoiseModel:
    """The noise of differences between classes, and of those between replicates."""

    between: Noise
    within: Noise | None

    def scores(self, contrasts: Contrasts, around: LocalNoise) -> Scores:
        """Scores the classes' differences, and lowers the scores where replicates disagree."""
        scores = Scores.of(contrasts.between_classes, self.between, around)
        if not self.within:
            return scores
        within, found = self.of_replicates(contrasts, around), scores.statistics
        known = sum(each.is_known.astype(int) for each in within)
        excess = sum(each.statistic - 1 for each in within)
        disagreement = np.maximum(1, 1 + excess / (1 + known))
        # One direction can hold all of a disagreement, so its scores lose more than the root.
        return replace(
            scores,
            signed=scores.signed / disagreement[:, None],
            statistics=replace(found, statistic=found.statistic / disagreement),
        )

    def of_replicates(self, contrasts: Contrasts, around: LocalNoise) -> list[Statistics]:
        assert self.within
        return [Scores.of([each], self.within, around).statistics for each in contrasts.within]


@dataclass(frozen=True)
class PositionTests:
    scores: Scores
    # By position.
    effect: Array
    p: Array


@dataclass(frozen=True)
class Null:
    design: Design
    noise: NoiseModel
    tail: Tail
    # How much the classes differ at the usual position, beyond chance and beyond replicates.
    usual_difference: float
    pattern: Pattern | None = None

    @classmethod
    def fit(cls, sample: PositionSums, design: Design, neighbours: Neighbours) -> Self:
        """Takes the null from the bulk of positions or, if most differ, from the replicates."""
        contrasts, within_noise = design.contrasts(sample), None
        around, nearby = LocalNoise.of(contrasts, neighbours), np.zeros(len(sample))
        if sum(contrast.is_known.sum() for contrast in contrasts.within) >= FEWEST_REPLICATED:
            of_pair = fit_run_variance(contrasts.within, around, nearby == 0)[: len(MEASURES)]
            design = replace(design, replicate_variance=float(of_pair.mean()) / 2)
            contrasts = design.contrasts(sample)
            within_noise = Noise.fit(contrasts.within, around, nearby)
        for _ in range(ROUNDS):
            noise = NoiseModel(Noise.fit(contrasts.between_classes, around, nearby), within_noise)
            scores = noise.scores(contrasts, around)
            largest = neighbours.largest(scores.statistics.statistic, SURROUNDINGS)
            if not LEAST_PLAIN_SHARE <= np.mean(largest < SUSPECT) < 1:
                break
            nearby = largest
        usual, count = float(np.sqrt(noise.between.usual_run_variance)), len(scores.signed)
        if within_noise and usual > MOST_DIFFER_ABOVE:
            noise = NoiseModel(within_noise, within_noise)
            known = (each[each.is_known] for each in noise.of_replicates(contrasts, around))
            tail = Tail.fit(Statistics.joined(known), within_noise, 1)
            return cls(design, noise, replace(tail, freedom=tail.freedom * count), usual)
        found = scores.statistics
        is_plain = found.is_known & (nearby < SUSPECT)
        tail = Tail.fit(found[is_plain] if is_plain.any() else found, noise.between, count)
        null = cls(design, noise, tail, usual)
        pattern = Pattern.learn(
            null._standard(scores),
            tail.p_values(found),
            sample.keys(sample.position),
            is_plain,
            neighbours,
        )
        return replace(null, pattern=pattern)

    @property
    def most_differ(self) -> bool:
        return self.usual_difference > MOST_DIFFER_ABOVE

    @property
    def has_replicates(self) -> bool:
        return self.noise.within is not None

    def test(self, positions: PositionSums, neighbours: Neighbours) -> PositionTests:
        contrasts = self.design.contrasts(positions)
        scores = self.noise.scores(contrasts, LocalNoise.of(contrasts, neighbours))
        effect, p = self._effect(scores, neighbours), self.tail.p_values(scores.statistics)
        if self.pattern:
            (_, tail), keys = self.tail.at(scores.statistics), positions.keys(positions.position)
            p = self.pattern.sharpened(p, self._standard(scores), tail, keys, neighbours)
        return PositionTests(
            scores, effect.astype(np.float32), p.clip(SMALLEST_P).astype(np.float32)
        )

    def _standard(self, scores: Scores) -> Array:
        """Returns the scores on the scale of their own depth."""
        scale, _ = self.tail.at(scores.statistics)
        return scores.signed / np.sqrt(scale)[:, None]

    def _effect(self, scores: Scores, neighbours: Neighbours) -> Array:
        """Returns the size of the difference beyond chance, credited to its likeliest base.

        A site's neighbours share its statistic. Theirs is drawn toward 1, but never below it.
        The size is the geometric mean of that and of the statistic that places a site.
        """
        found = scores.statistics
        placing = placing_statistic(scores.squares, scores.weights, neighbours).clip(1e-9)
        claim = placing / neighbours.largest(placing, RIVALS)
        credited = np.minimum(found.statistic, found.statistic.clip(1) ** claim)
        credited = np.sqrt(credited.clip(0) * placing)
        chance, runs = found.variance, self.noise.between.usual_run_variance
        square = (credited * (chance + runs) - chance).clip(0)
        return np.sqrt(square * SHRINKAGE / (SHRINKAGE + chance))
