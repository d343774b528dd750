//! Lays a read's signal and basecall along the sequence that anchors its chunks.
//!
//! Everything here runs 5' to 3' on the read's own strand.

use noodles_sam::alignment::record::cigar::{Op, op::Kind};
use serde::{Deserialize, Serialize};

use crate::bases::UNKNOWN;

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
    /// The first bound, then each base's dwell: small numbers keep the spill file small.
    steps: Vec<u32>,
}

/// SEQ with its qualities and its `bases.len() + 1` signal bounds.
pub struct Basecall<'a> {
    pub bases: &'a [u8],
    pub qualities: &'a [u8],
    pub bounds: &'a [u32],
}

impl Track {
    /// `partners` holds, for each of `bases`, the index of the called base aligned to it.
    /// At least one has a partner.
    pub fn new(bases: Vec<u8>, partners: &[Option<u32>], call: &Basecall) -> Self {
        let quality = |partner: &Option<u32>| call.qualities.get((*partner)? as usize).copied();
        let edit = |(&base, partner): (&u8, &Option<u32>)| match partner {
            None => edit::DELETION,
            Some(at) if base != UNKNOWN && call.bases[*at as usize] != base => edit::MISMATCH,
            Some(_) => 0,
        };
        let mut steps = project(partners, call.bounds);
        for i in (1..steps.len()).rev() {
            steps[i] -= steps[i - 1];
        }
        Self {
            qualities: partners.iter().map(|partner| quality(partner).unwrap_or(0)).collect(),
            edits: bases.iter().zip(partners).map(edit).collect(),
            bases,
            steps,
        }
    }

    /// Base i owns samples `bounds[i]..bounds[i + 1]`.
    pub fn bounds(&self) -> Vec<usize> {
        let mut bound = 0;
        let advance = |&step: &u32| {
            bound += step as usize;
            bound
        };
        self.steps.iter().map(advance).collect()
    }
}

/// For each reference base outside introns, the index in SEQ of the base aligned to it.
pub fn partners(cigar: &[Op]) -> Vec<Option<u32>> {
    let (mut partners, mut next) = (Vec::new(), 0);
    for op in cigar {
        let (kind, length) = (op.kind(), op.len() as u32);
        if kind == Kind::Deletion {
            partners.resize(partners.len() + op.len(), None);
        } else if kind.consumes_read() {
            if kind.consumes_reference() {
                partners.extend((next..next + length).map(Some));
            }
            next += length;
        }
    }
    partners
}

/// Aligned bases start where their partners do. A base shares its samples evenly with the deleted
/// bases after it, and keeps those of bases inserted after it.
fn project(partners: &[Option<u32>], call: &[u32]) -> Vec<u32> {
    let mut bounds: Vec<u32> = Vec::with_capacity(partners.len() + 1);
    let mut end = 0;
    for (i, partner) in partners.iter().enumerate() {
        if let Some(at) = partner {
            extend_to(&mut bounds, i, call[*at as usize]);
            end = call[*at as usize + 1];
        }
    }
    extend_to(&mut bounds, partners.len(), end);
    bounds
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
        let bounds = project(&partners(&cigar("1S1M1I1M2D1M5N1M")), &call);
        assert_eq!(bounds, [10, 50, 53, 56, 60, 90, 100]);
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
            let partners = partners(&cigar);
            let bounds = project(&partners, &call);
            assert_eq!(bounds.len(), partners.len() + 1);
            assert!(bounds.is_sorted());
            assert!(bounds[0] >= call[0] && bounds[partners.len()] <= call[bases]);
        }
    }
}
