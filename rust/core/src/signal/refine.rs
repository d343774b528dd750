//! Moves base boundaries to where the signal best fits the expected levels.
//!
//! Base i on samples s..e costs the sum of (y - level)^2, plus a penalty if it is short. The y^2
//! terms are the same for every path, which leaves `D(e) - D(s)` with
//! `D(t) = level^2 t - 2 level sum(y[..t])`. Each base then needs only a running minimum.

use std::{cell::RefCell, ops::Range};

use super::{levels::or_zero, normalise::Scaling};
use crate::simd::{running_minimum, widest};

/// Costs that are worked out together.
const LANES: usize = 32;

/// For each base and start s: the best cost of the bases before it, less its own D(s).
#[derive(Default)]
struct Table {
    costs: Vec<f32>,
    /// The least of a base's costs up to each start.
    lowest: Vec<f32>,
}

thread_local!(static TABLE: RefCell<Table> = RefCell::default());

pub struct Refiner {
    band: usize,
    /// The penalty on a dwell of 1, 2, ... samples.
    penalties: Vec<f32>,
}

/// The stretch of a read to refine. Its two ends stay where they are.
pub struct Stretch<'a> {
    pub signal: &'a [i16],
    pub scaling: Scaling,
    pub expected: &'a [f32],
    /// One more than the bases, spanning at least one sample for each.
    pub bounds: &'a mut [usize],
}

/// For one base: the samples that it may start at, and its part of the table. Infinite costs pad
/// that part on both sides, as far as the next base looks, so that no loop has an edge to mind.
struct Row {
    starts: Range<usize>,
    cells: Range<usize>,
}

impl Refiner {
    pub fn new(band: usize, (target, limit, weight): (usize, usize, f32)) -> Self {
        let penalty = |dwell: usize| weight * (target as f32 - dwell as f32 + 1.0).powi(2);
        Self { band, penalties: (1..=limit).map(penalty).collect() }
    }

    pub fn refine(&self, stretch: Stretch) {
        TABLE.with_borrow_mut(|table| {
            widest(
                #[inline(always)]
                || self.solve(stretch, table),
            );
        });
    }

    #[inline(always)]
    fn solve(&self, stretch: Stretch, Table { costs, lowest }: &mut Table) {
        let Stretch { signal, scaling, expected, bounds } = stretch;
        let (bases, origin) = (expected.len(), bounds[0]);
        let sums = running_sums(&signal[origin..bounds[bases]], scaling);
        let rows = self.rows(bounds);
        let (size, padding) = (costs.len().max(rows[bases].cells.end), self.free_dwell());
        costs.resize(size, 0.0);
        lowest.resize(size, 0.0);
        costs[padding] = 0.0;
        for (i, pair) in rows.windows(2).enumerate() {
            let (row, next) = (&pair[0], &pair[1]);
            let (own, rest) = costs[row.cells.start..].split_at_mut(row.cells.len());
            own[..padding].fill(f32::INFINITY);
            own[padding + row.starts.len()..].fill(f32::INFINITY);
            let lowest = &mut lowest[row.cells.clone()];
            running_minimum(own, lowest);
            let levels = [i, i + 1].map(|base| or_zero(expected.get(base).copied().unwrap_or(0.0)));
            let blocks = rest[padding..].as_chunks_mut::<LANES>().0;
            for (block, first) in blocks.iter_mut().zip(next.starts.clone().step_by(LANES)) {
                let at = first - row.starts.start;
                *block =
                    change_level(self.best_costs(&own[at..], &lowest[at..]), &sums, first, levels);
            }
        }
        let mut end = bounds[bases] - origin;
        for (i, Row { starts, cells }) in rows[..bases].iter().enumerate().rev() {
            let cells = cells.start + padding..cells.start + padding + starts.len();
            let (costs, lowest) = (&costs[cells.clone()], &lowest[cells]);
            end = starts.start + self.best_start(costs, lowest, end - starts.start);
            bounds[i] = origin + end;
        }
    }

    /// The shortest dwell without a penalty.
    fn free_dwell(&self) -> usize {
        self.penalties.len() + 1
    }

    /// One row for each base and one for the end, relative to the first bound. The band is widened
    /// where it would leave a base without a sample.
    fn rows(&self, bounds: &[usize]) -> Vec<Row> {
        let bases = bounds.len() - 1;
        let at = |base: usize| bounds[base.min(bases)] - bounds[0];
        let total = at(bases);
        let (mut rows, mut starts, mut cell) = (Vec::with_capacity(bases + 1), 0..1, 0);
        for base in 1..=bases {
            let latest = total - (bases - base);
            let first = if base == bases { total } else { at(base.saturating_sub(self.band)) };
            let first = first.max(starts.start + 1).min(latest);
            let next = first..at(base + self.band).clamp(first, latest) + 1;
            let size = self.free_dwell() + next.end.max(starts.end) - starts.start + LANES;
            rows.push(Row { starts, cells: cell..cell + size.next_multiple_of(8) });
            (starts, cell) = (next, cell + size.next_multiple_of(8));
        }
        rows.push(Row { starts, cells: cell..cell + self.free_dwell() + LANES });
        rows
    }

    /// For some consecutive ends, the least cost of any start with its penalty.
    /// Both slices begin one free dwell before the first end.
    #[inline(always)]
    fn best_costs(&self, costs: &[f32], lowest: &[f32]) -> [f32; LANES] {
        let mut best = *lanes(lowest);
        for (dwell, penalty) in (1..).zip(&self.penalties) {
            for (best, cost) in best.iter_mut().zip(lanes(&costs[self.free_dwell() - dwell..])) {
                // One instruction, unlike `f32::min`, which must care for NaN.
                *best = if cost + penalty < *best { cost + penalty } else { *best };
            }
        }
        best
    }

