//! Reads one BAM or SAM file, known by its content.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    num::NonZero,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use noodles_sam::{
    self as sam,
    alignment::io::Write as _,
    header::record::value::{Map, map::ReferenceSequence},
};

use super::{
    header::{Header, invalid, read_block},
    inflate::Inflater,
    record::Record,
};
use crate::{
    error::{AtPath, Error, Result},
    text::{self, Text},
};

/// The empty block that ends every whole BAM.
const END_MARKER: &[u8; 28] =
    b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

pub struct AlignmentFile {
    pub path: PathBuf,
    pub header: Header,
    stream: Text,
    /// For SAM, the references in the form that noodles' encoder wants.
    sam_header: Option<sam::Header>,
    lines_read: usize,
}

impl AlignmentFile {
    pub fn open(path: &Path, threads: usize) -> Result<Self> {
        let mut stream = text::open(path)?;
        let start = stream.fill_buf().at(path)?;
        let (header, sam_header) = if start.starts_with(b"BAM\x01") {
            stream = open_bgzf(path, threads)?;
            (Header::read(&mut stream).at(path)?, None)
        } else if start.starts_with(b"CRAM") {
            let remedy = "convert it with: samtools view -b -T REFERENCE.fa -o reads.bam FILE";
            return Err(Error::at(path, format!("CRAM is not read; {remedy}")));
        } else if is_sam(start) {
            let header = read_sam_header(&mut stream).at(path)?;
            let references = for_encoder(&header);
            (header, Some(references))
        } else {
            return Err(Error::at(path, "not a BAM or SAM file; give the basecaller's BAM"));
        };
        let lines_read = header.text.lines().count();
        Ok(Self { path: path.to_owned(), header, stream, sam_header, lines_read })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let Some(bytes) = self.next_bytes()? else { return Ok(None) };
        let record = Record::new(bytes);
        record.map(Some).ok_or_else(|| Error::damaged(&self.path, "a record is malformed"))
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        while !self.stream.fill_buf().at(&self.path)?.is_empty() {
            let Some(header) = &self.sam_header else {
                return read_block(&mut self.stream).map(Some).at(&self.path);
            };
            let mut line = Vec::new();
            self.stream.read_until(b'\n', &mut line).at(&self.path)?;
            self.lines_read += 1;
            line.truncate(line.trim_ascii_end().len());
            if !line.is_empty() {
                return encode_sam(&mut line, header).map(Some).map_err(|cause| {
                    let remedy = "write the file again with its header: samtools view -h";
                    let line = self.lines_read;
                    Error::at(&self.path, format!("line {line} is not SAM ({cause}); {remedy}"))
                });
            }
        }
        Ok(None)
    }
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

fn for_encoder(header: &Header) -> sam::Header {
    let references = header.references.iter().map(|(name, length)| {
        let length = NonZero::new(*length as usize).unwrap_or(NonZero::<usize>::MIN);
        (name.as_str().into(), Map::<ReferenceSequence>::new(length))
    });
    sam::Header::builder().set_reference_sequences(references.collect()).build()
}

fn encode_sam(line: &mut [u8], header: &sam::Header) -> io::Result<Vec<u8>> {
    let tabs: Vec<usize> = memchr::memchr_iter(b'\t', line).take(10).collect();
    if tabs.len() < 10 || !line.is_ascii() {
        return Err(invalid("it lacks fields, or is not ASCII"));
    }
    // Some basecallers write RNA with U, which noodles would store as N.
    for base in &mut line[tabs[8]..tabs[9]] {
        *base = if base.eq_ignore_ascii_case(&b'U') { b'T' } else { *base };
    }
    let mut record = sam::Record::default();
    sam::io::Reader::new(&*line).read_record(&mut record)?;
    let mut writer = noodles_bam::io::Writer::from(Vec::new());
    writer.write_alignment_record(header, &record)?;
    read_block(&mut writer.get_ref().as_slice())
}
