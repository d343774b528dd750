//! Minima of costs, a vector at a time. No cost is NaN.

use fearless_simd::{f32x16, prelude::*};

pub const LANES: usize = 16;

/// The least of all values up to each one.
pub struct RunningMinimum<S: Simd> {
    /// For each lane of the last vector, the least of the 1, 2, 4 and 8 values up to it.
    windows: [f32x16<S>; 4],
    least: f32x16<S>,
}

impl<S: Simd> RunningMinimum<S> {
    #[inline(always)]
    pub fn new(simd: S, least: f32) -> Self {
        Self { windows: [f32x16::splat(simd, f32::INFINITY); 4], least: f32x16::splat(simd, least) }
    }

    #[inline(always)]
    pub fn through(&mut self, ones: f32x16<S>) -> f32x16<S> {
        let twos = ones.min(self.windows[0].slide::<15>(ones));
        let fours = twos.min(self.windows[1].slide::<14>(twos));
        let eights = fours.min(self.windows[2].slide::<12>(fours));
        self.least = self.least.min(eights.min(self.windows[3].slide::<8>(eights)));
        self.windows = [ones, twos, fours, eights];
        self.least
    }
}

/// There are at least `LANES` values.
#[inline(always)]
pub fn minimum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut least = f32x16::from_slice(simd, &values[values.len() - LANES..]);
    for lanes in values.as_chunks().0 {
        least = least.min(f32x16::load_array_ref(simd, lanes));
    }
    least.reduce_min()
}

/// Where `wanted` first stands in the whole vectors; 0 if it does not.
#[inline(always)]
pub fn first_place<S: Simd>(simd: S, values: &[f32], wanted: f32) -> usize {
    for (block, lanes) in values.as_chunks().0.iter().enumerate() {
        let found = f32x16::load_array_ref(simd, lanes).simd_eq(wanted).to_bitmask();
        if found != 0 {
            return block * LANES + found.trailing_zeros() as usize;
        }
    }
    0
}

/// Fills whole vectors only.
#[inline(always)]
pub fn fill_infinite<S: Simd>(simd: S, gap: &mut [f32]) {
    for lanes in gap.as_chunks_mut().0 {
        f32x16::splat(simd, f32::INFINITY).store_array(lanes);
    }
}