    /// The earliest of the starts that give the base ending at `end` its least cost.
    #[inline(always)]
    fn best_start(&self, costs: &[f32], lowest: &[f32], end: usize) -> usize {
        let free = &lowest[..end.saturating_sub(self.penalties.len()).min(lowest.len())];
        let least = free.last().copied().unwrap_or(f32::INFINITY);
        let mut best = (least, free.partition_point(|&cost| cost > least));
        for (start, cost) in costs.iter().enumerate().take(end).skip(free.len()) {
            let cost = cost + self.penalties[end - start - 1];
            if cost < best.0 {
                best = (cost, start);
            }
        }
        best.1
    }
}

#[inline(always)]
fn lanes(values: &[f32]) -> &[f32; LANES] {
    values.first_chunk().expect("rows and sums are padded")
}

/// Adds the D of the base that ends, and takes off that of the base that starts.
#[inline(always)]
fn change_level(
    mut costs: [f32; LANES],
    sums: &[f32],
    first: usize,
    [ends, starts]: [f32; 2],
) -> [f32; LANES] {
    let (per_sample, per_sum) = (ends * ends - starts * starts, 2.0 * (ends - starts));
    for (lane, (cost, sum)) in costs.iter_mut().zip(lanes(&sums[first..])).enumerate() {
        *cost += per_sample * (first as f32 + lane as f32) - per_sum * sum;
    }
    costs
}

/// The sum of the normalised samples before each index, and some padding.
#[inline(always)]
fn running_sums(signal: &[i16], scaling: Scaling) -> Vec<f32> {
    let (mut sums, mut sum) = (vec![0.0; signal.len() + 1 + LANES], 0.0);
    for (slot, &sample) in sums[1..].iter_mut().zip(signal) {
        sum += scaling.apply(sample.into());
        *slot = sum;
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNSCALED: Scaling = Scaling { shift: 0.0, gain: 1.0 };

    #[test]
    fn bounds_move_to_the_steps_in_the_signal() {
        let signal = [[5; 7].as_slice(), &[-5; 4], &[9; 9]].concat();
        let (expected, mut bounds) = (&[5.0, -5.0, 9.0], [0, 2, 15, 20]);
        let stretch = Stretch { signal: &signal, scaling: UNSCALED, expected, bounds: &mut bounds };
        Refiner::new(5, (4, 3, 0.5)).refine(stretch);
        assert_eq!(bounds, [0, 7, 11, 20]);
    }

    /// The least cost of any path, by the recurrence as it is defined.
    fn least_cost(refiner: &Refiner, signal: &[i16], expected: &[f32], old: &[usize]) -> f32 {
        let mut ends = vec![(0, 0.0_f32)];
        for (base, &level) in expected.iter().enumerate() {
            let cost_to = |end: usize| {
                let starts = ends.iter().filter(|(start, _)| *start < end);
                let costs = starts.map(|&(s, cost)| cost + refiner.cost(&signal[s..end], level));
                (end, costs.fold(f32::INFINITY, f32::min))
            };
            let at = |bound: usize| old[bound.min(expected.len())];
            let band = at((base + 1).saturating_sub(refiner.band))..=at(base + 1 + refiner.band);
            ends = band.map(cost_to).collect();
        }
        ends.last().unwrap().1
    }

    impl Refiner {
        fn cost(&self, samples: &[i16], level: f32) -> f32 {
            let error: f32 = samples.iter().map(|&y| (f32::from(y) - level).powi(2)).sum();
            error + self.penalties.get(samples.len() - 1).unwrap_or(&0.0)
        }
    }

    #[test]
    fn the_path_is_the_cheapest_in_the_band() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let expected: Vec<f32> = (0..rng.usize(1..12)).map(|_| rng.f32() * 6.0 - 3.0).collect();
            let mut old = vec![0];
            expected.iter().for_each(|_| old.push(old[old.len() - 1] + rng.usize(1..9)));
            let signal: Vec<i16> = (0..old[expected.len()]).map(|_| rng.i16(-3..=3)).collect();
            let refiner = Refiner::new(rng.usize(1..4), (4, rng.usize(0..5), 0.5));
            let (signal, expected, mut new) = (&signal[..], &expected[..], old.clone());
            refiner.refine(Stretch { signal, scaling: UNSCALED, expected, bounds: &mut new });
            let spans = new.windows(2).map(|ends| &signal[ends[0]..ends[1]]);
            let cost: f32 = spans.zip(expected).map(|(y, &level)| refiner.cost(y, level)).sum();
            assert!((cost - least_cost(&refiner, signal, expected, &old)).abs() < 1e-2);
        }
    }

    #[test]
    fn every_base_gets_a_sample_and_the_ends_stay() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let bases = rng.usize(1..20);
            let total = bases + rng.usize(0..40);
            let signal: Vec<i16> = (0..total).map(|_| rng.i16(-3..3)).collect();
            let expected: Vec<f32> = (0..bases).map(|_| rng.f32() * 4.0 - 2.0).collect();
            let crowd = rng.usize(0..=total);
            let mut bounds: Vec<usize> = (1..bases).map(|_| rng.usize(crowd..=total)).collect();
            bounds.extend([0, total]);
            bounds.sort_unstable();
            let (signal, expected) = (&signal[..], &expected[..]);
            let stretch = Stretch { signal, scaling: UNSCALED, expected, bounds: &mut bounds };
            Refiner::new(rng.usize(1..6), (10, rng.usize(0..6), 1.0)).refine(stretch);
            assert_eq!((bounds[0], bounds[bases]), (0, total));
            assert!(bounds.is_sorted_by(|a, b| a < b));
        }
    }
}
