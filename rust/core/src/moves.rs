//! The move table: which samples belong to which base.

use std::ops::Range;

use crate::{
    bam::{record::Record, tags::Integers},
    fate::Fate,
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
        let stated_end = record.integer(b"ns");
        let start = offset + record.integer(b"ts").unwrap_or(0);
        let end = stated_end.map_or(i64::from(samples), |end| offset + end);

        let stride = moves.iter().next().filter(|&stride| stride > 0).ok_or(Fate::StaleMoves)?;
        let blocks = (moves.bytes.len() / moves.width() - 1) as i64;
        let mut bounds = base_blocks(moves);
        if bounds.len() != bases || start < 0 {
            return Err(Fate::StaleMoves);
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

/// The blocks in which a base starts.
fn base_blocks(moves: Integers) -> Vec<u32> {
    // Flags are 0 or 1, so at any width the lowest byte tells. No branch: moves are unpredictable.
    let flags = moves.bytes.iter().step_by(moves.width()).skip(1);
    let (mut blocks, mut found) = (vec![0; flags.len() + 1], 0);
    for (block, &flag) in flags.enumerate() {
        blocks[found] = block as u32;
        found += usize::from(flag != 0);
    }
    blocks.truncate(found);
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bases_start_where_moves_are_set() {
        assert_eq!(base_blocks(Integers { kind: b'c', bytes: &[5, 1, 0, 1, 1] }), [0, 2, 3]);
        assert_eq!(base_blocks(Integers { kind: b's', bytes: &[5, 0, 0, 0, 1, 0] }), [1]);
    }
}
