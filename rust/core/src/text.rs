//! Opens text files that may be gzipped.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use flate2::bufread::MultiGzDecoder;

use crate::error::{AtPath, Result};

const BUFFER_BYTES: usize = 1 << 20;

pub type Text = Box<dyn BufRead + Send>;

/// The file's content, less any byte-order mark.
pub fn open(path: &Path) -> Result<Text> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path).at(path)?);
    let mut text: Text = if file.fill_buf().at(path)?.starts_with(&[0x1f, 0x8b]) {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    };
    if text.fill_buf().at(path)?.starts_with("\u{feff}".as_bytes()) {
        text.consume(3);
    }
    Ok(text)
}
