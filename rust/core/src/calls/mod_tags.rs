//! The MM, ML and MN tags.

use std::fmt::Write;

use noodles_sam::alignment::record::cigar::op::Kind;

use super::listing::{self, Listing, is_counted};
use crate::{
    bam::{
        record::{Record, count},
        tags,
    },
    bases::code,
};

/// The calls of some modifications on one base.
#[derive(Debug, PartialEq)]
pub struct Group {
    /// The base and the strand, such as `C+`.
    target: String,
    codes: Vec<String>,
    /// The mode and the skip counts, such as `?,1,0`.
    positions: String,
    /// For each position, one byte a code.
    likelihoods: Vec<u8>,
}

impl Group {
    fn of(listing: &Listing, bases: &[u8]) -> Self {
        let mut positions = String::from(if listing.is_implicit { "." } else { "?" });
        let (mut likelihoods, mut skipped) = (Vec::new(), 0);
        for at in counted(listing.letter, bases) {
            let Some(likelihood) = listing.likelihoods[at] else {
                skipped += 1;
                continue;
            };
            write!(positions, ",{}", std::mem::take(&mut skipped))
                .expect("a string takes any text");
            likelihoods.push(likelihood);
        }
        let target = format!("{}+", char::from(listing.letter));
        Self { target, codes: vec![listing.code.clone()], positions, likelihoods }
    }

    fn parse(text: &str, likelihoods: &mut &[u8]) -> Option<Self> {
        let (target, rest) = text.split_at_checked(2)?;
        let (codes, positions) = rest.split_at(rest.find(['.', '?', ',']).unwrap_or(rest.len()));
        let codes: Vec<String> = if codes.chars().next()?.is_ascii_digit() {
            vec![codes.to_owned()]
        } else {
            codes.chars().map(String::from).collect()
        };
        let calls = positions.matches(',').count() * codes.len();
        let likelihoods = likelihoods.split_off(..calls)?.to_vec();
        Some(Self {
            target: target.to_owned(),
            codes,
            positions: positions.to_owned(),
            likelihoods,
        })
    }

    /// Whether the read has as many of the base as the skips count. `bases` are codes.
    fn fits(&self, bases: &[u8]) -> bool {
        let mut skips = self.positions.split(',').skip(1).map(str::parse::<u32>);
        let counted = skips.try_fold(0, |sum, skip| Some(sum + skip.ok()? as usize + 1));
        let present = match self.target.as_bytes()[0] {
            b'N' => bases.len(),
            letter => memchr::memchr_iter(code(letter), bases).count(),
        };
        counted.is_some_and(|counted| counted <= present)
    }

    /// The base's letter, unless the calls are on the strand opposite to the read.
    fn letter(&self) -> Option<u8> {
        self.target.ends_with('+').then(|| self.target.as_bytes()[0])
    }

    /// Adds each code's calls to its listing. The group must fit `bases`.
    fn list(&self, letter: u8, bases: &[u8], listings: &mut Vec<Listing>) {
        let (mut indices, skips) = (counted(letter, bases), self.positions.split(',').skip(1));
        let sites: Vec<usize> = skips.filter_map(|skip| indices.nth(skip.parse().ok()?)).collect();
        for (column, code) in self.codes.iter().enumerate() {
            let listing = listing::find_or_add(listings, letter, code, bases.len());
            let listing = &mut listings[listing];
            listing.is_implicit |= !self.positions.starts_with('?');
            for (&at, row) in sites.iter().zip(self.likelihoods.chunks(self.codes.len())) {
                listing.likelihoods[at] = Some(row[column]);
            }
        }
    }
}

/// The indices of the bases that MM counts under a letter.
fn counted(letter: u8, bases: &[u8]) -> impl Iterator<Item = usize> {
    (0..bases.len()).filter(move |&at| is_counted(letter, bases[at]))
}

#[derive(Debug, PartialEq)]
pub struct ModTags(Vec<Group>);

impl ModTags {
    /// A record's present calls, also under the draft names `Mm` and `Ml`. None if they are
    /// malformed, or were made for other bases than `bases`, which run as they were basecalled.
    pub fn of(record: &Record, bases: &[u8]) -> Option<Self> {
        if [b"MM", b"ML", b"MN"].iter().any(|name| record.has_conflicting(name)) {
            return None;
        }
        let text = record.text(b"MM").or(record.text(b"Mm")).unwrap_or_default();
        let likelihoods = record.array(b"ML").or(record.array(b"Ml"));
        let tags = Self::parse(str::from_utf8(text).ok()?, likelihoods.map_or(&[], |l| l.bytes))?;
        let is_current = match record.integer(b"MN") {
            Some(length) => length == bases.len() as i64,
            None => count(&record.cigar()?, |kind| *kind == Kind::HardClip) == 0,
        };
        let fits = is_current && tags.0.iter().all(|group| group.fits(bases));
        (fits || tags.0.is_empty()).then_some(tags)
    }

