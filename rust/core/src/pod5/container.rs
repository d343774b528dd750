//! The POD5 container: Arrow tables between markers, listed in a FlatBuffers footer.

use std::{
    cmp::Ordering,
    fs::File,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use rustix::{buffer::spare_capacity, io::retry_on_intr};

use crate::error::{AtPath, Error, Result, quoted};

pub const SIGNATURE: &[u8; 8] = b"\x8bPOD\r\n\x1a\n";
/// The footer's length, a marker and the signature.
const TRAILER_BYTES: u64 = 32;
/// A table's footer takes 24 bytes a batch, so this is enough for terabytes of signal.
const MAX_METADATA_BYTES: u64 = 1 << 26;
/// A marker and the word FOOTER, between the last table's padding and the footer.
const BEFORE_FOOTER_BYTES: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Reads = 0,
    Signal = 1,
    Runs = 4,
}

/// How a file was read.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Traffic {
    pub reads: u64,
    pub bytes: u64,
    pub forward_seeks: u64,
    pub backward_seeks: u64,
}

pub struct Container {
    pub path: PathBuf,
    pub traffic: Traffic,
    file: File,
    length: u64,
    /// Where the last read ended.
    position: Option<u64>,
    contents: Vec<(i16, Range<u64>)>,
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let length = file.metadata().at(path)?.len();
        let (path, traffic) = (path.to_owned(), Traffic::default());
        let mut this = Self { path, traffic, file, length, position: None, contents: Vec::new() };
        let start = this.read(0..length.min(TRAILER_BYTES))?;
        if !start.starts_with(SIGNATURE) {
            return Err(Error::at(&this.path, format!("not a POD5 file{}", what_else(&start))));
        }
        this.contents = this.read_footer()?;
        Ok(this)
    }

    pub fn find(&self, content: Content) -> Option<Range<u64>> {
        let entry = self.contents.iter().find(|(kind, _)| *kind == content as i16);
        entry.map(|(_, range)| range.clone())
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.start > range.end || range.end > self.length {
            return Err(self.damaged("it points past its own end"));
        }
        let bytes = read_at(&self.file, &range).at(&self.path)?;
        let position = self.position.replace(range.end).unwrap_or(range.start);
        self.traffic.reads += 1;
        self.traffic.bytes += bytes.len() as u64;
        match range.start.cmp(&position) {
            Ordering::Greater => self.traffic.forward_seeks += 1,
            Ordering::Less => self.traffic.backward_seeks += 1,
            Ordering::Equal => {}
        }
        Ok(bytes)
    }

    /// Reads a footer or a batch's head. A damaged length is refused before it takes memory.
    pub fn read_metadata(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        match range.end.saturating_sub(range.start) {
            ..=MAX_METADATA_BYTES => self.read(range),
            length => {
                Err(self.damaged(format!("a footer or a batch's head claims {length} bytes")))
            }
        }
    }

    /// Asks the system not to read ahead. It is only advice, which a file system may refuse.
    pub fn expect_scattered_reads(&self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::Random);
    }

    /// Carries on the count of earlier files, and forgets the reading of this one's footers.
    pub fn count_from(&mut self, traffic: Traffic) {
        (self.traffic, self.position) = (traffic, None);
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(&self.path, cause)
    }

    fn read_footer(&mut self) -> Result<Vec<(i16, Range<u64>)>> {
        let end = self.length.saturating_sub(TRAILER_BYTES);
        let trailer = self.read(end..self.length)?;
        if end == 0 || !trailer.ends_with(SIGNATURE) {
            return Err(self.damaged("the POD5 has no closing signature"));
        }
        let length = le::<8>(&trailer, 0).map_or(0, u64::from_le_bytes);
        let footer = self.read_metadata(end.wrapping_sub(length)..end)?;
        let contents =
            parse_footer(&footer).ok_or_else(|| self.damaged("its footer is malformed"))?;
        if self.is_joined(&contents, end - length)? {
            let cause = "it is several POD5 files joined, as by cat";
            return Err(Error::at(
                &self.path,
                format!("{cause}; give the parts, or use pod5 merge"),
            ));
        }
        Ok(contents)
    }

    /// A footer's offsets count from the start of its file. Where files are joined, the last footer
    /// therefore lies later than they say, by the offset at which the last file starts.
    fn is_joined(&mut self, contents: &[(i16, Range<u64>)], footer_start: u64) -> Result<bool> {
        let tables_end = contents.iter().map(|(_, range)| range.end).max().unwrap_or(0);
        let expected = tables_end.min(footer_start).next_multiple_of(8) + BEFORE_FOOTER_BYTES;
        let shift = footer_start.saturating_sub(expected);
        Ok(shift > 0 && self.read(shift..shift + 8)? == SIGNATURE)
    }
}

