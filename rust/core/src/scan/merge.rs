//! Adds up files of pages, and lays the samples' sums side by side.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::page::{POSITIONS, Page, PageKey, PageReader, SUMS};
use crate::error::{AtPath, Error, Result};

/// A file of pages, and the sample that it adds to.
pub struct Stream {
    path: PathBuf,
    reader: PageReader,
    sample: usize,
    /// What each of the file's references is called in the result, if not the same. It ascends.
    renumbering: Option<Vec<u32>>,
    front: Page<u64>,
}

impl Stream {
    pub fn new(file: File, path: &Path, sample: usize, to: Option<Vec<u32>>) -> Result<Self> {
        let (reader, path) = (PageReader::new(file).at(path)?, path.to_owned());
        Ok(Self { path, reader, sample, renumbering: to, front: Page::default() })
    }

    /// Reads the next page into `front`, and returns its key.
    fn advance(&mut self) -> Result<Option<PageKey>> {
        let Some((mut key, page)) = self.reader.next_page().at(&self.path)? else {
            return Ok(None);
        };
        if let Some(numbers) = &self.renumbering {
            let unknown = || Error::damaged(&self.path, "it names an unknown reference");
            key.reference = *numbers.get(key.reference as usize).ok_or_else(unknown)?;
        }
        self.front = page;
        Ok(Some(key))
    }
}

pub struct Merge {
    streams: Vec<Stream>,
    fronts: BinaryHeap<Reverse<(PageKey, usize)>>,
}

impl Merge {
    pub fn new(mut streams: Vec<Stream>) -> Result<Self> {
        let mut fronts = BinaryHeap::new();
        for (number, stream) in streams.iter_mut().enumerate() {
            fronts.extend(stream.advance()?.map(|key| Reverse((key, number))));
        }
        Ok(Self { streams, fronts })
    }

    /// Fills `pages`, one for each sample, with the next page that any stream has.
    pub fn next_pages(&mut self, pages: &mut [Page<u64>]) -> Result<Option<PageKey>> {
        let Some(&Reverse((key, _))) = self.fronts.peek() else { return Ok(None) };
        pages.fill(Page::default());
        while let Some(&Reverse((next, number))) = self.fronts.peek()
            && next == key
        {
            self.fronts.pop();
            let stream = &mut self.streams[number];
            pages[stream.sample].add_page(&stream.front);
            self.fronts.extend(stream.advance()?.map(|key| Reverse((key, number))));
        }
        Ok(Some(key))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// Each file with its sample, and its references' numbers in the result.
    pub files: Vec<(PathBuf, usize, Vec<u32>)>,
    /// The class of each sample, counted from 0.
    pub classes: Vec<usize>,
    /// A position is kept if every class has this many reads there.
    pub min_coverage: u64,
}

/// Some positions, column by column.
#[derive(Default)]
pub struct Positions {
    pub reference: Vec<u32>,
    pub reverse: Vec<bool>,
    pub position: Vec<u32>,
    pub bases: Vec<u8>,
    /// By position, sample and sum.
    pub sums: Vec<u64>,
}

/// What was covered, of the positions read so far.
#[derive(Serialize)]
pub struct Coverage {
    /// The positions at which each class has a read.
    pub covered: Vec<u64>,
    /// The most reads that every class has at one position.
    pub deepest: u64,
}

/// The positions that every class covers well enough, in order.
pub struct SideBySide {
    merge: Merge,
    classes: Vec<usize>,
    min_coverage: u64,
    pub coverage: Coverage,
}

impl SideBySide {
    pub fn open(Request { files, classes, min_coverage }: Request) -> Result<Self> {
        let open = |(path, sample, numbers): (PathBuf, _, _)| {
            Stream::new(File::open(&path).at(&path)?, &path, sample, Some(numbers))
        };
        let merge = Merge::new(files.into_iter().map(open).collect::<Result<_>>()?)?;
        let covered = vec![0; classes.iter().max().map_or(0, |last| last + 1)];
        Ok(Self { merge, classes, min_coverage, coverage: Coverage { covered, deepest: 0 } })
    }

    /// Returns those among the next `count` pages, or None at the end.
    pub fn next_positions(&mut self, count: usize) -> Result<Option<Positions>> {
        let (mut pages, mut found) = (vec![Page::default(); self.classes.len()], None);
        for _ in 0..count {
            let Some(key) = self.merge.next_pages(&mut pages)? else { break };
            self.keep_covered(key, &pages, found.get_or_insert_default());
        }
        Ok(found)
    }

    fn keep_covered(&mut self, key: PageKey, pages: &[Page<u64>], kept: &mut Positions) {
        let mut reads = vec![0; self.coverage.covered.len()];
        for at in 0..POSITIONS {
            reads.fill(0);
            for (page, &class) in pages.iter().zip(&self.classes) {
                reads[class] += page.sums[0][at];
            }
            for (covered, &count) in self.coverage.covered.iter_mut().zip(&reads) {
                *covered += count.min(1);
            }
            let fewest = reads.iter().copied().min().unwrap_or(0);
            self.coverage.deepest = self.coverage.deepest.max(fewest);
            if fewest >= self.min_coverage {
                kept.reference.push(key.reference);
                kept.reverse.push(key.reverse);
                kept.position.push(key.number * POSITIONS as u32 + at as u32);
                kept.bases.push(pages.iter().fold(0, |seen, page| seen | page.bases[at]));
                for page in pages {
                    kept.sums.extend((0..SUMS).map(|row| page.sums[row][at]));
                }
            }
        }
    }
}
