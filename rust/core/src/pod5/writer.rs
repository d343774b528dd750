//! Writes some reads of an index as a new POD5, with their compressed signal as it is.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Seek, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use arrow_array::{
    RecordBatch,
    builder::{ArrayBuilder, FixedSizeBinaryBuilder, LargeBinaryBuilder, UInt32Builder},
};
use arrow_ipc::{
    MetadataVersion,
    writer::{DictionaryHandling, FileWriter, IpcWriteOptions},
};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::{
    container::{Content, SIGNATURE, write_footer},
    index::Index,
    rewrite::{Layout, ReadRewriter, RunRewriter},
    sweep::{SignalRow, Sweep},
    vbz,
};
use crate::error::{AtPath, Error, Result};

const SOFTWARE: &str = "lamprey";
/// The `pod5` package takes every signal batch to be as long as the first.
const ROWS_PER_BATCH: usize = 100;

/// Writes the reads at `positions`, which ascend.
pub fn write_reads(index: &Arc<Index>, positions: &[u32], path: &Path) -> Result<()> {
    let layout = Layout::newest(index)?;
    let mut out = Output::create(path, identifier(index, positions), &layout.version)?;
    out.table(Content::Signal, &signal_schema(), |table| write_signal(index, positions, table))?;
    out.table(Content::Runs, &layout.runs, |table| {
        let mut rewriter = RunRewriter::default();
        index.paths.iter().try_for_each(|path| rewriter.copy(path, table))
    })?;
    out.table(Content::Reads, &layout.reads, |table| {
        let mut rewriter = ReadRewriter::new(index);
        let file_of = |position: &u32| index.reads[*position as usize].file;
        let mut by_file = positions.chunk_by(|a, b| file_of(a) == file_of(b));
        by_file.try_for_each(|positions| rewriter.copy(positions, table))
    })?;
    out.finish()
}

/// The same reads give the same identifier, and so the same bytes.
fn identifier(index: &Index, positions: &[u32]) -> Uuid {
    let mut hash = Xxh3::new();
    positions.iter().for_each(|&position| hash.update(&index.reads[position as usize].id));
    uuid::Builder::from_random_bytes(hash.digest128().to_le_bytes()).into_uuid()
}

fn signal_schema() -> Schema {
    let extension = |name: &str, data_type, extension: &str| {
        Field::new(name, data_type, true).with_metadata(HashMap::from([
            ("ARROW:extension:name".to_owned(), extension.to_owned()),
            ("ARROW:extension:metadata".to_owned(), String::new()),
        ]))
    };
    Schema::new(vec![
        extension("read_id", DataType::FixedSizeBinary(16), "minknow.uuid"),
        extension("signal", DataType::LargeBinary, "minknow.vbz"),
        Field::new("samples", DataType::UInt32, true),
    ])
}

fn write_signal(index: &Arc<Index>, positions: &[u32], table: &mut TableWriter) -> Result<()> {
    let mut sweep = Sweep::new(index.clone());
    let mut rows = Vec::new();
    for &position in positions {
        for row in sweep.rows(position)? {
            // A copy, so that a sparse selection does not hold a hundred whole batches.
            let bytes = match &row {
                SignalRow::Compressed { bytes, .. } => bytes.to_vec(),
                SignalRow::Plain(values) => vbz::encode(values).at(table.path)?,
            };
            rows.push((index.reads[position as usize].id, bytes, row.samples() as u32));
            if rows.len() == ROWS_PER_BATCH {
                table.write(signal_batch(&std::mem::take(&mut rows), table.schema.clone()))?;
            }
        }
    }
    if rows.is_empty() { Ok(()) } else { table.write(signal_batch(&rows, table.schema.clone())) }
}

fn signal_batch(rows: &[([u8; 16], Vec<u8>, u32)], schema: SchemaRef) -> Built {
    let bytes = rows.iter().map(|row| row.1.len()).sum();
    let mut ids = FixedSizeBinaryBuilder::new(16);
    let mut signal = LargeBinaryBuilder::with_capacity(rows.len(), bytes);
    let mut samples = UInt32Builder::new();
    for (id, bytes, count) in rows {
        ids.append_value(id)?;
        signal.append_value(bytes);
        samples.append_value(*count);
    }
    let columns: [&mut dyn ArrayBuilder; 3] = [&mut ids, &mut signal, &mut samples];
    RecordBatch::try_new(schema, columns.map(|column| column.finish()).to_vec())
}

pub type Built = std::result::Result<RecordBatch, ArrowError>;

pub struct TableWriter<'a> {
    pub schema: SchemaRef,
    path: &'a Path,
    writer: FileWriter<&'a mut BufWriter<File>>,
}

impl TableWriter<'_> {
    pub fn write(&mut self, batch: Built) -> Result<()> {
        batch.and_then(|batch| self.writer.write(&batch)).map_err(|e| write_error(self.path, e))
    }
}

fn write_error(path: &Path, error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => Error::io(path, &error),
        other => {
            let remedy = "bring them to one version with: pod5 update";
            Error::at(path, format!("cannot join these POD5 files ({other}); {remedy}"))
        }
    }
}

struct Output<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    identifier: Uuid,
    version: &'a str,
    contents: Vec<(Content, Range<u64>)>,
}

impl<'a> Output<'a> {
    fn create(path: &'a Path, identifier: Uuid, version: &'a str) -> Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 18, File::create(path).at(path)?);
        file.write_all(&[&SIGNATURE[..], identifier.as_bytes()].concat()).at(path)?;
        Ok(Self { path, file, identifier, version, contents: Vec::new() })
    }

    fn table(
        &mut self,
        content: Content,
        schema: &Schema,
        fill: impl FnOnce(&mut TableWriter) -> Result<()>,
    ) -> Result<()> {
        let path = self.path;
        let start = self.file.stream_position().at(path)?;
        let schema = Arc::new(schema.clone().with_metadata(HashMap::from([
            ("MINKNOW:file_identifier".to_owned(), self.identifier.to_string()),
            ("MINKNOW:software".to_owned(), SOFTWARE.to_owned()),
            ("MINKNOW:pod5_version".to_owned(), self.version.to_owned()),
        ])));
        let writer = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)
            .map(|options| options.with_dictionary_handling(DictionaryHandling::Delta))
            .and_then(|options| FileWriter::try_new_with_options(&mut self.file, &schema, options))
            .map_err(|error| write_error(path, error))?;
        let mut table = TableWriter { schema, path, writer };
        fill(&mut table)?;
        table.writer.finish().map_err(|error| write_error(path, error))?;
        drop(table);

        let end = self.file.stream_position().at(path)?;
        self.contents.push((content, start..end));
        let padding = &[0; 8][..(end.next_multiple_of(8) - end) as usize];
        self.file.write_all(&[padding, self.identifier.as_bytes()].concat()).at(path)
    }

    fn finish(mut self) -> Result<()> {
        let names = [&self.identifier.to_string(), SOFTWARE, self.version];
        write_footer(&mut self.file, names, &self.contents, self.identifier.as_bytes())
            .and_then(|()| self.file.flush())
            .at(self.path)
    }
}
