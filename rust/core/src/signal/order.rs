//! Medians and other ranks of samples, found by counting.
//!
//! Comparisons of many samples at a time beat both sorting and a histogram.

use fearless_simd::{i16x32, prelude::*};

use super::span::Span;
use crate::simd::widest;

const LANES: usize = 32;

/// The samples with these ranks, counted from 0.
pub fn ranked(samples: &[i16], ranks: [usize; 2]) -> Option<[i16; 2]> {
    widest!(simd => Some(ranked_between(simd, samples.into(), extremes(samples)?, ranks)))
}

/// The mean of the two middle samples, given the lowest and the highest.
#[inline(always)]
pub fn median<S: Simd>(simd: S, span: Span, extremes: (i16, i16)) -> Option<f32> {
    let [low, high] = ranked_between(simd, span, extremes, middle_ranks(span.count)?);
    Some((f32::from(low) + f32::from(high)) / 2.0)
}

/// The median, and the median absolute deviation from it.
pub fn median_and_deviation(samples: &[i16]) -> Option<(f64, f64)> {
    let (span, ranks) = (Span::from(samples), middle_ranks(samples.len())?);
    let (lowest, highest) = widest!(_ => extremes(samples))?;
    let (lowest, highest) = (i32::from(lowest), i32::from(highest));
    let count = |value| within(span, lowest, value);
    let twice_median: i32 = search(lowest, highest, samples.len(), ranks, count).iter().sum();
    let (below, above) = (twice_median >> 1, (twice_median + 1) >> 1);
    let count = |reach: i32| within(span, below - reach, above + reach);
    let farthest = (below - lowest).max(highest - above);
    let twice_reach: i32 = search(0, farthest, samples.len(), ranks, count).iter().sum();
    Some((f64::from(twice_median) / 2.0, f64::from(twice_reach + above - below) / 2.0))
}

#[inline(always)]
fn extremes(samples: &[i16]) -> Option<(i16, i16)> {
    let widen = |(low, high): (i16, i16), &sample: &i16| (low.min(sample), high.max(sample));
    (!samples.is_empty()).then_some(samples.iter().fold((i16::MAX, i16::MIN), widen))
}

#[inline(always)]
fn ranked_between<S: Simd>(
    simd: S,
    span: Span,
    (lowest, highest): (i16, i16),
    ranks: [usize; 2],
) -> [i16; 2] {
    // Among few samples, comparing all pairs beats a search.
    match span.count.div_ceil(LANES) {
        1 => among([span.vector(simd, 0, highest)], simd, span, ranks),
        2 => among([span.vector(simd, 0, 0), span.vector(simd, LANES, highest)], simd, span, ranks),
        _ => {
            let count = |value| within(span, lowest.into(), value);
            search(lowest.into(), highest.into(), span.count, ranks, count).map(|at| at as i16)
        }
    }
}

/// The sample of a rank is the highest one that at most that many samples lie below.
#[inline(always)]
fn among<S: Simd, const N: usize>(
    candidates: [i16x32<S>; N],
    simd: S,
    span: Span,
    ranks: [usize; 2],
) -> [i16; 2] {
    let mut below = [i16x32::splat(simd, 0); N];
    for &sample in span.samples() {
        for (count, candidates) in below.iter_mut().zip(candidates) {
            *count = candidates.simd_gt(sample).select(*count + 1, *count);
        }
    }
    let mut found = [0; 2];
    for (found, rank) in found.iter_mut().zip(ranks) {
        let mut highest = i16x32::splat(simd, i16::MIN);
        for (count, candidates) in below.into_iter().zip(candidates) {
            highest = count.simd_gt(rank as i16).select(highest, highest.max(candidates));
        }
        *found = highest.reduce_max();
    }
    found
}

/// How many samples lie in `low..=high`, which holds at least one 16-bit value.
fn within(span: Span, low: i32, high: i32) -> usize {
    let (low, high) = (low.max(i16::MIN.into()) as i16, high.min(i16::MAX.into()) as i16);
    // Shifted so that `low` becomes the least 16-bit value, one comparison tests both ends.
    let shift = low.wrapping_sub(i16::MIN);
    span.count - widest!(simd => outside(simd, span, shift, high.wrapping_sub(shift)))
}

/// How many samples exceed `limit` once `shift` is taken off.
#[inline(always)]
fn outside<S: Simd>(simd: S, span: Span, shift: i16, limit: i16) -> usize {
    // The whole vectors are loaded from within one cache line each.
    let head = span.samples().as_ptr().align_offset(2 * LANES).min(span.count);
    let (whole, tail) = span.samples()[head..].as_chunks::<LANES>();
    let (filler, mut total) = (limit.wrapping_add(shift), 0);
    let ends: [i16x32<S>; 2] = [
        span.first(head).vector(simd, 0, filler),
        span.vector(simd, span.count - tail.len(), filler),
    ];
    for samples in ends {
        total += (samples - shift).simd_gt(limit).to_bitmask().count_ones() as usize;
    }
    // The sum of a part's counts fits in 16 bits.
    for part in whole.chunks(1000) {
        let mut counts = i16x32::splat(simd, 0);
        for samples in part {
            // A lane that compares true holds -1.
            counts -= (i16x32::load_array_ref(simd, samples) - shift).simd_gt(limit).to_vector();
        }
        total += counts.reduce_sum() as usize;
    }
    total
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
    use crate::simd::each_width;

    fn middle(mut values: Vec<f64>) -> f64 {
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
            let centre = middle(samples.iter().map(|&x| f64::from(x)).collect());
            let spread = middle(samples.iter().map(|&x| (f64::from(x) - centre).abs()).collect());
            assert_eq!(median_and_deviation(&samples), Some((centre, spread)));
            let (followed, ends) = ([&samples, &[7; 9][..]].concat(), extremes(&samples).unwrap());
            each_width!(simd => {
                assert_eq!(median(simd, Span::of(&followed, 0..length), ends), Some(centre as f32));
                let above = samples.iter().filter(|&&sample| sample > low + 1).count();
                assert_eq!(outside(simd, Span::of(&followed, 0..length), 0, low + 1), above);
            });
        }
    }

    #[test]
    fn a_count_does_not_depend_on_where_in_memory_the_samples_start() {
        let mut rng = fastrand::Rng::with_seed(6);
        let all: Vec<i16> = (0..70_100).map(|_| rng.i16(..)).collect();
        for length in (0..100).chain([32_767, 32_768, 70_000]) {
            for span in (0..33).map(|start| Span::of(&all, start..start + length)) {
                for (low, high) in [(-40_000, rng.i32(-9..9)), (-500, 20_000), (7, 7)] {
                    let is_inside = |&&sample: &&i16| (low..=high).contains(&sample.into());
                    let inside = span.samples().iter().filter(is_inside).count();
                    assert_eq!(within(span, low, high), inside);
                }
            }
        }
    }

    #[test]
    fn no_samples_have_no_median() {
        assert_eq!((ranked(&[], [0, 0]), median_and_deviation(&[])), (None, None));
    }
}