/// Says what a file is by its first bytes, and what to do with it.
fn what_else(start: &[u8]) -> String {
    if start.starts_with(b"\x89HDF") {
        " but HDF5; convert FAST5 with: pod5 convert fast5".into()
    } else if start.starts_with(b"BLOW5") || start.starts_with(b"#slow5") {
        " but BLOW5 or SLOW5; convert it with: blue-crab s2p".into()
    } else {
        format!(", as it starts with {}; give the sequencer's POD5 files", quoted(start))
    }
}

/// Unlike the standard library's calls, this need not zero the memory first.
fn read_at(file: &File, range: &Range<u64>) -> io::Result<Vec<u8>> {
    let length = (range.end - range.start) as usize;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(|_| io::ErrorKind::InvalidData)?;
    while bytes.len() < length {
        let offset = range.start + bytes.len() as u64;
        if retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), offset))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

fn le<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn follow(bytes: &[u8], at: usize) -> Option<usize> {
    Some(at + u32::from_le_bytes(le(bytes, at)?) as usize)
}

/// Where a FlatBuffers table keeps field `slot`; none if the field has its default.
fn field(bytes: &[u8], table: usize, slot: usize) -> Option<usize> {
    let vtable = table.checked_add_signed(-(i32::from_le_bytes(le(bytes, table)?) as isize))?;
    let read = |at| le(bytes, vtable + at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
    let entry = 4 + 2 * slot;
    let offset = if entry < read(0)? { read(entry)? } else { 0 };
    (offset != 0).then_some(table + offset)
}

/// Read by hand: without generated code, the flatbuffers crate offers only unchecked access.
pub fn parse_footer(bytes: &[u8]) -> Option<Vec<(i16, Range<u64>)>> {
    let list = follow(bytes, field(bytes, follow(bytes, 0)?, 3)?)?;
    let entry = |index: usize| {
        let table = follow(bytes, list + 4 + 4 * index)?;
        let number = |slot| Some(u64::from_le_bytes(le(bytes, field(bytes, table, slot)?)?));
        let kind = field(bytes, table, 3).map_or(Some([0; 2]), |at| le(bytes, at))?;
        let start = number(0)?;
        Some((i16::from_le_bytes(kind), start..start.checked_add(number(1)?)?))
    };
    (0..u32::from_le_bytes(le(bytes, list)?) as usize).map(entry).collect()
}

/// Writes the footer. `names` are the file's identifier, the software and the POD5 version.
pub fn write_footer(
    out: &mut impl io::Write,
    names: [&str; 3],
    contents: &[(Content, Range<u64>)],
    marker: &[u8; 16],
) -> io::Result<()> {
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let names = names.map(|name| builder.create_string(name));
    let mut entries = Vec::new();
    for (content, range) in contents {
        let entry = builder.start_table();
        builder.push_slot_always(4, range.start as i64);
        builder.push_slot_always(6, (range.end - range.start) as i64);
        builder.push_slot(10, *content as i16, 0);
        entries.push(builder.end_table(entry));
    }
    let entries = builder.create_vector(&entries);
    let footer = builder.start_table();
    for (slot, name) in [4, 6, 8].into_iter().zip(names) {
        builder.push_slot_always(slot, name);
    }
    builder.push_slot_always(10, entries);
    let footer = builder.end_table(footer);
    builder.finish_minimal(footer);

    let mut bytes = builder.finished_data().to_vec();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let length = (bytes.len() as u64).to_le_bytes();
    out.write_all(&[b"FOOTER\0\0", &bytes[..], &length, marker, SIGNATURE].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_footer_is_read_back() {
        let mut bytes = Vec::new();
        let contents = [(Content::Signal, 24..100), (Content::Reads, 120..300)];
        write_footer(&mut bytes, ["id", "lamprey", "0.3.49"], &contents, &[7; 16]).unwrap();
        assert_eq!(parse_footer(&bytes[8..]), Some(vec![(1, 24..100), (0, 120..300)]));
    }
}
