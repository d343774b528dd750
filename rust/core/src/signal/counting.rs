//! Counts samples by their value, with vector instructions where the processor has them.

/// How many samples lie in `low..=high`, which holds at least one 16-bit value.
pub fn within(samples: &[i16], low: i32, high: i32) -> usize {
    let (low, high) = (low.max(i16::MIN.into()), high.min(i16::MAX.into()));
    // Shifted so that `low` becomes the least 16-bit value, one comparison tests both ends.
    let shift = (low as i16).wrapping_sub(i16::MIN);
    let limit = (high as i16).wrapping_sub(shift);
    let parts = samples.chunks(i16::MAX as usize);
    samples.len() - parts.map(|part| above(part, shift, limit)).sum::<usize>()
}

/// How many of at most 32,767 samples exceed `limit` once `shift` is taken off.
fn above(samples: &[i16], shift: i16, limit: i16) -> usize {
    #[cfg(target_arch = "x86_64")]
    if samples.len() >= x86::LANES && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::above(samples, shift, limit) };
    }
    let is_above = |sample: &i16| u16::from(sample.wrapping_sub(shift) > limit);
    samples.iter().map(is_above).sum::<u16>().into()
}

/// The samples with these ranks, if they are so few that comparing all pairs beats a search.
#[allow(unused_variables)]
pub fn ranked_among_few(samples: &[i16], ranks: [usize; 2]) -> Option<[i16; 2]> {
    #[cfg(target_arch = "x86_64")]
    if (1..=3 * x86::LANES).contains(&samples.len()) && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return Some(unsafe { x86::ranked(samples, ranks) });
    }
    None
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, array::from_fn, mem::transmute};

    pub const LANES: usize = 16;
    /// From `LANES - n` on, a mask of the first `n` lanes.
    static FIRST_LANES: [[i16; LANES]; 2] = [[-1; LANES], [0; LANES]];

    fn vector(lanes: &[i16]) -> __m256i {
        // SAFETY: both types are 32 bytes, of which any value is valid.
        unsafe { transmute::<[i16; LANES], __m256i>(*lanes.first_chunk().expect("a whole vector")) }
    }

    /// There are at least `LANES` samples. All loads but the first and the last are aligned.
    #[target_feature(enable = "avx2")]
    pub fn above(samples: &[i16], shift: i16, limit: i16) -> usize {
        let (shift, limit) = (_mm256_set1_epi16(shift), _mm256_set1_epi16(limit));
        let is_above = |lanes| _mm256_cmpgt_epi16(_mm256_sub_epi16(lanes, shift), limit);
        let first_lanes = |count: usize| vector(&FIRST_LANES.as_flattened()[LANES - count..]);
        // SAFETY: any 32 bytes are a valid vector.
        let (head, middle, tail) = unsafe { samples.align_to::<__m256i>() };
        let in_head = _mm256_and_si256(first_lanes(head.len()), is_above(vector(samples)));
        let last = is_above(vector(&samples[samples.len() - LANES..]));
        let in_tail = _mm256_andnot_si256(first_lanes(LANES - tail.len()), last);
        // A lane that compares true holds -1. Several sums at once keep the processor's adders busy.
        let (fours, rest) = middle.as_chunks::<4>();
        let mut sums = [in_head, in_tail, _mm256_setzero_si256(), _mm256_setzero_si256()];
        let mut add = |vectors: &[__m256i]| {
            for (sum, &lanes) in sums.iter_mut().zip(vectors) {
                *sum = _mm256_add_epi16(*sum, is_above(lanes));
            }
        };
        fours.iter().for_each(|four| add(four));
        add(rest);
        let sums = sums.into_iter().fold(_mm256_setzero_si256(), |a, b| _mm256_add_epi16(a, b));
        // SAFETY: as in `vector`.
        -unsafe { transmute::<__m256i, [i16; LANES]>(sums) }.iter().sum::<i16>() as usize
    }

    /// The sample of a rank is the least one that more than that many samples do not exceed.
    #[target_feature(enable = "avx2")]
    pub fn ranked(samples: &[i16], ranks: [usize; 2]) -> [i16; 2] {
        let last = samples.len() - 1;
        // Candidates may repeat, so blocks overlap, or are filled with the last sample.
        let block = |start: usize| vector(&samples[start.min(samples.len() - LANES)..]);
        match last / LANES {
            0 => {
                among([vector(&from_fn::<_, LANES, _>(|at| samples[at.min(last)]))], samples, ranks)
            }
            1 => among([block(0), block(LANES)], samples, ranks),
            _ => among([block(0), block(LANES), block(2 * LANES)], samples, ranks),
        }
    }

    #[target_feature(enable = "avx2")]
    fn among<const N: usize>(blocks: [__m256i; N], samples: &[i16], ranks: [usize; 2]) -> [i16; 2] {
        let mut at_most = [_mm256_set1_epi16(samples.len() as i16); N];
        for &sample in samples {
            let sample = _mm256_set1_epi16(sample);
            for (count, candidates) in at_most.iter_mut().zip(blocks) {
                *count = _mm256_add_epi16(*count, _mm256_cmpgt_epi16(sample, candidates));
            }
        }
        let mut found = [0; 2];
        for (found, rank) in found.iter_mut().zip(ranks) {
            // With the sign bit flipped, order is that of unsigned numbers, and -1 is the greatest.
            let (mut least, needed) = (_mm256_set1_epi16(-1), _mm256_set1_epi16(rank as i16 + 1));
            for (count, candidates) in at_most.into_iter().zip(blocks) {
                let unsigned = _mm256_xor_si256(candidates, _mm256_set1_epi16(i16::MIN));
                let is_too_low = _mm256_cmpgt_epi16(needed, count);
                least = _mm256_min_epu16(least, _mm256_or_si256(unsigned, is_too_low));
            }
            let (low, high) = (_mm256_castsi256_si128(least), _mm256_extracti128_si256(least, 1));
            *found =
                _mm_cvtsi128_si32(_mm_minpos_epu16(_mm_min_epu16(low, high))) as i16 ^ i16::MIN;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_does_not_depend_on_where_in_memory_the_samples_start() {
        let mut rng = fastrand::Rng::with_seed(6);
        let all: Vec<i16> = (0..70_100).map(|_| rng.i16(..)).collect();
        for length in (0..70).chain([32_767, 32_768, 70_000]) {
            for samples in (0..17).map(|start| &all[start..start + length]) {
                for (low, high) in [(-40_000, rng.i32(-9..9)), (-500, 20_000), (7, 7)] {
                    let inside = samples.iter().filter(|&&x| (low..=high).contains(&x.into()));
                    assert_eq!(within(samples, low, high), inside.count());
                }
            }
        }
    }
}
