//! Finds the parts of a split read that claim the same samples.
//!
//! When Dorado 1.4 splits a read twice, `sp` is the offset within the first part and not within
//! the parent. Nothing tells which of two overlapping parts is misplaced, so both fail.

use std::ops::Range;

use hashbrown::HashSet;

use crate::{bam::record::Record, moves, read_key::read_key};

/// Samples that sound parts may share: before Dorado 2.1, `sp` can be about 10 too low.
const SLACK: i64 = 20;

/// The samples that a split read claims of its parent's signal.
pub struct Part {
    parent: u64,
    read: u64,
    samples: Range<i64>,
}

impl Part {
    /// None unless the record is the primary one of a split read.
    pub fn of(record: &Record) -> Option<Self> {
        let (parent, flags) = (record.text(b"pi")?, record.flags());
        if parent == record.name() || flags.is_secondary() || flags.is_supplementary() {
            return None;
        }
        let start = record.integer(b"sp")? + record.integer(b"ts").unwrap_or(0);
        let (stride, blocks) = moves::stride_and_blocks(record.array(b"mv")?)?;
        let samples = start..start.saturating_add(stride.saturating_mul(blocks));
        Some(Self { parent: read_key(parent), read: read_key(record.name()), samples })
    }
}

/// The [`read_key`] of each part that overlaps another part of its parent.
pub fn overlapping(mut parts: Vec<Part>) -> HashSet<u64> {
    parts.sort_unstable_by_key(|part| (part.parent, part.samples.start, part.read));
    let mut found = HashSet::new();
    for family in parts.chunk_by(|a, b| a.parent == b.parent) {
        let mut furthest = &family[0];
        for part in &family[1..] {
            let shared = furthest.samples.end.min(part.samples.end) - part.samples.start;
            if shared > SLACK && part.read != furthest.read {
                found.extend([furthest.read, part.read]);
            }
            if part.samples.end > furthest.samples.end {
                furthest = part;
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parts_of_one_parent_that_share_samples_overlap() {
        let part = |parent, read, samples| Part { parent, read, samples };
        let parts = vec![
            part(1, 10, 0..5000),
            part(1, 11, 100..900),
            part(1, 12, 2000..3000),
            part(1, 13, 4990..7000),
            part(2, 20, 0..5000),
            part(2, 20, 0..5000),
        ];
        assert_eq!(overlapping(parts), HashSet::from([10, 11, 12]));
    }
}
