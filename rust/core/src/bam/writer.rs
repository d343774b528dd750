//! Writes raw records as a BAM.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    num::NonZero,
    path::{Path, PathBuf},
};

use noodles_bgzf::io::{MultithreadedWriter, multithreaded_writer, writer::CompressionLevel};

use super::{
    header::{Header, write_block},
    record::Record,
};
use crate::error::{AtPath, Result};

pub struct BamWriter {
    path: PathBuf,
    stream: MultithreadedWriter<FirstError>,
}

impl BamWriter {
    pub fn create(path: &Path, header: &Header, threads: usize) -> Result<Self> {
        let file = FirstError { file: BufWriter::new(File::create(path).at(path)?), error: None };
        let mut stream = multithreaded_writer::Builder::default()
            .set_compression_level(CompressionLevel::FAST)
            .set_worker_count(NonZero::new(threads).unwrap_or(NonZero::<usize>::MIN))
            .build_from_writer(file);
        header.write(&mut stream).and_then(|()| stream.flush()).at(path)?;
        Ok(Self { path: path.to_owned(), stream })
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        write_block(&mut self.stream, record.bytes()).at(&self.path)
    }

    pub fn finish(mut self) -> Result<()> {
        let mut written = self.stream.finish().at(&self.path)?;
        written.error.take().map_or_else(|| written.file.flush(), Err).at(&self.path)
    }
}

/// Holds a write error until `finish`: noodles' writer thread would lose its cause.
struct FirstError {
    file: BufWriter<File>,
    error: Option<io::Error>,
}

impl Write for FirstError {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.error.is_none() {
            self.error = self.file.write_all(bytes).err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
