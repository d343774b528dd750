//! The move table: which samples belong to which base.

use std::{borrow::Cow, ops::Range};

use crate::{
    bam::{record::Record, tags::Integers},
    fate::Fate,
    simd::widest,
    spec::Molecule,
};

pub struct MoveTable {
    /// The read's samples within its parent's signal, in time order.
    pub trimmed: Range<u32>,
    /// Base i, counted 5' to 3', owns trimmed samples `bounds[i]..bounds[i + 1]`.
    pub bounds: Vec<u32>,
}

impl MoveTable {
    /// `bases` includes those that were hard-clipped; `samples` is the length of the POD5's signal.
    pub fn read(record: &Record, bases: usize, samples: u32, of: Molecule) -> Result<Self, Fate> {
        let moves = record.array(b"mv").ok_or(Fate::NoMoves)?;
        let offset = match record.integer(b"sp") {
            None if record.parent() != record.name() => return Err(Fate::NoSplitOffset),
            offset => offset.unwrap_or(0),
        };
        let (stride, blocks) = stride_and_blocks(moves).ok_or(Fate::StaleMoves)?;
        let (skipped, stated_end) = (record.integer(b"ts"), record.integer(b"ns"));
        let start = offset + skipped.unwrap_or(0);
        let end = match (skipped, stated_end) {
            (_, Some(end)) => offset + end,
            // With the start known, the moves tell whether the signal's end was trimmed off.
            (Some(_), None) if (i64::from(samples) - start) / stride > blocks => {
                start + blocks * stride
            }
            _ => samples.into(),
        };
        let mut bounds = widest!(_ => base_blocks(moves));
        if bounds.len() != bases || start < 0 {
            return Err(Fate::StaleMoves);
        }
        if skipped.is_none() && (end - start) / stride > blocks {
            return Err(Fate::NoTsTag);
        }
        if (end - start) / stride != blocks {
            return Err(if stated_end.is_some() { Fate::StaleMoves } else { Fate::SignalMismatch });
        }
        if end > i64::from(samples) || end < start {
            return Err(Fate::SignalMismatch);
        }
        let length = (end - start) as u32;
        bounds.iter_mut().for_each(|block| *block *= stride as u32);
        bounds.push(length);
        // RNA enters the pore 3' first, so its bases and its signal are both turned round.
        if of == Molecule::Rna {
            bounds.reverse();
            bounds.iter_mut().for_each(|bound| *bound = length - *bound);
        }
        Ok(Self { trimmed: start as u32..end as u32, bounds })
    }
}

/// The samples in a block, and the number of blocks. None unless the stride is positive.
pub fn stride_and_blocks(moves: Integers) -> Option<(i64, i64)> {
    let stride = moves.iter().next().filter(|&stride| stride > 0)?;
    Some((stride, (moves.bytes.len() / moves.width() - 1) as i64))
}

/// The blocks in which a base starts.
#[inline(always)]
fn base_blocks(moves: Integers) -> Vec<u32> {
    // Flags are 0 or 1, so at any width the lowest byte tells.
    let flags: Cow<[u8]> = match moves.width() {
        1 => moves.bytes[1..].into(),
        width => moves.bytes.iter().step_by(width).skip(1).copied().collect(),
    };
    let (words, rest) = flags.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut blocks = Vec::with_capacity(flags.len() / 2);
    for (word, first) in words.iter().chain([&last]).zip((0..).step_by(64)) {
        let mut bits = as_bits(word);
        let mut found = [0; 64];
        let count = bits.count_ones() as usize;
        // Whole eights spare the processor most of its wrong guesses at the loop's end.
        for eight in &mut found.as_chunks_mut::<8>().0[..count.div_ceil(8)] {
            for block in eight {
                *block = first + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
        }
        blocks.extend_from_slice(&found[..count]);
    }
    blocks
}

/// The lowest bit of each byte, the first byte's lowest. The product gathers eight at a time.
#[inline(always)]
fn as_bits(flags: &[u8; 64]) -> u64 {
    flags.as_chunks().0.iter().rev().fold(0, |bits, &eight| {
        let lowest = u64::from_le_bytes(eight) & 0x0101_0101_0101_0101;
        bits << 8 | lowest.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bases_start_where_moves_are_set() {
        assert_eq!(base_blocks(Integers { kind: b'c', bytes: &[5, 1, 0, 1, 1] }), [0, 2, 3]);
        assert_eq!(base_blocks(Integers { kind: b's', bytes: &[5, 0, 0, 0, 1, 0] }), [1]);
        let long: Vec<u8> = [5].into_iter().chain((0..200).map(|i| u8::from(i % 7 < 2))).collect();
        let set: Vec<u32> = (0..200).filter(|i| i % 7 < 2).collect();
        assert_eq!(base_blocks(Integers { kind: b'C', bytes: &long }), set);
    }
}
