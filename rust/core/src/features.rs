//! Per-base feature channels.

use std::{array::from_fn, ops::Range, sync::LazyLock};

use fearless_simd::Simd;
use serde::{Deserialize, de::value};

use crate::{
    anchor::edit,
    bases::code,
    mapping::MappedRead,
    signal::{levels::or_zero, order, span::Moments},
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

/// The logarithms of the usual dwells, and 0 for none.
static DWELL_LOGS: LazyLock<[f32; 512]> = LazyLock::new(|| from_fn(|n| (n.max(1) as f32).ln()));

/// Consecutive bases under one map. A base without samples has level statistics of 0.
pub struct Bases<'a> {
    read: &'a MappedRead<'a>,
    indexes: Range<usize>,
    moments: Vec<Moments>,
}

impl<'a> Bases<'a> {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, read: &'a MappedRead<'a>, indexes: Range<usize>) -> Self {
        let mut moments = vec![Moments::default(); indexes.len()];
        for (moments, index) in moments.iter_mut().zip(indexes.clone()) {
            *moments = read.span(index).moments(simd);
        }
        Self { read, indexes, moments }
    }

    /// Writes one value for each base.
    #[inline(always)]
    pub fn measure<S: Simd>(&self, simd: S, channel: Channel, out: &mut [f32]) {
        let Self { read, indexes, moments } = self;
        let (track, gain) = (read.track, read.scaling.gain);
        let level = |at: usize, of: &Moments| read.level(at, of.mean);
        let residual = |at: usize, of: &Moments| or_zero(level(at, of) - read.expected[at]);
        let has_edit = |at: usize, edit: u8| f32::from(track.edits[at] & edit != 0);
        let is_base = |at: usize, letter: u8| f32::from(track.bases[at] == code(letter));
        // Each channel gets a loop of its own, without a choice in it.
        macro_rules! each {
            (|$at:pat_param, $of:pat_param| $value:expr) => {
                for ((out, $at), $of) in out.iter_mut().zip(indexes.clone()).zip(moments) {
                    *out = $value;
                }
            };
        }
        match channel {
            Channel::Dwell => each!(|at, _| read.dwell(at) as f32),
            Channel::DwellLog => each!(|at, _| dwell_log(read.dwell(at))),
            Channel::DwellMean => each!(|at, _| nearby_dwells(read, at).0),
            Channel::DwellStd => each!(|at, _| nearby_dwells(read, at).1),
            Channel::DwellRatio => {
                each!(|at, _| or_zero(read.dwell(at) as f32 / nearby_dwells(read, at).0))
            }
            Channel::LevelMean => each!(|at, of| or_zero(level(at, of))),
            Channel::LevelMedian => each!(|at, of| order::median(simd, read.span(at), of.extremes)
                .map_or(0.0, |raw| read.scaling.apply(raw))),
            Channel::LevelStd => each!(|_, of| of.deviation * gain),
            Channel::LevelRange => {
                each!(|_, of| f32::from(of.extremes.1.abs_diff(of.extremes.0)) * gain)
            }
            Channel::LevelSkew => each!(|_, of| of.skew),
            Channel::LevelKurtosis => each!(|_, of| of.kurtosis),
            Channel::KmerExpected => each!(|at, _| or_zero(read.expected[at])),
            Channel::KmerResidual => each!(|at, of| residual(at, of)),
            Channel::KmerResidualAbs => each!(|at, of| residual(at, of).abs()),
            Channel::BaseQuality => each!(|at, _| track.qualities[at].into()),
            Channel::Mismatch => each!(|at, _| has_edit(at, edit::MISMATCH)),
            Channel::Deletion => each!(|at, _| has_edit(at, edit::DELETION)),
            Channel::BaseA => each!(|at, _| is_base(at, b'A')),
            Channel::BaseC => each!(|at, _| is_base(at, b'C')),
            Channel::BaseG => each!(|at, _| is_base(at, b'G')),
            Channel::BaseT => each!(|at, _| is_base(at, b'T')),
        }
    }
}

#[inline(always)]
pub fn dwell_log(dwell: usize) -> f32 {
    DWELL_LOGS.get(dwell).copied().unwrap_or_else(|| (dwell as f32).ln())
}

/// Mean and population SD of the dwells around a base, as far as the read goes.
fn nearby_dwells(read: &MappedRead, index: usize) -> (f32, f32) {
    let last = (index + DWELL_FLANK + 1).min(read.bounds.len() - 1);
    let near = &read.bounds[index.saturating_sub(DWELL_FLANK)..=last];
    let squares: usize = near.windows(2).map(|pair| (pair[1] - pair[0]).pow(2)).sum();
    let count = (near.len() - 1) as f64;
    let mean = (read.bounds[last] - near[0]) as f64 / count;
    (mean as f32, (squares as f64 / count - mean * mean).max(0.0).sqrt() as f32)
}
