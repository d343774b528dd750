//! Picks vector instructions at run time, so that one build serves every node of a cluster.
//!
//! Results are the same on any processor: vectors have fixed lengths, and Rust neither reorders
//! nor fuses float arithmetic.

use fearless_simd::Level;

/// The widest vectors at hand, but not AVX-512: it lowers the clock, which costs what it gains.
#[inline(always)]
pub fn level() -> Level {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Level::new().as_avx2() {
        return Level::Avx2(avx2);
    }
    Level::new()
}

/// Evaluates an expression compiled for `level`. So is any `#[inline(always)]` function in it.
macro_rules! widest {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!($crate::simd::level(), $simd => $work)
    };
}
pub(crate) use widest;

/// Evaluates an expression for this processor, and again for the oldest of its kind.
#[cfg(test)]
macro_rules! each_width {
    ($simd:pat => $work:expr) => {
        for level in [$crate::simd::level(), fearless_simd::Level::baseline()] {
            fearless_simd::dispatch!(level, $simd => $work);
        }
    };
}
#[cfg(test)]
pub(crate) use each_width;
