//! An Arrow table inside a POD5, read one batch at a time.

use std::{collections::HashMap, ops::Range, sync::Arc};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::{Block, Message, reader};
use arrow_schema::{ArrowError, SchemaRef};

use super::container::{Container, Content};
use crate::error::{Result, unless_panicking};

/// The footer's length and Arrow's closing magic.
const TRAILER_BYTES: u64 = 10;

type Decoded<T> = std::result::Result<T, ArrowError>;

pub struct Table {
    pub schema: SchemaRef,
    start: u64,
    blocks: Vec<Block>,
    dictionaries: HashMap<i64, ArrayRef>,
}

/// The part of a batch that precedes its data.
pub struct BatchHead {
    pub rows: u64,
    pub body: Range<u64>,
    message: Vec<u8>,
}

impl BatchHead {
    /// Where in the file some bytes of one of the batch's buffers lie. None if it is too short.
    pub fn place_in_buffer(&self, buffer: usize, within: Range<u64>) -> Option<Range<u64>> {
        let batch = parse_message(&self.message).ok()?.header_as_record_batch()?;
        let buffer = batch.buffers()?.iter().nth(buffer)?;
        let start = self.body.start.checked_add(buffer.offset().try_into().ok()?)?;
        let end = start.checked_add(within.end)?;
        let fits = within.start <= within.end && within.end <= buffer.length().try_into().ok()?;
        (fits && end <= self.body.end).then(|| start + within.start..end)
    }
}

impl Table {
    pub fn open(file: &mut Container, content: Content) -> Result<Self> {
        let range = file.find(content).ok_or_else(|| file.damaged("a table is missing"))?;
        let end = range.end.saturating_sub(TRAILER_BYTES);
        let trailer = file.read(end..end + TRAILER_BYTES)?;
        let length = decode(file, || reader::read_footer_length(trailer.try_into().unwrap()))?;
        let footer = file.read_metadata(end.wrapping_sub(length as u64)..end)?;
        let (schema, blocks, dictionary_blocks) = decode(file, || parse_footer(&footer))?;
        let mut table = Self { schema, start: range.start, blocks, dictionaries: HashMap::new() };
        for block in dictionary_blocks {
            table.read_dictionary(file, &block)?;
        }
        Ok(table)
    }

    pub fn batch_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn head(&self, file: &mut Container, batch: usize) -> Result<BatchHead> {
        let (message, body) = self.read_message(file, &self.blocks[batch])?;
        let rows = decode(file, || {
            let batch = parse_message(&message)?.header_as_record_batch().ok_or_else(malformed)?;
            u32::try_from(batch.length()).map_err(|_| malformed())
        })?;
        Ok(BatchHead { rows: rows.into(), body, message })
    }

    pub fn body(&self, file: &mut Container, head: &BatchHead) -> Result<RecordBatch> {
        let body = Buffer::from_vec(file.read(head.body.clone())?);
        decode(file, || {
            let message = parse_message(&head.message)?;
            let batch = message.header_as_record_batch().ok_or_else(malformed)?;
            let (schema, version) = (self.schema.clone(), message.version());
            reader::read_record_batch(&body, batch, schema, &self.dictionaries, None, &version)
        })
    }

    pub fn batch(&self, file: &mut Container, batch: usize) -> Result<RecordBatch> {
        let head = self.head(file, batch)?;
        self.body(file, &head)
    }

    fn read_message(&self, file: &mut Container, block: &Block) -> Result<(Vec<u8>, Range<u64>)> {
        let start = self.start.saturating_add(block.offset() as u64);
        let body = start.saturating_add(block.metaDataLength() as u64);
        let message = file.read_metadata(start..body)?;
        // The length is stated twice, so that one damaged copy cannot have much of the file read.
        let stated = decode(file, || Ok(parse_message(&message)?.bodyLength()))?;
        let length = (stated as u64).min(block.bodyLength() as u64);
        Ok((message, body..body.saturating_add(length)))
    }

    fn read_dictionary(&mut self, file: &mut Container, block: &Block) -> Result<()> {
        let (message, body) = self.read_message(file, block)?;
        let body = Buffer::from_vec(file.read(body)?);
        decode(file, || {
            let message = parse_message(&message)?;
            let batch = message.header_as_dictionary_batch().ok_or_else(malformed)?;
            let version = message.version();
            reader::read_dictionary(&body, batch, &self.schema, &mut self.dictionaries, &version)
        })
    }
}

/// A column by name and type.
pub fn column<'a, T: Array + 'static>(batch: &'a RecordBatch, name: &str) -> Option<&'a T> {
    batch.column_by_name(name)?.as_any().downcast_ref()
}

fn malformed() -> ArrowError {
    ArrowError::ParseError("a table is malformed".into())
}

fn parse_footer(bytes: &[u8]) -> Decoded<(SchemaRef, Vec<Block>, Vec<Block>)> {
    let footer = arrow_ipc::root_as_footer(bytes).map_err(|_| malformed())?;
    let schema = arrow_ipc::convert::try_fb_to_schema(footer.schema().ok_or_else(malformed)?)?;
    let batches = footer.recordBatches().into_iter().flatten().copied().collect();
    Ok((Arc::new(schema), batches, footer.dictionaries().into_iter().flatten().copied().collect()))
}

fn parse_message(bytes: &[u8]) -> Decoded<Message<'_>> {
    let prefix = if bytes.starts_with(&[0xff; 4]) { 8 } else { 4 };
    arrow_ipc::root_as_message(bytes.get(prefix..).ok_or_else(malformed)?).map_err(|_| malformed())
}

/// Runs Arrow's decoder, which panics on some damaged input, and reports either kind of failure.
fn decode<T>(file: &Container, work: impl FnOnce() -> Decoded<T>) -> Result<T> {
    let outcome = unless_panicking(work);
    outcome.unwrap_or_else(|| Err(malformed())).map_err(|error| file.damaged(error))
}
