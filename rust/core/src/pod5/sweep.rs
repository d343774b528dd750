//! Fetches signal in one ascending sweep of whole batches, as network file systems like it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use arrow_array::{
    FixedSizeBinaryArray, LargeBinaryArray, LargeListArray, RecordBatch, UInt32Array,
    cast::AsArray, types::Int16Type,
};
use arrow_buffer::{Buffer, ScalarBuffer};

use super::{
    container::{Container, Content, Traffic},
    index::{Index, Read},
    single_rows,
    table::{BatchHead, Table, column},
    vbz,
};
use crate::error::Result;

/// The most batch data held for reads still to come, when reads' rows interleave.
const READ_AHEAD_BYTES: u64 = 96 << 20;
/// The stored signal of about a million bases of DNA.
const LONG_READ_BYTES: u64 = 12 << 20;

/// One row of a signal table, as it is stored.
pub enum SignalRow {
    Compressed { bytes: Buffer, samples: usize },
    Plain(ScalarBuffer<i16>),
}

impl SignalRow {
    pub fn samples(&self) -> usize {
        match self {
            Self::Compressed { samples, .. } => *samples,
            Self::Plain(values) => values.len(),
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        match self {
            Self::Compressed { bytes, .. } => bytes.len() as u64,
            Self::Plain(values) => values.inner().len() as u64,
        }
    }
}

/// Samples `wanted` of a read, decoding only the rows that hold them. None if a row is damaged.
/// `signal` is memory to use, whatever it holds.
pub fn decode<'a>(
    rows: &[SignalRow],
    wanted: Range<usize>,
    signal: &'a mut Vec<i16>,
) -> Option<&'a [i16]> {
    // Growing by steps would copy a long read. A refusal means a damaged length, found below.
    let _ = signal.try_reserve(wanted.end.saturating_sub(signal.len()));
    let (mut start, mut skipped) = (0, 0);
    for row in rows {
        if start >= wanted.end {
            break;
        }
        let (at, end) = (start - skipped, start + row.samples());
        match row {
            _ if end <= wanted.start => skipped = end,
            SignalRow::Compressed { bytes, samples } => vbz::decode(bytes, *samples, signal, at)?,
            SignalRow::Plain(values) => {
                signal.truncate(at);
                signal.extend_from_slice(values);
            }
        }
        start = end;
    }
    signal.get(wanted.start - skipped..wanted.end - skipped).filter(|_| start >= wanted.end)
}

/// How much is read to get a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Fetch {
    Batches,
    Rows,
}

impl Fetch {
    /// Rows for one barcode among several, whose other samples will read the rest of each batch.
    pub fn suiting(is_barcoded: bool, wanted_reads: usize, index: &Index) -> Self {
        if is_barcoded && 2 * wanted_reads < index.reads.len() { Self::Rows } else { Self::Batches }
    }
}

pub struct Sweep {
    pub fetch: Fetch,
    index: Arc<Index>,
    open: Option<(u32, SignalTable)>,
    traffic: Traffic,
}

impl Sweep {
    pub fn new(index: Arc<Index>) -> Self {
        Self { fetch: Fetch::Batches, index, open: None, traffic: Traffic::default() }
    }

    /// The rows of the read at `position`. Ask for positions in ascending order.
    pub fn rows(&mut self, position: u32) -> Result<Vec<SignalRow>> {
        let read = &self.index.reads[position as usize];
        let table = match &mut self.open {
            Some((file, table)) if *file == read.file => table,
            slot => {
                let mut file = Container::open(&self.index.paths[read.file as usize])?;
                let table = Table::open(&mut file, Content::Signal)?;
                file.count_from(self.traffic);
                &mut slot.insert((read.file, SignalTable::new(file, table, self.fetch))).1
            }
        };
        let rows = table.rows(read, self.index.signal_rows(read))?;
        self.traffic = table.file.traffic;
        Ok(rows)
    }

    /// Reading of signal so far; the footers are not counted.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }
}

struct SignalTable {
    file: Container,
    table: Table,
    fetch: Fetch,
    /// The head of the last batch in `ends`, when rows are fetched.
    last_head: Option<BatchHead>,
    /// The row after each batch passed so far. Batches may differ in size.
    ends: Vec<u64>,
    /// Batches by number, each with its size in bytes.
    held: BTreeMap<usize, (RecordBatch, u64)>,
}

