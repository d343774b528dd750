//! Lays a read's signal and basecall along the sequence that anchors its chunks.
//!
//! Everything here runs 5' to 3' on the read's own strand.

use std::ops::Range;

use noodles_sam::alignment::record::cigar::{Op, op::Kind};
use serde::{Deserialize, Serialize};

use crate::bases::UNKNOWN;

const FEWEST_TO_JUDGE: usize = 20;
const LONG: u8 = u8::MAX;

/// How the basecall differs from the anchoring sequence at a base.
pub mod edit {
    pub const MISMATCH: u8 = 1;
    pub const DELETION: u8 = 2;
}

/// The sequence that anchors a read, with what is known of each base.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Track {
    #[serde(with = "serde_bytes")]
    pub bases: Vec<u8>,
    /// Phred scores; 0 where deleted or not given.
    #[serde(with = "serde_bytes")]
    pub qualities: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub edits: Vec<u8>,
    /// The first sample of the first base.
    start: u32,
    /// One byte a base keeps the spill file small. [`LONG`] stands for the next of `long_dwells`.
    #[serde(with = "serde_bytes")]
    dwells: Vec<u8>,
    long_dwells: Vec<u32>,
}

/// SEQ with its qualities and its `bases.len() + 1` signal bounds.
pub struct Basecall<'a> {
    pub bases: &'a [u8],
    pub qualities: &'a [u8],
    pub bounds: &'a [u32],
}

impl Track {
    /// `matches` pairs at least one of `bases` with a called base.
    pub fn new(bases: Vec<u8>, matches: &Matches, call: &Basecall) -> Self {
        let (mut qualities, mut edits) = (vec![0; bases.len()], vec![edit::DELETION; bases.len()]);
        for block in &matches.blocks {
            qualities[block.anchoring()].copy_from_slice(&call.qualities[block.called()]);
            let pairs = bases[block.anchoring()].iter().zip(&call.bases[block.called()]);
            for (edit, (&base, &called)) in edits[block.anchoring()].iter_mut().zip(pairs) {
                *edit = u8::from((base != UNKNOWN) & (base != called)) * edit::MISMATCH;
            }
        }
        let bounds = matches.project(call.bounds);
        let dwell = |(start, end): (&u32, &u32)| (end - start).min(LONG.into()) as u8;
        let dwells: Vec<u8> = bounds.iter().zip(&bounds[1..]).map(dwell).collect();
        let long = memchr::memchr_iter(LONG, &dwells).map(|at| bounds[at + 1] - bounds[at]);
        Self { bases, qualities, edits, start: bounds[0], long_dwells: long.collect(), dwells }
    }

    /// Whether the basecall differs at most of its aligned bases, as no aligner would leave it.
    pub fn is_unrelated(&self) -> bool {
        let count = |kind: u8| memchr::memchr_iter(kind, &self.edits).count();
        let aligned = self.edits.len() - count(edit::DELETION);
        aligned >= FEWEST_TO_JUDGE && 2 * count(edit::MISMATCH) > aligned
    }

    /// Base i owns samples `bounds[i]..bounds[i + 1]`.
    pub fn bounds(&self) -> Vec<usize> {
        let (mut bound, mut long) = (self.start as usize, self.long_dwells.iter());
        let advance = |&dwell: &u8| {
            bound += match dwell {
                LONG => *long.next().expect("each has its entry") as usize,
                short => short.into(),
            };
            bound
        };
        let mut bounds = Vec::with_capacity(self.dwells.len() + 1);
        bounds.push(self.start as usize);
        bounds.extend(self.dwells.iter().map(advance));
        bounds
    }
}

/// Which called bases are aligned to which bases of the anchoring sequence.
pub struct Matches {
    blocks: Vec<Block>,
    /// The anchoring sequence's length, which leaves introns out.
    pub length: usize,
}

/// Bases that are aligned without a gap, by their first index in each sequence.
struct Block {
    anchoring: usize,
    called: usize,
    length: usize,
}

impl Block {
    fn anchoring(&self) -> Range<usize> {
        self.anchoring..self.anchoring + self.length
    }

    fn called(&self) -> Range<usize> {
        self.called..self.called + self.length
    }
}

