"""Compares the scores and signal of a sample and its background, position by position."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from lamprey.common.arrays import Array, blocks, find, spread_out
from lamprey.common.columns import site_keys
from lamprey.common.external_sort import RunWriter, in_key_order, summed_by_key
from lamprey.model.error_rates import EVEN, RARE
from lamprey.predict.background.adaptation import Adaptation
from lamprey.predict.calls import LEVEL_STEP, LEVELS, OFFSETS, REACH, mismatches_of
from lamprey.predict.fractions.estimators import UNIT, in_units
from lamprey.stats.intervals import Z

ROWS_AT_ONCE = 10_000
# A position with fewer background reads is not compared.
FEWEST_READS = 5
# A position's variance is drawn toward that of the whole background, as by this many reads.
PRIOR_READS = 10
# An estimator is not used where the background's reads reach this mean on it.
MOST_FALSE = 0.6
MOST_NULL_POSITIONS = 100_000
# Positions whose mean probability differs by less are taken for the bulk.
BULK_DIFFERENCE = 0.15
# Two runs are taken to differ by this many of one read's SDs, with the weight of so many positions.
USUAL_RUN_EFFECT, USUAL_POSITIONS = 0.15, 5
# Reads of the class count on every estimator. Reads that have only moved part of the way toward
# it count for less than this much on the rare one, compared with the even one.
LEAST_FULLNESS = 2 / 3
# A difference lies elsewhere if its square is this many times as large around a base that is two or
# more away as around the site, beyond this many times what chance gives.
ELSEWHERE_FACTOR, CHANCE_FACTOR = 2.5, 4
# It does so too if a base this near is miscalled in this much more of the reads, by so many
# standard errors, and in over twice as many more as the site.
MISCALL_BASES, LEAST_MISCALLS, MISCALL_Z = 3, 0.25, 3
# A level is clearly changed at this many of the background's SDs, and its spread is known from so
# many reads.
CLEAR_SDS, FEWEST_SPREAD_READS = 1.5, 15
# Added to a signal's variance, so that one which hardly varies does not decide alone.
LEAST_SIGNAL_VARIANCE = 0.02
TINY = 1e-9


def position_means(
    sites: Iterable[Array], values_of: Callable[[Array], Array], scratch: Path
) -> Iterator[tuple[Array, Array, Array]]:
    """Yields blocks of sorted position keys, their reads, and the means of their sites' values."""
    writer = RunWriter(scratch)
    for block in (block for many in sites for block in blocks(many, ROWS_AT_ONCE)):
        values = np.c_[np.ones(len(block), np.int64), in_units(values_of(block))]
        rows = np.empty(len(block), [("key", "<u8"), ("counts", "<i8", values.shape[1:])])
        rows["key"] = site_keys(block)
        rows["counts"] = values
        writer.append(summed_by_key(in_key_order([rows])))
    for totals in map(summed_by_key, writer.sorted_blocks()):
        reads, sums = totals["counts"][:, 0], totals["counts"][:, 1:]
        yield totals["key"], reads, sums * UNIT / reads[:, None]


def moments_dtype(classes: int) -> np.dtype[np.void]:
    """Returns a position's row type. Each field holds the reads' mean, and then their variance."""
    return np.dtype(
        [
            ("probability", "<f4", (2, classes)),
            ("estimates", "<f4", (2, classes, 3)),
            ("signal", "<f4", (2, 2, len(OFFSETS))),
        ]
    )


