//! Writes some reads of an index as a new POD5, with their compressed signal as it is.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Seek, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use arrow_array::{ArrayRef, FixedSizeBinaryArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_ipc::{
    MetadataVersion,
    writer::{DictionaryHandling, FileWriter, IpcWriteOptions},
};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::{
    container::{Content, SIGNATURE, Traffic, write_footer},
    index::Index,
    rewrite::{Layout, ReadRewriter, RunRewriter},
    sweep::{Fetch, SignalRow, Sweep},
    vbz,
};
use crate::error::{AtPath, Error, Poll, Result};

const SOFTWARE: &str = "lamprey";
/// The `pod5` package takes every signal batch to be as long as the first.
const ROWS_PER_BATCH: usize = 100;

/// Writes the reads at `positions`, which ascend.
pub fn write_reads(
    index: &Arc<Index>,
    positions: &[u32],
    fetch: Fetch,
    path: &Path,
    poll: Poll,
) -> Result<Traffic> {
    let layout = Layout::newest(index)?;
    let mut out = Output::create(path, identifier(index, positions), &layout.version)?;
    let mut sweep = Sweep::new(index.clone());
    sweep.fetch = fetch;
    let reads = positions.iter().map(|&position| (position, index.reads[position as usize].id));
    out.table(Content::Signal, &signal_schema(), |t| write_signal(&mut sweep, reads, t, poll))?;
    out.table(Content::Runs, &layout.runs, |table| {
        let mut rewriter = RunRewriter::default();
        index.paths.iter().try_for_each(|path| rewriter.copy(path, table))
    })?;
    out.table(Content::Reads, &layout.reads, |table| {
        let mut rewriter = ReadRewriter::new(index);
        let file_of = |position: &u32| index.reads[*position as usize].file;
        let mut by_file = positions.chunk_by(|a, b| file_of(a) == file_of(b));
        by_file.try_for_each(|positions| rewriter.copy(positions, table))?;
        rewriter.finish(table)
    })?;
    out.finish().map(|()| sweep.traffic())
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

fn write_signal(
    sweep: &mut Sweep,
    reads: impl Iterator<Item = (u32, [u8; 16])>,
    table: &mut TableWriter,
    poll: Poll,
) -> Result<()> {
    let mut rows = SignalRows::default();
    for (position, id) in reads {
        for row in sweep.rows(position)? {
            rows.ids.push(id);
            rows.samples.push(row.samples() as u32);
            match &row {
                SignalRow::Compressed { bytes, .. } => rows.bytes.extend_from_slice(bytes),
                SignalRow::Plain(values) => rows.bytes.extend(vbz::encode(values).at(table.path)?),
            }
            rows.ends.push(rows.bytes.len() as i64);
            if rows.ids.len() == ROWS_PER_BATCH {
                rows.write(table)?;
                poll()?;
            }
        }
    }
    if rows.ids.is_empty() { Ok(()) } else { rows.write(table) }
}

#[derive(Default)]
struct SignalRows {
    ids: Vec<[u8; 16]>,
    bytes: Vec<u8>,
    ends: Vec<i64>,
    samples: Vec<u32>,
}

impl SignalRows {
    /// Leaves no rows, but keeps their memory for the next.
    fn write(&mut self, table: &mut TableWriter) -> Result<()> {
        let bytes = Buffer::from_vec(std::mem::take(&mut self.bytes));
        let offsets = OffsetBuffer::new([0].into_iter().chain(self.ends.drain(..)).collect());
        let ids = Buffer::from_iter(self.ids.drain(..).flatten());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(FixedSizeBinaryArray::new(16, ids, None)),
            Arc::new(LargeBinaryArray::new(offsets, bytes.clone(), None)),
            Arc::new(UInt32Array::from_iter_values(self.samples.drain(..))),
        ];
        table.write(RecordBatch::try_new(table.schema.clone(), columns))?;
        self.bytes = bytes.into_vec().unwrap_or_default();
        self.bytes.clear();
        Ok(())
    }
}

pub type Built = std::result::Result<RecordBatch, ArrowError>;

pub struct TableWriter<'a> {
    pub schema: SchemaRef,
    path: &'a Path,
    writer: FileWriter<&'a mut BufWriter<File>>,
}

impl TableWriter<'_> {
    pub fn write(&mut self, batch: Built) -> Result<()> {
        batch.and_then(|batch| self.writer.write(&batch)).map_err(|e| self.error(e))
    }

    pub fn error(&self, error: ArrowError) -> Error {
        write_error(self.path, error)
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
