//! Merges new modification calls with those that a read holds, so that the result obeys the SAM
//! specification: one base's likelihoods sum to at most 1, and its codes share one mode.

use std::collections::BTreeMap;

use crate::bases::code;

/// The highest sum of one base's ML bytes.
const CERTAIN: u32 = 255;

/// One code's calls along a read.
#[derive(Debug, PartialEq)]
pub struct Listing {
    /// The base's letter in MM, where `N` stands for every base.
    pub letter: u8,
    pub code: String,
    /// Whether a base that is not listed is unmodified (mode `.`), or else unknown (mode `?`).
    pub is_implicit: bool,
    /// The ML byte of each base of the read that is listed.
    pub likelihoods: Vec<Option<u8>>,
}

/// The bases at which one code was scored. A base without a likelihood got no call.
pub struct Scored<'a> {
    pub letter: u8,
    pub code: &'a str,
    pub sites: BTreeMap<usize, Option<u8>>,
}

/// What a merge did to calls that were there, in bases.
#[derive(Default)]
pub struct Changes {
    pub replaced: u64,
    pub rescaled: u64,
}

/// Whether MM counts a base, given as its code, under this letter.
pub fn is_counted(letter: u8, base: u8) -> bool {
    letter == b'N' || code(letter) == base
}

impl Listing {
    fn is_of(&self, letter: u8, modification: &str) -> bool {
        code(self.letter) == code(letter) && self.code == modification
    }

    /// Writes out the likelihood of 0 that the implicit mode gives to these bases.
    fn spell_out(&mut self, bases: &[u8], indices: impl Iterator<Item = usize>) {
        for at in indices.filter(|&at| is_counted(self.letter, bases[at])) {
            self.likelihoods[at].get_or_insert(0);
        }
    }

    fn make_explicit(&mut self, bases: &[u8]) {
        if std::mem::take(&mut self.is_implicit) {
            self.spell_out(bases, 0..bases.len());
        }
    }
}

/// Puts `new` into `listings`, which are all that the read has on the same kind of base.
pub fn merge(listings: &mut Vec<Listing>, new: &[&Scored], bases: &[u8]) -> Changes {
    let columns: Vec<usize> =
        new.iter().map(|new| find_or_add(listings, new.letter, new.code, bases.len())).collect();
    // Only the explicit mode can say that a base got no call.
    let has_no_call = new.iter().any(|new| new.sites.values().any(Option::is_none));
    if has_no_call || listings.iter().any(|listing| !listing.is_implicit) {
        listings.iter_mut().for_each(|listing| listing.make_explicit(bases));
    }
    let mut changes = Changes::default();
    let mut called: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (new, column) in new.iter().zip(columns) {
        let listing = &mut listings[column];
        for (&at, &likelihood) in &new.sites {
            let old = std::mem::replace(&mut listing.likelihoods[at], likelihood);
            if old.is_some() || listing.is_implicit {
                changes.replaced += 1;
            }
            if likelihood.is_some() {
                called.entry(at).or_default().push(column);
            }
        }
    }
    for listing in listings.iter_mut().filter(|listing| listing.is_implicit) {
        listing.spell_out(bases, called.keys().copied());
    }
    for (at, new_columns) in called {
        if limit_sum(listings, at, &new_columns) {
            changes.rescaled += 1;
        }
    }
    changes
}

/// The index of a code's listing, which is added if the read has none.
pub fn find_or_add(listings: &mut Vec<Listing>, letter: u8, code: &str, length: usize) -> usize {
    listings.iter().position(|listing| listing.is_of(letter, code)).unwrap_or_else(|| {
        let code = code.to_owned();
        listings.push(Listing {
            letter,
            code,
            is_implicit: false,
            likelihoods: vec![None; length],
        });
        listings.len() - 1
    })
}

/// Shrinks one base's likelihoods until they sum to 1, and tells whether it had to. The new calls
/// take their share first, and the older ones divide the rest in their old proportions.
fn limit_sum(listings: &mut [Listing], at: usize, new_columns: &[usize]) -> bool {
    let (mut room, mut has_shrunk) = (CERTAIN, false);
    for takes_new in [true, false] {
        let columns = listings.iter_mut().enumerate();
        let group = columns.filter(|(column, _)| new_columns.contains(column) == takes_new);
        let bytes: Vec<&mut u8> = group.filter_map(|(_, l)| l.likelihoods[at].as_mut()).collect();
        let sum: u32 = bytes.iter().map(|byte| u32::from(**byte)).sum();
        if sum > room {
            bytes.into_iter().for_each(|byte| *byte = (u32::from(*byte) * room / sum) as u8);
            has_shrunk = true;
        }
        room = room.saturating_sub(sum);
    }
    has_shrunk
}
