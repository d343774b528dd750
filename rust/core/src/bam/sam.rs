//! Encodes SAM lines as BAM records. Only a fault in a field that lamprey uses is an error.

use std::{io, str::FromStr};

use noodles_sam::{self as sam, alignment::io::Write as _};

use super::{
    header::{Header, read_block},
    tags,
};
use crate::error::quoted;

const FIELDS: [&str; 11] =
    ["QNAME", "FLAG", "RNAME", "POS", "MAPQ", "CIGAR", "RNEXT", "PNEXT", "TLEN", "SEQ", "QUAL"];
/// The tags that decide a read's chunks, or that its calls are merged with.
const USED_TAGS: [&[u8]; 10] =
    [b"mv:", b"ts:", b"ns:", b"sp:", b"pi:", b"dx:", b"MD:", b"MM:", b"ML:", b"MN:"];

pub struct Encoder {
    /// The references, in the form that noodles wants.
    header: sam::Header,
}

impl Encoder {
    pub fn new(header: &Header) -> Self {
        Self { header: header.for_noodles() }
    }

    /// The record's bytes, or what is wrong with the line and how to mend it.
    pub fn encode(&self, line: &[u8]) -> Result<Vec<u8>, String> {
        let mut fields: Vec<&[u8]> = line.split(|&byte| byte == b'\t').collect();
        if line.starts_with(b"@") && fields[0].len() == 3 {
            let cause = "is a header among the records, as when SAM files are joined with cat";
            return Err(format!("{cause}; give the parts, or join them with samtools merge"));
        }
        if fields.len() < FIELDS.len() {
            let remedy = "mend or remove the line";
            return Err(format!("is not SAM, as it lacks fields: {}; {remedy}", quoted(line)));
        }
        let optional = fields.split_off(FIELDS.len());
        let mut record = self.encode_mandatory(&fields)?;
        encode_optional(&optional, &mut record)?;
        Ok(record)
    }

    fn encode_mandatory(&self, fields: &[&[u8]]) -> Result<Vec<u8>, String> {
        if !self.is_reference(fields[2]) {
            let cause = format!("is not SAM, as its header lacks {}", quoted(fields[2]));
            return Err(format!("{cause}; write the file again with its header: samtools view -h"));
        }
        let mut fields = fields.to_vec();
        // Some basecallers write RNA with U, which noodles would store as N.
        let as_dna = |&base: &u8| if base.eq_ignore_ascii_case(&b'U') { b'T' } else { base };
        let bases: Vec<u8> = fields[9].iter().map(as_dna).collect();
        fields[9] = &bases;
        if !self.is_mate(&fields[6..9]) {
            fields[6..9].copy_from_slice(&[b"*", b"0", b"0"]);
        }
        self.write(&fields.join(&b'\t')).map_err(|cause| {
            let named = FIELDS.iter().zip(&fields).take(6);
            let shown: Vec<_> =
                named.map(|(name, text)| format!("{name} {}", quoted(text))).collect();
            format!("is not SAM ({cause}), with {}; mend or remove the line", shown.join(", "))
        })
    }

    fn is_reference(&self, name: &[u8]) -> bool {
        name == b"*" || self.header.reference_sequences().contains_key(name)
    }

    /// Whether RNEXT, PNEXT and TLEN can be stored. A nanopore read has no mate.
    fn is_mate(&self, fields: &[&[u8]]) -> bool {
        (fields[0] == b"=" || self.is_reference(fields[0]))
            && parse::<i32>(fields[1]).is_some_and(|position| position >= 0)
            && parse::<i32>(fields[2]).is_some()
    }

    fn write(&self, line: &[u8]) -> io::Result<Vec<u8>> {
        if !line.is_ascii() {
            return Err(io::Error::other("a character is not ASCII"));
        }
        let mut record = sam::Record::default();
        sam::io::Reader::new(line).read_record(&mut record)?;
        let mut writer = noodles_bam::io::Writer::from(Vec::new());
        writer.write_alignment_record(&self.header, &record)?;
        read_block(&mut writer.get_ref().as_slice())
    }
}

/// Appends the tags. A field that is no tag, such as a FASTQ comment, is kept in the tag `CO`.
fn encode_optional(fields: &[&[u8]], out: &mut Vec<u8>) -> Result<(), String> {
    let mut comments: Vec<&[u8]> = Vec::new();
    for &field in fields.iter().filter(|field| !field.is_empty()) {
        if let Some(comment) = field.strip_prefix(b"CO:Z:") {
            comments.push(comment);
        } else if encode_tag(field, out).is_none() {
            if USED_TAGS.iter().any(|name| field.starts_with(name)) {
                let remedy = "write tags as NAME:TYPE:VALUE, with tabs between";
                return Err(format!("has a malformed tag, {}; {remedy}", quoted(field)));
            }
            comments.push(field);
        }
    }
    if !comments.is_empty() {
        let mut text = comments.join(&b' ');
        text.retain(|&byte| byte != 0);
        tags::push(out, b"CO", b'Z', &text);
    }
    Ok(())
}

/// Appends the tag. None, with nothing appended, if the field is not one.
fn encode_tag(field: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let &[first, second, b':', kind, b':', ref value @ ..] = field else { return None };
    let name = &[first, second];
    match kind {
        b'A' if value.len() == 1 => tags::push(out, name, kind, value),
        b'Z' | b'H' if !value.contains(&0) => tags::push(out, name, kind, value),
        b'i' | b'f' => {
            let kinds: &[u8] = if kind == b'f' { b"f" } else { b"CcSsIi" };
            let mut bytes = Vec::new();
            let narrowest =
                kinds.iter().find(|&&kind| push_number(kind, value, &mut bytes).is_some())?;
            tags::push(out, name, *narrowest, &bytes);
        }
        b'B' => {
            let (mut numbers, mut bytes) = (value.split(|&byte| byte == b','), Vec::new());
            let &[kind @ (b'c' | b'C' | b's' | b'S' | b'i' | b'I' | b'f')] = numbers.next()? else {
                return None;
            };
            numbers.try_for_each(|number| push_number(kind, number, &mut bytes))?;
            tags::push_array(out, name, kind, &bytes);
        }
        _ => return None,
    }
    Some(())
}

/// Appends a number as the BAM type `kind`. None if it does not fit that.
fn push_number(kind: u8, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        b'c' => out.extend(parse::<i8>(text)?.to_le_bytes()),
        b'C' => out.extend(parse::<u8>(text)?.to_le_bytes()),
        b's' => out.extend(parse::<i16>(text)?.to_le_bytes()),
        b'S' => out.extend(parse::<u16>(text)?.to_le_bytes()),
        b'i' => out.extend(parse::<i32>(text)?.to_le_bytes()),
        b'I' => out.extend(parse::<u32>(text)?.to_le_bytes()),
        // Under some locales, Dorado writes a decimal comma.
        _ => out.extend(
            str::from_utf8(text).ok()?.replace(',', ".").parse::<f32>().ok()?.to_le_bytes(),
        ),
    }
    Some(())
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
