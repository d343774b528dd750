//! What one read shows at each of its aligned bases.

use std::ops::Range;

use crate::{
    fate::Fate,
    features::dwell_log,
    mapping::MappedRead,
    plan::Plan,
    read_key::read_key,
    signal::{levels::or_zero, span::Moments},
    simd::widest,
};

/// Level, log spread, log dwell and the root of the quality, each about the read's own mean.
pub const MEASURES: usize = 4;
/// A measure `x` is kept as the byte `ZERO + STEPS * x`, which also caps outliers.
pub const ZERO: u8 = 128;
pub const STEPS: [f32; MEASURES] = [32.0, 32.0, 32.0, 16.0];
/// In the read's normalised units. A stall or a blocked pore must not set the read's scale.
const LARGEST_LEVEL: f32 = 4.0;
/// Keeps the logarithm of a base with one sample finite.
const LEAST_SPREAD: f32 = 0.05;

/// A read's measures, in the order of the reference.
pub struct Measured {
    /// The keys of the read's name and of its parent's.
    pub keys: [u64; 2],
    pub reference: u32,
    pub reverse: bool,
    pub exons: Vec<Range<u64>>,
    /// On the read's own strand.
    pub bases: Vec<u8>,
    pub edits: Vec<u8>,
    pub measures: [Vec<u8>; MEASURES],
}

impl Measured {
    /// Each read is its own yardstick, so a run's gain, speed and quality cancel out.
    pub fn of(plan: &Plan, read: &MappedRead, parent_key: u64) -> Result<Self, Fate> {
        let placement = plan.placement.as_ref().ok_or(Fate::Unmapped)?;
        let mut values = raw_measures(read);
        values.iter_mut().for_each(|measure| centre(measure));
        let squares: f64 = values[0].iter().map(|&level| f64::from(level * level)).sum();
        let deviation = (squares / values[0].len() as f64).sqrt() as f32;
        if deviation == 0.0 {
            return Err(Fate::Unscalable);
        }
        let mut steps = STEPS;
        steps[0] /= deviation;
        let mut measures = std::array::from_fn(|at| to_bytes(&values[at], steps[at]));
        let (mut bases, mut edits) = (read.track.bases.clone(), read.track.edits.clone());
        if placement.reverse {
            measures.iter_mut().chain([&mut bases, &mut edits]).for_each(|row| row.reverse());
        }
        Ok(Self {
            keys: [read_key(&plan.name), parent_key],
            reference: placement.reference,
            reverse: placement.reverse,
            exons: placement.exons.clone(),
            bases,
            edits,
            measures,
        })
    }
}

fn raw_measures(read: &MappedRead) -> [Vec<f32>; MEASURES] {
    let count = read.track.bases.len();
    let (mut levels, mut spreads) = (Vec::with_capacity(count), Vec::with_capacity(count));
    widest!(simd => for base in 0..count {
        let Moments { mean, deviation, .. } = read.span(base).moments(simd);
        levels.push(or_zero(read.level(base, mean)).clamp(-LARGEST_LEVEL, LARGEST_LEVEL));
        spreads.push((deviation * read.scaling.gain + LEAST_SPREAD).ln());
    });
    let dwells = (0..count).map(|base| dwell_log(read.dwell(base) + 1));
    let qualities = read.track.qualities.iter().map(|&quality| f32::from(quality).sqrt());
    [levels, spreads, dwells.collect(), qualities.collect()]
}

fn centre(values: &mut [f32]) {
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|value| *value -= mean as f32);
}

fn to_bytes(values: &[f32], steps: f32) -> Vec<u8> {
    // The cast rounds down and saturates.
    values.iter().map(|value| (value * steps + f32::from(ZERO) + 0.5) as u8).collect()
}
