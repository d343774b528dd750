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

use super::{
    barcode::{self, BarcodeTable, Barcodes, Census, UNCLASSIFIED},
    cram::CramReference,
    file::AlignmentFile,
    header::Header,
    record::Record,
    tags::{Tag, Tags},
};
use crate::error::{AtPath, Error, Result};

/// Marks a shard, whose records carry their ordinal in the user's files as [`ORDINAL_TAG`].
pub const SHARD_COMMENT: &str = "@CO\tlamprey shard";
pub const ORDINAL_TAG: &[u8; 2] = b"lo";

pub struct Source {
    pub header: Header,
    /// The file that messages name.
    pub first_path: PathBuf,
    reference: CramReference,
    barcodes: Barcodes,
    /// The sample's barcode, or nothing.
    wanted: String,
    /// The records skipped so far, by barcode.
    skipped: Census,
    /// Files still to open, each with the new ids of its references.
    waiting: VecDeque<(PathBuf, Vec<usize>)>,
    current: Option<(AlignmentFile, Vec<usize>)>,
    donors: Option<SignalTagStore>,
    pub is_shard: bool,
    records: u64,
    threads: usize,
}

impl Source {
    pub fn open(paths: &[PathBuf], reference: CramReference, threads: usize) -> Result<Self> {
        let mut header: Option<Header> = None;
        let (mut waiting, mut errors) = (VecDeque::new(), Vec::new());
        for path in paths {
            match add_header(path, &reference, &mut header) {
                Ok(new_ids) => waiting.push_back((path.clone(), new_ids)),
                Err(error) => errors.push(error),
            }
        }
        Error::all(&errors)?;
        let header = header.unwrap_or_default();
        let is_shard = header.text.lines().any(|line| line == SHARD_COMMENT);
        Ok(Self {
            first_path: paths.first().cloned().unwrap_or_default(),
            reference,
            barcodes: Barcodes::new(&header, None),
            wanted: String::new(),
            skipped: Census::new(),
            header,
            waiting,
            current: None,
            donors: None,
            is_shard,
            records: 0,
            threads,
        })
    }

    /// Keeps only the records of one barcode, or all if `wanted` is empty.
    pub fn of_barcode(self, wanted: &str, table: Option<&BarcodeTable>) -> Self {
        Self { barcodes: Barcodes::new(&self.header, table), wanted: wanted.to_owned(), ..self }
    }

    /// Takes signal tags from the same reads in `paths`, for alignments that lost theirs.
    pub fn with_moves_from(mut self, paths: &[PathBuf], scratch: &Path) -> Result<Self> {
        if !paths.is_empty() {
            let donors = Source::open(paths, self.reference.clone(), self.threads)?;
            let describes_reads = |line: &&str| line.starts_with("@RG") || line.starts_with("@PG");
            let lines: Vec<_> = donors.header.text.lines().filter(describes_reads).collect();
            self.header.absorb(&Header::new(lines.join("\n"), Vec::new())).map_err(Error)?;
            self.donors = Some(SignalTagStore::build(donors, scratch)?);
        }
        Ok(self)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let next = if self.wanted.is_empty() { self.next_grafted() } else { self.next_wanted() };
        let Some(mut record) = next? else { return Ok(None) };
        let carried = if self.is_shard { record.integer(ORDINAL_TAG) } else { None };
        record.ordinal = carried.map_or(self.records, |ordinal| ordinal as u64);
        self.records += 1;
        Ok(Some(record))
    }

    /// The next record of any barcode. Its tags name that barcode.
    pub fn next_with_barcode(&mut self) -> Result<Option<(String, Record)>> {
        let Some(mut record) = self.next_in_files()? else { return Ok(None) };
        // The basecaller's read group, which replaces the record's, may predate demultiplexing.
        let before_graft = self.barcodes.of(&record).map(str::to_owned);
        self.graft(&mut record)?;
        let name = before_graft.or_else(|| self.barcodes.of(&record).map(str::to_owned));
        let name = name.unwrap_or_else(|| UNCLASSIFIED.to_owned());
        self.barcodes.mark(&mut record, &name);
        Ok(Some((name, record)))
    }

    fn next_wanted(&mut self) -> Result<Option<Record>> {
        while let Some((name, record)) = self.next_with_barcode()? {
            if let Some(count) = self.skipped.get_mut(&name) {
                *count += 1;
            } else if barcode::is_same(&self.wanted, &name) {
                return Ok(Some(record));
            } else {
                self.skipped.insert(name, 1);
            }
        }
        if self.records == 0 && !self.is_shard {
            return Err(barcode::absent(&self.wanted, &self.skipped, &self.first_path));
        }
        Ok(None)
    }

    fn next_grafted(&mut self) -> Result<Option<Record>> {
        let Some(mut record) = self.next_in_files()? else { return Ok(None) };
        self.graft(&mut record)?;
        Ok(Some(record))
    }

    fn graft(&self, record: &mut Record) -> Result<()> {
        self.donors.as_ref().map_or(Ok(()), |donors| donors.graft(record))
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
            let mut file = AlignmentFile::open(&path, &self.reference, self.threads)?;
            // The joint header stands in for it.
            file.header = Header::default();
            self.current = Some((file, new_ids));
        }
    }
}

fn add_header(
    path: &Path,
    reference: &CramReference,
    joint: &mut Option<Header>,
) -> Result<Vec<usize>> {
    let header = AlignmentFile::open(path, reference, 1)?.header;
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
            let tags: Vec<_> = record.tags().filter(|&t| is_donated(t)).map(|t| t.0).collect();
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
            // A record's own barcode may be from a later demultiplexing, and so stays.
            let has_barcode = record.text(b"BC").is_some();
            let taken = Tags(&tags).filter(|&tag| !has_barcode || is_signal_tag(tag));
            record
                .replace_tags(is_signal_tag, &taken.map(|tag| tag.0).collect::<Vec<_>>().concat());
        }
        Ok(())
    }
}

fn is_donated(tag: Tag) -> bool {
    is_signal_tag(tag) || tag.name() == b"BC"
}

fn is_signal_tag(tag: Tag) -> bool {
    // A `ts` that is no number is the aligner's transcript strand.
    matches!(tag.name(), b"mv" | b"ns" | b"sp" | b"pi" | b"dx" | b"RG")
        || (tag.name() == b"ts" && tag.integer().is_some())
}
