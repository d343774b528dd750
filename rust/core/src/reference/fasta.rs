//! Random access to a FASTA of any size, gzipped or not, with nothing written beside it.
//!
//! One scan, which goes only as far as the reads need, notes where each block of bases lies. Text
//! that cannot be read in place, such as a gzipped file's, is copied to a scratch file.

use std::{
    fs::File,
    io::{BufRead, Read},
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
    simd::widest,
    text::{self, Text},
};

/// The most text that a fetch decodes before it reaches its first base.
const BLOCK_BYTES: usize = 4096;
/// References no longer than a block, such as tRNAs, stay in memory up to this many bases in all.
const HELD_BASES: usize = 4 << 20;

pub struct Fasta {
    path: PathBuf,
    header: Header,
    /// The FASTA itself, or the scratch copy, and the path to blame for it.
    store: (File, PathBuf),
    /// The blocks of each of the BAM's references, once it has been read, and then its end.
    blocks: Vec<OnceLock<Vec<Block>>>,
    /// The base codes of those that stay in memory, once a read has needed them.
    held: Vec<Option<OnceLock<Vec<u8>>>>,
    scan: Mutex<Scan>,
}

#[derive(Clone, Copy)]
struct Block {
    first_base: u64,
    /// In the store.
    offset: u64,
}

struct Scan {
    text: Text,
    /// In the store, of the next text.
    offset: u64,
    is_copying: bool,
    ambiguities: Ambiguities,
    /// What stopped the scan, so that every thread reports the same cause.
    failure: Option<String>,
}