impl SignalTable {
    fn new(file: Container, table: Table, wanted: Fetch) -> Self {
        let fetch = if single_rows::is_possible(&table) { wanted } else { Fetch::Batches };
        if fetch == Fetch::Rows {
            file.expect_scattered_reads();
        }
        Self { file, table, fetch, last_head: None, ends: Vec::new(), held: BTreeMap::new() }
    }

    fn rows(&mut self, read: &Read, numbers: &[u32]) -> Result<Vec<SignalRow>> {
        let mut rows = Vec::with_capacity(numbers.len());
        for number in numbers.iter().map(|&number| u64::from(number)) {
            let row = if self.fetch == Fetch::Rows {
                self.single_row(number, read)?
            } else {
                let batch = self.load(number, rows.is_empty())?;
                signal_row(&self.held[&batch].0, (number - self.start_of(batch)) as usize, read)
            };
            rows.push(row.ok_or_else(|| self.file.damaged("a read points at another's signal"))?);
        }
        if rows.iter().map(SignalRow::samples).sum::<usize>() != read.samples as usize {
            return Err(self.file.damaged("a read's rows do not add up to its length"));
        }
        if rows.iter().map(SignalRow::stored_bytes).sum::<u64>() > LONG_READ_BYTES {
            // It fills whole batches, whose memory is then freed as soon as it is decoded.
            self.held = self.held.pop_last().into_iter().collect();
        }
        Ok(rows)
    }

    fn start_of(&self, batch: usize) -> u64 {
        batch.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// Reads the head of the first batch that has not been passed yet, and notes its end.
    fn next_head(&mut self) -> Result<BatchHead> {
        let batch = self.ends.len();
        if batch == self.table.batch_count() {
            return Err(self.file.damaged("a read points past the signal table"));
        }
        let head = self.table.head(&mut self.file, batch)?;
        self.ends.push(self.start_of(batch) + head.rows);
        Ok(head)
    }

    fn single_row(&mut self, row: u64, read: &Read) -> Result<Option<SignalRow>> {
        while self.ends.last().is_none_or(|&end| end <= row) {
            self.last_head = Some(self.next_head()?);
        }
        let batch = self.ends.partition_point(|&end| end <= row);
        let place = row - self.start_of(batch);
        let head = match &self.last_head {
            Some(head) if batch + 1 == self.ends.len() => head,
            _ => &self.table.head(&mut self.file, batch)?,
        };
        single_rows::fetch(&mut self.file, head, place, read)
    }

    /// Holds the batch of `row`. No later read needs what lies before a read's first row, but the
    /// batches on the way to its other rows are held for them, as far as there is room.
    fn load(&mut self, row: u64, is_first: bool) -> Result<usize> {
        while self.ends.last().is_none_or(|&end| end <= row) {
            let (batch, head) = (self.ends.len(), self.next_head()?);
            if self.ends[batch] > row || (!is_first && self.held_bytes() < READ_AHEAD_BYTES) {
                self.hold(batch, &head)?;
            }
        }
        let batch = self.ends.partition_point(|&end| end <= row);
        if is_first {
            self.held.retain(|&held, _| held >= batch);
        }
        if !self.held.contains_key(&batch) {
            let head = self.table.head(&mut self.file, batch)?;
            self.hold(batch, &head)?;
        }
        Ok(batch)
    }

    /// Makes room by dropping the batches that will be needed last.
    fn hold(&mut self, batch: usize, head: &BatchHead) -> Result<()> {
        while self.held_bytes() >= READ_AHEAD_BYTES {
            self.held.pop_last();
        }
        let body = self.table.body(&mut self.file, head)?;
        self.held.insert(batch, (body, head.body.end - head.body.start));
        Ok(())
    }

    fn held_bytes(&self) -> u64 {
        self.held.values().map(|(_, bytes)| bytes).sum()
    }
}

fn signal_row(batch: &RecordBatch, row: usize, read: &Read) -> Option<SignalRow> {
    let ids = column::<FixedSizeBinaryArray>(batch, "read_id")?;
    if row >= batch.num_rows() || ids.value(row) != read.id {
        return None;
    }
    if let Some(plain) = column::<LargeListArray>(batch, "signal") {
        let values = plain.value(row).as_primitive_opt::<Int16Type>()?.values().clone();
        return Some(SignalRow::Plain(values));
    }
    let signal = column::<LargeBinaryArray>(batch, "signal")?;
    let (start, length) = (signal.value_offsets()[row], signal.value_length(row));
    Some(SignalRow::Compressed {
        bytes: signal.values().slice_with_length(start as usize, length as usize),
        samples: column::<UInt32Array>(batch, "samples")?.value(row) as usize,
    })
}
