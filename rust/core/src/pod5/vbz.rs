//! VBZ: zstd over one- or two-byte zigzag differences. One key bit a sample gives its width.

use std::cell::RefCell;

use zstd::bulk::Decompressor;

/// Writers use 102,400. The limit stops a damaged count from exhausting memory.
const MAX_ROW_SAMPLES: usize = 1 << 27;

thread_local! {
    static ZSTD: RefCell<(Decompressor<'static>, Vec<u8>)> = RefCell::default();
}

/// Writes the row's samples from `signal[start]` on, growing it if need be. None if it is damaged.
pub fn decode(
    compressed: &[u8],
    samples: usize,
    signal: &mut Vec<i16>,
    start: usize,
) -> Option<()> {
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
        signal.resize(signal.len().max(start + samples), 0);
        unpack(keys, data, &mut signal[start..start + samples])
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
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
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

    /// Sixteen samples at a time, eight in each half of a vector.
    #[target_feature(enable = "avx2,popcnt")]
    pub fn unpack(keys: &[u8], data: &[u8], signal: &mut [i16]) -> (usize, usize) {
        let load = |low: &[u8], high: &[u8]| {
            let (low, high) = (&low[..16], &high[..16]);
            // SAFETY: both are 16 readable bytes, and the load needs no alignment.
            unsafe { _mm256_loadu2_m128i(high.as_ptr().cast(), low.as_ptr().cast()) }
        };
        // Hidden from the compiler, which would make two shuffles of one.
        let last_of_half = std::hint::black_box(_mm256_set1_epi16(0x0f0e));
        let (mut done, mut used) = (0, 0);
        // For each half, the sum of all differences before it, and of those in it.
        let (mut before, mut totals) = (_mm256_setzero_si256(), _mm256_setzero_si256());
        for (keys, out) in keys.as_chunks::<2>().0.iter().zip(signal.as_chunks_mut::<16>().0) {
            let Some(bytes) = data[used..].first_chunk::<32>() else { break };
            let [low, high] = keys.map(usize::from);
            let packed = load(bytes, &bytes[8 + keys[0].count_ones() as usize..]);
            let zigzag = _mm256_shuffle_epi8(packed, load(&WIDEN[low], &WIDEN[high]));
            let sign = _mm256_srai_epi16(_mm256_slli_epi16(zigzag, 15), 15);
            let mut sums = _mm256_xor_si256(_mm256_srli_epi16(zigzag, 1), sign);
            sums = _mm256_add_epi16(sums, _mm256_slli_si256(sums, 2));
            sums = _mm256_add_epi16(sums, _mm256_slli_si256(sums, 4));
            sums = _mm256_add_epi16(sums, _mm256_slli_si256(sums, 8));
            let earlier = std::mem::replace(&mut totals, _mm256_shuffle_epi8(sums, last_of_half));
            let between = _mm256_permute2x128_si256(earlier, totals, 0x21);
            before = _mm256_add_epi16(before, _mm256_add_epi16(earlier, between));
            sums = _mm256_add_epi16(sums, before);
            // SAFETY: `out` is 32 writable bytes, and the store needs no alignment.
            unsafe { _mm256_storeu_si256(out.as_mut_ptr().cast(), sums) };
            done += 16;
            used += 16 + (low << 8 | high).count_ones() as usize;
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
            decode(&encode(&signal).unwrap(), length, &mut decoded, 0).unwrap();
            assert_eq!(decoded, signal);
        }
    }
}