/// Runs of ambiguous bases, as start and end.
type Runs = Vec<(u64, u64)>;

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
        let in_place = in_place(path, blank)?;
        let is_copying = in_place.is_none();
        let store = match in_place {
            Some(file) => (file, path.to_owned()),
            None => (tempfile::tempfile_in(scratch).at(scratch)?, scratch.to_owned()),
        };
        let (offset, ambiguities) = (blank as u64, Ambiguities::new());
        Ok(Self {
            path: path.to_owned(),
            header: header.clone(),
            store,
            blocks: vec![OnceLock::new(); header.references.len()],
            held: room_for_short_references(header),
            scan: Mutex::new(Scan { text, offset, is_copying, ambiguities, failure: None }),
        })
    }

    /// Base codes of `exons`, which lie within the reference's length.
    pub fn fetch(&self, reference: usize, exons: &[Range<u64>]) -> Result<Vec<u8>> {
        let mut bases = Vec::new();
        for exon in exons.iter().filter(|exon| !exon.is_empty()) {
            match self.held(reference)? {
                Some(whole) => bases.extend(&whole[exon.start as usize..exon.end as usize]),
                None => self.read(reference, exon, &mut bases)?,
            }
        }
        Ok(bases)
    }

    /// A whole reference in capitals, with its ambiguity letters, as a CRAM's checksums need it.
    pub fn letters(&self, reference: usize) -> Result<Vec<u8>> {
        let blocks = self.blocks(reference)?;
        let (start, end) = (blocks[0].offset, blocks[blocks.len() - 1].offset);
        let mut text = vec![0; (end - start) as usize];
        self.store.0.read_exact_at(&mut text, start).at(&self.store.1)?;
        text.retain(|&letter| is_base(letter));
        text.make_ascii_uppercase();
        Ok(text)
    }

    /// Reads and checks the rest of the file, after the last fetch.
    pub fn finish(&self) -> Result<Ambiguities> {
        let mut scan = self.scan.lock().expect("scanning does not panic");
        scan.is_copying = false;
        while self.read_sequence(&mut scan)? {}
        Ok(scan.ambiguities.clone())
    }

    pub fn wrong_file(&self, cause: &str) -> Error {
        Error::at(&self.path, format!("{cause}; give the FASTA that the reads were aligned to"))
    }

    fn held(&self, reference: usize) -> Result<Option<&Vec<u8>>> {
        let Some(held) = &self.held[reference] else { return Ok(None) };
        if held.get().is_none() {
            let mut whole = Vec::new();
            self.read(reference, &(0..self.header.references[reference].1.into()), &mut whole)?;
            held.get_or_init(|| whole);
        }
        Ok(held.get())
    }

    /// Appends the codes of a span that is not empty.
    fn read(&self, reference: usize, span: &Range<u64>, bases: &mut Vec<u8>) -> Result<()> {
        let blocks = self.blocks(reference)?;
        let first = blocks[blocks.partition_point(|block| block.first_base <= span.start) - 1];
        let end = blocks[blocks.partition_point(|block| block.first_base < span.end)];
        let mut text = vec![0; (end.offset - first.offset) as usize];
        self.store.0.read_exact_at(&mut text, first.offset).at(&self.store.1)?;
        let mut kept = 0;
        for at in 0..text.len() {
            let letter = text[at];
            text[kept] = code(letter);
            kept += usize::from(is_base(letter));
        }
        let [start, end] = [span.start, span.end].map(|at| (at - first.first_base) as usize);
        let codes = text[..kept].get(start..end);
        bases.extend(codes.ok_or_else(|| self.wrong_file("it changed while in use"))?);
        Ok(())
    }

    fn blocks(&self, reference: usize) -> Result<&[Block]> {
        loop {
            if let Some(blocks) = self.blocks[reference].get() {
                return Ok(blocks);
            }
            let mut scan = self.scan.lock().expect("scanning does not panic");
            if self.blocks[reference].get().is_none() && !self.read_sequence(&mut scan)? {
                let name = &self.header.references[reference].0;
                return Err(self.wrong_file(&format!("it lacks {name}, where a read is aligned")));
            }
        }
    }

    /// Reads one sequence, and notes its blocks if the BAM names it. False at the end of the file.
    fn read_sequence(&self, scan: &mut Scan) -> Result<bool> {
        if let Some(failure) = &scan.failure {
            return Err(Error(failure.clone()));
        }
        self.read_next_sequence(scan).inspect_err(|error| scan.failure = Some(error.0.clone()))
    }

    fn read_next_sequence(&self, scan: &mut Scan) -> Result<bool> {
        let mut title = Vec::new();
        if scan.text.read_until(b'\n', &mut title).at(&self.path)? == 0 {
            return Ok(false);
        }
        scan.offset += title.len() as u64;
        let title = String::from_utf8_lossy(&title[1..]);
        let name = title.split_whitespace().next().unwrap_or_default();
        let (blocks, runs) = self.read_bases(scan)?;
        let Some(reference) = self.header.reference_id(name) else { return Ok(true) };
        let found = blocks.last().map_or(0, |end| end.first_base);
        let stated = self.header.references[reference].1;
        if found != u64::from(stated) {
            let cause = format!("{name} has {found} bases here but {stated} in the BAM's header");
            return Err(self.wrong_file(&cause));
        }
        if !runs.is_empty() {
            scan.ambiguities.insert(name.to_owned(), runs);
        }
        let repeated = |_| self.wrong_file(&format!("it holds {name} twice"));
        self.blocks[reference].set(blocks).map_err(repeated)?;
        Ok(true)
    }

    /// Up to the next title. Lines may be of any length.
    fn read_bases(&self, scan: &mut Scan) -> Result<(Vec<Block>, Runs)> {
        let (mut blocks, mut runs, mut first_base) = (Vec::new(), Runs::new(), 0);
        loop {
            let buffer = scan.text.fill_buf().at(&self.path)?;
            let text = &buffer[..memchr::memchr(b'>', buffer).unwrap_or(buffer.len())];
            if text.is_empty() {
                blocks.push(Block { first_base, offset: scan.offset });
                return Ok((blocks, runs));
            }
            if scan.is_copying {
                self.store.0.write_all_at(text, scan.offset).at(&self.store.1)?;
            }
            for block in text.chunks(BLOCK_BYTES) {
                blocks.push(Block { first_base, offset: scan.offset });
                first_base += count_bases(block, first_base, &mut runs);
                scan.offset += block.len() as u64;
            }
            let length = text.len();
            scan.text.consume(length);
        }
    }
}

fn room_for_short_references(header: &Header) -> Vec<Option<OnceLock<Vec<u8>>>> {
    let mut bases = 0;
    let room = |&(_, length): &(String, u32)| {
        let is_short = length as usize <= BLOCK_BYTES;
        bases += if is_short { length as usize } else { 0 };
        (is_short && bases <= HELD_BASES).then(OnceLock::new)
    };
    header.references.iter().map(room).collect()
}

