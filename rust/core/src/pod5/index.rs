//! Where each read's signal lies, across all of a sample's POD5 files.

use std::path::{Path, PathBuf};

use arrow_array::{
    Array, DictionaryArray, FixedSizeBinaryArray, Float32Array, ListArray, MapArray, RecordBatch,
    StringArray, UInt16Array, UInt64Array,
    cast::AsArray,
    types::{Int16Type, UInt64Type},
};
use hashbrown::HashTable;
use serde::Serialize;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    container::{Container, Content},
    table::{Table, column},
};
use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Serialize)]
pub struct Run {
    pub acquisition_id: String,
    pub flow_cell_id: String,
    pub flow_cell_product_code: String,
    pub sequencing_kit: String,
    pub experiment_type: String,
    pub sample_rate: u16,
}

pub struct Read {
    pub id: [u8; 16],
    pub file: u32,
    /// Its row in the file's read table.
    pub table_row: u32,
    pub run: u32,
    pub samples: u32,
    /// Picoamps are `(raw + offset) * scale`.
    pub offset: f32,
    pub scale: f32,
    rows_start: u32,
    row_count: u32,
}

/// Reads in the order of their signal on disk. A read's place in that order is its *position*.
#[derive(Default)]
pub struct Index {
    pub paths: Vec<PathBuf>,
    pub runs: Vec<Run>,
    pub reads: Vec<Read>,
    /// Why each skipped file could not be read.
    pub skipped: Vec<Error>,
    /// Reads whose id an earlier one has. The earlier one is used.
    pub repeated_ids: u64,
    signal_rows: Vec<u32>,
    positions: HashTable<u32>,
}

impl Index {
    /// Opens one file at a time, so any number fit the limit on open files.
    pub fn build(paths: &[PathBuf], skip_bad_files: bool) -> Result<Self> {
        let mut index = Self::default();
        for path in paths {
            let (reads, runs) = (index.reads.len(), index.runs.len());
            if let Err(error) = index.add_file(path) {
                index.reads.truncate(reads);
                index.runs.truncate(runs);
                index.skipped.push(error);
            }
        }
        if !skip_bad_files || index.paths.is_empty() {
            Error::all(&index.skipped)?;
        }
        index.reads.shrink_to_fit();
        index.hash_ids();
        Ok(index)
    }

    /// The position of the read with this name.
    pub fn find(&self, name: &[u8]) -> Option<u32> {
        let id = Uuid::try_parse_ascii(name).ok()?.into_bytes();
        self.positions.find(xxh3_64(&id), |&at| self.reads[at as usize].id == id).copied()
    }

    /// The rows of the signal table that hold a read, in time order.
    pub fn signal_rows(&self, read: &Read) -> &[u32] {
        &self.signal_rows[read.rows_start as usize..][..read.row_count as usize]
    }

    fn hash_ids(&mut self) {
        let reads = &self.reads;
        let hash = |at: &u32| xxh3_64(&reads[*at as usize].id);
        self.positions = HashTable::with_capacity(reads.len());
        for at in 0..reads.len() as u32 {
            let same = |other: &u32| reads[*other as usize].id == reads[at as usize].id;
            let kept = *self.positions.entry(hash(&at), same, hash).or_insert(at).get();
            if kept != at {
                self.repeated_ids += 1;
            }
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut file = Container::open(path)?;
        let runs = Table::open(&mut file, Content::Runs)?;
        let mut file_runs = Vec::new();
        for batch in 0..runs.batch_count() {
            let batch = runs.batch(&mut file, batch)?;
            let added = self.add_runs(&batch, &mut file_runs);
            added.ok_or_else(|| file.damaged("its run table is malformed"))?;
        }
        let first = self.reads.len();
        let reads = Table::open(&mut file, Content::Reads)?;
        for batch in 0..reads.batch_count() {
            let batch = reads.batch(&mut file, batch)?;
            let added = self.add_reads(&batch, first, &file_runs);
            added.ok_or_else(|| file.damaged("its read table is malformed"))?;
        }
        let rows = &self.signal_rows;
        self.reads[first..].sort_unstable_by_key(|read| {
            ((read.row_count > 0).then(|| rows[read.rows_start as usize]), read.table_row)
        });
        self.paths.push(path.to_owned());
        Ok(())
    }

    /// Appends the numbers of the batch's runs to `numbers`.
    fn add_runs(&mut self, batch: &RecordBatch, numbers: &mut Vec<u32>) -> Option<()> {
        for row in 0..batch.num_rows() {
            let text = |name| Some(column::<StringArray>(batch, name)?.value(row).to_owned());
            let run = Run {
                acquisition_id: text("acquisition_id")?,
                flow_cell_id: text("flow_cell_id")?,
                flow_cell_product_code: text("flow_cell_product_code")?,
                sequencing_kit: text("sequencing_kit")?,
                experiment_type: experiment_type(batch, row).unwrap_or_default(),
                sample_rate: column::<UInt16Array>(batch, "sample_rate")?.value(row),
            };
            let number = self.runs.iter().position(|known| *known == run);
            numbers.push(number.unwrap_or(self.runs.len()) as u32);
            if number.is_none() {
                self.runs.push(run);
            }
        }
        Some(())
    }

    fn add_reads(
        &mut self,
        batch: &RecordBatch,
        first_of_file: usize,
        file_runs: &[u32],
    ) -> Option<()> {
        let ids = column::<FixedSizeBinaryArray>(batch, "read_id")?;
        let signal = column::<ListArray>(batch, "signal")?;
        let rows = signal.values().as_primitive_opt::<UInt64Type>()?.values();
        let samples = column::<UInt64Array>(batch, "num_samples")?;
        let offsets = column::<Float32Array>(batch, "calibration_offset")?;
        let scales = column::<Float32Array>(batch, "calibration_scale")?;
        let runs = column::<DictionaryArray<Int16Type>>(batch, "run_info")?;
        let run_names = runs.values().as_string_opt::<i32>()?;
        let number =
            |id: &str| file_runs.iter().find(|&&at| self.runs[at as usize].acquisition_id == id);
        let run_numbers: Vec<_> = run_names.iter().map(|id| number(id?).copied()).collect();
        for (row, ends) in signal.value_offsets().windows(2).enumerate() {
            let rows_start = self.signal_rows.len().try_into().ok()?;
            for &signal_row in rows.get(ends[0] as usize..ends[1] as usize)? {
                self.signal_rows.push(signal_row.try_into().ok()?);
            }
            self.reads.push(Read {
                id: ids.value(row).try_into().ok()?,
                file: self.paths.len() as u32,
                table_row: (self.reads.len() - first_of_file) as u32,
                run: (*run_numbers.get(runs.key(row)?)?)?,
                samples: samples.value(row).try_into().ok()?,
                offset: offsets.value(row),
                scale: scales.value(row),
                rows_start,
                row_count: (ends[1] - ends[0]) as u32,
            });
        }
        Some(())
    }
}

fn experiment_type(runs: &RecordBatch, row: usize) -> Option<String> {
    let tags = column::<MapArray>(runs, "context_tags")?.value(row);
    let (keys, values) = (tags.column(0).as_string_opt::<i32>()?, tags.column(1));
    let at = (0..keys.len()).find(|&at| keys.value(at) == "experiment_type")?;
    Some(values.as_string_opt::<i32>()?.value(at).to_owned())
}

/// True for a whole file of schema 0 to 2, which has no run table.
pub fn is_legacy(path: &Path) -> bool {
    Container::open(path).is_ok_and(|file| file.find(Content::Runs).is_none())
}
