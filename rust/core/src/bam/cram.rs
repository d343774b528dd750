//! Decodes a CRAM into BAM records. Bases come from the user's FASTA alone, never from a server.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    vec,
};

use hashbrown::HashMap;
use md5::{Digest, Md5};
use noodles_cram::io::{Reader, reader::Container};
use noodles_fasta::{self as fasta, Repository, record::Definition, repository::Adapter};
use noodles_sam::{
    self as sam,
    alignment::{Record as _, io::Write as _},
};

use super::header::{Header, field, invalid, read_block};
use crate::{
    error::{AtPath, Error, Result, unless_panicking},
    reference::fasta::Fasta,
    relay::{Relay, Task},
};

pub const MAGIC: &[u8; 4] = b"CRAM";
/// The end of the empty container that closes every whole CRAM 3.
const END_MARKER: &[u8; 10] = b"\x01\0\x01\0\x01\0\xee\x63\x01\x4b";
const END_BLOCK_BYTES: u64 = 15;
/// Where a BAM record has its mapping quality.
const MAPQ: usize = 9;

/// The FASTA that CRAMs were written against, if the user gave one.
#[derive(Clone, Default)]
pub struct CramReference {
    pub fasta: Option<PathBuf>,
    /// A folder for the text of a gzipped FASTA.
    pub scratch: PathBuf,
}

pub struct CramRecords {
    containers: Relay<Vec<Vec<u8>>, Error>,
    current: vec::IntoIter<Vec<u8>>,
}

/// What every container is decoded with.
struct Decoder {
    path: PathBuf,
    header: sam::Header,
    fasta: Option<PathBuf>,
    sequences: Repository,
}

impl CramRecords {
    pub fn open(path: &Path, reference: &CramReference, threads: usize) -> Result<(Header, Self)> {
        let file = File::open(path).at(path)?;
        require_whole(&file, path)?;
        let mut reader = Reader::new(BufReader::new(file));
        let header = read_header(&mut reader).at(path)?;
        let is_sorted = header.text.lines().next().is_some_and(|hd| hd.contains("SO:coordinate"));
        let sequences = Sequences {
            cram: path.to_owned(),
            header: header.clone(),
            reference: reference.clone(),
            opened: None,
            checksums: checksums(&header),
        };
        let decoder = Arc::new(Decoder {
            path: path.to_owned(),
            header: header.for_noodles(),
            fasta: reference.fasta.clone(),
            sequences: Repository::new(sequences),
        });
        let input = move || {
            let mut container = Container::default();
            if reader.read_container(&mut container).at(&decoder.path)? == 0 {
                return require_end(reader.get_mut(), &decoder.path).map(|()| None);
            }
            // A sorted file never returns to a chromosome, so the genome need not pile up.
            if is_sorted && decoder.sequences.len() > 1 {
                decoder.sequences.clear();
            }
            let decoder = decoder.clone();
            Ok(Some(Task::new(1, move || decoder.decode(&container))))
        };
        // The budget counts containers: one a thread.
        let containers = Relay::start(threads, threads, input)?;
        Ok((header, Self { containers, current: vec::IntoIter::default() }))
    }

    pub fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        while self.current.len() == 0
            && let Some(records) = self.containers.receive()?
        {
            self.current = records.into_iter();
        }
        Ok(self.current.next())
    }
}

fn require_whole(file: &File, path: &Path) -> Result<()> {
    let (mut version, mut end) = ([0; 2], [0; END_MARKER.len()]);
    file.read_exact_at(&mut version, MAGIC.len() as u64).at(path)?;
    if version[0] != 3 {
        let cause = format!("it is CRAM {}.{}, and only CRAM 3 is read", version[0], version[1]);
        return Err(Error::at(path, format!("{cause}; convert it with: samtools view -b")));
    }
    let offset = file.metadata().at(path)?.len().saturating_sub(end.len() as u64);
    file.read_exact_at(&mut end, offset).at(path)?;
    if &end == END_MARKER {
        Ok(())
    } else {
        Err(Error::damaged(path, "the CRAM has no end marker"))
    }
}

/// Follows the closing container, of which noodles has read all but the one block.
fn require_end(rest: &mut impl Read, path: &Path) -> Result<()> {
    if io::copy(&mut rest.take(END_BLOCK_BYTES + 1), &mut io::sink()).at(path)? > END_BLOCK_BYTES {
        let remedy = "give the parts, or join them with samtools merge";
        return Err(Error::at(path, format!("it is several CRAMs joined, as by cat; {remedy}")));
    }
    Ok(())
}

