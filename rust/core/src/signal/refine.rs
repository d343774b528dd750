//! Moves base boundaries to where the signal best fits the expected levels.
//!
//! Base i on samples s..e costs the sum of (y - level)^2, plus a penalty if it is short. The y^2
//! terms are the same for every path, which leaves `D(e) - D(s)` with
//! `D(t) = level^2 t - 2 level sum(y[..t])`. Each base then needs only a running minimum.

use std::{cell::RefCell, ops::Range};

use fearless_simd::{f32x16, prelude::*};

use super::{
    levels::or_zero,
    minima::{LANES, RunningMinimum, fill_infinite, first_place, minimum},
    normalise::Scaling,
};
use crate::simd::widest;

/// Memory that one stretch leaves to the next.
#[derive(Default)]
struct Table {
    /// For each base and start s: the best cost of the bases before it, less its own D(s).
    costs: Vec<f32>,
    sums: Vec<f32>,
    rows: Vec<Row>,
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

/// For one base: the samples that it may start at, and the place of the first one's cost. Infinite
/// costs lie between the rows, so that no loop has an edge to mind.
struct Row {
    starts: Range<usize>,
    cell: usize,
}

impl Refiner {
    pub fn new(band: usize, (target, limit, weight): (usize, usize, f32)) -> Self {
        let penalty = |dwell: usize| weight * (target as f32 - dwell as f32 + 1.0).powi(2);
        Self { band, penalties: (1..=limit).map(penalty).collect() }
    }

    pub fn refine(&self, stretch: Stretch) {
        let band = self.band;
        TABLE.with_borrow_mut(|table| match self.penalties[..] {
            // The usual number gets code of its own, without a loop over them.
            [a, b, c] => widest!(simd => Search::of(simd, band, &[a, b, c]).run(stretch, table)),
            ref others => widest!(simd => Search::of(simd, band, others).run(stretch, table)),
        });
    }
}

#[derive(Clone, Copy)]
struct Search<'a, S> {
    simd: S,
    band: usize,
    penalties: &'a [f32],
}

impl<'a, S: Simd> Search<'a, S> {
    #[inline(always)]
    fn of(simd: S, band: usize, penalties: &'a [f32]) -> Self {
        Self { simd, band, penalties }
    }

    #[inline(always)]
    fn run(self, stretch: Stretch, Table { costs, sums, rows }: &mut Table) {
        let Stretch { signal, scaling, expected, bounds } = stretch;
        let (bases, origin, gap) = (expected.len(), bounds[0], self.gap());
        let signal = &signal[origin..bounds[bases]];
        lay_out(bounds, self.band, gap, rows);
        costs.resize(costs.len().max(rows[bases].cell), 0.0);
        costs[..gap].fill(f32::INFINITY);
        costs[gap] = 0.0;
        let mut sums = RunningSums::new(signal, scaling, sums);
        for (pair, levels) in rows.windows(2).zip(expected.windows(2)) {
            self.fill_row(&pair[0], &pair[1], levels, costs, &mut sums);
        }
        let mut end = signal.len();
        for (bound, row) in bounds[..bases].iter_mut().zip(&rows[..bases]).rev() {
            end = self.best_start(row, costs, end);
            *bound = origin + end;
        }
    }

    /// The shortest dwell without a penalty.
    #[inline(always)]
    fn free_dwell(self) -> usize {
        self.penalties.len() + 1
    }

    /// The fewest infinite costs before and after a row.
    #[inline(always)]
    fn gap(self) -> usize {
        (self.free_dwell() + LANES).next_multiple_of(LANES)
    }

    /// Gives each start of the next base the least cost of any start of this one, with its penalty.
    /// It then adds the D of the base that ends, and takes off that of the base that starts.
    #[inline(always)]
    fn fill_row(
        self,
        row: &Row,
        next: &Row,
        levels: &[f32],
        all: &mut [f32],
        sums: &mut RunningSums,
    ) {
        let (simd, free, gap) = (self.simd, self.free_dwell(), self.gap());
        fill_infinite(simd, &mut all[row.cell + row.starts.len()..][..gap]);
        fill_infinite(simd, &mut all[next.cell - gap..next.cell]);
        let (before, after) = all.split_at_mut(next.cell);
        let own = &before[row.cell - gap..row.cell + row.starts.len() + gap];
        let out = &mut after.as_chunks_mut().0[..next.starts.len().div_ceil(LANES)];
        let (ends, starts) = (or_zero(levels[0]), or_zero(levels[1]));
        let (per_sample, per_sum) = (ends * ends - starts * starts, 2.0 * (ends - starts));
        let mut samples = f32x16::from_fn(simd, |lane| lane as f32) + next.starts.start as f32;
        // Each block looks back one free dwell. Those beyond the row all look at its gap.
        let (mut at, last) =
            (gap + next.starts.start - row.starts.start - free, own.len() - free - LANES);
        let mut lowest = RunningMinimum::new(simd, minimum(simd, &own[..at.min(last)]));
        let (sums, mut ahead) = sums.blocks(next.starts.start, out.len());
        for (out, sums) in out.iter_mut().zip(sums) {
            let costs = &own[at.min(last)..][..free + LANES];
            let mut best = lowest.through(f32x16::from_slice(simd, &costs[..LANES]));
            for (costs, &penalty) in costs[1..].windows(LANES).zip(self.penalties.iter().rev()) {
                best = best.min(f32x16::from_slice(simd, costs) + penalty);
            }
            let change = samples * per_sample - f32x16::load_array_ref(simd, sums) * per_sum;
            (best + change).store_array(out);
            (at, samples) = (at + LANES, samples + LANES as f32);
            ahead();
        }
    }

