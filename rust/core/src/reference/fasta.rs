//! Random access to a FASTA of any size, gzipped or not, with nothing written beside it.
//!
//! The file is read once, and only as far as the reads need. Its bases go to a scratch file.

use std::{
    fs::File,
    io::BufRead,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use super::Ambiguities;
use crate::{
    bam::header::Header,
    bases::{UNKNOWN, code},
    error::{AtPath, Error, Result},
    text::{self, Text},
};

pub struct Fasta {
    path: PathBuf,
    header: Header,
    store: File,
    scratch: PathBuf,
    /// Where in the store each of the BAM's references starts, once it has been read.
    starts: Vec<OnceLock<u64>>,
    scan: Mutex<Scan>,
}

struct Scan {
    text: Text,
    stored: u64,
    is_storing: bool,
    ambiguities: Ambiguities,
}

impl Fasta {
    pub fn open(path: &Path, header: &Header, scratch: &Path) -> Result<Self> {
        let mut text = text::open(path)?;
        let start = text.fill_buf().at(path)?;
        let blank = start.len() - start.trim_ascii_start().len();
        if start.get(blank) != Some(&b'>') {
            return Err(Error::at(
                path,
                "not a FASTA file; give the reference that was aligned to",
            ));
        }
        text.consume(blank);
        Ok(Self {
            path: path.to_owned(),
            header: header.clone(),
            store: tempfile::tempfile_in(scratch).at(scratch)?,
            scratch: scratch.to_owned(),
            starts: vec![OnceLock::new(); header.references.len()],
            scan: Mutex::new(Scan {
                text,
                stored: 0,
                is_storing: true,
                ambiguities: Ambiguities::new(),
            }),
        })
    }

    /// Base codes of `exons`, which lie within the reference's length.
    pub fn fetch(&self, reference: usize, exons: &[Range<u64>]) -> Result<Vec<u8>> {
        let start = self.start(reference)?;
        let mut bases = Vec::new();
        for exon in exons {
            let at = bases.len();
            bases.resize(at + (exon.end - exon.start) as usize, 0);
            self.store.read_exact_at(&mut bases[at..], start + exon.start).at(&self.scratch)?;
        }
        Ok(bases)
    }

    /// Reads and checks the rest of the file, after the last fetch.
    pub fn finish(&self) -> Result<Ambiguities> {
        let mut scan = self.scan.lock().expect("scanning does not panic");
        scan.is_storing = false;
        while self.read_sequence(&mut scan)? {}
        Ok(scan.ambiguities.clone())
    }

    pub fn wrong_file(&self, cause: &str) -> Error {
        Error::at(&self.path, format!("{cause}; give the FASTA that the reads were aligned to"))
    }

    fn start(&self, reference: usize) -> Result<u64> {
        loop {
            if let Some(&start) = self.starts[reference].get() {
                return Ok(start);
            }
            let mut scan = self.scan.lock().expect("scanning does not panic");
            if self.starts[reference].get().is_none() && !self.read_sequence(&mut scan)? {
                let name = &self.header.references[reference].0;
                return Err(self.wrong_file(&format!("it lacks {name}, where a read is aligned")));
            }
        }
    }

    /// Reads one sequence, and stores it if the BAM names it. False at the end of the file.
    fn read_sequence(&self, scan: &mut Scan) -> Result<bool> {
        let mut title = Vec::new();
        if scan.text.read_until(b'>', &mut title).at(&self.path)? == 0 {
            return Ok(false);
        }
        title.clear();
        scan.text.read_until(b'\n', &mut title).at(&self.path)?;
        let title = String::from_utf8_lossy(&title);
        let name = title.split_whitespace().next().unwrap_or_default();
        let Some(reference) = self.header.reference_id(name) else {
            while self.next_bases(scan)?.is_some() {}
            return Ok(true);
        };
        let start = scan.stored;
        let runs = self.store_bases(scan)?;
        let (found, stated) = (scan.stored - start, self.header.references[reference].1);
        if found != u64::from(stated) {
            let cause = format!("{name} has {found} bases here but {stated} in the BAM's header");
            return Err(self.wrong_file(&cause));
        }
        if !runs.is_empty() {
            scan.ambiguities.insert(name.to_owned(), runs);
        }
        let repeated = |_| self.wrong_file(&format!("it holds {name} twice"));
        self.starts[reference].set(start).map_err(repeated)?;
        Ok(true)
    }

    /// Stores the current sequence and returns its runs of ambiguous bases.
    fn store_bases(&self, scan: &mut Scan) -> Result<Vec<(u64, u64)>> {
        let (start, mut runs) = (scan.stored, Vec::<(u64, u64)>::new());
        while let Some(bases) = self.next_bases(scan)? {
            for at in memchr::memchr_iter(UNKNOWN, &bases) {
                let position = scan.stored - start + at as u64;
                match runs.last_mut() {
                    Some(run) if run.1 == position => run.1 += 1,
                    _ => runs.push((position, position + 1)),
                }
            }
            if scan.is_storing {
                self.store.write_all_at(&bases, scan.stored).at(&self.scratch)?;
            }
            scan.stored += bases.len() as u64;
        }
        Ok(runs)
    }

    /// The next stretch of the current sequence; lines may be of any length.
    fn next_bases(&self, scan: &mut Scan) -> Result<Option<Vec<u8>>> {
        let buffer = scan.text.fill_buf().at(&self.path)?;
        let length = memchr::memchr(b'>', buffer).unwrap_or(buffer.len());
        let mut bases = Vec::with_capacity(length);
        let mut start = 0;
        for end in memchr::memchr3_iter(b'\n', b'\r', b' ', &buffer[..length]).chain([length]) {
            bases.extend(buffer[start..end].trim_ascii().iter().map(|&letter| code(letter)));
            start = end;
        }
        scan.text.consume(length);
        Ok((length > 0).then_some(bases))
    }
}