/// Takes the header as text, since noodles' parser refuses some that basecallers write.
fn read_header(reader: &mut Reader<impl Read>) -> io::Result<Header> {
    reader.read_file_definition()?;
    let mut parts = reader.header_reader();
    let mut container = parts.container_reader()?;
    let mut text = Vec::new();
    {
        let mut lines = container.raw_sam_header_reader()?;
        lines.read_to_end(&mut text)?;
        lines.discard_to_end()?;
    }
    container.discard_to_end()?;
    Header::from_sam(String::from_utf8_lossy(&text).into_owned())
}

impl Decoder {
    fn decode(&self, container: &Container) -> Result<Vec<Vec<u8>>> {
        let outcome = unless_panicking(|| self.records(container));
        outcome.unwrap_or_else(|| Err(invalid("a record is malformed"))).map_err(|error| {
            match (error.downcast::<Error>(), &self.fasta) {
                (Ok(of_fasta), _) => of_fasta,
                (Err(error), Some(fasta))
                    if error.to_string().starts_with("reference sequence") =>
                {
                    other_bases(fasta, &self.path)
                }
                (Err(error), _) => Error::io(&self.path, &error),
            }
        })
    }

    fn records(&self, container: &Container) -> io::Result<Vec<Vec<u8>>> {
        let compression = container.compression_header()?;
        let (mut writer, mut records) = (noodles_bam::io::Writer::from(Vec::new()), Vec::new());
        for slice in container.slices() {
            let slice = slice?;
            let (core, external) = slice.decode_blocks()?;
            let sequences = self.sequences.clone();
            for record in slice.records(sequences, &self.header, &compression, &core, &external)? {
                writer.write_alignment_record(&self.header, &record)?;
                let mut bytes = read_block(&mut writer.get_ref().as_slice())?;
                writer.get_mut().clear();
                // CRAM keeps none for an unmapped read, where aligners write 0 and noodles 255.
                if record.flags()?.is_unmapped() {
                    bytes[MAPQ] = 0;
                }
                records.push(bytes);
            }
        }
        Ok(records)
    }
}

/// Opens the FASTA when bases are first needed: an unaligned CRAM needs none.
struct Sequences {
    cram: PathBuf,
    header: Header,
    reference: CramReference,
    opened: Option<Fasta>,
    /// The MD5 that the header states for each reference that is yet to be checked.
    checksums: HashMap<String, String>,
}

impl Sequences {
    fn letters(&mut self, id: usize) -> Result<Vec<u8>> {
        let Some(path) = &self.reference.fasta else {
            let cause = "a CRAM is read only with the FASTA that it was written against";
            return Err(Error::at(&self.cram, format!("{cause}; give that as the reference")));
        };
        let fasta = match &mut self.opened {
            Some(fasta) => fasta,
            slot => slot.insert(Fasta::open(path, &self.header, &self.reference.scratch)?),
        };
        let letters = fasta.letters(id)?;
        // noodles checks only the slices of a single reference.
        if let Some(stated) = self.checksums.get(&self.header.references[id].0)
            && u128::from_str_radix(stated, 16)
                != Ok(u128::from_be_bytes(Md5::digest(&letters).into()))
        {
            return Err(other_bases(path, &self.cram));
        }
        self.checksums.remove(&self.header.references[id].0);
        Ok(letters)
    }
}

fn checksums(header: &Header) -> HashMap<String, String> {
    let of_line = |line| Some((field(line, "SN")?.to_owned(), field(line, "M5")?.to_owned()));
    header.text.lines().filter(|line| line.starts_with("@SQ")).filter_map(of_line).collect()
}

fn other_bases(fasta: &Path, cram: &Path) -> Error {
    let cause = format!("{} was written against other bases", cram.display());
    Error::at(fasta, format!("{cause}; give the FASTA that it was made with"))
}

impl Adapter for Sequences {
    fn get(&mut self, name: &[u8]) -> Option<io::Result<fasta::Record>> {
        let id = self.header.reference_id(str::from_utf8(name).ok()?)?;
        let record =
            |letters: Vec<u8>| fasta::Record::new(Definition::new(name, None), letters.into());
        Some(self.letters(id).map(record).map_err(io::Error::other))
    }
}
