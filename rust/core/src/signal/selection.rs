//! Ranks among many floats. Values are counted in buckets, and only a few buckets are sorted.

use fearless_simd::{i32x16, prelude::*};

use crate::simd::widest;

/// Up to this many values, comparing all pairs is faster.
const FEW: usize = 256;
/// About this many values share a bucket.
const BUCKET_SIZE: usize = 4;

/// The values with these ranks, counted from 0. No value may be NaN.
pub fn ranked(values: &[f32], ranks: &[usize]) -> Vec<f32> {
    let keys = match values.len() {
        ..=FEW => widest!(simd => sorted_by_counting(simd, values)),
        _ => sorted_at(values, ranks),
    };
    ranks.iter().map(|&rank| from_key(keys[rank])).collect()
}

/// A key's place is the number of lower ones.
#[inline(always)]
fn sorted_by_counting<S: Simd>(simd: S, values: &[f32]) -> Vec<i32> {
    let (mut keys, mut sorted) = ([i32::MIN; FEW], vec![i32::MIN; values.len()]);
    keys.iter_mut().zip(values).for_each(|(slot, value)| *slot = key(value.to_bits()));
    for some in keys.as_chunks::<32>().0.iter().take(values.len().div_ceil(32)) {
        let halves = [i32x16::from_slice(simd, &some[..16]), i32x16::from_slice(simd, &some[16..])];
        let mut lower = [i32x16::splat(simd, 0); 2];
        for &other in &keys[..values.len()] {
            for (count, half) in lower.iter_mut().zip(halves) {
                *count = half.simd_gt(other).select(*count + 1, *count);
            }
        }
        let places = [lower[0].to_array(), lower[1].to_array()];
        for (&place, &key) in places.as_flattened().iter().zip(some) {
            sorted[place as usize] = key.max(sorted[place as usize]);
        }
    }
    // Equal keys share the first of their places.
    (1..sorted.len()).for_each(|at| sorted[at] = sorted[at].max(sorted[at - 1]));
    sorted
}

/// The keys in an order that is right at these ranks.
fn sorted_at(values: &[f32], ranks: &[usize]) -> Vec<i32> {
    let last = (values.len() / BUCKET_SIZE).min(u16::MAX.into());
    let buckets = widest!(_ => buckets_of(values, last as f32));
    // The rank of each bucket's first value, and the number of values.
    let mut starts = vec![0_u32; last + 2];
    buckets.iter().for_each(|&bucket| starts[usize::from(bucket) + 1] += 1);
    (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
    let bucket_at = |&rank: &usize| starts.partition_point(|&start| start as usize <= rank) - 1;
    // The wanted buckets are copied to their places in sorted order. All others go to a spare one.
    let mut next = vec![(values.len() as u32, 0_u32); last + 1];
    ranks.iter().map(bucket_at).for_each(|bucket| next[bucket] = (starts[bucket], 1));
    let mut keys = vec![0; values.len() + 1];
    for (&bucket, value) in buckets.iter().zip(values) {
        let (place, step) = &mut next[usize::from(bucket)];
        keys[*place as usize] = key(value.to_bits());
        *place += *step;
    }
    let wanted = (0..=last).filter(|&bucket| next[bucket].1 > 0);
    wanted.for_each(|bucket| {
        keys[starts[bucket] as usize..starts[bucket + 1] as usize].sort_unstable()
    });
    keys
}

/// Buckets from 0 to `last`. A larger value never has a lower one.
#[inline(always)]
fn buckets_of(values: &[f32], last: f32) -> Vec<u16> {
    let widen = |(low, high): (i32, i32), key: i32| (low.min(key), high.max(key));
    let keys = values.iter().map(|value| key(value.to_bits()));
    let (lowest, highest) = keys.fold((i32::MAX, i32::MIN), widen);
    let (lowest, span) = (from_key(lowest), from_key(highest) - from_key(lowest));
    let gain = if span.is_normal() { last / span } else { 0.0 };
    values.iter().map(|value| ((value - lowest) * gain).max(0.0).min(last) as u16).collect()
}

/// Floats compare fastest as integers. This mapping keeps their order and is its own inverse.
#[inline(always)]
fn key(bits: u32) -> i32 {
    (bits ^ ((bits as i32 >> 31) as u32 >> 1)) as i32
}

#[inline(always)]
fn from_key(ordered: i32) -> f32 {
    f32::from_bits(key(ordered as u32) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selecting_agrees_with_sorting() {
        let mut rng = fastrand::Rng::with_seed(7);
        let odd = [0.0, -0.0, 1e-40, 1e-37, f32::MAX, f32::MIN, f32::INFINITY, 1e6];
        for length in (1..600).chain([600_000]) {
            let (steps, scale) = (rng.i32(1..2000), [0.0, 1e-39, 0.01, 1.0][rng.usize(..4)]);
            let draw = |_| rng.i32(-steps..steps) as f32 * scale;
            let mut values: Vec<f32> = (0..length).map(draw).collect();
            (0..rng.usize(..3)).for_each(|_| values[rng.usize(..length)] = odd[rng.usize(..8)]);
            let ranks = [0, rng.usize(..length), rng.usize(..length), length - 1];
            let found: Vec<u32> = ranked(&values, &ranks).into_iter().map(f32::to_bits).collect();
            values.sort_by(f32::total_cmp);
            assert_eq!(found, ranks.map(|rank| values[rank].to_bits()));
        }
    }
}
