//! One BAM record.

use std::ops::Range;

use noodles_bam::RecordRef;
use noodles_sam::alignment::record::{
    Flags,
    cigar::{Op, op::Kind},
};

use super::tags::{Integers, Tag, Tags};
use crate::bases::UNKNOWN;

const FIXED_BYTES: usize = 32;
const SLOTS: usize = 32;
/// Base codes of BAM's 4-bit letters, `=ACMGRSVTWYHKDBN`.
const CODES: [u8; 16] = [4, 0, 1, 4, 2, 4, 4, 4, 3, 4, 4, 4, 4, 4, 4, UNKNOWN];
const PAIRS: [[u8; 2]; 256] = {
    let (mut pairs, mut byte) = ([[0; 2]; 256], 0);
    while byte < 256 {
        pairs[byte] = [CODES[byte >> 4], CODES[byte & 15]];
        byte += 1;
    }
    pairs
};

/// A record's bytes, with every length checked, so that no accessor can overrun them.
pub struct Record {
    bytes: Vec<u8>,
    tags_start: usize,
    /// For each [`slot`], where in the tags the first one of it starts, so that finding is quick.
    first_tags: [u32; SLOTS],
    /// Its place among the records of the user's files, from 0.
    pub ordinal: u64,
}

impl Record {
    pub fn new(bytes: Vec<u8>) -> Option<Self> {
        let fixed = bytes.first_chunk::<FIXED_BYTES>()?;
        let name = usize::from(fixed[8]);
        let ops = usize::from(u16::from_le_bytes([fixed[12], fixed[13]]));
        let bases = u32::from_le_bytes([fixed[16], fixed[17], fixed[18], fixed[19]]) as usize;
        let tags_start = FIXED_BYTES + name + 4 * ops + bases.div_ceil(2) + bases;
        let first_tags = first_tags(bytes.get(tags_start..)?)?;
        let is_named = name > 0 && bytes[FIXED_BYTES..][..name - 1].is_ascii();
        is_named.then_some(Self { bytes, tags_start, first_tags, ordinal: 0 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn view(&self) -> RecordRef<'_> {
        RecordRef::new(&self.bytes).expect("`new` checked the length")
    }

    pub fn name(&self) -> &[u8] {
        &self.bytes[FIXED_BYTES..][..usize::from(self.bytes[8]) - 1]
    }

    /// The name under which the POD5 holds this read's signal.
    pub fn parent(&self) -> &[u8] {
        self.text(b"pi").unwrap_or(self.name())
    }

    pub fn flags(&self) -> Flags {
        self.view().flags()
    }

    pub fn is_reverse(&self) -> bool {
        self.flags().is_reverse_complemented()
    }

    pub fn mapping_quality(&self) -> u8 {
        self.bytes[9]
    }

    /// Reference id and first position (from 0) of a mapped record.
    pub fn placement(&self) -> Option<(usize, u64)> {
        let view = self.view();
        let place = (view.reference_sequence_id()?.ok()?, view.alignment_start()?.ok()?);
        (!self.flags().is_unmapped()).then_some((place.0, place.1.get() as u64 - 1))
    }

    /// Reference id and the positions from the first aligned one to the last.
    pub fn span(&self) -> Option<(usize, Range<u64>)> {
        let (reference, start) = self.placement()?;
        let length = count(&self.cigar().unwrap_or_default(), Kind::consumes_reference) as u64;
        Some((reference, start..start + length.max(1)))
    }

    pub fn cigar(&self) -> Option<Vec<Op>> {
        let view = self.view();
        // A CIGAR too long for its field is in the CG tag, whose type noodles takes on trust.
        let may_be_long = self.bytes[12..14] == [2, 0];
        if may_be_long && self.array(b"CG").is_some_and(|ops| ops.width() != 4) {
            return None;
        }
        let (stored, mut ops) = (view.cigar(), Vec::new());
        ops.reserve(stored.len());
        for op in stored.iter() {
            ops.push(op.ok()?);
        }
        Some(ops)
    }

    /// Whether SEQ holds `=` in place of bases, as after `samtools calmd -e`.
    pub fn omits_matching_bases(&self) -> bool {
        let packed = self.view().sequence();
        let pairs = packed.as_bytes()[..packed.len() / 2].iter();
        pairs.fold(false, |found, &pair| found | (pair & 15 == 0) | (pair & 0xf0 == 0))
    }

    /// SEQ as base codes.
    pub fn sequence(&self) -> Vec<u8> {
        let packed = self.view().sequence();
        let unpack = |&byte: &u8| PAIRS[usize::from(byte)];
        let mut codes = packed.as_bytes().iter().map(unpack).collect::<Vec<_>>().into_flattened();
        codes.truncate(packed.len());
        codes
    }

    /// Phred scores, or none where QUAL is `*`.
    pub fn qualities(&self) -> &[u8] {
        self.view().quality_scores().as_bytes()
    }

    pub fn tags(&self) -> Tags<'_> {
        Tags(&self.bytes[self.tags_start..])
    }

    fn named(&self, name: &[u8; 2]) -> impl Iterator<Item = Tag<'_>> {
        let name = *name;
        let first = self.tags_start + self.first_tags[slot(&name)] as usize;
        Tags(&self.bytes[first..]).filter(move |tag| tag.name() == name)
    }

