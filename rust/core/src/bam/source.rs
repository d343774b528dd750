//! A sample's records, from all of its BAMs, under one header.

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{file::AlignmentFile, header::Header, record::Record, tags::Tag};
use crate::error::{AtPath, Error, Result};

/// Marks a shard, whose records carry their ordinal in the user's files as [`ORDINAL_TAG`].
pub const SHARD_COMMENT: &str = "@CO\tlamprey shard";
pub const ORDINAL_TAG: &[u8; 2] = b"lo";

pub struct Source {
    pub header: Header,
    /// Files still to open, each with the new ids of its references.
    waiting: VecDeque<(PathBuf, Vec<usize>)>,
    current: Option<(AlignmentFile, Vec<usize>)>,
    donors: Option<SignalTagStore>,
    is_shard: bool,
    records: u64,
    threads: usize,
}

impl Source {
    pub fn open(paths: &[PathBuf], threads: usize) -> Result<Self> {
        let mut header: Option<Header> = None;
        let (mut waiting, mut errors) = (VecDeque::new(), Vec::new());
        for path in paths {
            match add_header(path, &mut header) {
                Ok(new_ids) => waiting.push_back((path.clone(), new_ids)),
                Err(error) => errors.push(error),
            }
        }
        Error::all(&errors)?;
        let header = header.unwrap_or_default();
        let is_shard = header.text.lines().any(|line| line == SHARD_COMMENT);
        Ok(Self { header, waiting, current: None, donors: None, is_shard, records: 0, threads })
    }

    /// Takes signal tags from the same reads in `paths`, for alignments that lost theirs.
    pub fn with_moves_from(mut self, paths: &[PathBuf], scratch: &Path) -> Result<Self> {
        if !paths.is_empty() {
            let donors = Source::open(paths, self.threads)?;
            let describes_reads = |line: &&str| line.starts_with("@RG") || line.starts_with("@PG");
            let lines: Vec<_> = donors.header.text.lines().filter(describes_reads).collect();
            self.header.absorb(&Header::new(lines.join("\n"), Vec::new())).map_err(Error)?;
            self.donors = Some(SignalTagStore::build(donors, scratch)?);
        }
        Ok(self)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let Some(mut record) = self.next_in_files()? else { return Ok(None) };
        let carried = if self.is_shard { record.integer(ORDINAL_TAG) } else { None };
        record.ordinal = carried.map_or(self.records, |ordinal| ordinal as u64);
        self.records += 1;
        if let Some(donors) = &self.donors {
            donors.graft(&mut record)?;
        }
        Ok(Some(record))
    }

    fn next_in_files(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some((file, new_ids)) = &mut self.current
                && let Some(mut record) = file.next_record()?
            {
                let unknown = || Error::damaged(&file.path, "a record names no known reference");
                record.renumber_references(new_ids).ok_or_else(unknown)?;
                return Ok(Some(record));
            }
            let Some((path, new_ids)) = self.waiting.pop_front() else { return Ok(None) };
            self.current = Some((AlignmentFile::open(&path, self.threads)?, new_ids));
        }
    }
}

fn add_header(path: &Path, joint: &mut Option<Header>) -> Result<Vec<usize>> {
    let header = AlignmentFile::open(path, 1)?.header;
    match joint {
        None => Ok((0..joint.insert(header).references.len()).collect()),
        Some(joint) => joint.absorb(&header).map_err(|cause| {
            Error::at(path, format!("{cause}; align all of a sample's reads to one reference"))
        }),
    }
}

/// The signal tags of each read, on disk, by the hash of its name.
struct SignalTagStore {
    file: File,
    folder: PathBuf,
    places: HashMap<u64, (u64, u32)>,
}

impl SignalTagStore {
    fn build(mut donors: Source, scratch: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(scratch).at(scratch)?;
        let mut writer = BufWriter::new(&file);
        let (mut places, mut offset) = (HashMap::new(), 0);
        while let Some(record) = donors.next_record()? {
            if record.array(b"mv").is_none() {
                continue;
            }
            let tags: Vec<_> = record.tags().filter(|&t| is_signal_tag(t)).map(|t| t.0).collect();
            let tags = tags.concat();
            writer.write_all(&tags).at(scratch)?;
            places.entry(xxh3_64(record.name())).or_insert((offset, tags.len() as u32));
            offset += tags.len() as u64;
        }
        writer.flush().at(scratch)?;
        drop(writer);
        Ok(Self { file, folder: scratch.to_owned(), places })
    }

    fn graft(&self, record: &mut Record) -> Result<()> {
        if let Some(&(offset, length)) = self.places.get(&xxh3_64(record.name())) {
            let mut tags = vec![0; length as usize];
            self.file.read_exact_at(&mut tags, offset).at(&self.folder)?;
            record.replace_tags(is_signal_tag, &tags);
        }
        Ok(())
    }
}

fn is_signal_tag(tag: Tag) -> bool {
    // A `ts` that is no number is the aligner's transcript strand.
    matches!(tag.name(), b"mv" | b"ns" | b"sp" | b"pi" | b"dx" | b"RG")
        || (tag.name() == b"ts" && tag.integer().is_some())
}
