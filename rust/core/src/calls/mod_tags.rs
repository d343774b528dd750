//! The MM, ML and MN tags.

use std::fmt::Write;

use noodles_sam::alignment::record::cigar::op::Kind;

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
    /// Bases that are not listed are unknown, not unmodified: the mode is `?`.
    pub fn new(base: u8, code: &str, skips: &str, likelihoods: Vec<u8>) -> Self {
        let (target, positions) = (format!("{}+", char::from(base)), format!("?{skips}"));
        Self { target, codes: vec![code.to_owned()], positions, likelihoods }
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

    /// False if the group has no such code.
    fn remove_code(&mut self, code: &str) -> bool {
        let Some(column) = self.codes.iter().position(|own| own == code) else { return false };
        let columns = (0..self.codes.len()).cycle();
        let kept = self.likelihoods.iter().zip(columns).filter(|(_, at)| *at != column);
        self.likelihoods = kept.map(|(byte, _)| *byte).collect();
        self.codes.remove(column);
        true
    }
}

#[derive(Debug, PartialEq)]
pub struct ModTags(Vec<Group>);

impl ModTags {
    /// A record's present calls, also under the draft names `Mm` and `Ml`. None if they are
    /// malformed, or were made for other bases than `bases`, which run as they were basecalled.
    pub fn of(record: &Record, bases: &[u8]) -> Option<Self> {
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

    /// Takes out a code's calls on a base of the read's own strand. False if there are none.
    pub fn remove(&mut self, base: u8, code: &str) -> bool {
        let mut found = false;
        for group in &mut self.0 {
            if group.target.replace('U', "T").as_bytes() == [base, b'+'] {
                found |= group.remove_code(code);
            }
        }
        self.0.retain(|group| !group.codes.is_empty());
        found
    }

    pub fn push(&mut self, group: Group) {
        self.0.push(group);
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

/// For ascending sites that all hold one base: how many of that base to skip before each.
pub fn skips(bases: &[u8], sites: impl Iterator<Item = usize>) -> String {
    let (mut text, mut next) = (String::new(), 0);
    for site in sites {
        let skipped = memchr::memchr_iter(bases[site], &bases[next..site]).count();
        write!(text, ",{skipped}").expect("a string takes any text");
        next = site + 1;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_count_only_the_modified_base() {
        assert_eq!(skips(&b"CACGTC".map(code), [2, 5].into_iter()), ",1,0");
    }

    #[test]
    fn a_code_is_taken_out_of_a_combined_group() {
        let mut tags = ModTags::parse("C+mh.,0,2;T+17802,1;", &[1, 2, 3, 4, 5]).unwrap();
        assert!(tags.remove(b'C', "m") && !tags.remove(b'A', "h"));
        tags.push(Group::new(b'C', "m", ",7", vec![9]));
        assert_eq!(tags.render(), ("C+h.,0,2;T+17802,1;C+m?,7;".into(), vec![2, 4, 5, 9]));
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
                tags.0.iter().for_each(|group| _ = group.fits(&[1, 1]));
                tags.remove(b'C', "m");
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