@dataclass(frozen=True, eq=False)
class PositionTable:
    """One sample's new reads by position, mapped from disk. `signal` is levels, then mismatches."""

    keys: Array
    reads: Array
    moments: Array

    @classmethod
    def of(cls, sites: Iterable[Array], adaptation: Adaptation, at: Path) -> Self:
        """Writes the moments of adapted sites into files that are named after `at`."""
        rates, classes = adaptation.rates, adaptation.classes

        def values_of(block: Array) -> Array:
            probabilities = block["probabilities"] / np.array(rates.prior)
            even = probabilities[:, classes] / probabilities.sum(axis=1, keepdims=True)
            estimates = adaptation.read_estimates(block)
            signal = np.c_[block[LEVELS] * LEVEL_STEP, mismatches_of(block)]
            parts = even, estimates.reshape(len(block), -1), signal
            return np.hstack([part**power for part in parts for power in (1, 2)])

        types = np.dtype("<u8"), np.dtype("<i8"), moments_dtype(len(classes))
        paths = [at.with_name(f"{at.name}_{name}") for name in ("keys", "reads", "moments")]
        with paths[0].open("wb") as keys, paths[1].open("wb") as reads, paths[2].open("wb") as rest:
            for block_keys, block_reads, means in position_means(sites, values_of, at):
                keys.write(block_keys.tobytes())
                reads.write(block_reads.tobytes())
                rest.write(_moments(means, types[2]).tobytes())
        return cls(*map(_mapped, paths, types))


def _moments(means: Array, dtype: np.dtype[np.void]) -> Array:
    rows, start = np.empty(len(means), dtype), 0
    for name in dtype.names or ():
        width = int(np.prod(dtype[name].shape))
        powers = means[:, start : start + width].reshape(rows[name].shape)
        rows[name] = np.stack([powers[:, 0], (powers[:, 1] - powers[:, 0] ** 2).clip(0)], axis=1)
        start += width
    return rows


def _mapped(path: Path, dtype: np.dtype[np.generic]) -> Array:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.zeros(0, dtype)


