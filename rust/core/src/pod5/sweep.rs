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
    table::{Table, column},
    vbz,
};
use crate::error::Result;

/// The most batch data held for reads still to come, when reads' rows interleave.
const READ_AHEAD_BYTES: u64 = 64 << 20;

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
}

/// Samples `wanted` of a read, decoding only the rows that hold them. None if a row is damaged.
pub fn decode(rows: &[SignalRow], wanted: Range<usize>) -> Option<Vec<i16>> {
    let (mut signal, mut start, mut skipped) = (Vec::new(), 0, 0);
    for row in rows {
        if start >= wanted.end {
            break;
        }
        start += row.samples();
        match row {
            _ if start <= wanted.start => skipped = start,
            SignalRow::Compressed { bytes, samples } => vbz::decode(bytes, *samples, &mut signal)?,
            SignalRow::Plain(values) => signal.extend_from_slice(values),
        }
    }
    signal.truncate(wanted.end - skipped);
    signal.drain(..(wanted.start - skipped).min(signal.len()));
    (signal.len() == wanted.len()).then_some(signal)
}

pub struct Sweep {
    index: Arc<Index>,
    open: Option<(u32, SignalTable)>,
    traffic: Traffic,
}

impl Sweep {
    pub fn new(index: Arc<Index>) -> Self {
        Self { index, open: None, traffic: Traffic::default() }
    }

    /// The rows of the read at `position`. Ask for positions in ascending order.
    pub fn rows(&mut self, position: u32) -> Result<Vec<SignalRow>> {
        let read = &self.index.reads[position as usize];
        let table = match &mut self.open {
            Some((file, table)) if *file == read.file => table,
            slot => {
                let mut file = Container::open(&self.index.paths[read.file as usize])?;
                let table = Table::open(&mut file, Content::Signal)?;
                file.traffic = self.traffic;
                let table = SignalTable { file, table, ends: Vec::new(), held: BTreeMap::new() };
                &mut slot.insert((read.file, table)).1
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
    /// The row after each batch passed so far. Batches may differ in size.
    ends: Vec<u64>,
    held: BTreeMap<usize, RecordBatch>,
}

impl SignalTable {
    fn rows(&mut self, read: &Read, numbers: &[u32]) -> Result<Vec<SignalRow>> {
        let mut rows = Vec::with_capacity(numbers.len());
        for &number in numbers {
            let is_first = rows.is_empty();
            let batch = self.load(number.into(), if is_first { 0 } else { READ_AHEAD_BYTES })?;
            if is_first {
                self.held.retain(|&held, _| held >= batch);
            }
            let start = batch.checked_sub(1).map_or(0, |before| self.ends[before]);
            let row = signal_row(&self.held[&batch], (u64::from(number) - start) as usize, read);
            rows.push(row.ok_or_else(|| self.file.damaged("a read points at another's signal"))?);
        }
        if rows.iter().map(SignalRow::samples).sum::<usize>() != read.samples as usize {
            return Err(self.file.damaged("a read's rows do not add up to its length"));
        }
        Ok(rows)
    }

    /// Holds the batch of `row`, and up to `read_ahead` bytes of the batches on the way there.
    fn load(&mut self, row: u64, mut read_ahead: u64) -> Result<usize> {
        while self.ends.last().is_none_or(|&end| end <= row) {
            let batch = self.ends.len();
            if batch == self.table.batch_count() {
                return Err(self.file.damaged("a read points past the signal table"));
            }
            let head = self.table.head(&mut self.file, batch)?;
            self.ends.push(self.ends.last().unwrap_or(&0) + head.rows);
            read_ahead = read_ahead.saturating_sub(head.body.end - head.body.start);
            if self.ends[batch] > row || read_ahead > 0 {
                self.held.insert(batch, self.table.body(&mut self.file, &head)?);
            }
        }
        let batch = self.ends.partition_point(|&end| end <= row);
        if !self.held.contains_key(&batch) {
            self.held.insert(batch, self.table.batch(&mut self.file, batch)?);
        }
        Ok(batch)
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
