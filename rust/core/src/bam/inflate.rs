//! Inflates a BGZF file on several threads, many blocks at a time.
//!
//! noodles' own threads pass on each block alone, and so spend much of their time waking each other.

use std::io::{self, BufRead, Cursor, Read};

use noodles_bgzf as bgzf;

use super::header::invalid;
use crate::{
    error::Result,
    relay::{Relay, Task},
};

const HEADER_BYTES: usize = 18;
const TRAILER_BYTES: usize = 8;
/// The most that a block holds, inflated.
const BLOCK_BYTES: usize = 1 << 16;
const PIECE_BYTES: usize = 1 << 19;
const PIECES_AHEAD_PER_THREAD: usize = 4;

pub struct Inflater {
    pieces: Relay<Vec<u8>, io::Error>,
    current: Cursor<Vec<u8>>,
}

impl Inflater {
    pub fn start(mut file: impl BufRead + Send + 'static, threads: usize) -> Result<Self> {
        let budget = threads * PIECES_AHEAD_PER_THREAD * PIECE_BYTES;
        let pieces = Relay::start(threads, budget, move || read_piece(&mut file))?;
        Ok(Self { pieces, current: Cursor::default() })
    }
}

impl BufRead for Inflater {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.fill_buf()?.is_empty()
            && let Some(piece) = self.pieces.receive()?
        {
            self.current = Cursor::new(piece);
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.current.consume(amount);
    }
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}

fn read_piece(file: &mut impl BufRead) -> io::Result<Option<Task<Vec<u8>, io::Error>>> {
    let (mut blocks, mut inflated) = (Vec::with_capacity(PIECE_BYTES / 2), 0);
    while inflated.max(blocks.len()) < PIECE_BYTES && !file.fill_buf()?.is_empty() {
        inflated += append_block(file, &mut blocks)?;
    }
    Ok((!blocks.is_empty()).then(|| Task::new(PIECE_BYTES, move || inflate(&blocks, inflated))))
}

/// Returns the size that the block claims to have when inflated. noodles checks all else.
fn append_block(file: &mut impl Read, blocks: &mut Vec<u8>) -> io::Result<usize> {
    let mut header = [0; HEADER_BYTES];
    file.read_exact(&mut header)?;
    let length = usize::from(u16::from_le_bytes([header[16], header[17]])) + 1;
    if length < HEADER_BYTES + TRAILER_BYTES {
        return Err(invalid("a block is malformed"));
    }
    blocks.extend(header);
    let start = blocks.len();
    blocks.resize(start + length - HEADER_BYTES, 0);
    file.read_exact(&mut blocks[start..])?;
    let size = u32::from_le_bytes(*blocks.last_chunk().expect("it holds a block"));
    Ok(BLOCK_BYTES.min(size as usize))
}

fn inflate(blocks: &[u8], size: usize) -> io::Result<Vec<u8>> {
    // With room for a whole block more, noodles inflates in place.
    let (mut inflated, mut filled) = (vec![0; size + BLOCK_BYTES], 0);
    let mut reader = bgzf::io::Reader::new(blocks);
    while let length @ 1.. = reader.read(&mut inflated[filled..])? {
        filled += length;
    }
    inflated.truncate(filled);
    Ok(inflated)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn inflate_all(file: Vec<u8>, threads: usize) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        Inflater::start(Cursor::new(file), threads).unwrap().read_to_end(&mut text)?;
        Ok(text)
    }

    /// Two files end to end, as `cat` leaves them, with an empty block in the middle.
    fn text_and_file() -> (Vec<u8>, Vec<u8>) {
        let mut rng = fastrand::Rng::with_seed(5);
        let text: Vec<u8> = (0..3 * PIECE_BYTES).map(|_| rng.u8(..16)).collect();
        let mut writer = bgzf::io::Writer::new(Vec::new());
        writer.write_all(&text).unwrap();
        (text.repeat(2), writer.finish().unwrap().repeat(2))
    }

    #[test]
    fn the_text_comes_back_whole() {
        let (text, file) = text_and_file();
        for threads in [1, 2, 5] {
            assert!(inflate_all(file.clone(), threads).unwrap() == text);
        }
    }

    #[test]
    fn a_cut_or_changed_block_is_an_error() {
        let (_, file) = text_and_file();
        let first = usize::from(u16::from_le_bytes([file[16], file[17]])) + 1;
        for length in [first + 5, first + 100, file.len() - 1] {
            assert!(inflate_all(file[..length].to_vec(), 3).is_err(), "cut at {length}");
        }
        for at in [first, first + 17, first + 500, first - 1, first - 4, first - 8] {
            let mut changed = file.clone();
            changed[at] ^= 0x55;
            assert!(inflate_all(changed, 3).is_err(), "changed at {at}");
        }
    }
}
