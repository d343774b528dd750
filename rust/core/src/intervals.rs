//! Sets of reference positions, from BED files and region strings.

use std::{io::BufRead, ops::Range, path::Path};

use crate::{
    bam::header::Header,
    error::{AtPath, Error, Result},
    text,
};

/// Sorted, disjoint ranges for each reference and strand (forward first).
pub struct Intervals(Vec<[Vec<Range<u64>>; 2]>);

struct Interval {
    reference: usize,
    range: Range<u64>,
    strands: [bool; 2],
}

impl Intervals {
    /// The union of a BED file and regions written as `name` or `name:first-last`, counted from 1.
    pub fn load(bed: Option<&Path>, regions: &[String], header: &Header) -> Result<Option<Self>> {
        if bed.is_none() && regions.is_empty() {
            return Ok(None);
        }
        let mut set = Self(vec![Default::default(); header.references.len()]);
        for region in regions {
            set.add(parse_region(region, header)?);
        }
        if let Some(path) = bed {
            set.add_bed(path, header)?;
        }
        set.0.iter_mut().flatten().for_each(merge_overlaps);
        Ok(Some(set))
    }

    pub fn overlaps(&self, reference: usize, reverse: bool, span: Range<u64>) -> bool {
        let ranges = &self.0[reference][usize::from(reverse)];
        let next = ranges.partition_point(|range| range.end <= span.start);
        ranges.get(next).is_some_and(|range| range.start < span.end)
    }

    fn add(&mut self, interval: Interval) {
        for strand in (0..2).filter(|&strand| interval.strands[strand]) {
            self.0[interval.reference][strand].push(interval.range.clone());
        }
    }

    fn add_bed(&mut self, path: &Path, header: &Header) -> Result<()> {
        let mut any_known = false;
        for (number, line) in text::open(path)?.split(b'\n').enumerate() {
            let line = line.at(path)?;
            let line = String::from_utf8_lossy(&line);
            let fields = bed_fields(&line);
            let Some(&name) = fields.first() else { continue };
            let Some((range, strands)) = parse_bed_fields(&fields) else {
                let remedy = "write reference, start (from 0) and a larger end, with tabs between";
                return Err(Error::at(path, format!("line {} is not BED; {remedy}", number + 1)));
            };
            if let Some(reference) = header.reference_id(name) {
                any_known = true;
                self.add(Interval { reference, range, strands });
            }
        }
        let problem = "names none of the BAM's references; use the names in the BAM's header";
        if any_known { Ok(()) } else { Err(Error::at(path, problem)) }
    }
}

/// The fields of a data line; none for comments and track lines.
fn bed_fields(line: &str) -> Vec<&str> {
    let line = line.trim();
    if line.is_empty() || ["#", "track ", "browser "].iter().any(|s| line.starts_with(s)) {
        Vec::new()
    } else if line.contains('\t') {
        line.split('\t').map(str::trim).collect()
    } else {
        line.split_whitespace().collect()
    }
}

fn parse_bed_fields(fields: &[&str]) -> Option<(Range<u64>, [bool; 2])> {
    let range = fields.get(1)?.parse().ok()?..fields.get(2)?.parse().ok()?;
    let strands = match fields.get(5).copied() {
        Some("+") => [true, false],
        Some("-") => [false, true],
        None | Some("." | "") => [true, true],
        Some(_) => return None,
    };
    (!range.is_empty()).then_some((range, strands))
}

fn parse_region(region: &str, header: &Header) -> Result<Interval> {
    // Reference names may hold colons, so the whole text is tried as a name first.
    let whole = header.reference_id(region).map(|reference| (reference, 0..u64::MAX));
    let part = || {
        let (name, span) = region.rsplit_once(':')?;
        let span = span.replace(',', "");
        let (first, last) = span.split_once('-').unwrap_or((&span, ""));
        let end = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
        let range = first.parse::<u64>().ok()?.checked_sub(1)?..end;
        (!range.is_empty()).then_some((header.reference_id(name)?, range))
    };
    let (reference, range) = whole.or_else(part).ok_or_else(|| {
        let remedy = "write NAME or NAME:FIRST-LAST, from 1, with a name in the BAM's header";
        Error(format!("region {region} is not in the BAM; {remedy}"))
    })?;
    Ok(Interval { reference, range, strands: [true, true] })
}

fn merge_overlaps(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_count_from_one_and_include_their_end() {
        let header = Header::new(String::new(), vec![("a:b".into(), 100)]);
        let regions = ["a:b:11-20".to_owned(), "a:b:15-18".to_owned()];
        let set = Intervals::load(None, &regions, &header).unwrap().unwrap();
        let inside: Vec<u64> = (0..100).filter(|&at| set.overlaps(0, true, at..at + 1)).collect();
        assert_eq!(inside, (10..20).collect::<Vec<_>>());
    }
}
