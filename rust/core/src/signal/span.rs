//! Consecutive samples of a read, and their moments.

use std::ops::Range;

use fearless_simd::{f32x16, f64x8, i16x16, prelude::*};

/// Keeps the signal after its end too, so that its last vector is loaded whole.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    onward: &'a [i16],
    pub count: usize,
}

/// In raw units. All are 0 for no samples, and skew and kurtosis are 0 where none differ.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub mean: f32,
    /// The population SD.
    pub deviation: f32,
    pub skew: f32,
    /// The excess over a normal distribution's.
    pub kurtosis: f32,
    pub extremes: (i16, i16),
}

impl<'a> From<&'a [i16]> for Span<'a> {
    fn from(samples: &'a [i16]) -> Self {
        Self { onward: samples, count: samples.len() }
    }
}

impl<'a> Span<'a> {
    pub fn of(signal: &'a [i16], range: Range<usize>) -> Self {
        Self { onward: &signal[range.start..], count: range.len() }
    }

    pub fn first(self, count: usize) -> Self {
        Self { count, ..self }
    }

    pub fn samples(self) -> &'a [i16] {
        &self.onward[..self.count]
    }

    /// The samples from `start` on, with `filler` in the lanes beyond the span.
    #[inline(always)]
    pub fn vector<S: Simd, V>(self, simd: S, start: usize, filler: i16) -> V
    where
        V: SimdInt<S, Element = i16>,
    {
        let loaded = match self.onward.get(start..start + V::LEN) {
            Some(lanes) => V::from_slice(simd, lanes),
            None => V::from_slice(simd, &padded(&self.onward[start..])[..V::LEN]),
        };
        let inside = (self.count - start).min(V::LEN) as i16;
        V::from_fn(simd, |lane| lane as i16).simd_lt(inside).select(loaded, V::splat(simd, filler))
    }

    /// Sums powers of each sample's distance from the first: whole numbers, so seldom rounded.
    #[inline(always)]
    pub fn moments<S: Simd>(self, simd: S) -> Moments {
        let Some(&first) = self.samples().first() else { return Moments::default() };
        let (mut low, mut high) = (i16x16::splat(simd, first), i16x16::splat(simd, first));
        let mut sums = [f64x8::splat(simd, 0.0); 4];
        for start in (0..self.count).step_by(16) {
            let samples: i16x16<S> = self.vector(simd, start, first);
            (low, high) = (low.min(samples), high.max(samples));
            let (left, right) = samples.widen();
            let distances = f32x16::float_from(left.combine(right) - i32::from(first));
            for distance in <[f64x8<S>; 2]>::from(distances.widen()) {
                let square = distance * distance;
                sums[0] += distance;
                sums[1] += square;
                sums[2] += square * distance;
                sums[3] += square * square;
            }
        }
        let sums = [
            sums[0].reduce_sum(),
            sums[1].reduce_sum(),
            sums[2].reduce_sum(),
            sums[3].reduce_sum(),
        ];
        Moments::of(self.count as f64, first.into(), sums, (low.reduce_min(), high.reduce_max()))
    }
}

#[cold]
fn padded(samples: &[i16]) -> [i16; 32] {
    let mut lanes = [0; 32];
    lanes[..samples.len()].copy_from_slice(samples);
    lanes
}

impl Moments {
    /// Takes the sums of the first four powers of the samples' distances from `origin`.
    #[inline(always)]
    fn of(n: f64, origin: f64, [s1, s2, s3, s4]: [f64; 4], extremes: (i16, i16)) -> Self {
        // The central moments, each times that power of n.
        let second = n * s2 - s1 * s1;
        let third = n * (n * s3 - 3.0 * s1 * s2) + 2.0 * s1.powi(3);
        let fourth = n * (n * (n * s4 - 4.0 * s1 * s3) + 6.0 * s1 * s1 * s2) - 3.0 * s1.powi(4);
        let mean = ((n * origin + s1) / n) as f32;
        if second <= 0.0 {
            return Self { mean, extremes, ..Self::default() };
        }
        let root = second.sqrt();
        let (skew, kurtosis) = (third / (second * root), fourth / (second * second) - 3.0);
        let [deviation, skew, kurtosis] = [(root / n) as f32, skew as f32, kurtosis as f32];
        Self { mean, deviation, skew, kurtosis, extremes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{each_width, widest};

    #[test]
    fn samples_that_do_not_differ_have_no_spread_or_shape() {
        for (count, mean) in [(0, 0.0), (1, 7.0), (40, 7.0)] {
            let found = widest!(simd => Span::of(&[7; 40], 0..count).moments(simd));
            let moments = [found.mean, found.deviation, found.skew, found.kurtosis];
            assert_eq!(moments, [mean, 0.0, 0.0, 0.0]);
        }
    }

    #[test]
    fn moments_are_those_of_their_definitions() {
        let mut rng = fastrand::Rng::with_seed(3);
        for count in (2..200).chain([70_000]) {
            let (low, high) = [(-2, 2), (300, 900), (i16::MIN, i16::MAX)][rng.usize(..3)];
            let mut signal: Vec<i16> =
                (0..count + rng.usize(..20)).map(|_| rng.i16(low..=high)).collect();
            (signal[0], signal[count - 1]) = (high, low);
            let values = || signal[..count].iter().map(|&sample| f64::from(sample));
            let mean = values().sum::<f64>() / count as f64;
            let central = |k| values().map(|x| (x - mean).powi(k)).sum::<f64>() / count as f64;
            let sd = central(2).sqrt();
            let wanted = [mean, sd, central(3) / sd.powi(3), central(4) / sd.powi(4) - 3.0];
            each_width!(simd => {
                let found = Span::of(&signal, 0..count).moments(simd);
                assert_eq!(found.extremes, (low, high));
                let found = [found.mean, found.deviation, found.skew, found.kurtosis];
                for (found, wanted) in found.into_iter().zip(wanted) {
                    assert!((f64::from(found) - wanted).abs() <= 1e-7 * wanted.abs() + 1e-12);
                }
            });
        }
    }
}
