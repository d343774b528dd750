//! Which barcode a record has, and which names stand for the same barcode.

use std::{collections::BTreeMap, path::Path};

use hashbrown::HashMap;

use super::{
    header::{Header, field},
    record::Record,
    tags,
};
use crate::{error::Error, read_key::read_key};

/// Dorado's word for a read without a barcode.
pub const UNCLASSIFIED: &str = "unclassified";
/// What stands before a barcode's number, in the names of Nanopore's kits and of other tools.
const PREFIXES: [&str; 5] = ["barcode", "bc", "nb", "rb", "bp"];
const MOST_LISTED: usize = 100;

/// Each barcode's read ids.
pub type BarcodeTable = BTreeMap<String, Vec<String>>;
/// Each barcode's number of records.
pub type Census = BTreeMap<String, u64>;

/// Names the barcode of each record.
pub struct Barcodes {
    /// Of the read groups whose id or `SM` field names one.
    by_group: HashMap<Vec<u8>, String>,
    /// The barcodes of a table, which overrules the tags, and each read's place among them.
    listed: Option<(Vec<String>, HashMap<u64, u32>)>,
}

impl Barcodes {
    pub fn new(header: &Header, table: Option<&BarcodeTable>) -> Self {
        let of_line = |line| {
            let id = field(line, "ID")?;
            let as_sample = field(line, "SM").filter(|name| name.starts_with("barcode"));
            Some((id.as_bytes().to_vec(), in_group_id(id).or(as_sample)?.to_owned()))
        };
        let places = |table: &BarcodeTable| {
            let reads = table.values().zip(0..).flat_map(|(ids, place)| {
                ids.iter().map(move |id| (read_key(id.as_bytes()), place))
            });
            (table.keys().cloned().collect(), reads.collect())
        };
        let groups = header.text.lines().filter(|line| line.starts_with("@RG"));
        Self { by_group: groups.filter_map(of_line).collect(), listed: table.map(places) }
    }

    pub fn of<'a>(&'a self, record: &'a Record) -> Option<&'a str> {
        let Some((names, places)) = &self.listed else { return self.in_tags(record) };
        let ids = [record.name(), record.parent()];
        let place = ids.iter().find_map(|id| places.get(&read_key(id)));
        Some(place.map_or(UNCLASSIFIED, |&place| &names[place as usize]))
    }

    /// Sets `BC` unless the tags already name this barcode, so that files which we write need no table.
    pub fn mark(&self, record: &mut Record, barcode: &str) {
        if self.in_tags(record).unwrap_or(UNCLASSIFIED) != barcode {
            let mut tag = Vec::new();
            tags::push(&mut tag, b"BC", b'Z', barcode.as_bytes());
            record.replace_tags(|old| old.name() == b"BC", &tag);
        }
    }

    fn in_tags<'a>(&'a self, record: &'a Record) -> Option<&'a str> {
        if let Some(name) = record.text(b"BC").filter(|name| !name.is_empty()) {
            return str::from_utf8(name).ok();
        }
        // Realignment drops the header's read groups, but keeps the records'.
        let group = record.text(b"RG")?;
        let in_header = self.by_group.get(group).map(String::as_str);
        in_header.or_else(|| in_group_id(str::from_utf8(group).ok()?))
    }
}

/// Finds the barcode in `RUN_MODEL_KIT_barcode07`, where the kit may be absent and `samtools merge`
/// may have added `-1A2B3C4D`.
fn in_group_id(id: &str) -> Option<&str> {
    let (before, after) = id.rsplit_once("_barcode")?;
    let number = after.split('-').next()?;
    number.parse::<u32>().ok()?;
    let kit =
        before.rsplit('_').next().filter(|kit| kit.starts_with("SQK-") || kit.starts_with("EXP-"));
    let start = kit.map_or(before.len() + 1, |kit| before.len() - kit.len());
    Some(&id[start..id.len() - after.len() + number.len()])
}

/// Whether two names mean one barcode. Letter case, leading zeros and a kit on one side do not count.
pub fn is_same(one: &str, other: &str) -> bool {
    let (one, other) = (one.to_lowercase(), other.to_lowercase());
    match (kit_and_number(&one), kit_and_number(&other)) {
        (Some((kit, number)), Some((other_kit, other_number))) => {
            number == other_number && (kit.is_empty() || other_kit.is_empty() || kit == other_kit)
        }
        _ => one == other,
    }
}

/// An alias such as `patient_7` has no number: it could be on any barcode.
fn kit_and_number(name: &str) -> Option<(&str, u32)> {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let number = name[stem.len()..].parse().ok()?;
    if stem.is_empty() {
        return Some(("", number));
    }
    let stem = stem.trim_end_matches([' ', '_', '-']);
    let (kit, prefix) = stem.rsplit_once('_').unwrap_or(("", stem));
    PREFIXES.contains(&prefix).then_some((kit, number))
}

/// The error for a barcode that no record has.
pub fn absent(wanted: &str, census: &Census, source: &Path) -> Error {
    if census.keys().all(|name| name == UNCLASSIFIED) {
        let cause = format!("the sample asks for barcode {wanted}, but no record has a barcode");
        let remedy = "if these reads are all the sample's, leave the barcode out, or rename the \
            sheet's barcode column; else keep Dorado's BC tag when aligning, or give moves_bam, \
            or a barcode_table of these reads";
        return Error::at(source, format!("{cause}; {remedy}"));
    }
    let mut listed: Vec<_> =
        census.iter().take(MOST_LISTED).map(|(name, count)| format!("{name} ({count})")).collect();
    if census.len() > MOST_LISTED {
        listed.push(format!("and {} more", census.len() - MOST_LISTED));
    }
    let remedy = format!("use one of these, shown with their records: {}", listed.join(", "));
    Error::at(source, format!("no record has the barcode {wanted}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_the_same_barcode_in_any_spelling() {
        for name in ["barcode07", "7", "07", "BC07", "Barcode 7", "sqk-rbk114-96_barcode07"] {
            assert!(is_same(name, "SQK-RBK114-96_barcode07"), "{name}");
        }
        for name in ["barcode70", "barcode17", "07x", "-7", "patient_7", "EXP-NBD104_barcode07"] {
            assert!(!is_same(name, "SQK-RBK114-96_barcode07"), "{name}");
        }
        assert!(is_same("WT_rep1", "wt_rep1") && !is_same("rep1", "wt_rep1"));
    }

    #[test]
    fn a_read_group_ends_in_its_barcode() {
        let model = "4f2a_dna_r10.4.1_e8.2_400bps_sup@v5.0.0";
        let found = |end: &str| in_group_id(&format!("{model}{end}")).map(str::to_owned);
        assert_eq!(found("_SQK-NBD114-24_barcode03").unwrap(), "SQK-NBD114-24_barcode03");
        assert_eq!(found("_barcode03-1A2B3C4D").unwrap(), "barcode03");
        assert_eq!([found(""), found("_barcoded")], [None, None]);
    }
}
