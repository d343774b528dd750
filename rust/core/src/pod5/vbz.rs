//! VBZ: zstd over one- or two-byte zigzag differences. One key bit a sample gives its width.

use std::cell::RefCell;

use fearless_simd::{i16x32, mask16x32, prelude::*, u8x64, u16x32};
use zstd::bulk::Decompressor;

use crate::simd::widest;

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
    let (done, mut used) = widest!(simd => unpack_vectors(simd, keys, data, signal));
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

/// For each key byte, the places of each of its eight values' first byte, and of the next byte.
static WIDEN: [[u8; 16]; 256] = {
    let (mut table, mut at) = ([[0; 16]; 256], 0_usize);
    while at < 256 * 16 {
        let (key, value) = (at / 16, at % 16 / 2);
        let wide_before = (key & ((1 << value) - 1)).count_ones() as usize;
        table[key][at % 16] = (value + wide_before + at % 2) as u8;
        at += 1;
    }
    table
};

/// Unpacks whole vectors, in blocks of eight samples. Returns the samples done and the bytes used.
#[inline(always)]
fn unpack_vectors<S: Simd>(simd: S, keys: &[u8], data: &[u8], out: &mut [i16]) -> (usize, usize) {
    let (mut done, mut used, zero) = (0, 0, i16x32::splat(simd, 0));
    let last_of_block = u16x32::splat(simd, 0x0f0e).to_bytes();
    // For each block, the sum of the differences in it, in it and the one before, and up to its end.
    let (mut ones, mut twos, mut all) = (zero, zero, zero);
    for (keys, out) in keys.as_chunks::<4>().0.iter().zip(out.as_chunks_mut::<32>().0) {
        let Some(bytes) = data[used..].first_chunk::<64>() else { break };
        let (mut packed, mut shuffles, mut at) = ([0; 64], [0; 64], 0);
        for (block, &key) in keys.iter().enumerate() {
            packed[16 * block..][..16].copy_from_slice(&bytes[at..at + 16]);
            shuffles[16 * block..][..16].copy_from_slice(&WIDEN[usize::from(key)]);
            at += 8 + key.count_ones() as usize;
        }
        let words: u16x32<S> =
            u8x64::load_array(simd, packed).swizzle_dyn_within_blocks(shuffles).bitcast();
        let is_wide = mask16x32::from_bitmask(simd, u32::from_le_bytes(*keys).into());
        let zigzag = is_wide.select(words, words & 0xff);
        let mut sums = (zigzag >> 1).cast_signed() ^ ((zigzag << 15).cast_signed() >> 15);
        sums += zero.slide_within_blocks::<7>(sums);
        sums += zero.slide_within_blocks::<6>(sums);
        sums += zero.slide_within_blocks::<4>(sums);
        let totals = sums.swizzle_dyn_within_blocks(last_of_block);
        let pairs = totals + ones.slide::<24>(totals);
        all += pairs + twos.slide::<16>(pairs);
        (ones, twos) = (totals, pairs);
        (sums + all - totals).store_array(out);
        (done, used) = (done + 32, used + at);
    }
    (done, used)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::each_width;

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
            let packed = zstd::decode_all(&encode(&signal).unwrap()[..]).unwrap();
            let (keys, data) = packed.split_at(length.div_ceil(8));
            each_width!(simd => {
                let mut unpacked = vec![0; length];
                let (done, _) = unpack_vectors(simd, keys, data, &mut unpacked);
                assert!(done + 64 > length && unpacked[..done] == signal[..done]);
            });
        }
    }
}