    pub fn integer(&self, name: &[u8; 2]) -> Option<i64> {
        self.named(name).find_map(Tag::integer)
    }

    pub fn text(&self, name: &[u8; 2]) -> Option<&[u8]> {
        self.named(name).find_map(Tag::text)
    }

    pub fn array(&self, name: &[u8; 2]) -> Option<Integers<'_>> {
        self.named(name).find_map(Tag::array)
    }

    pub fn texts(&self, name: &[u8; 2]) -> impl Iterator<Item = &[u8]> {
        self.named(name).filter_map(Tag::text)
    }

    /// Whether the tag occurs twice with different values, so that neither can be trusted.
    pub fn has_conflicting(&self, name: &[u8; 2]) -> bool {
        // The aligner's `ts` is a letter, and no copy of the basecaller's.
        let mut copies = self.named(name).filter(|tag| !tag.is_letter());
        copies.next().is_some_and(|first| copies.any(|copy| !copy.has_value_of(first)))
    }

    /// Drops the tags that `is_replaced` picks and appends `new`, which holds whole tags.
    pub fn replace_tags(&mut self, is_replaced: impl Fn(Tag) -> bool, new: &[u8]) {
        if self.tags().any(&is_replaced) {
            let kept: Vec<_> = self.tags().filter(|&tag| !is_replaced(tag)).map(|t| t.0).collect();
            let kept = kept.concat();
            self.bytes.truncate(self.tags_start);
            self.bytes.extend(kept);
        }
        self.bytes.extend(new);
        self.first_tags = [0; SLOTS];
    }

    /// Renumbers this record's reference and its mate's. None if either is not in `new_ids`.
    pub fn renumber_references(&mut self, new_ids: &[usize]) -> Option<()> {
        for offset in [0, 20] {
            let field = self.bytes[offset..].first_chunk_mut::<4>()?;
            if let Ok(id) = usize::try_from(i32::from_le_bytes(*field)) {
                *field = (*new_ids.get(id)? as u32).to_le_bytes();
            }
        }
        Some(())
    }
}

/// The factor keeps the names that we look up apart from most others of Dorado and aligners.
fn slot(name: &[u8]) -> usize {
    (4 * usize::from(name[0]) + usize::from(name[1])) % SLOTS
}

/// An empty slot points at the end. None if a tag is malformed.
fn first_tags(bytes: &[u8]) -> Option<[u32; SLOTS]> {
    let (mut firsts, mut start) = ([bytes.len() as u32; SLOTS], 0);
    for tag in Tags(bytes) {
        let first = &mut firsts[slot(tag.name())];
        *first = start.min(*first);
        start += tag.0.len() as u32;
    }
    (start as usize == bytes.len()).then_some(firsts)
}

/// The summed length of the operations of some kinds.
pub fn count(cigar: &[Op], is_counted: impl Fn(&Kind) -> bool) -> usize {
    cigar.iter().filter(|op| is_counted(&op.kind())).map(|op| op.len()).sum()
}
