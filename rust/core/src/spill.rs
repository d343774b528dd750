//! Sorts more plans than memory holds by their signal's position.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    bam::header::{read_block, write_block},
    error::{AtPath, Result},
};

pub type Entry = (u32, Vec<u8>);

/// Entries with equal keys keep the order in which they came.
pub struct Sorter {
    folder: PathBuf,
    file: File,
    runs: Vec<Range<u64>>,
    held: Vec<Entry>,
    held_bytes: usize,
    budget: usize,
}

impl Sorter {
    /// Holds about `budget` bytes, while sorting and while merging.
    pub fn new(folder: &Path, budget: usize) -> Result<Self> {
        let (file, folder) = (tempfile::tempfile_in(folder).at(folder)?, folder.to_owned());
        Ok(Self { folder, file, runs: Vec::new(), held: Vec::new(), held_bytes: 0, budget })
    }

    pub fn push(&mut self, key: u32, value: Vec<u8>) -> Result<()> {
        self.held_bytes += value.capacity() + size_of::<Entry>();
        self.held.push((key, value));
        if self.held_bytes >= self.budget { self.write_run().at(&self.folder) } else { Ok(()) }
    }

    pub fn sorted(mut self) -> Result<Sorted> {
        if self.runs.is_empty() {
            self.held.sort_by_key(|entry| entry.0);
        } else {
            self.write_run().at(&self.folder)?;
            self.held = Vec::new();
        }
        let capacity = (self.budget / self.runs.len().max(1)).clamp(1 << 14, 1 << 19);
        let file = Arc::new(self.file);
        let open = |rest| BufReader::with_capacity(capacity, Run { file: file.clone(), rest });
        let runs = self.runs.into_iter().map(open).collect();
        let held = self.held.into_iter();
        let mut sorted = Sorted { folder: self.folder, held, runs, fronts: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run)).at(&sorted.folder)?;
        Ok(sorted)
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.held.sort_by_key(|entry| entry.0);
        self.held_bytes = 0;
        let start = self.runs.last().map_or(0, |run| run.end);
        let mut writer = BufWriter::with_capacity(1 << 20, &self.file);
        for (key, value) in self.held.drain(..) {
            writer.write_all(&key.to_le_bytes())?;
            write_block(&mut writer, &value)?;
        }
        self.runs.push(start..writer.stream_position()?);
        Ok(())
    }
}

pub struct Sorted {
    folder: PathBuf,
    /// All entries if they fit in memory, and otherwise none.
    held: std::vec::IntoIter<Entry>,
    runs: Vec<BufReader<Run>>,
    /// The next key of each run that has one, and that run.
    fronts: BinaryHeap<Reverse<(u32, usize)>>,
}

impl Sorted {
    pub fn pop(&mut self) -> Result<Option<Entry>> {
        let Some(Reverse((key, run))) = self.fronts.pop() else { return Ok(self.held.next()) };
        let value = read_block(&mut self.runs[run]).at(&self.folder)?;
        self.advance(run).at(&self.folder)?;
        Ok(Some((key, value)))
    }

    fn advance(&mut self, run: usize) -> io::Result<()> {
        let reader = &mut self.runs[run];
        if !reader.buffer().is_empty() || !reader.get_ref().rest.is_empty() {
            let mut key = [0; 4];
            reader.read_exact(&mut key)?;
            self.fronts.push(Reverse((u32::from_le_bytes(key), run)));
        }
        Ok(())
    }
}

/// One sorted stretch of the scratch file.
struct Run {
    file: Arc<File>,
    rest: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min((self.rest.end - self.rest.start) as usize);
        self.file.read_exact_at(&mut buffer[..length], self.rest.start)?;
        self.rest.start += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_runs_merge_into_a_stable_order() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut entries: Vec<Entry> =
            (0..5000_u32).map(|i| (rng.u32(0..300), i.to_le_bytes().to_vec())).collect();
        let mut sorter = Sorter::new(&std::env::temp_dir(), 2000).unwrap();
        entries.iter().for_each(|(key, value)| sorter.push(*key, value.clone()).unwrap());
        assert!(sorter.runs.len() > 50);
        let mut sorted = sorter.sorted().unwrap();
        entries.sort_by_key(|entry| entry.0);
        assert_eq!(std::iter::from_fn(|| sorted.pop().unwrap()).collect::<Vec<_>>(), entries);
    }
}
