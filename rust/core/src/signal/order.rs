//! Medians and other ranks of samples, found by counting.
//!
//! Comparisons of 16 samples at a time beat both sorting and a histogram.

use std::array::from_fn;

use crate::simd::{count_lower, widest};

const LANES: usize = 16;
/// Up to this many samples, comparing all pairs is quicker than a search.
const FEW_SAMPLES: usize = 128;

pub fn extremes(samples: &[i16]) -> Option<(i16, i16)> {
    let widen = |(low, high): (i16, i16), &sample: &i16| (low.min(sample), high.max(sample));
    let found = widest(
        #[inline(always)]
        || samples.iter().fold((i16::MAX, i16::MIN), widen),
    );
    (!samples.is_empty()).then_some(found)
}

/// The samples with these ranks, counted from 0.
pub fn ranked(samples: &[i16], ranks: [usize; 2]) -> Option<[i16; 2]> {
    if (1..=FEW_SAMPLES).contains(&samples.len()) {
        return Some(ranked_among_few(samples, ranks));
    }
    let (lowest, highest) = extremes(samples)?;
    let count = |value| count_within(samples, lowest.into(), value);
    Some(search(lowest.into(), highest.into(), samples.len(), ranks, count).map(|at| at as i16))
}

/// The two middle samples, which are one sample if their number is odd.
pub fn middle(samples: &[i16]) -> Option<[i16; 2]> {
    ranked(samples, middle_ranks(samples.len())?)
}

/// The median, and the median absolute deviation from it.
pub fn median_and_deviation(samples: &[i16]) -> Option<(f64, f64)> {
    let ranks = middle_ranks(samples.len())?;
    let (lowest, highest) = extremes(samples).map(|ends| (i32::from(ends.0), i32::from(ends.1)))?;
    let count = |value| count_within(samples, lowest, value);
    let twice_median: i32 = search(lowest, highest, samples.len(), ranks, count).iter().sum();
    let (below, above) = (twice_median >> 1, (twice_median + 1) >> 1);
    let count = |reach: i32| count_within(samples, below - reach, above + reach);
    let farthest = (below - lowest).max(highest - above);
    let twice_reach: i32 = search(0, farthest, samples.len(), ranks, count).iter().sum();
    Some((f64::from(twice_median) / 2.0, f64::from(twice_reach + above - below) / 2.0))
}

fn middle_ranks(count: usize) -> Option<[usize; 2]> {
    Some([count.checked_sub(1)? / 2, count / 2])
}

/// For each rank, the least value in `lowest..=highest` whose count exceeds it.
/// `count` never falls, and reaches `total` at `highest`.
fn search(
    lowest: i32,
    highest: i32,
    total: usize,
    ranks: [usize; 2],
    count: impl Fn(i32) -> usize,
) -> [i32; 2] {
    // For each rank, the nearest value and count known to lie below it and above it.
    let mut brackets = [[(lowest - 1, 0), (highest, total)]; 2];
    while let Some(open) = brackets.iter().position(|[low, high]| high.0 - low.0 > 1) {
        let [low, high] = brackets[open];
        let share = ((ranks[open] - low.1) as f32 + 0.5) / (high.1 - low.1) as f32;
        let gap = high.0 - low.0;
        let value = low.0 + ((share.clamp(0.1, 0.9) * gap as f32 + 0.5) as i32).clamp(1, gap - 1);
        let found = count(value);
        for (bracket, rank) in brackets.iter_mut().zip(ranks) {
            if bracket[0].0 < value && value < bracket[1].0 {
                bracket[usize::from(found > rank)] = (value, found);
            }
        }
    }
    brackets.map(|[_, high]| high.0)
}

/// How many samples lie in `low..=high`, which holds at least one 16-bit value.
fn count_within(samples: &[i16], low: i32, high: i32) -> usize {
    let (low, high) = (low.max(i16::MIN.into()), high.min(i16::MAX.into()));
    // Shifted so that `low` becomes the least 16-bit value, one comparison tests both ends.
    let shift = (low as i16).wrapping_sub(i16::MIN);
    let limit = (high as i16).wrapping_sub(shift);
    let is_outside = |sample: &i16| u16::from(sample.wrapping_sub(shift) > limit);
    let mut inside = samples.len();
    for part in samples.chunks(1 << 15) {
        let outside: u16 = widest(
            #[inline(always)]
            || part.iter().map(is_outside).sum(),
        );
        inside -= usize::from(outside);
    }
    inside
}

/// The sample of a rank is the greatest one that has no more than that many below it.
fn ranked_among_few(samples: &[i16], ranks: [usize; 2]) -> [i16; 2] {
    widest(
        #[inline(always)]
        || {
            let mut best = [i16::MIN; 2];
            for start in (0..samples.len()).step_by(LANES) {
                // The last block overlaps the one before, or repeats its last sample.
                let block = samples[start..].first_chunk().or(samples.last_chunk()).copied();
                let candidates =
                    block.unwrap_or_else(|| from_fn(|at| samples[at.min(samples.len() - 1)]));
                let below = count_lower(samples, candidates);
                for (best, rank) in best.iter_mut().zip(ranks) {
                    for lane in 0..LANES {
                        let fits = below[lane] <= rank as i16;
                        *best = (*best).max(if fits { candidates[lane] } else { i16::MIN });
                    }
                }
            }
            best
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn median(mut values: Vec<f64>) -> f64 {
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    }

    #[test]
    fn counting_agrees_with_sorting() {
        let mut rng = fastrand::Rng::with_seed(4);
        for length in (1..400).chain([70_000, 70_001]) {
            let (low, high) = [(5, 5), (-2, 1), (300, 900), (i16::MIN, i16::MAX)][rng.usize(..4)];
            let draw = |_| [rng.i16(low..=high), low, high][rng.usize(..6).saturating_sub(3)];
            let samples: Vec<i16> = (0..length).map(draw).collect();
            let mut sorted = samples.clone();
            sorted.sort_unstable();
            let ranks = [rng.usize(..length), rng.usize(..length)];
            assert_eq!(ranked(&samples, ranks), Some(ranks.map(|rank| sorted[rank])));
            let centre = median(samples.iter().map(|&x| f64::from(x)).collect());
            let spread = median(samples.iter().map(|&x| (f64::from(x) - centre).abs()).collect());
            assert_eq!(median_and_deviation(&samples), Some((centre, spread)));
        }
    }

    #[test]
    fn no_samples_have_no_median() {
        assert_eq!((middle(&[]), extremes(&[]), median_and_deviation(&[])), (None, None, None));
    }
}
