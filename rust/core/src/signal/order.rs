//! Medians and other ranks of samples, found by counting.
//!
//! Comparisons of 16 samples at a time beat both sorting and a histogram.

use super::counting;
use crate::simd::widest;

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
    if let Some(found) = counting::ranked_among_few(samples, ranks) {
        return Some(found);
    }
    let (lowest, highest) = extremes(samples)?;
    let count = |value| counting::within(samples, lowest.into(), value);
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
    let count = |value| counting::within(samples, lowest, value);
    let twice_median: i32 = search(lowest, highest, samples.len(), ranks, count).iter().sum();
    let (below, above) = (twice_median >> 1, (twice_median + 1) >> 1);
    let count = |reach: i32| counting::within(samples, below - reach, above + reach);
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
