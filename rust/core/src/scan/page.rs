//! The sums of a few neighbouring positions, and files of them.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Write},
    ops::Range,
};

use serde::{Deserialize, Serialize};

use super::measure::{MEASURES, Measured};
use crate::{
    anchor::edit,
    bam::header::{read_block, write_block},
};

/// Few, so that short exons waste little.
pub const POSITIONS: usize = 32;
/// Reads, each measure, mismatches, deletions, each measure's squares, and reads that end nearby.
pub const SUMS: usize = 4 + 2 * MEASURES;
/// At this many bases from each end of an alignment, the pore also holds what lies beyond it.
const END_BASES: usize = 3;

/// Pages sort by reference, strand and place.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct PageKey {
    pub reference: u32,
    pub reverse: bool,
    pub number: u32,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Page<Sum> {
    /// One bit for each base code that some read's reference has here.
    pub bases: [u8; POSITIONS],
    pub sums: [[Sum; POSITIONS]; SUMS],
}

impl Page<u32> {
    /// Squares of bytes overflow 32 bits beyond this many reads.
    const MOST_READS: u32 = u16::MAX as u32;

    /// Adds these bases of a read, the first at position `first` of the page.
    pub fn add_read(&mut self, first: usize, read: &Measured, bases: Range<usize>) {
        for (seen, base) in self.bases[first..].iter_mut().zip(&read.bases[bases.clone()]) {
            *seen |= 1 << base;
        }
        let (sums, edits) = (&mut self.sums, &read.edits[bases.clone()]);
        add(&mut sums[0][first..], edits, |_| 1);
        add(&mut sums[1 + MEASURES][first..], edits, |kind| (kind == edit::MISMATCH).into());
        add(&mut sums[2 + MEASURES][first..], edits, |kind| (kind == edit::DELETION).into());
        let inner = END_BASES..read.bases.len().saturating_sub(END_BASES);
        for (sum, base) in sums[SUMS - 1][first..].iter_mut().zip(bases.clone()) {
            *sum += u32::from(!inner.contains(&base));
        }
        for (row, measure) in read.measures.iter().enumerate() {
            let values = &measure[bases.clone()];
            add(&mut sums[1 + row][first..], values, u32::from);
            add(&mut sums[3 + MEASURES + row][first..], values, |value| u32::from(value).pow(2));
        }
    }

    pub fn is_full(&self) -> bool {
        self.sums[0].contains(&Self::MOST_READS)
    }
}

fn add(sums: &mut [u32], values: &[u8], term: impl Fn(u8) -> u32) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += term(value));
}

impl Page<u64> {
    pub fn add_page<Sum: Copy + Into<u64>>(&mut self, other: &Page<Sum>) {
        self.bases.iter_mut().zip(other.bases).for_each(|(seen, more)| *seen |= more);
        let pairs = self.sums.as_flattened_mut().iter_mut().zip(other.sums.as_flattened());
        pairs.for_each(|(sum, &more)| *sum += more.into());
    }
}

/// Writes pages, which must come in order, as one zstd frame with a checksum.
pub struct PageWriter(BufWriter<zstd::Encoder<'static, File>>);

impl PageWriter {
    pub fn new(file: File) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(file, 1)?;
        encoder.include_checksum(true)?;
        Ok(Self(BufWriter::with_capacity(1 << 17, encoder)))
    }

    pub fn push(&mut self, key: PageKey, page: &Page<u64>) -> io::Result<()> {
        write_block(&mut self.0, &postcard::to_stdvec(&(key, page)).expect("pages are plain data"))
    }

    pub fn finish(mut self) -> io::Result<File> {
        write_block(&mut self.0, &[])?;
        self.0.flush()?;
        self.0.into_parts().0.finish()
    }
}

pub struct PageReader(BufReader<zstd::Decoder<'static, BufReader<File>>>);

impl PageReader {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self(BufReader::new(zstd::Decoder::new(file)?)))
    }

    /// Call it no more once it has given None.
    pub fn next_page(&mut self) -> io::Result<Option<(PageKey, Page<u64>)>> {
        let bytes = read_block(&mut self.0)?;
        if bytes.is_empty() {
            // Reading to the frame's end tests its checksum.
            return io::copy(&mut self.0, &mut io::sink()).map(|_| None);
        }
        let damaged = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        postcard::from_bytes(&bytes).map(Some).map_err(damaged)
    }
}
