//! Fetches signal a row at a time. In a barcoded run every batch holds a few reads of each sample,
//! so samples that read whole batches would each read most of the run.

use std::ops::Range;

use arrow_buffer::Buffer;
use arrow_schema::DataType;

use super::{
    container::Container,
    index::Read,
    sweep::SignalRow,
    table::{BatchHead, Table},
};
use crate::error::Result;

/// Places among a batch's Arrow buffers, where each column starts with one for its nulls.
const IDS: usize = 1;
const OFFSETS: usize = 3;
const SIGNAL: usize = 4;
const SAMPLES: usize = 6;

/// Whether the table has the columns that those places stand for: the sequencer's, compressed.
pub fn is_possible(table: &Table) -> bool {
    let usual = [
        ("read_id", &DataType::FixedSizeBinary(16)),
        ("signal", &DataType::LargeBinary),
        ("samples", &DataType::UInt32),
    ];
    let fields = table.schema.fields().iter();
    fields.map(|field| (field.name().as_str(), field.data_type())).take(usual.len()).eq(usual)
}

/// One row of a batch. None if it is not the read's, or lies outside its buffers.
pub fn fetch(
    file: &mut Container,
    head: &BatchHead,
    row: u64,
    read: &Read,
) -> Result<Option<SignalRow>> {
    let mut part = |buffer, within: Range<u64>| {
        head.place_in_buffer(buffer, within).map(|range| file.read(range)).transpose()
    };
    if part(IDS, 16 * row..16 * (row + 1))?.is_none_or(|id| id != read.id) {
        return Ok(None);
    }
    let Some(offsets) = part(OFFSETS, 8 * row..8 * (row + 2))? else { return Ok(None) };
    let [start, end] = [0, 1].map(|at| u64::from_le_bytes(offsets.as_chunks().0[at]));
    let signal = part(SIGNAL, start..end)?;
    let samples = part(SAMPLES, 4 * row..4 * (row + 1))?;
    Ok(signal.zip(samples).map(|(signal, samples)| SignalRow::Compressed {
        bytes: Buffer::from_vec(signal),
        samples: u32::from_le_bytes(samples.as_chunks().0[0]) as usize,
    }))
}