    pub fn parse(text: &str, mut likelihoods: &[u8]) -> Option<Self> {
        let groups = text.split_terminator(';').map(|group| Group::parse(group, &mut likelihoods));
        let groups = groups.collect::<Option<_>>()?;
        likelihoods.is_empty().then_some(Self(groups))
    }

    /// Whether a code has calls on the read's strand.
    pub fn has(&self, letter: u8, modification: &str) -> bool {
        let is_on_base = |group: &&Group| group.letter().map(code) == Some(code(letter));
        self.0.iter().filter(is_on_base).any(|group| group.codes.iter().any(|c| c == modification))
    }

    /// Whether some calls on the read's strand count every base.
    pub fn has_any_base(&self) -> bool {
        self.0.iter().any(|group| group.letter() == Some(b'N'))
    }

    /// Takes out the calls on the read's strand whose letter is wanted.
    pub fn take(&mut self, is_wanted: impl Fn(u8) -> bool, bases: &[u8]) -> Vec<Listing> {
        let mut listings = Vec::new();
        self.0.retain(|group| {
            let letter = group.letter().filter(|&letter| is_wanted(letter));
            letter.inspect(|&letter| group.list(letter, bases, &mut listings)).is_none()
        });
        listings
    }

    pub fn push(&mut self, listing: &Listing, bases: &[u8]) {
        self.0.push(Group::of(listing, bases));
    }

    pub fn write(&self, record: &mut Record, bases: usize) {
        let (text, likelihoods) = self.render();
        let mut new = Vec::new();
        if !text.is_empty() {
            tags::push(&mut new, b"MM", b'Z', text.as_bytes());
            tags::push_array(&mut new, b"ML", b'C', &likelihoods);
            tags::push(&mut new, b"MN", b'i', &(bases as i32).to_le_bytes());
        }
        let is_old = |name: &[u8]| matches!(name, b"MM" | b"ML" | b"MN" | b"Mm" | b"Ml");
        record.replace_tags(|tag| is_old(tag.name()), &new);
    }

    fn render(&self) -> (String, Vec<u8>) {
        let (mut text, mut likelihoods) = (String::new(), Vec::new());
        for group in &self.0 {
            text.extend([&group.target, &group.codes.concat(), &group.positions, ";"]);
            likelihoods.extend(&group.likelihoods);
        }
        (text, likelihoods)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_combined_group_comes_back_as_one_group_for_each_code() {
        let bases = b"CTACGTCC".map(code);
        let mut tags = ModTags::parse("C+mh,0,2;T+17802,1;C-m?,0;", &[1, 2, 3, 4, 5, 6]).unwrap();
        let listings = tags.take(|letter| letter == b'C', &bases);
        assert_eq!(listings[1].likelihoods, [Some(2), None, None, None, None, None, None, Some(4)]);
        listings.iter().for_each(|listing| tags.push(listing, &bases));
        let text = "T+17802,1;C-m?,0;C+m.,0,2;C+h.,0,2;";
        assert_eq!(tags.render(), (text.into(), vec![5, 6, 1, 3, 2, 4]));
    }

    #[test]
    fn calls_fit_only_a_read_with_enough_of_their_base() {
        let fits = |text| ModTags::parse(text, &[0]).unwrap().0[0].fits(&b"CATC".map(code));
        assert!(fits("C+m?,1;") && fits("U+17802,0;") && fits("N+n,3;"));
        assert!(!fits("C+m?,2;") && !fits("G-m,0;") && !fits("C+m,x;"));
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let mut rng = fastrand::Rng::with_seed(3);
        let pieces = ["C", "N", "+", "-", "m", "h", "17802", "?", ".", ",", ",0", ";", "é", "C+m"];
        for _ in 0..50_000 {
            let text: String = (0..rng.usize(0..9)).map(|_| rng.choice(pieces).unwrap()).collect();
            if let Some(mut tags) = ModTags::parse(&text, &vec![7; rng.usize(0..4)]) {
                if tags.0.iter().all(|group| group.fits(&[1, 1])) {
                    let listings = tags.take(|letter| letter == b'C', &[1, 1]);
                    listings.iter().for_each(|listing| tags.push(listing, &[1, 1]));
                }
                let (text, likelihoods) = tags.render();
                assert!(ModTags::parse(&text, &likelihoods).is_some());
            }
        }
    }

    #[test]
    fn likelihoods_must_number_the_calls() {
        assert_eq!(ModTags::parse("C+m,0,1;", &[1]), None);
        assert_eq!(ModTags::parse("C+m,0;", &[1, 2]), None);
    }
}
