//! Adds the calls of modification models to those that a record already holds.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{
    ReadCalls, Written,
    mod_tags::{self, Group, ModTags},
};
use crate::{
    bam::record::Record,
    bases::{LETTERS, UNKNOWN, reverse_complement},
};

/// For each base and code, the likelihood at each index along the read.
type Likelihoods<'a> = BTreeMap<(u8, &'a str), BTreeMap<usize, u8>>;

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
    let mut likelihoods = Likelihoods::new();
    for read in models.iter().filter(has_sites) {
        collect(read, &bases, &mut likelihoods, written);
    }
    // A code that was scored loses its old calls even where it has no new ones, so that one read
    // never holds two callers' answers under one code.
    let (mut has_replaced, mut has_added) = (false, false);
    for ((base, code), sites) in likelihoods {
        let letter = LETTERS[usize::from(base)];
        has_replaced |= tags.remove(letter, code);
        if !sites.is_empty() {
            let skips = mod_tags::skips(&bases, sites.keys().copied());
            tags.push(Group::new(letter, code, &skips, sites.into_values().collect()));
            has_added = true;
        }
    }
    written.replaced_records += u64::from(has_replaced);
    if has_replaced || has_added {
        tags.write(record, bases.len());
    }
}

/// `bases` run as they were basecalled. A site without a call is not listed, which means unknown.
fn collect<'a>(
    read: &ReadCalls<'a>,
    bases: &[u8],
    likelihoods: &mut Likelihoods<'a>,
    written: &mut Written,
) {
    for row in read.rows.clone() {
        let (base, is_called) = (read.calls.base[row], read.is_called(row));
        let at = usize::try_from(read.calls.called_base[row]).ok();
        let at = at.filter(|&at| base != UNKNOWN && bases.get(at) == Some(&base));
        written.calls_without_base += u64::from(is_called && at.is_none());
        for (code, classes) in read.model.mod_codes.iter().filter(|_| base != UNKNOWN) {
            let sites = likelihoods.entry((base, code.as_str())).or_default();
            match at.filter(|_| is_called).map(|at| sites.entry(at)) {
                Some(Entry::Vacant(site)) => {
                    site.insert((256.0 * read.probability_of(row, classes)) as u8);
                }
                Some(Entry::Occupied(_)) => written.repeated_calls += 1,
                None => {}
            }
        }
    }
}
