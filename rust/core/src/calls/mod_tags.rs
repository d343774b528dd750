//! The MM, ML and MN tags.

use std::fmt::Write;

use crate::bam::{record::Record, tags};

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
        let count = positions.matches(',').count() * codes.len();
        let likelihoods = likelihoods.split_off(..count)?.to_vec();
        Some(Self {
            target: target.to_owned(),
            codes,
            positions: positions.to_owned(),
            likelihoods,
        })
    }

    fn remove_code(&mut self, code: &str) {
        let Some(column) = self.codes.iter().position(|own| own == code) else { return };
        let columns = (0..self.codes.len()).cycle();
        let kept = self.likelihoods.iter().zip(columns).filter(|(_, at)| *at != column);
        self.likelihoods = kept.map(|(byte, _)| *byte).collect();
        self.codes.remove(column);
    }
}

#[derive(Debug, PartialEq)]
pub struct ModTags(Vec<Group>);

impl ModTags {
    /// A record's present calls. None if they are malformed, or were made for another SEQ.
    pub fn of(record: &Record, bases: usize) -> Option<Self> {
        let Some(text) = record.text(b"MM") else { return Some(Self(Vec::new())) };
        let likelihoods = record.array(b"ML").map_or(&[][..], |array| array.bytes);
        let is_current = record.integer(b"MN").is_none_or(|length| length == bases as i64);
        Self::parse(str::from_utf8(text).ok()?, likelihoods).filter(|_| is_current)
    }

    pub fn parse(text: &str, mut likelihoods: &[u8]) -> Option<Self> {
        let groups = text.split_terminator(';').map(|group| Group::parse(group, &mut likelihoods));
        let groups = groups.collect::<Option<_>>()?;
        likelihoods.is_empty().then_some(Self(groups))
    }

    /// Adds a group of one code, in place of that code's calls on the same base and strand.
    pub fn replace(&mut self, new: Group) {
        for old in self.0.iter_mut().filter(|old| old.target.replace('U', "T") == new.target) {
            old.remove_code(&new.codes[0]);
        }
        self.0.retain(|group| !group.codes.is_empty());
        self.0.push(new);
    }

    pub fn write(&self, record: &mut Record, bases: usize) {
        let (text, likelihoods) = self.render();
        let mut new = Vec::new();
        tags::push(&mut new, b"MM", b'Z', text.as_bytes());
        tags::push_array(&mut new, b"ML", b'C', &likelihoods);
        tags::push(&mut new, b"MN", b'i', &(bases as i32).to_le_bytes());
        record.replace_tags(|tag| matches!(tag.name(), b"MM" | b"ML" | b"MN"), &new);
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
    use crate::bases::code;

    #[test]
    fn skips_count_only_the_modified_base() {
        assert_eq!(skips(&b"CACGTC".map(code), [2, 5].into_iter()), ",1,0");
    }

    #[test]
    fn a_code_is_taken_out_of_a_combined_group() {
        let mut tags = ModTags::parse("C+mh.,0,2;T+17802,1;", &[1, 2, 3, 4, 5]).unwrap();
        tags.replace(Group::new(b'C', "m", ",7", vec![9]));
        assert_eq!(tags.render(), ("C+h.,0,2;T+17802,1;C+m?,7;".into(), vec![2, 4, 5, 9]));
    }

    #[test]
    fn likelihoods_must_number_the_calls() {
        assert_eq!(ModTags::parse("C+m,0,1;", &[1]), None);
        assert_eq!(ModTags::parse("C+m,0;", &[1, 2]), None);
    }
}
