//! Copies every record of a sample into a BAM, adding the models' calls as tags.

pub mod mod_tags;

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use self::mod_tags::{Group, ModTags};
use crate::{
    bam::{record::Record, source::Source, tags, writer::BamWriter},
    bases::{LETTERS, UNKNOWN, reverse_complement},
    error::{Error, Result},
};

/// How one model's calls are written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tagging {
    /// Class names as they stand in the `lc` tag.
    pub classes: Vec<String>,
    /// Classes and their modification codes. A model that has any writes MM and ML, not `lc`.
    pub mod_codes: Vec<(usize, String)>,
    /// The classes whose summed probability is written as `cl`.
    pub charged: Vec<usize>,
}

/// One model's calls, sorted by record and then along the read.
pub struct Calls<'a> {
    pub record: &'a [u64],
    pub position: &'a [i64],
    pub called_base: &'a [i32],
    /// The code of the site's base in the anchoring sequence.
    pub base: &'a [u8],
    /// The class, or -1 for no call.
    pub call: &'a [i16],
    pub probabilities: &'a [f32],
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Written {
    pub records: u64,
    /// Calls that MM cannot express, because the base is deleted or miscalled in the read.
    pub calls_without_base: u64,
    /// Records left as they were, because their own MM and ML do not fit their SEQ.
    pub stale_records: u64,
}

pub struct Annotator {
    source: Source,
    writer: BamWriter,
    models: Vec<Tagging>,
    written: Written,
}

/// One model's calls on one record.
struct ReadCalls<'a> {
    model: &'a Tagging,
    calls: &'a Calls<'a>,
    rows: Range<usize>,
}

impl Annotator {
    pub fn new(
        bams: &[PathBuf],
        out: &Path,
        header_lines: &[String],
        models: Vec<Tagging>,
        threads: usize,
    ) -> Result<Self> {
        let source = Source::open(bams, threads)?;
        let mut header = source.header.clone();
        header_lines.iter().for_each(|line| header.push_line(line));
        let writer = BamWriter::create(out, &header, threads)?;
        Ok(Self { source, writer, models, written: Written::default() })
    }

    /// Copies records up to number `end`, given each model's calls on them.
    pub fn copy_until(&mut self, end: u64, calls: &[Calls]) -> Result<()> {
        let mut next = vec![0; calls.len()];
        while self.written.records < end {
            let Some(mut record) = self.source.next_record()? else {
                return Err(Error(
                    "the BAM changed after its reads were called; call them again".into(),
                ));
            };
            let mut on_read = Vec::new();
            for ((model, calls), next) in self.models.iter().zip(calls).zip(&mut next) {
                let first = *next;
                *next += calls.record[first..].iter().take_while(|&&n| n == record.ordinal).count();
                on_read.push(ReadCalls { model, calls, rows: first..*next });
            }
            let (mods, classes): (Vec<_>, Vec<_>) =
                on_read.into_iter().partition(|read| !read.model.mod_codes.is_empty());
            add_modifications(&mut record, &mods, &mut self.written);
            add_classes(&mut record, &classes);
            self.writer.write(&record)?;
            self.written.records += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        if self.source.next_record()?.is_some() {
            return Err(Error("the BAM grew after its reads were called; call them again".into()));
        }
        self.writer.finish()?;
        Ok(self.written)
    }
}

impl ReadCalls<'_> {
    fn probabilities(&self, row: usize) -> &[f32] {
        let classes = self.model.classes.len();
        &self.calls.probabilities[row * classes..][..classes]
    }

    fn names(&self) -> String {
        let name = |row: usize| match usize::try_from(self.calls.call[row]) {
            Ok(class) => self.model.classes[class].as_str(),
            Err(_) => "*",
        };
        self.rows.clone().map(name).collect::<Vec<_>>().join(",")
    }

    /// From the site nearest the 3' end, where an amino acid would be.
    fn charging_byte(&self) -> Option<u8> {
        let row = self.rows.clone().next_back().filter(|&row| self.calls.call[row] >= 0)?;
        let charged: f32 = self.model.charged.iter().map(|&c| self.probabilities(row)[c]).sum();
        Some((255.0 * charged).round() as u8)
    }
}

/// Writes `lc`, `ls`, `lp` and `cl`. Those of an earlier run go, lest they pass for this one's.
fn add_classes(record: &mut Record, models: &[ReadCalls]) {
    if models.is_empty() {
        return;
    }
    let mut new = Vec::new();
    if models.iter().any(|read| !read.rows.is_empty()) {
        let (mut positions, mut probabilities) = (Vec::new(), Vec::new());
        for read in models {
            for row in read.rows.clone() {
                positions.extend((read.calls.position[row] as i32).to_le_bytes());
                probabilities.extend(read.probabilities(row).iter().flat_map(|p| p.to_le_bytes()));
            }
        }
        let names: Vec<String> = models.iter().map(ReadCalls::names).collect();
        tags::push(&mut new, b"lc", b'Z', names.join(";").as_bytes());
        tags::push_array(&mut new, b"ls", b'i', &positions);
        tags::push_array(&mut new, b"lp", b'f', &probabilities);
    }
    let charging = models.iter().find(|read| !read.model.charged.is_empty());
    if let Some(byte) = charging.and_then(ReadCalls::charging_byte) {
        tags::push(&mut new, b"cl", b'C', &[byte]);
    }
    let is_ours = |name: &[u8]| {
        matches!(name, b"lc" | b"ls" | b"lp") || (name == b"cl" && charging.is_some())
    };
    record.replace_tags(|tag| is_ours(tag.name()), &new);
}

fn add_modifications(record: &mut Record, models: &[ReadCalls], written: &mut Written) {
    if models.iter().all(|read| read.rows.is_empty()) {
        return;
    }
    let mut bases = record.sequence();
    if record.is_reverse() {
        reverse_complement(&mut bases);
    }
    let Some(mut tags) = ModTags::of(record, bases.len()) else {
        written.stale_records += 1;
        return;
    };
    let groups: Vec<Group> = models.iter().flat_map(|read| groups(read, &bases, written)).collect();
    if !groups.is_empty() {
        groups.into_iter().for_each(|group| tags.replace(group));
        tags.write(record, bases.len());
    }
}

/// One group for each base and code. `bases` run as they were basecalled.
fn groups(read: &ReadCalls, bases: &[u8], written: &mut Written) -> Vec<Group> {
    let mut by_base: [Vec<(usize, usize)>; 4] = Default::default();
    for row in read.rows.clone() {
        let base = read.calls.base[row];
        let at = usize::try_from(read.calls.called_base[row]).ok();
        match at.filter(|&at| base != UNKNOWN && bases.get(at) == Some(&base)) {
            Some(at) if read.calls.call[row] >= 0 => by_base[usize::from(base)].push((at, row)),
            Some(_) => {}
            None => written.calls_without_base += 1,
        }
    }
    let mut groups = Vec::new();
    for (base, sites) in by_base.iter().enumerate().filter(|(_, sites)| !sites.is_empty()) {
        let skips = mod_tags::skips(bases, sites.iter().map(|site| site.0));
        for (class, code) in &read.model.mod_codes {
            let byte = |site: &(usize, usize)| (256.0 * read.probabilities(site.1)[*class]) as u8;
            groups.push(Group::new(LETTERS[base], code, &skips, sites.iter().map(byte).collect()));
        }
    }
    groups
}
