//! Picks vector instructions at run time, so that one build serves every node of a cluster.
//!
//! Results are the same on any processor: vectors have fixed lengths, and Rust neither reorders
//! nor fuses float arithmetic.

/// Evaluates an expression compiled for the widest vectors at hand. So is any `#[inline(always)]`
/// function that it calls.
macro_rules! widest {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $work)
    };
}
pub(crate) use widest;

/// Evaluates an expression once for each instruction set that this processor has.
#[cfg(test)]
macro_rules! each_width {
    ($simd:pat => $work:expr) => {
        let best = fearless_simd::Level::new();
        #[cfg(target_arch = "x86_64")]
        let between = best.as_avx2().map(fearless_simd::Level::Avx2);
        #[cfg(not(target_arch = "x86_64"))]
        let between = None;
        for level in [best, fearless_simd::Level::baseline()].into_iter().chain(between) {
            fearless_simd::dispatch!(level, $simd => $work);
        }
    };
}
#[cfg(test)]
pub(crate) use each_width;
