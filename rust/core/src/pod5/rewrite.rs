//! Copies rows of read and run tables from files of several schema versions into one.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use arrow_array::{
    Array, ArrayRef, DictionaryArray, Float32Array, Int16Array, ListArray, RecordBatch,
    StringArray, UInt16Array, UInt32Array, UInt64Array, cast::AsArray, types::Int16Type,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use arrow_select::{concat::concat, take::take_record_batch};

use super::{
    container::{Container, Content},
    index::Index,
    table::{Table, column},
    writer::{Built, TableWriter},
};
use crate::error::{Error, Result};

/// The `pod5` package counts reads as if every batch but the last were as long as the first.
const READS_PER_BATCH: usize = 1000;

type Columns = std::result::Result<Vec<ArrayRef>, ArrowError>;

/// The schemas to write: those of the newest input, which hold every older column.
pub struct Layout {
    pub version: String,
    pub reads: SchemaRef,
    pub runs: SchemaRef,
}

impl Layout {
    pub fn newest(index: &Index) -> Result<Self> {
        let layouts = index.paths.iter().map(|path| Self::of(path)).collect::<Result<Vec<_>>>()?;
        let numbers = |layout: &Self| -> Vec<u32> {
            layout.version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
        };
        layouts.into_iter().max_by_key(numbers).ok_or_else(|| Error("no POD5 file given".into()))
    }

    fn of(path: &Path) -> Result<Self> {
        let mut file = Container::open(path)?;
        let reads = Table::open(&mut file, Content::Reads)?.schema;
        let version = reads.metadata().get("MINKNOW:pod5_version").cloned();
        let version = version.ok_or_else(|| file.damaged("it states no version"))?;
        Ok(Self { version, reads, runs: Table::open(&mut file, Content::Runs)?.schema })
    }
}

/// Copies each run once.
#[derive(Default)]
pub struct RunRewriter(HashSet<String>);

impl RunRewriter {
    pub fn copy(&mut self, path: &Path, out: &mut TableWriter) -> Result<()> {
        let mut file = Container::open(path)?;
        let table = Table::open(&mut file, Content::Runs)?;
        for batch in 0..table.batch_count() {
            let batch = table.batch(&mut file, batch)?;
            let ids = column::<StringArray>(&batch, "acquisition_id").into_iter().flatten();
            for (row, id) in ids.enumerate() {
                if self.0.insert(id.unwrap_or_default().to_owned()) {
                    let columns = batch.slice(row, 1).columns().to_vec();
                    out.write(RecordBatch::try_new(out.schema.clone(), columns))?;
                }
            }
        }
        Ok(())
    }
}

/// A kept read: its row in the old read table, and its rows in the new signal table.
type Kept = (u32, std::ops::Range<u64>);

pub struct ReadRewriter<'a> {
    index: &'a Index,
    next_signal_row: u64,
    /// An Arrow file has one dictionary a column, which may only grow.
    dictionaries: HashMap<String, Vec<String>>,
    /// The columns of the reads that are yet to be written, with keys in place of dictionaries.
    waiting: Vec<ArrayRef>,
}

