//! Picks vector instructions at run time, so that one build serves every node of a cluster.

/// Runs `work` compiled for the widest vectors at hand. Mark the closure `#[inline(always)]`.
/// Rust neither reorders nor fuses float arithmetic, so results are the same on any processor.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        #[target_feature(enable = "avx2,f16c,bmi1,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has these features.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Sets each of `lowest` to the least of the `values` up to its place. No value is NaN.
#[inline(always)]
pub fn running_minimum(values: &[f32], lowest: &mut [f32]) {
    let done = running_minimum_of_vectors(values, lowest);
    let mut least = done.checked_sub(1).map_or(f32::INFINITY, |last| lowest[last]);
    for (lowest, &value) in lowest[done..].iter_mut().zip(&values[done..]) {
        least = least.min(value);
        *lowest = least;
    }
}

/// Does as many values as this processor's vectors can, and returns how many.
#[allow(unused_variables)]
fn running_minimum_of_vectors(values: &[f32], lowest: &mut [f32]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::running_minimum(values, lowest) };
    }
    0
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    pub fn running_minimum(values: &[f32], lowest: &mut [f32]) -> usize {
        let (mut least, mut done) = (_mm256_set1_ps(f32::INFINITY), 0);
        for (values, out) in values.as_chunks::<8>().0.iter().zip(lowest.as_chunks_mut::<8>().0) {
            // SAFETY: `values` is 8 readable floats, and the load needs no alignment.
            let mut own = unsafe { _mm256_loadu_ps(values.as_ptr()) };
            own = _mm256_min_ps(own, _mm256_permute_ps(own, 0b10_10_00_00));
            own = _mm256_min_ps(own, _mm256_permute_ps(own, 0b01_01_01_00));
            let halves = _mm256_permute_ps(own, 0b11_11_11_11);
            let swapped = _mm256_permute2f128_ps(halves, halves, 1);
            own = _mm256_min_ps(own, _mm256_blend_ps(own, swapped, 0b1111_0000));
            // SAFETY: `out` is 8 writable floats, and the store needs no alignment.
            unsafe { _mm256_storeu_ps(out.as_mut_ptr(), _mm256_min_ps(own, least)) };
            least = _mm256_min_ps(least, _mm256_min_ps(halves, swapped));
            done += 8;
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_gets_the_least_value_so_far() {
        let mut rng = fastrand::Rng::with_seed(2);
        for length in 0..200 {
            let values: Vec<f32> = (0..length).map(|i| rng.f32() - 0.05 * i as f32).collect();
            let mut lowest = vec![0.0; length];
            running_minimum(&values, &mut lowest);
            for (at, &found) in lowest.iter().enumerate() {
                assert_eq!(Some(found), values[..=at].iter().copied().reduce(f32::min));
            }
        }
    }
}
