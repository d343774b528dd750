//! A BAM header, kept as text: basecallers write headers that strict parsers refuse.

use std::{collections::HashSet, io};

use hashbrown::HashMap;

#[derive(Clone, Default)]
pub struct Header {
    pub text: String,
    /// Name and length, by reference id.
    pub references: Vec<(String, u32)>,
    ids: HashMap<String, usize>,
}

impl Header {
    pub fn new(text: String, references: Vec<(String, u32)>) -> Self {
        let ids = references.iter().enumerate().map(|(id, (name, _))| (name.clone(), id)).collect();
        Self { text, references, ids }
    }

    /// Takes the references from the `@SQ` lines.
    pub fn from_sam(text: String) -> io::Result<Self> {
        let parse = |line| Some((field(line, "SN")?.to_owned(), field(line, "LN")?.parse().ok()?));
        let lines = text.lines().filter(|line| line.starts_with("@SQ"));
        let references = lines.map(parse).collect::<Option<_>>();
        Ok(Self::new(text, references.ok_or_else(|| invalid("an @SQ line lacks SN or LN"))?))
    }

    pub fn read(stream: &mut impl io::BufRead) -> io::Result<Self> {
        let mut magic = [0; 4];
        stream.read_exact(&mut magic)?;
        let text = read_text(stream)?;
        let mut references = Vec::new();
        for _ in 0..read_u32(stream)? {
            references.push((read_text(stream)?, read_u32(stream)?));
        }
        Ok(Self::new(text, references))
    }

    pub fn write(&self, stream: &mut impl io::Write) -> io::Result<()> {
        stream.write_all(b"BAM\x01")?;
        write_block(stream, self.text.as_bytes())?;
        stream.write_all(&(self.references.len() as u32).to_le_bytes())?;
        for (name, length) in &self.references {
            write_block(stream, format!("{name}\0").as_bytes())?;
            stream.write_all(&length.to_le_bytes())?;
        }
        Ok(())
    }

    pub fn reference_id(&self, name: &str) -> Option<usize> {
        self.ids.get(name).copied()
    }

    pub fn push_line(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text.extend([line, "\n"]);
    }

    /// Adds what only `other` has, and returns where each of its references now stands.
    pub fn absorb(&mut self, other: &Header) -> Result<Vec<usize>, String> {
        self.text = self.text.replacen("SO:coordinate", "SO:unsorted", 1);
        let known: HashSet<String> = self.text.lines().map(identity).collect();
        for line in other.text.lines() {
            if !line.starts_with("@HD") && !known.contains(&identity(line)) {
                self.push_line(line);
            }
        }
        other.references.iter().map(|(name, length)| self.add_reference(name, *length)).collect()
    }

    fn add_reference(&mut self, name: &str, length: u32) -> Result<usize, String> {
        let id = *self.ids.entry_ref(name).or_insert(self.references.len());
        if id == self.references.len() {
            self.references.push((name.to_owned(), length));
        }
        match self.references[id].1 {
            known if known == length => Ok(id),
            known => Err(format!("{name} has {length} bases here and {known} in another BAM")),
        }
    }
}

/// What makes two header lines the same entry.
fn identity(line: &str) -> String {
    match field(line, "SN").or(field(line, "ID")) {
        Some(id) => format!("{} {id}", line.get(..3).unwrap_or(line)),
        None => line.to_owned(),
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split('\t').find_map(|field| field.strip_prefix(key)?.strip_prefix(':'))
}

pub fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn read_u32(stream: &mut impl io::Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    stream.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}

fn read_text(stream: &mut impl io::BufRead) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_block(stream)?).trim_end_matches('\0').to_owned())
}

/// Reads bytes that follow their length. Memory grows with the data, whatever the length claims.
pub fn read_block(stream: &mut impl io::BufRead) -> io::Result<Vec<u8>> {
    let length = read_u32(stream)? as usize;
    let mut block = Vec::with_capacity(length.min(1 << 20));
    while block.len() < length {
        let buffered = stream.fill_buf()?;
        let part = buffered.len().min(length - block.len());
        if part == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        block.extend_from_slice(&buffered[..part]);
        stream.consume(part);
    }
    Ok(block)
}

pub fn write_block(stream: &mut impl io::Write, block: &[u8]) -> io::Result<()> {
    stream.write_all(&(block.len() as u32).to_le_bytes())?;
    stream.write_all(block)
}
