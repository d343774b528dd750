//! Rebuilds the aligned reference from SEQ, CIGAR and MD.

use noodles_sam::alignment::record::cigar::{Op, op::Kind};

use crate::bases::code;

/// Stands for a deleted base until MD names it.
const DELETED: u8 = u8::MAX;

/// Base codes in reference order, without introns. None if the three do not fit each other.
pub fn rebuild(md: &[u8], cigar: &[Op], sequence: &[u8]) -> Option<Vec<u8>> {
    let mut bases = aligned_bases(cigar, sequence)?;
    let (mut at, mut matches, mut in_deletion) = (0_usize, 0_usize, false);
    for &letter in md {
        if letter.is_ascii_digit() {
            matches = matches.checked_mul(10)?.checked_add(usize::from(letter - b'0'))?;
            in_deletion = false;
            continue;
        }
        at = at.checked_add(std::mem::take(&mut matches))?;
        if letter == b'^' {
            in_deletion = true;
            continue;
        }
        let base = bases.get_mut(at)?;
        if !letter.is_ascii_alphabetic() || in_deletion != (*base == DELETED) {
            return None;
        }
        *base = code(letter);
        at += 1;
    }
    (at.checked_add(matches)? == bases.len() && !bases.contains(&DELETED)).then_some(bases)
}

fn aligned_bases(cigar: &[Op], mut sequence: &[u8]) -> Option<Vec<u8>> {
    let mut bases = Vec::with_capacity(sequence.len());
    for op in cigar {
        if op.kind().consumes_read() {
            let read = sequence.split_off(..op.len())?;
            if op.kind().consumes_reference() {
                bases.extend(read);
            }
        } else if op.kind() == Kind::Deletion {
            bases.resize(bases.len() + op.len(), DELETED);
        }
    }
    Some(bases)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::anchor::tests::cigar;

    #[test]
    fn mismatches_and_deletions_come_from_the_tag() {
        let rebuilt = rebuild(b"1T0^GG2", &cigar("1S2M1I2D1M9N1M"), &b"GACTCA".map(code));
        assert_eq!(rebuilt.unwrap(), b"ATGGCA".map(code));
    }

    #[test]
    fn a_tag_that_does_not_fit_is_refused() {
        for md in ["3", "5", "2^A1", "4A", "99999999999999999999999"] {
            assert_eq!(rebuild(md.as_bytes(), &cigar("4M"), &[0; 4]), None, "{md}");
        }
    }
}
