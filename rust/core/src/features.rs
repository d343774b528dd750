//! Per-base feature channels.

use std::cell::OnceCell;

use serde::{Deserialize, de::value};

use crate::{
    anchor::edit,
    bases::code,
    mapping::MappedRead,
    signal::{levels::or_zero, order},
    simd::widest,
};

/// Bases on each side that `dwell_mean` and `dwell_std` take in.
pub const DWELL_FLANK: usize = 2;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Dwell,
    DwellLog,
    DwellMean,
    DwellStd,
    DwellRatio,
    LevelMean,
    LevelMedian,
    LevelStd,
    LevelRange,
    LevelSkew,
    LevelKurtosis,
    KmerExpected,
    KmerResidual,
    KmerResidualAbs,
    BaseQuality,
    Mismatch,
    Deletion,
    BaseA,
    BaseC,
    BaseG,
    BaseT,
}

/// A channel, and the map that it is measured under: `refined_dwell` is `dwell` under the refined.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Feature {
    pub channel: Channel,
    pub is_refined: bool,
}

impl TryFrom<String> for Feature {
    type Error = value::Error;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let refined = name.strip_prefix("refined_");
        let channel = Channel::deserialize(value::StrDeserializer::new(refined.unwrap_or(&name)))?;
        Ok(Self { channel, is_refined: refined.is_some() })
    }
}

/// What the channels of one base share. A base without samples has level statistics of 0.
pub struct Base<'a> {
    read: &'a MappedRead<'a>,
    index: usize,
    samples: &'a [i16],
    /// In raw units.
    mean: f64,
    deviation: f64,
    nearby_dwells: OnceCell<(f64, f64)>,
    shape: OnceCell<(f32, f32)>,
}

impl<'a> Base<'a> {
    pub fn new(read: &'a MappedRead<'a>, index: usize) -> Self {
        let samples = &read.signal[read.bounds[index]..read.bounds[index + 1]];
        let add = |(sum, squares): (i64, u64), &sample: &i16| {
            (sum + i64::from(sample), squares + u64::from(i32::from(sample).pow(2) as u32))
        };
        let (sum, squares) = widest(
            #[inline(always)]
            || samples.iter().fold((0, 0), add),
        );
        let (mean, deviation) = moments(sum as f64, squares as f64, samples.len());
        let (nearby_dwells, shape) = Default::default();
        Self { read, index, samples, mean, deviation, nearby_dwells, shape }
    }

    pub fn value(&self, channel: Channel) -> f32 {
        let (dwell, gain) = (self.samples.len() as f32, self.read.scaling.gain);
        let has_edit = |edit: u8| f32::from(self.read.track.edits[self.index] & edit != 0);
        let is_base = |letter: u8| f32::from(self.read.track.bases[self.index] == code(letter));
        match channel {
            Channel::Dwell => dwell,
            Channel::DwellLog => dwell.max(1.0).ln(),
            Channel::DwellMean => self.nearby_dwells().0 as f32,
            Channel::DwellStd => self.nearby_dwells().1 as f32,
            Channel::DwellRatio => or_zero(dwell / self.nearby_dwells().0 as f32),
            Channel::LevelMean => or_zero(self.level()),
            Channel::LevelMedian => self.median().map_or(0.0, |raw| self.read.scaling.apply(raw)),
            Channel::LevelStd => self.deviation as f32 * gain,
            Channel::LevelRange => order::extremes(self.samples)
                .map_or(0.0, |(low, high)| f32::from(high.abs_diff(low)) * gain),
            Channel::LevelSkew => self.shape().0,
            Channel::LevelKurtosis => self.shape().1,
            Channel::KmerExpected => or_zero(self.read.expected[self.index]),
            Channel::KmerResidual => self.residual(),
            Channel::KmerResidualAbs => self.residual().abs(),
            Channel::BaseQuality => self.read.track.qualities[self.index].into(),
            Channel::Mismatch => has_edit(edit::MISMATCH),
            Channel::Deletion => has_edit(edit::DELETION),
            Channel::BaseA => is_base(b'A'),
            Channel::BaseC => is_base(b'C'),
            Channel::BaseG => is_base(b'G'),
            Channel::BaseT => is_base(b'T'),
        }
    }

    /// The mean normalised sample; NaN without samples.
    pub fn level(&self) -> f32 {
        if self.samples.is_empty() { f32::NAN } else { self.read.scaling.apply(self.mean as f32) }
    }

    fn residual(&self) -> f32 {
        or_zero(self.level() - self.read.expected[self.index])
    }

    /// Mean and SD of the dwells around this base, as far as the read goes.
    fn nearby_dwells(&self) -> (f64, f64) {
        *self.nearby_dwells.get_or_init(|| {
            let bounds = self.read.bounds;
            let last = (self.index + DWELL_FLANK + 1).min(bounds.len() - 1);
            let near = &bounds[self.index.saturating_sub(DWELL_FLANK)..=last];
            let squares: usize = near.windows(2).map(|pair| (pair[1] - pair[0]).pow(2)).sum();
            moments((bounds[last] - near[0]) as f64, squares as f64, near.len() - 1)
        })
    }

    fn median(&self) -> Option<f32> {
        order::middle(self.samples).map(|[low, high]| (f32::from(low) + f32::from(high)) / 2.0)
    }

    /// Skewness and excess kurtosis; both 0 where the samples do not vary.
    fn shape(&self) -> (f32, f32) {
        if self.deviation == 0.0 {
            return (0.0, 0.0);
        }
        *self.shape.get_or_init(|| {
            let (mut cubes, mut fourths) = (0.0, 0.0);
            for distance in self.samples.iter().map(|&sample| f64::from(sample) - self.mean) {
                cubes += distance.powi(3);
                fourths += distance.powi(4);
            }
            let scale = self.samples.len() as f64 * self.deviation.powi(3);
            ((cubes / scale) as f32, (fourths / (scale * self.deviation) - 3.0) as f32)
        })
    }
}

/// Mean and population SD; both 0 for no values.
fn moments(sum: f64, squares: f64, count: usize) -> (f64, f64) {
    let count = count.max(1) as f64;
    let mean = sum / count;
    (mean, (squares / count - mean * mean).max(0.0).sqrt())
}
