//! The middle of a read, by which signal and sequence are matched and levels are learned.

use crate::{
    mapping::MappedRead,
    signal::{
        normalise,
        refine::{Refiner, Stretch},
    },
    simd::widest,
};

/// Bases that are refined together. Costs in 32 bits lose their precision on a longer stretch.
const BLOCK: usize = 200;

pub struct Profile {
    pub bases: Vec<u8>,
    /// Each base's mean level under the basecaller's moves; NaN where it has no sample.
    pub levels: Vec<f32>,
    /// Where the basecall differs from `bases`.
    pub is_miscalled: Vec<bool>,
    pub signal: Vec<i16>,
    /// Base i owns samples `bounds[i]..bounds[i + 1]`.
    pub bounds: Vec<usize>,
}

impl Profile {
    pub fn of(read: &MappedRead, most_bases: usize) -> Self {
        let all = read.track.bases.len();
        let spare = all.saturating_sub(most_bases);
        let middle = spare / 2..all - spare.div_ceil(2);
        let (start, end) = (read.bounds[middle.start], read.bounds[middle.end]);
        let mut levels = Vec::with_capacity(middle.len());
        widest!(simd => for base in middle.clone() {
            levels.push(read.level(base, read.span(base).moments(simd).mean));
        });
        Self {
            bases: read.track.bases[middle.clone()].to_vec(),
            levels,
            is_miscalled: read.track.edits[middle.clone()].iter().map(|&edit| edit != 0).collect(),
            signal: read.signal[start..end].to_vec(),
            bounds: read.bounds[middle.start..=middle.end].iter().map(|at| at - start).collect(),
        }
    }
}

/// Returns each base's mean level once a profile is scaled to `expected` and refined against it.
/// It is NaN where that cannot be done.
pub fn refined_levels(
    refiner: &Refiner,
    signal: &[i16],
    bounds: &[usize],
    expected: &[f32],
) -> Vec<f32> {
    let mut levels = vec![f32::NAN; expected.len()];
    let Some(scaling) = normalise::fit_levels(signal, bounds, expected) else { return levels };
    for (block, (levels, expected)) in
        levels.chunks_mut(BLOCK).zip(expected.chunks(BLOCK)).enumerate()
    {
        let bounds = &mut bounds[block * BLOCK..][..=expected.len()].to_vec();
        if bounds[expected.len()] - bounds[0] < expected.len() {
            continue;
        }
        refiner.refine(Stretch { signal, scaling, expected, bounds });
        for (level, ends) in levels.iter_mut().zip(bounds.windows(2)) {
            let sum: i64 = signal[ends[0]..ends[1]].iter().map(|&sample| i64::from(sample)).sum();
            *level = scaling.apply(sum as f32 / (ends[1] - ends[0]) as f32);
        }
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refined_levels_are_those_of_the_steps_however_late_the_moves() {
        let expected: Vec<f32> =
            (0..450).map(|base| [-1.0, 2.0, 0.0, 1.0, -2.0][base % 5]).collect();
        let signal: Vec<i16> =
            expected.iter().flat_map(|level| [(500.0 + 50.0 * level) as i16; 10]).collect();
        let late = |base: usize| if base.is_multiple_of(50) { 0 } else { 3 };
        let bounds: Vec<usize> = (0..=450).map(|base| 10 * base + late(base)).collect();
        let levels = refined_levels(&Refiner::new(5, (4, 3, 0.5)), &signal, &bounds, &expected);
        assert!(levels.iter().zip(&expected).all(|(level, wanted)| (level - wanted).abs() < 1e-3));
    }
}
