//! Applies all of a batch's augmentations to its signal or features, in one pass over them.
//! As separate array operations they take longer than loading the batch does.

/// `origin` and `step` have this many bits after the point.
pub const FRACTION_BITS: u32 = 10;

/// What happens to one chunk, in the order of the fields. Columns that come from outside are 0.
#[derive(Clone, Copy)]
pub struct Warp {
    /// Column `t` is taken from column `origin + t * step`, rounded down.
    pub origin: i64,
    pub step: i64,
    /// Every channel gains this multiple of the first.
    pub gain: f32,
    /// Where the chunk's noise starts.
    pub noise_start: usize,
    /// The first column that is zeroed, and the one after the last.
    pub blank: (i64, i64),
    pub shift: i64,
}

pub struct Noise<'a> {
    /// Draws from N(0, 1).
    pub draws: &'a [f32],
    /// One for each channel.
    pub deviations: &'a [f32],
    /// How far apart the channels' draws start; 0 gives them all the same noise.
    pub channel_stride: usize,
}

/// `values` is chunk by channel by column.
pub fn warp(values: &[f32], width: usize, warps: &[Warp], noise: &Noise) -> Vec<f32> {
    let size = width * noise.deviations.len();
    let mut out = vec![0.0; values.len()];
    let (mut first, mut own) = (vec![0.0; width], vec![0.0; width]);
    let chunks = values.chunks_exact(size).zip(out.chunks_exact_mut(size));
    for ((chunk, out), warp) in chunks.zip(warps) {
        let within = |column: i64| column.clamp(0, width as i64) as usize;
        let kept = within(-warp.shift)..within(width as i64 - warp.shift);
        let moved = within(warp.shift)..within(width as i64 + warp.shift);
        let blank = within(warp.blank.0 + warp.shift)..within(warp.blank.1 + warp.shift);
        let first = warp.resample(&chunk[..width], &mut first);
        let rows = chunk.chunks_exact(width).zip(out.chunks_exact_mut(width));
        for (channel, (row, out)) in rows.enumerate() {
            let row = if channel == 0 { first } else { warp.resample(row, &mut own) };
            let draws = &noise.draws[warp.noise_start + channel * noise.channel_stride..][..width];
            let sources =
                row[kept.clone()].iter().zip(&first[kept.clone()]).zip(&draws[kept.clone()]);
            for (out, ((value, first), draw)) in out[moved.clone()].iter_mut().zip(sources) {
                *out = value + warp.gain * first + noise.deviations[channel] * draw;
            }
            out[blank.clone()].fill(0.0);
        }
    }
    out
}

impl Warp {
    fn resample<'a>(&self, row: &'a [f32], buffer: &'a mut [f32]) -> &'a [f32] {
        if (self.origin, self.step) == (0, 1 << FRACTION_BITS) {
            return row;
        }
        let mut source = self.origin;
        for value in buffer.iter_mut() {
            // A negative column wraps to one that the row does not have.
            *value = row.get((source >> FRACTION_BITS) as usize).copied().unwrap_or(0.0);
            source += self.step;
        }
        buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_apply_in_order() {
        let noise =
            Noise { draws: &[9.0, 1.0, 1.0, 1.0, 1.0, 1.0], deviations: &[0.5], channel_stride: 0 };
        let edits =
            Warp { origin: -512, step: 512, gain: 1.0, noise_start: 1, blank: (2, 3), shift: 1 };
        // Resampled: 0 1 1 2 2. Doubled, with noise: 0.5 2.5 2.5 4.5 4.5.
        assert_eq!(
            warp(&[1.0, 2.0, 3.0, 4.0, 5.0], 5, &[edits], &noise),
            [0.0, 0.5, 2.5, 0.0, 4.5]
        );
    }
}
