//! Reads one BAM, CRAM or SAM file, known by its content.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{
    cram::{self, CramRecords, CramReference},
    header::{Header, read_field, read_u32},
    inflate::Inflater,
    record::Record,
    sam::Encoder,
};
use crate::{
    error::{AtPath, Error, Result, quoted},
    text::{self, Text},
};

const MAGIC: &[u8; 4] = b"BAM\x01";
/// The empty block that ends every whole BAM.
const END_MARKER: &[u8; 28] =
    b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

pub struct AlignmentFile {
    pub path: PathBuf,
    pub header: Header,
    body: Body,
}

/// What follows the header.
enum Body {
    Bam(Text),
    Cram(CramRecords),
    Sam(Box<SamLines>),
}

struct SamLines {
    stream: Text,
    encoder: Encoder,
    lines_read: usize,
}

impl AlignmentFile {
    pub fn open(path: &Path, reference: &CramReference, threads: usize) -> Result<Self> {
        let mut stream = text::open(path)?;
        let start = stream.fill_buf().at(path)?;
        let (header, body) = if start.starts_with(MAGIC) {
            stream = open_bgzf(path, threads)?;
            (Header::read(&mut stream).at(path)?, Body::Bam(stream))
        } else if start.starts_with(cram::MAGIC) {
            let (header, records) = CramRecords::open(path, reference, threads)?;
            (header, Body::Cram(records))
        } else if is_sam(start) {
            let header = read_sam_header(&mut stream).at(path)?;
            let (encoder, lines_read) = (Encoder::new(&header), header.text.lines().count());
            (header, Body::Sam(Box::new(SamLines { stream, encoder, lines_read })))
        } else {
            let cause = format!("not a BAM or SAM file, as it starts with {}", quoted(start));
            let remedy = "give the file just as the basecaller or the aligner wrote it";
            return Err(Error::at(path, format!("{cause}; {remedy}")));
        };
        Ok(Self { path: path.to_owned(), header, body })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let Some(bytes) = self.next_bytes()? else { return Ok(None) };
        let record = Record::new(bytes);
        record.map(Some).ok_or_else(|| Error::damaged(&self.path, "a record is malformed"))
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        match &mut self.body {
            Body::Bam(stream) => next_bam_record(stream, &self.path),
            Body::Cram(records) => records.next_bytes(),
            Body::Sam(lines) => lines.next_bytes(&self.path),
        }
    }
}

impl SamLines {
    fn next_bytes(&mut self, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        while self.stream.read_until(b'\n', &mut line).at(path)? > 0 {
            self.lines_read += 1;
            if !line.trim_ascii_end().is_empty() {
                let at_line = |cause| Error::at(path, format!("line {} {cause}", self.lines_read));
                return self.encoder.encode(line.trim_ascii_end()).map(Some).map_err(at_line);
            }
            line.clear();
        }
        Ok(None)
    }
}

fn next_bam_record(stream: &mut Text, path: &Path) -> Result<Option<Vec<u8>>> {
    if stream.fill_buf().at(path)?.is_empty() {
        return Ok(None);
    }
    let length = read_u32(stream).at(path)?;
    if length.to_le_bytes() == *MAGIC {
        let remedy = "give the parts, or join them with samtools merge";
        return Err(Error::at(path, format!("it is several BAMs joined, as by cat; {remedy}")));
    }
    read_field(stream, length).map(Some).at(path)
}

fn open_bgzf(path: &Path, threads: usize) -> Result<Text> {
    let file = File::open(path).at(path)?;
    let mut end = [0; END_MARKER.len()];
    let offset = file.metadata().at(path)?.len().saturating_sub(end.len() as u64);
    file.read_exact_at(&mut end, offset).at(path)?;
    if &end != END_MARKER {
        return Err(Error::damaged(path, "the BAM has no end marker"));
    }
    let file = BufReader::with_capacity(1 << 20, file);
    Ok(Box::new(Inflater::start(file, threads)?))
}

fn is_sam(start: &[u8]) -> bool {
    let mut fields = start.split(|&byte| byte == b'\t');
    let first = fields.next().unwrap_or_default();
    let is_header = first.len() == 3 && first[0] == b'@';
    let has_flag = fields.next().is_some_and(|flag| flag.iter().all(u8::is_ascii_digit));
    is_header || (has_flag && fields.count() >= 4 && first.iter().all(u8::is_ascii_graphic))
}

fn read_sam_header(stream: &mut Text) -> io::Result<Header> {
    let mut text = Vec::new();
    while stream.fill_buf()?.starts_with(b"@") {
        stream.read_until(b'\n', &mut text)?;
    }
    Header::from_sam(String::from_utf8_lossy(&text).replace('\r', ""))
}