@dataclass(frozen=True, eq=False)
class SharedPositions:
    """Positions that both samples cover. Arrays have a row for each, and most then a class."""

    keys: Array
    reads: Array
    background_reads: Array
    own: Array
    """Rows of `moments_dtype`."""
    background: Array

    def false_calls(self) -> Array:
        """Returns the background's mean on each estimator."""
        return self.background["estimates"][:, 0].astype(float)

    def shares(self) -> Array:
        """Returns each estimator's mean, corrected for the false calls."""
        false = self.false_calls()
        return (self.own["estimates"][:, 0] - false) / (1 - false.clip(max=MOST_FALSE))

    def difference(self) -> Array:
        return self.own["probability"][:, 0].astype(float) - self.background["probability"][:, 0]

    def sampling_variance(self) -> Array:
        """Returns the variance of `difference` under which it has the z of a quasi-binomial G test.

        Unlike a t test's, that z holds for rare false calls, and for very unequal depths.
        """
        reads = np.stack([self.reads, self.background_reads])[:, :, None]
        both = np.stack([self.own["probability"], self.background["probability"]]).astype(float)
        means, weights = both[:, :, 0].clip(TINY, 1 - TINY), reads / reads.sum(axis=0)
        mean = (weights * means).sum(axis=0)
        binomial, fewest = mean * (1 - mean), reads.min(axis=0)
        spread = (weights * (both[:, :, 1] + (means - mean) ** 2)).sum(axis=0) / binomial
        dispersion = (fewest * spread + PRIOR_READS) / (fewest + PRIOR_READS)
        odds = means * np.log(means / mean) + (1 - means) * np.log((1 - means) / (1 - mean))
        g, plain = 2 * (reads * odds).sum(axis=0), binomial * (1 / reads).sum(axis=0)
        return dispersion * np.where(g > 1e-6, (means[0] - means[1]) ** 2 / g.clip(TINY), plain)

    def lies_elsewhere(self) -> Array:
        """Marks the positions whose signal differs far more some bases away than at the site."""
        own, background = self.own["signal"], self.background["signal"]
        variance = (own[:, 1] + background[:, 1]) / 2 + LEAST_SIGNAL_VARIANCE
        squares = ((own[:, 0] - background[:, 0]) ** 2 / variance).sum(axis=1)
        around = (squares[:, :-2] + 2 * squares[:, 1:-1] + squares[:, 2:]) / 4
        inside, outside = around[:, REACH - 1], around[:, np.abs(OFFSETS[1:-1]) > 1].max(axis=1)
        by_chance = CHANCE_FACTOR * (1 / self.reads + 1 / self.background_reads)
        return (outside - by_chance > ELSEWHERE_FACTOR * inside) | self._miscalls_a_neighbour()

    def least_changed(self) -> Array:
        """Returns the least share of molecules whose level is changed, where it is changed clearly.

        If only some were, the reads would spread between two levels. The changed ones are allowed
        to vary less than the background's.
        """
        near = slice(REACH - 1, REACH + 2)
        own, background = (side["signal"][:, :, 0, near] for side in (self.own, self.background))
        squares = (own[:, 0] - background[:, 0]) ** 2
        is_clear = squares > CLEAR_SDS**2 * (background[:, 1] + LEAST_SIGNAL_VARIANCE)
        is_clear &= (self.reads >= FEWEST_SPREAD_READS)[:, None]
        spread = (own[:, 1] - background[:, 1] / 2).clip(TINY)
        return (is_clear * squares / (squares + spread)).max(axis=1)

    def _miscalls_a_neighbour(self) -> Array:
        """Marks where a neighbour is miscalled more. A modified base is mostly miscalled itself."""
        own, background = self.own["signal"][:, :, 1], self.background["signal"][:, :, 1]
        rises = own[:, 0] - background[:, 0]
        errors = own[:, 1] / self.reads[:, None] + background[:, 1] / self.background_reads[:, None]
        is_near = (OFFSETS != 0) & (np.abs(OFFSETS) <= MISCALL_BASES)
        is_sure = (rises > LEAST_MISCALLS) & (rises > MISCALL_Z * np.sqrt(errors))
        return (is_near & is_sure & (rises > 2 * rises[:, [REACH]])).any(axis=1)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A sample and its background, with the null that the bulk of their positions shows."""

    sample: PositionTable
    background: PositionTable
    usual: Array
    """One row of `moments_dtype`, whose variances are the background's at a usual position."""
    run_variance: Array
    """By class: the variance between the two runs at a position, as a multiple of one read's."""
    context_variances: Array
    """(classes, estimators): how much the background's false calls vary between positions."""
    is_sparse: bool
    """Whether most positions are alike in both. If not, any site has modified neighbours."""

    @classmethod
    def of(cls, sample: PositionTable, background: PositionTable) -> Self:
        usual = np.zeros((), background.moments.dtype)
        shown = spread_out(np.flatnonzero(background.reads >= FEWEST_READS), MOST_NULL_POSITIONS)
        for name in usual.dtype.names or () if len(shown) else ():
            usual[name] = background.moments[shown][name].mean(axis=0)
        classes = usual["probability"].shape[1]
        contexts = _context_variances(background, shown)
        plain = cls(sample, background, usual, np.zeros(classes), contexts, is_sparse=True)
        pairs = plain.at(spread_out(plain.compared_keys(), MOST_NULL_POSITIONS))[1]
        deviation = np.sqrt(plain.read_variance(pairs, "probability"))
        shifts, noise = pairs.difference() / deviation, pairs.sampling_variance() / deviation**2
        is_bulk = np.abs(pairs.difference()) < BULK_DIFFERENCE
        found = np.array(list(map(_run_variance, shifts.T, noise.T, is_bulk.T)))
        is_sparse = 2 * is_bulk.all(axis=1).sum() >= len(is_bulk)
        return replace(plain, run_variance=found, is_sparse=is_sparse)

    def compared_keys(self) -> Array:
        found = [keys[self._places(keys)[2]] for keys in blocks(self.sample.keys, ROWS_AT_ONCE)]
        return np.concatenate([self.sample.keys[:0], *found])

    def at(self, keys: Array) -> tuple[Array, SharedPositions]:
        """Returns which of these positions are compared, and those."""
        own, other, is_compared = self._places(keys)
        own, other = own[is_compared], other[is_compared]
        reads = self.sample.reads[own], self.background.reads[other]
        moments = self.sample.moments[own], self.background.moments[other]
        return is_compared, SharedPositions(keys[is_compared], *reads, *moments)

    def read_variance(self, pairs: SharedPositions, field: str) -> Array:
        """Returns the variance among each position's background reads. Few reads may show none."""
        variances = pairs.background[field][:, 1]
        reads = pairs.background_reads.reshape(-1, *[1] * (variances.ndim - 1))
        pooled = reads * variances + PRIOR_READS * (self.usual[field][1] + TINY)
        return pooled / (reads - 1 + PRIOR_READS)

    def variances(self, pairs: SharedPositions) -> tuple[Array, Array]:
        """Returns the null variance of the difference: the sample's part, and the background's."""
        half_run = self.run_variance * self.read_variance(pairs, "probability") / 2
        own = (pairs.background_reads / (pairs.reads + pairs.background_reads))[:, None]
        sampling = pairs.sampling_variance()
        return sampling * own + half_run, sampling * (1 - own) + half_run

    def is_other_difference(self, pairs: SharedPositions, checks_place: bool) -> Array:
        """Marks the positions that differ from the background, but not as the class at this base.

        `checks_place` is for a model of any site. One of a few known sites has learned their
        signal, wherever it lies.
        """
        shares = pairs.shares()
        is_partial = shares[:, :, RARE] < LEAST_FULLNESS * shares[:, :, EVEN].clip(max=1)
        if checks_place and self.is_sparse:
            is_partial |= pairs.lies_elsewhere()[:, None] | self._has_fuller_neighbour(pairs)
        return (is_partial & self._differs(pairs)).any(axis=1)

    def least_share(self, pairs: SharedPositions) -> Array:
        """Returns the share that the signal demands where a model's one class has risen, else 0.

        A model misses more reads in some contexts, but those have the same signal as the rest.
        """
        differs = self._differs(pairs)
        return pairs.least_changed() * (differs[:, 0] & (differs.shape[1] == 1))

    def _differs(self, pairs: SharedPositions) -> Array:
        return pairs.difference() > Z * np.sqrt(sum(self.variances(pairs)))

    def _has_fuller_neighbour(self, pairs: SharedPositions) -> Array:
        """Marks sites beside one of a larger share. The signal cannot tell adjacent sites apart."""
        own = pairs.shares()[:, :, RARE]
        found = np.zeros(own.shape, bool)
        for bases in (-1, 1):
            is_there, near = self.at((pairs.keys.astype(np.int64) + 2 * bases).astype(np.uint64))
            is_site = self._differs(near) & ~near.lies_elsewhere()[:, None]
            theirs = near.shares()[:, :, RARE].clip(max=1) * is_site
            found[is_there] |= own[is_there] < LEAST_FULLNESS * theirs
        return found

    def _places(self, keys: Array) -> tuple[Array, Array, Array]:
        (own, has_own), (other, has_other) = (
            find(table.keys, keys) for table in (self.sample, self.background)
        )
        is_compared = has_own & has_other
        is_compared[is_compared] = self.background.reads[other[is_compared]] >= FEWEST_READS
        return own, other, is_compared


def _context_variances(background: PositionTable, rows: Array) -> Array:
    estimates = background.moments[rows]["estimates"].astype(float)
    if len(rows) < 2:
        return np.zeros(estimates.shape[2:])
    sampling = estimates[:, 1] / (background.reads[rows, None, None] - 1)
    return (estimates[:, 0].var(axis=0, ddof=1) - sampling.mean(axis=0)).clip(0)


def _run_variance(shifts: Array, noise: Array, is_bulk: Array) -> float:
    """Returns the mean square by which unchanged positions differ, beyond their sampling noise.

    True sites only raise a score, so the spread is that of the positions below the bulk's centre.
    """
    bulk = int(is_bulk.sum())
    centre = np.median(shifts[is_bulk]) * bulk / (bulk + USUAL_POSITIONS) if bulk else 0.0
    is_below = shifts < centre
    weights = (1 + noise[is_below] / USUAL_RUN_EFFECT**2) ** -2.0
    excess = weights @ ((shifts[is_below] - centre) ** 2 - noise[is_below])
    usual = USUAL_POSITIONS / 4
    return float(max(excess + usual * USUAL_RUN_EFFECT**2, 0) / (weights.sum() + usual) + centre**2)