impl Matches {
    pub fn of(cigar: &[Op]) -> Self {
        let (mut blocks, mut anchoring, mut called) = (Vec::with_capacity(cigar.len()), 0, 0);
        for op in cigar.iter().filter(|op| op.kind() != Kind::Skip && !op.is_empty()) {
            let (kind, length) = (op.kind(), op.len());
            if kind.consumes_read() && kind.consumes_reference() {
                blocks.push(Block { anchoring, called, length });
            }
            anchoring += if kind.consumes_reference() { length } else { 0 };
            called += if kind.consumes_read() { length } else { 0 };
        }
        Self { blocks, length: anchoring }
    }

    /// A read anchored on itself.
    pub fn identical(length: usize) -> Self {
        Self { blocks: vec![Block { anchoring: 0, called: 0, length }], length }
    }

    /// The called base that is aligned to this anchoring one.
    pub fn called(&self, anchoring: usize) -> Option<usize> {
        let next = self.blocks.partition_point(|block| block.anchoring().end <= anchoring);
        let block = self.blocks.get(next)?;
        Some(block.called + anchoring.checked_sub(block.anchoring)?)
    }

    /// The anchoring base that is aligned to this called one.
    pub fn anchoring(&self, called: usize) -> Option<usize> {
        let next = self.blocks.partition_point(|block| block.called().end <= called);
        let block = self.blocks.get(next)?;
        Some(block.anchoring + called.checked_sub(block.called)?)
    }

    /// Aligned bases start where their partners do. A base shares its samples evenly with the
    /// deleted bases after it, and keeps those of bases inserted after it.
    fn project(&self, call: &[u32]) -> Vec<u32> {
        let mut bounds: Vec<u32> = Vec::with_capacity(self.length + 1);
        let mut end = 0;
        for block in &self.blocks {
            extend_to(&mut bounds, block.anchoring, call[block.called]);
            bounds.extend(&call[block.called()][1..]);
            end = call[block.called().end];
        }
        extend_to(&mut bounds, self.length, end);
        bounds
    }
}

/// Sets `bounds[index]`, interpolating those between it and the last one set.
fn extend_to(bounds: &mut Vec<u32>, index: usize, bound: u32) {
    let from = bounds.last().copied().unwrap_or(bound);
    let parts = (index + 1 - bounds.len()) as u64;
    bounds.extend((1..parts).map(|part| from + (u64::from(bound - from) * part / parts) as u32));
    bounds.push(bound);
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::bam::record::count;

    pub fn cigar(text: &str) -> Vec<Op> {
        noodles_sam::record::Cigar::new(text.as_bytes()).iter().map(Result::unwrap).collect()
    }

    #[test]
    fn insertions_join_the_base_before_and_deletions_share_its_samples() {
        let call = [0, 10, 20, 50, 60, 90, 100];
        let bounds = Matches::of(&cigar("1S1M1I1M2D1M5N1M")).project(&call);
        assert_eq!(bounds, [10, 50, 53, 56, 60, 90, 100]);
    }

    #[test]
    fn dwells_of_any_length_survive_their_packing() {
        let bounds = [900, 900, 1154, 1409, 1665, 1666, 5_000_000];
        let call = Basecall { bases: &[0; 6], qualities: &[0; 6], bounds: &bounds };
        let track = Track::new(vec![0; 6], &Matches::identical(6), &call);
        assert_eq!(track.bounds(), bounds.map(|bound| bound as usize));
    }

    #[test]
    fn the_map_is_monotone_and_in_bounds_for_any_cigar_and_moves() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let mut ops: Vec<String> = (0..rng.usize(0..12))
                .map(|_| format!("{}{}", rng.u32(0..9), &"MIDNSHP=X"[rng.usize(..9)..][..1]))
                .collect();
            ops.insert(rng.usize(0..=ops.len()), "1M".into());
            let cigar = cigar(&ops.concat());
            let bases = count(&cigar, Kind::consumes_read);
            let mut call: Vec<u32> = (0..=bases).map(|_| rng.u32(..)).collect();
            call.sort_unstable();
            let matches = Matches::of(&cigar);
            let bounds = matches.project(&call);
            for (base, at) in (0..bases).filter_map(|at| Some((matches.anchoring(at)?, at))) {
                assert_eq!((matches.called(base), bounds[base]), (Some(at), call[at]));
            }
            assert_eq!(bounds.len(), matches.length + 1);
            assert!(bounds.is_sorted());
            assert!(bounds[0] >= call[0] && bounds[matches.length] <= call[bases]);
        }
    }
}