    /// The earliest of the starts that give the row's base its least cost, if it ends at `end`.
    #[inline(always)]
    fn best_start(self, row: &Row, all: &[f32], end: usize) -> usize {
        let (costs, end) = (&all[row.cell..][..row.starts.len()], end - row.starts.start);
        let free = end.saturating_sub(self.penalties.len()).min(costs.len());
        let mut best = (minimum(self.simd, &all[row.cell - LANES..row.cell + free]), None);
        for (start, cost) in costs.iter().enumerate().take(end).skip(free) {
            let cost = cost + self.penalties[end - start - 1];
            if cost < best.0 {
                best = (cost, Some(start));
            }
        }
        match best {
            (_, Some(start)) => row.starts.start + start,
            (least, None) => row.starts.start + first_place(self.simd, &all[row.cell..], least),
        }
    }
}

/// One row for each base and one for the end, relative to the first bound. The band is widened
/// where it would leave a base without a sample.
fn lay_out(bounds: &[usize], band: usize, gap: usize, rows: &mut Vec<Row>) {
    let bases = bounds.len() - 1;
    let at = |base: usize| bounds[base.min(bases)] - bounds[0];
    let (total, mut starts, mut cell) = (at(bases), 0..1, gap);
    rows.clear();
    for base in 1..=bases {
        let latest = total - (bases - base);
        let first = if base == bases { total } else { at(base.saturating_sub(band)) };
        let first = first.max(starts.start + 1).min(latest);
        let size = starts.len().next_multiple_of(LANES) + gap;
        rows.push(Row { starts, cell });
        (starts, cell) = (first..at(base + band).max(first).min(latest) + 1, cell + size);
    }
    rows.push(Row { starts, cell });
}

/// The sum of the normalised samples before each index. Each addition waits for the one before, so
/// most are made ahead of need, while the vectors are at work.
struct RunningSums<'a> {
    /// Sums up to `done`, and samples from there on.
    values: &'a mut [f32],
    done: usize,
}

impl<'a> RunningSums<'a> {
    #[inline(always)]
    fn new(signal: &[i16], scaling: Scaling, values: &'a mut Vec<f32>) -> Self {
        values.resize(1 + signal.len(), 0.0);
        values[1..].iter_mut().zip(signal).for_each(|(to, &raw)| *to = scaling.apply(raw.into()));
        values.extend([0.0; LANES]);
        Self { values, done: 1 }
    }

    /// Returns some blocks of sums, and a step to take once for each of them.
    #[inline(always)]
    fn blocks(&mut self, first: usize, count: usize) -> (&[[f32; LANES]], impl FnMut()) {
        let (mut sum, ready) = (self.values[self.done - 1], self.done.max(first + count * LANES));
        for value in &mut self.values[self.done..ready] {
            sum += *value;
            *value = sum;
        }
        let (sums, samples) = self.values.split_at_mut(ready);
        let mut pairs = samples.as_chunks_mut().0.iter_mut();
        self.done = ready + 2 * count.min(pairs.len());
        let step = move || {
            if let Some([one, other]) = pairs.next() {
                *one += sum;
                *other += *one;
                sum = *other;
            }
        };
        (&sums[first..].as_chunks().0[..count], step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::each_width;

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
    fn long_dwells_and_penalties_give_one_cheapest_path_on_every_processor() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..30 {
            let expected: Vec<f32> = (0..rng.usize(2..8)).map(|_| rng.i8(-2..=2).into()).collect();
            let mut old = vec![0];
            expected.iter().for_each(|_| old.push(old[old.len() - 1] + rng.usize(1..50)));
            let signal: Vec<i16> = (0..old[expected.len()]).map(|_| rng.i16(-3..=3)).collect();
            let refiner = Refiner::new(rng.usize(1..4), (20, rng.usize(0..20), 0.25));
            let (signal, expected, mut paths) = (&signal[..], &expected[..], Vec::new());
            each_width!(simd => {
                let mut new = old.clone();
                let stretch = Stretch { signal, scaling: UNSCALED, expected, bounds: &mut new };
                let search = Search::of(simd, refiner.band, &refiner.penalties);
                search.run(stretch, &mut Table::default());
                paths.push(new);
            });
            assert!(paths.iter().all(|path| *path == paths[0]));
            let spans = paths[0].windows(2).map(|ends| &signal[ends[0]..ends[1]]);
            let cost: f32 = spans.zip(expected).map(|(y, &level)| refiner.cost(y, level)).sum();
            assert_eq!(cost, least_cost(&refiner, signal, expected, &old));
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