/// The file, if it is a plain one whose first title starts after `blank` bytes.
fn in_place(path: &Path, blank: usize) -> Result<Option<File>> {
    if !path.metadata().at(path)?.is_file() {
        return Ok(None);
    }
    let (file, mut start) = (File::open(path).at(path)?, Vec::new());
    (&file).take(blank as u64 + 1).read_to_end(&mut start).at(path)?;
    Ok((start.trim_ascii_start() == b">").then_some(file))
}

fn is_base(letter: u8) -> bool {
    letter > b' '
}

/// Counts a block's bases, and adds the ambiguous ones to `runs`.
fn count_bases(text: &[u8], first_base: u64, runs: &mut Runs) -> u64 {
    let (bases, known) = widest!(_ => {
        text.iter().fold((0_u16, 0_u16), |(bases, known), &letter| {
            let is = |base: u8| letter | 0x20 == base;
            let is_known = is(b'a') | is(b'c') | is(b'g') | is(b't') | is(b'u');
            (bases + u16::from(is_base(letter)), known + u16::from(is_known))
        })
    });
    let mut add = |start: u64, end: u64| match runs.last_mut() {
        Some(run) if run.1 == start => run.1 = end,
        _ => runs.push((start, end)),
    };
    if known == 0 && bases > 0 {
        add(first_base, first_base + u64::from(bases));
    } else if known < bases {
        let letters = (first_base..).zip(text.iter().filter(|&&letter| is_base(letter)));
        letters.filter(|(_, letter)| code(**letter) == UNKNOWN).for_each(|(at, _)| add(at, at + 1));
    }
    bases.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a FASTA of random sequences, with lines of any length and gaps of several blocks.
    fn random_fasta(folder: &Path, lengths: &[usize]) -> (Fasta, Vec<Vec<u8>>) {
        let (mut rng, mut text) = (fastrand::Rng::with_seed(1), Vec::new());
        let (mut references, mut codes) = (Vec::new(), Vec::new());
        for (number, &length) in lengths.iter().enumerate() {
            let letters: Vec<u8> = (0..length).map(|_| b"ACGTacgtN"[rng.usize(..9)]).collect();
            text.extend(format!(">{number}\n").bytes());
            for line in letters.chunks(rng.usize(40..200)) {
                let gap = if rng.u8(..) == 0 { 3 * BLOCK_BYTES } else { rng.usize(1..3) };
                text.extend(line.iter().chain(&vec![b'\n'; gap]));
            }
            references.push((number.to_string(), length as u32));
            codes.push(letters.into_iter().map(code).collect());
        }
        let path = folder.join("ref.fa");
        std::fs::write(&path, text).unwrap();
        (Fasta::open(&path, &Header::new(String::new(), references), folder).unwrap(), codes)
    }

    #[test]
    fn any_exons_of_a_long_reference_are_its_bases() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
        let (fasta, codes) = random_fasta(folder.path(), &[100_000, BLOCK_BYTES + 1, 70]);
        for _ in 0..500 {
            let reference = rng.usize(..codes.len());
            let whole = &codes[reference];
            let mut ends = [(); 4].map(|()| rng.usize(..=whole.len()));
            ends.sort_unstable();
            let [a, b, c, d] = ends;
            let found = fasta.fetch(reference, &[a as u64..b as u64, c as u64..d as u64]);
            assert!(found.unwrap() == [&whole[a..b], &whole[c..d]].concat(), "{ends:?}");
        }
        for at in 0..codes[0].len() - 1 {
            let pair = at as u64..at as u64 + 2;
            assert_eq!(fasta.fetch(0, &[pair]).unwrap(), codes[0][at..at + 2], "{at}");
        }
    }

    #[test]
    fn short_references_past_the_room_for_them_are_read_from_the_file() {
        let (folder, room) = (tempfile::tempdir().unwrap(), HELD_BASES / BLOCK_BYTES);
        let (fasta, codes) = random_fasta(folder.path(), &vec![BLOCK_BYTES; room + 5]);
        for (reference, whole) in codes.iter().enumerate().rev() {
            let found = fasta.fetch(reference, &[7..4000, 4090..4096]).unwrap();
            assert!(found == [&whole[7..4000], &whole[4090..]].concat(), "{reference}");
        }
        assert_eq!(fasta.held.iter().flatten().count(), room);
    }
}
