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

/// Values end to end, so that millions of them need no allocations of their own.
#[derive(Default)]
pub struct Entries {
    values: Vec<u8>,
    places: Vec<(u32, Range<usize>)>,
}

impl Entries {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { values: Vec::with_capacity(bytes), places: Vec::new() }
    }

    /// `write` appends the value.
    pub fn push(&mut self, key: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.values.len();
        write(&mut self.values);
        self.places.push((key, start..self.values.len()));
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &[u8])> {
        self.places.iter().map(|(key, place)| (*key, &self.values[place.clone()]))
    }

    fn bytes(&self) -> usize {
        self.values.len() + size_of_val(&self.places[..])
    }

    fn sort(&mut self) {
        self.places.sort_unstable_by_key(|(key, place)| (*key, place.start, place.end));
    }
}

/// Entries with equal keys keep the order in which they came.
pub struct Sorter {
    folder: PathBuf,
    file: File,
    runs: Vec<Range<u64>>,
    held: Entries,
    budget: usize,
}

impl Sorter {
    /// Holds about `budget` bytes, while sorting and while merging.
    pub fn new(folder: &Path, budget: usize) -> Result<Self> {
        let (file, folder) = (tempfile::tempfile_in(folder).at(folder)?, folder.to_owned());
        Ok(Self { folder, file, runs: Vec::new(), held: Entries::with_capacity(budget), budget })
    }

    pub fn push(&mut self, key: u32, value: &[u8]) -> Result<()> {
        if self.held.bytes() + value.len() > self.budget {
            self.write_run().at(&self.folder)?;
        }
        self.held.push(key, |values| values.extend_from_slice(value));
        Ok(())
    }

    pub fn sorted(mut self) -> Result<Sorted> {
        if self.runs.is_empty() {
            self.held.sort();
        } else {
            self.write_run().at(&self.folder)?;
            self.held = Entries::default();
        }
        let capacity = (self.budget / self.runs.len().max(1)).clamp(1 << 14, 1 << 19);
        let file = Arc::new(self.file);
        let open = |rest| BufReader::with_capacity(capacity, Run { file: file.clone(), rest });
        let runs = self.runs.into_iter().map(open).collect();
        let (folder, held) = (self.folder, self.held);
        let mut sorted = Sorted { folder, held, popped: 0, runs, fronts: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run)).at(&sorted.folder)?;
        Ok(sorted)
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.held.sort();
        let start = self.runs.last().map_or(0, |run| run.end);
        let mut writer = BufWriter::with_capacity(1 << 20, &self.file);
        for (key, value) in self.held.iter() {
            writer.write_all(&key.to_le_bytes())?;
            write_block(&mut writer, value)?;
        }
        self.runs.push(start..writer.stream_position()?);
        self.held.values.clear();
        self.held.places.clear();
        Ok(())
    }
}

pub struct Sorted {
    folder: PathBuf,
    /// All entries if they fit in memory, and otherwise none.
    held: Entries,
    popped: usize,
    runs: Vec<BufReader<Run>>,
    /// The next key of each run that has one, and that run.
    fronts: BinaryHeap<Reverse<(u32, usize)>>,
}

impl Sorted {
    pub fn pop(&mut self) -> Result<Option<(u32, Vec<u8>)>> {
        if let Some((key, place)) = self.held.places.get(self.popped) {
            self.popped += 1;
            return Ok(Some((*key, self.held.values[place.clone()].to_vec())));
        }
        let Some(Reverse((key, run))) = self.fronts.pop() else { return Ok(None) };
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
    fn the_order_is_stable_in_memory_and_across_many_runs() {
        let mut rng = fastrand::Rng::with_seed(3);
        let entry = |i: u32| (rng.u32(0..300), i.to_le_bytes().repeat(rng.usize(..3).pow(9)));
        let entries: Vec<_> = (0..5000).map(entry).collect();
        let mut expected = entries.clone();
        expected.sort_by_key(|entry| entry.0);
        for (budget, runs) in [(2000, 50..usize::MAX), (1 << 24, 0..1)] {
            let mut sorter = Sorter::new(&std::env::temp_dir(), budget).unwrap();
            entries.iter().for_each(|(key, value)| sorter.push(*key, value).unwrap());
            assert!(runs.contains(&sorter.runs.len()));
            let mut sorted = sorter.sorted().unwrap();
            assert!(std::iter::from_fn(|| sorted.pop().unwrap()).eq(expected.iter().cloned()));
        }
    }
}