impl<'a> ReadRewriter<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, next_signal_row: 0, dictionaries: HashMap::new(), waiting: Vec::new() }
    }

    /// Copies the reads at `positions`, which are all of one file.
    pub fn copy(&mut self, positions: &[u32], out: &mut TableWriter) -> Result<()> {
        let mut kept: Vec<Kept> = Vec::new();
        for read in positions.iter().map(|&position| &self.index.reads[position as usize]) {
            let first = self.next_signal_row;
            self.next_signal_row += self.index.signal_rows(read).len() as u64;
            kept.push((read.table_row, first..self.next_signal_row));
        }
        kept.sort_unstable_by_key(|read| read.0);

        let source = self.index.reads[positions[0] as usize].file;
        let mut file = Container::open(&self.index.paths[source as usize])?;
        let table = Table::open(&mut file, Content::Reads)?;
        let (mut rest, mut start) = (&kept[..], 0);
        for batch in 0..table.batch_count() {
            let head = table.head(&mut file, batch)?;
            let end = start + head.rows as u32;
            let (here, later) = rest.split_at(rest.partition_point(|read| read.0 < end));
            if !here.is_empty() {
                let batch = table.body(&mut file, &head)?;
                let columns = self.rewrite(&batch, start, here, &out.schema);
                self.waiting =
                    columns.and_then(|new| self.after_waiting(new)).map_err(|e| out.error(e))?;
                self.write_batches(READS_PER_BATCH, out)?;
            }
            (rest, start) = (later, end);
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut TableWriter) -> Result<()> {
        self.write_batches(1, out)
    }

    fn after_waiting(&self, new: Vec<ArrayRef>) -> Columns {
        if self.waiting.is_empty() {
            return Ok(new);
        }
        self.waiting.iter().zip(&new).map(|(old, new)| concat(&[old, new])).collect()
    }

    /// Writes batches for as long as at least `fewest` reads are waiting.
    fn write_batches(&mut self, fewest: usize, out: &mut TableWriter) -> Result<()> {
        while let Some(waiting) = self.waiting.first().map(Array::len).filter(|&n| n >= fewest) {
            let rows = waiting.min(READS_PER_BATCH);
            out.write(self.first_rows(rows, out.schema.clone()))?;
            self.waiting.iter_mut().for_each(|column| *column = column.slice(rows, waiting - rows));
        }
        Ok(())
    }

    fn first_rows(&self, rows: usize, schema: SchemaRef) -> Built {
        let columns = schema.fields().iter().zip(&self.waiting).map(|(field, column)| {
            let column = column.slice(0, rows);
            let Some(values) = self.dictionaries.get(field.name()) else { return Ok(column) };
            let values = Arc::new(StringArray::from_iter_values(values));
            Ok(Arc::new(DictionaryArray::try_new(
                column.as_primitive::<Int16Type>().clone(),
                values,
            )?) as _)
        });
        RecordBatch::try_new(schema.clone(), columns.collect::<Columns>()?)
    }

    fn rewrite(&mut self, old: &RecordBatch, start: u32, kept: &[Kept], to: &Schema) -> Columns {
        let rows = UInt32Array::from_iter_values(kept.iter().map(|read| read.0 - start));
        let old = take_record_batch(old, &rows)?;
        let columns = to.fields().iter().map(|field| {
            let unknown = || ArrowError::SchemaError(format!("column {}", field.name()));
            self.new_column(&old, kept, field).ok_or_else(unknown)
        });
        columns.collect()
    }

    fn new_column(&mut self, old: &RecordBatch, kept: &[Kept], field: &Field) -> Option<ArrayRef> {
        let name = field.name().as_str();
        Some(match (name, field.data_type(), old.column_by_name(name)) {
            ("signal", DataType::List(item), _) => {
                let lengths = kept.iter().map(|read| (read.1.end - read.1.start) as usize);
                let rows = UInt64Array::from_iter_values(kept.iter().flat_map(|r| r.1.clone()));
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(ListArray::try_new(item.clone(), offsets, Arc::new(rows), None).ok()?)
            }
            (_, DataType::Dictionary(..), Some(column)) => self.new_keys(name, column)?,
            (_, wanted, Some(column)) if column.data_type() == wanted => column.clone(),
            ("channel" | "channel_32bit", DataType::UInt32, _) => Arc::new(channels(old)?),
            ("channel", DataType::UInt16, _) => {
                let narrow: UInt16Array = channels(old)?.unary(|c| c.try_into().unwrap_or(0));
                Arc::new(narrow)
            }
            // POD5 writes NaN for a level that was not measured.
            (_, DataType::Float32, None) => {
                Arc::new(Float32Array::from_value(f32::NAN, kept.len()))
            }
            _ => return None,
        })
    }

    fn new_keys(&mut self, name: &str, column: &ArrayRef) -> Option<ArrayRef> {
        let old = column.as_dictionary_opt::<Int16Type>()?;
        let values = self.dictionaries.entry(name.to_owned()).or_default();
        let mut new_keys = Vec::new();
        for value in old.values().as_string_opt::<i32>()? {
            let value = value.unwrap_or_default();
            let key = values.iter().position(|known| known == value).unwrap_or_else(|| {
                values.push(value.to_owned());
                values.len() - 1
            });
            new_keys.push(i16::try_from(key).ok()?);
        }
        let keys: Int16Array = old.keys_iter().map(|key| Some(new_keys[key?])).collect();
        Some(Arc::new(keys))
    }
}

fn channels(reads: &RecordBatch) -> Option<UInt32Array> {
    let narrow = || Some(column::<UInt16Array>(reads, "channel")?.unary(u32::from));
    column::<UInt32Array>(reads, "channel").cloned().or_else(narrow)
}
