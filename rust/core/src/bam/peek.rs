//! A first look at a BAM, before any work on it.

use std::path::Path;

use uuid::Uuid;

use super::{cram::CramReference, record::Record, source::Source};
use crate::error::{Error, Result, quoted};

/// A file is refused if none of this many records has a read id.
const RECORDS: usize = 2_000;

/// The header's lines but for the references', and the read group of the first record.
pub fn peek(path: &Path, reference: CramReference) -> Result<(String, String)> {
    let mut source = Source::open(&[path.to_owned()], reference, 1)?;
    let first = source.next_record()?;
    // A shard may get nothing but the few oddly named records of a sound sample.
    if let Some(first) = first.as_ref().filter(|first| !has_read_id(first) && !source.is_shard) {
        require_read_id(&mut source, first, path)?;
    }
    let group = first.as_ref().and_then(|record| record.text(b"RG")).unwrap_or_default();
    let lines: Vec<_> =
        source.header.text.lines().filter(|line| !line.starts_with("@SQ")).collect();
    Ok((lines.join("\n"), String::from_utf8_lossy(group).into_owned()))
}

fn require_read_id(source: &mut Source, first: &Record, path: &Path) -> Result<()> {
    for _ in 1..RECORDS {
        match source.next_record()? {
            Some(record) if has_read_id(&record) => return Ok(()),
            Some(_) => {}
            None => break,
        }
    }
    let cause = format!("its read names, such as {}, are not read ids", quoted(first.parent()));
    let remedy = "keep the basecaller's names, by which each read's signal is found";
    Err(Error::at(path, format!("{cause}; {remedy}")))
}

/// A duplex read is named by two ids, with a semicolon between.
fn has_read_id(record: &Record) -> bool {
    record.parent().split(|&byte| byte == b';').all(|id| Uuid::try_parse_ascii(id).is_ok())
}
