//! Finds the shift and scale that make reads comparable.

use std::array::from_fn;

use super::{levels::or_zero, order, selection};

/// Makes the median absolute deviation estimate a normal distribution's SD.
const MAD_TO_SD: f64 = 1.4826;
/// Bases left out of the level fit at each end of a read that can spare them.
const FIT_MARGIN: usize = 10;
const MIN_FIT_BASES: usize = 5;
/// Dorado fits only this many bases, from the 5' end.
const DORADO_FIT_BASES: usize = 1000;
/// The length of the k-mers in the level table that Dorado is given.
const DORADO_KMER: usize = 9;

/// Normalised signal is `(raw - shift) * gain`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub shift: f32,
    pub gain: f32,
}

impl Scaling {
    /// None unless `spread` is positive: a negative one would turn the signal upside down.
    pub fn new(centre: f64, spread: f64) -> Option<Self> {
        let scaling = Self { shift: centre as f32, gain: (1.0 / spread) as f32 };
        (scaling.shift.is_finite() && scaling.gain.is_finite() && spread > 0.0).then_some(scaling)
    }

    pub fn apply(self, raw: f32) -> f32 {
        (raw - self.shift) * self.gain
    }
}

pub fn median_mad(signal: &[i16]) -> Option<Scaling> {
    let (median, deviation) = order::median_and_deviation(signal)?;
    Scaling::new(median, MAD_TO_SD * deviation)
}

pub fn zscore(signal: &[i16]) -> Option<Scaling> {
    let count = signal.len() as f64;
    let mean = signal.iter().map(|&x| i64::from(x)).sum::<i64>() as f64 / count;
    let squares = signal.iter().map(|&x| i64::from(x).pow(2)).sum::<i64>() as f64;
    Scaling::new(mean, (squares / count - mean * mean).sqrt())
}

/// Clips the signal to the samples nearest its 1% and 99% quantiles.
pub fn clip_outliers(signal: &mut [i16]) {
    let last = signal.len().saturating_sub(1) as f64;
    let ranks = [0.01, 0.99].map(|share| (share * last).round_ties_even() as usize);
    let Some([low, high]) = order::ranked(signal, ranks) else { return };
    signal.iter_mut().for_each(|sample| *sample = (*sample).clamp(low, high));
}

/// Fits the 5%, 10%, ..., 95% quantiles of the bases' middle samples to those of their levels.
pub fn fit_levels(signal: &[i16], bounds: &[usize], expected: &[f32]) -> Option<Scaling> {
    let margin = if expected.len() >= 4 * FIT_MARGIN { FIT_MARGIN } else { 0 };
    let bases = margin..expected.len() - margin;
    let (mut samples, mut levels, mut kept) = (vec![0.0; bases.len()], vec![0.0; bases.len()], 0);
    let last = signal.len().checked_sub(1)?;
    // Every base is written, and the next overwrites an unusable one: a branch would be slower.
    for (ends, &level) in bounds[margin..].windows(2).zip(&expected[bases]) {
        (samples[kept], levels[kept]) = (signal[last.min((ends[0] + ends[1]) / 2)].into(), level);
        kept += usize::from((ends[0] < ends[1]) & !level.is_nan());
    }
    fit_quantiles(&samples[..kept], &levels[..kept])
}

/// Fits as Dorado's rough rescale does. `centre` is that of the level table.
pub fn fit_like_dorado(
    signal: &[i16],
    bounds: &[usize],
    expected: &[f32],
    centre: usize,
) -> Option<Scaling> {
    // Dorado leaves out the read's last k-mer, and takes a missing level for 0.
    let with_level = centre..(expected.len() + centre).saturating_sub(DORADO_KMER);
    let level = |i: usize| if with_level.contains(&i) { or_zero(expected[i]) } else { 0.0 };
    let margin = if expected.len() > 2 * FIT_MARGIN { FIT_MARGIN } else { 0 };
    let bases = margin..expected.len().min(DORADO_FIT_BASES) - margin;
    let middle = |i: usize| f32::from(signal[(bounds[i] + bounds[i + 1]) / 2]);
    let (samples, levels): (Vec<f32>, Vec<f32>) = bases.map(|i| (middle(i), level(i))).unzip();
    fit_quantiles(&samples, &levels)
}

/// Takes raw samples and their expected levels.
fn fit_quantiles(samples: &[f32], levels: &[f32]) -> Option<Scaling> {
    if samples.len() < MIN_FIT_BASES {
        return None;
    }
    let (x, y) = (quantiles(samples), quantiles(levels));
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let (mean_x, mean_y) = (mean(&x), mean(&y));
    let covariance: f64 = x.iter().zip(&y).map(|(x, y)| (x - mean_x) * (y - mean_y)).sum();
    let slope = covariance / x.iter().map(|x| (x - mean_x).powi(2)).sum::<f64>();
    Scaling::new(mean_x - mean_y / slope, 1.0 / slope)
}

fn quantiles(values: &[f32]) -> [f64; 19] {
    let last = values.len() - 1;
    let around: [_; 19] = from_fn(|step| (step + 1) * last).map(|at| [at / 20, at.div_ceil(20)]);
    let found = selection::ranked(values, around.as_flattened());
    from_fn(|step| {
        let (below, above) = (f64::from(found[2 * step]), f64::from(found[2 * step + 1]));
        below + (((step + 1) * last) as f64 / 20.0 - around[step][0] as f64) * (above - below)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_and_mad_average_the_two_middle_values() {
        assert_eq!(median_mad(&[-3, 2, 5, 40]), Scaling::new(3.5, 4.0 * MAD_TO_SD));
    }

    #[test]
    fn a_flat_signal_has_no_scale() {
        assert_eq!([median_mad(&[7; 9]), zscore(&[7; 9]), median_mad(&[])], [None; 3]);
    }

    #[test]
    fn the_level_fit_undoes_an_affine_distortion() {
        let expected = [-2.0, 1.0, 0.0, 3.0, -1.0, 2.0];
        let signal = expected.map(|level| (500.0 + 20.0 * level) as i16);
        let fit = fit_levels(&signal, &[0, 1, 2, 3, 4, 5, 6], &expected).unwrap();
        assert!((fit.shift - 500.0).abs() < 1e-3 && (fit.gain - 0.05).abs() < 1e-6);
    }
}
