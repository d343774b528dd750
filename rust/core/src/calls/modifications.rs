//! Adds the calls of modification models to those that a record already holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ModCode, ReadCalls, Written,
    listing::{self, Scored, is_counted},
    mod_tags::ModTags,
};
use crate::{
    bam::record::Record,
    bases::{LETTERS, UNKNOWN, code, reverse_complement},
};

/// Calls at the bases that no model scored keep their meaning.
pub fn add(record: &mut Record, models: &[ReadCalls], written: &mut Written) {
    let has_sites = |read: &&ReadCalls| !read.model.mod_codes.is_empty() && !read.rows.is_empty();
    if !models.iter().any(|read| has_sites(&read)) {
        return;
    }
    let mut bases = record.sequence();
    if record.is_reverse() {
        reverse_complement(&mut bases);
    }
    let Some(mut tags) = ModTags::of(record, &bases) else {
        written.stale_records += 1;
        return;
    };
    let mut scored = Vec::new();
    for read in models.iter().filter(has_sites) {
        collect(read, &bases, &mut scored, written);
    }
    // A site without a call matters only where it takes away an older one.
    scored.retain(|new| new.sites.values().any(Option::is_some) || tags.has(new.letter, new.code));
    if !scored.is_empty() {
        merge(&mut tags, &scored, &bases, written);
        tags.write(record, bases.len());
    }
}

fn merge(tags: &mut ModTags, scored: &[Scored], bases: &[u8], written: &mut Written) {
    // Calls under the letter N can meet those of any base, so that all must be merged as one.
    let has_any_base = tags.has_any_base() || scored.iter().any(|new| new.letter == b'N');
    let family = |letter: u8| if has_any_base { UNKNOWN } else { code(letter) };
    let mut replaced = 0;
    for wanted in scored.iter().map(|new| family(new.letter)).collect::<BTreeSet<_>>() {
        let mut listings = tags.take(|letter| family(letter) == wanted, bases);
        let new: Vec<&Scored> = scored.iter().filter(|new| family(new.letter) == wanted).collect();
        let changes = listing::merge(&mut listings, &new, bases);
        listings.iter().for_each(|listing| tags.push(listing, bases));
        replaced += changes.replaced;
        written.rescaled_bases += changes.rescaled;
    }
    if replaced > 0 {
        written.replaced_records += 1;
    }
}

/// Adds one model's sites to `scored`. `bases` run as they were basecalled.
fn collect<'a>(
    read: &ReadCalls<'a>,
    bases: &[u8],
    scored: &mut Vec<Scored<'a>>,
    written: &mut Written,
) {
    for row in read.rows.clone() {
        let (base, is_called) = (read.calls.base[row], read.is_called(row));
        let at = usize::try_from(read.calls.called_base[row]).ok();
        let Some(at) = at.filter(|&at| base != UNKNOWN && bases.get(at) == Some(&base)) else {
            if is_called {
                written.calls_without_base += 1;
            }
            continue;
        };
        for ModCode { code, letter, classes } in &read.model.mod_codes {
            let letter = letter.map_or(LETTERS[usize::from(base)], |letter| letter as u8);
            if !is_counted(letter, base) {
                written.calls_on_other_base += 1;
                continue;
            }
            let site = sites_of(scored, letter, code).entry(at).or_default();
            match (is_called, &site) {
                (true, None) => *site = Some((256.0 * read.probability_of(row, classes)) as u8),
                (true, Some(_)) => written.repeated_calls += 1,
                (false, _) => {}
            }
        }
    }
}

fn sites_of<'a, 'b>(
    scored: &'b mut Vec<Scored<'a>>,
    letter: u8,
    code: &'a str,
) -> &'b mut BTreeMap<usize, Option<u8>> {
    let known = scored.iter().position(|new| (new.letter, new.code) == (letter, code));
    let index = known.unwrap_or_else(|| {
        scored.push(Scored { letter, code, sites: BTreeMap::new() });
        scored.len() - 1
    });
    &mut scored[index].sites
}
