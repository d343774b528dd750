//! VBZ: zstd over one- or two-byte zigzag differences. One key bit a sample gives its width.

use std::cell::RefCell;

use zstd::bulk::Decompressor;

/// Writers use 102,400. The limit stops a damaged count from exhausting memory.
const MAX_ROW_SAMPLES: usize = 1 << 27;

thread_local! {
    static ZSTD: RefCell<(Decompressor<'static>, Vec<u8>)> = RefCell::default();
}

/// Appends the row's samples to `signal`. None if the row is damaged.
pub fn decode(compressed: &[u8], samples: usize, signal: &mut Vec<i16>) -> Option<()> {
    if samples == 0 || samples > MAX_ROW_SAMPLES {
        return (samples == 0).then_some(());
    }
    ZSTD.with_borrow_mut(|(zstd, packed)| {
        packed.clear();
        packed.reserve(samples.div_ceil(8) + 2 * samples + 64);
        zstd.decompress_to_buffer(compressed, packed).ok()?;
        let (keys, data) = packed.split_at_checked(samples.div_ceil(8))?;
        if data.len() < samples {
            return None;
        }
        let start = signal.len();
        signal.resize(start + samples, 0);
        unpack(keys, data, &mut signal[start..])
    })
}

pub fn encode(signal: &[i16]) -> std::io::Result<Vec<u8>> {
    let mut packed = vec![0; signal.len().div_ceil(8)];
    let mut previous = 0;
    for (i, &sample) in signal.iter().enumerate() {
        let step = sample.wrapping_sub(previous);
        let [low, high] = ((step << 1) ^ (step >> 15)).to_le_bytes();
        packed.push(low);
        if high != 0 {
            packed.push(high);
            packed[i / 8] |= 1 << (i % 8);
        }
        previous = sample;
    }
    zstd::bulk::compress(&packed, 1)
}

fn unpack(keys: &[u8], data: &[u8], signal: &mut [i16]) -> Option<()> {
    let (done, mut used) = unpack_vectors(keys, data, signal);
    let mut previous = done.checked_sub(1).map_or(0, |last| signal[last]);
    for (i, sample) in signal.iter_mut().enumerate().skip(done) {
        let is_wide = keys[i / 8] >> (i % 8) & 1 == 1;
        let high = if is_wide { *data.get(used + 1)? } else { 0 };
        let zigzag = u16::from_le_bytes([*data.get(used)?, high]);
        used += 1 + usize::from(is_wide);
        previous = previous.wrapping_add((zigzag >> 1) as i16 ^ -((zigzag & 1) as i16));
        *sample = previous;
    }
    (used == data.len()).then_some(())
}

/// Unpacks as many samples as this processor's vector instructions can; gives samples and bytes.
#[allow(unused_variables)]
fn unpack_vectors(keys: &[u8], data: &[u8], signal: &mut [i16]) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("ssse3") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has both features.
        return unsafe { x86::unpack(keys, data, signal) };
    }
    (0, 0)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// For each key byte, the shuffle that widens its eight values to 16 bits.
    static WIDEN: [[u8; 16]; 256] = {
        let mut table = [[0x80; 16]; 256];
        let mut key = 0;
        while key < 256 {
            let (mut value, mut byte) = (0, 0);
            while value < 8 {
                table[key][2 * value] = byte;
                if key >> value & 1 == 1 {
                    byte += 1;
                    table[key][2 * value + 1] = byte;
                }
                (value, byte) = (value + 1, byte + 1);
            }
            key += 1;
        }
        table
    };

    #[target_feature(enable = "ssse3,popcnt")]
    pub fn unpack(keys: &[u8], data: &[u8], signal: &mut [i16]) -> (usize, usize) {
        // SAFETY: the argument is 16 readable bytes, and the load needs no alignment.
        let load = |bytes: &[u8; 16]| unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) };
        let (mut done, mut used, mut previous) = (0, 0, _mm_setzero_si128());
        for (&key, out) in keys.iter().zip(signal.as_chunks_mut::<8>().0) {
            let Some(bytes) = data[used..].first_chunk() else { break };
            let zigzag = _mm_shuffle_epi8(load(bytes), load(&WIDEN[usize::from(key)]));
            let sign = _mm_srai_epi16(_mm_slli_epi16(zigzag, 15), 15);
            let mut sums = _mm_xor_si128(_mm_srli_epi16(zigzag, 1), sign);
            sums = _mm_add_epi16(sums, _mm_slli_si128(sums, 2));
            sums = _mm_add_epi16(sums, _mm_slli_si128(sums, 4));
            sums = _mm_add_epi16(sums, _mm_slli_si128(sums, 8));
            // SAFETY: `out` is 16 writable bytes, and the store needs no alignment.
            unsafe { _mm_storeu_si128(out.as_mut_ptr().cast(), _mm_add_epi16(sums, previous)) };
            previous = _mm_add_epi16(previous, _mm_shuffle_epi8(sums, _mm_set1_epi16(0x0f0e)));
            done += 8;
            used += 8 + key.count_ones() as usize;
        }
        (done, used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_unzigzagged_and_summed() {
        let mut signal = [0; 3];
        unpack(&[0b001], &[0x58, 0x02, 1, 4], &mut signal).unwrap();
        assert_eq!(signal, [300, 299, 301]);
    }

    #[test]
    fn any_signal_survives_a_round_trip() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 0..300 {
            let reach = if length % 2 == 0 { 150 } else { i16::MAX };
            let signal: Vec<i16> = (0..length).map(|_| rng.i16(-reach..reach)).collect();
            let mut decoded = Vec::new();
            decode(&encode(&signal).unwrap(), length, &mut decoded).unwrap();
            assert_eq!(decoded, signal);
        }
    }
}
