//! A record's optional fields. noodles finds tags by name alone and hides their bytes; we need
//! them by type (`ts` occurs twice) and as bytes (to copy them unchanged).

/// One whole field: name, type and value.
#[derive(Clone, Copy)]
pub struct Tag<'a>(pub &'a [u8]);

/// Walks fields, and stops at the first malformed one.
pub struct Tags<'a>(pub &'a [u8]);

impl<'a> Iterator for Tags<'a> {
    type Item = Tag<'a>;

    fn next(&mut self) -> Option<Tag<'a>> {
        let value = self.0.get(3..)?;
        let length = match self.0[2] {
            b'Z' | b'H' => memchr::memchr(0, value)? + 1,
            b'B' => {
                let count = u32::from_le_bytes(value.get(1..5)?.try_into().ok()?);
                5 + width(value[0])? * count as usize
            }
            // htslib writes doubles, which the specification lacks.
            b'd' => 8,
            kind => width(kind)?,
        };
        let (tag, rest) = self.0.split_at_checked(3 + length)?;
        self.0 = rest;
        Some(Tag(tag))
    }
}

impl<'a> Tag<'a> {
    pub fn name(self) -> &'a [u8] {
        &self.0[..2]
    }

    pub fn integer(self) -> Option<i64> {
        integer(self.0[2], &self.0[3..])
    }

    pub fn text(self) -> Option<&'a [u8]> {
        (self.0[2] == b'Z').then(|| &self.0[3..self.0.len() - 1])
    }

    pub fn is_letter(self) -> bool {
        self.0[2] == b'A'
    }

    /// Integers are equal whatever their width.
    pub fn has_value_of(self, other: Tag) -> bool {
        match (self.integer(), self.array(), other.array()) {
            (Some(number), ..) => other.integer() == Some(number),
            (_, Some(numbers), Some(others)) => numbers.iter().eq(others.iter()),
            _ => self.0 == other.0,
        }
    }

    pub fn array(self) -> Option<Integers<'a>> {
        let is_integers = self.0[2] == b'B' && b"cCsSiI".contains(&self.0[3]);
        is_integers.then(|| Integers { kind: self.0[3], bytes: &self.0[8..] })
    }
}

/// An array of integers of any width.
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

impl<'a> Integers<'a> {
    pub fn width(self) -> usize {
        width(self.kind).unwrap_or(1)
    }

    pub fn iter(self) -> impl Iterator<Item = i64> + 'a {
        self.bytes.chunks_exact(self.width()).filter_map(move |bytes| integer(self.kind, bytes))
    }
}

fn width(kind: u8) -> Option<usize> {
    match kind {
        b'A' | b'c' | b'C' => Some(1),
        b's' | b'S' => Some(2),
        b'i' | b'I' | b'f' => Some(4),
        _ => None,
    }
}

fn integer(kind: u8, bytes: &[u8]) -> Option<i64> {
    Some(match kind {
        b'c' => i8::from_le_bytes(*bytes.first_chunk()?).into(),
        b'C' => u8::from_le_bytes(*bytes.first_chunk()?).into(),
        b's' => i16::from_le_bytes(*bytes.first_chunk()?).into(),
        b'S' => u16::from_le_bytes(*bytes.first_chunk()?).into(),
        b'i' => i32::from_le_bytes(*bytes.first_chunk()?).into(),
        b'I' => u32::from_le_bytes(*bytes.first_chunk()?).into(),
        _ => return None,
    })
}

/// Appends a field of type `kind` whose value is already encoded.
pub fn push(out: &mut Vec<u8>, name: &[u8; 2], kind: u8, value: &[u8]) {
    out.extend(name);
    out.push(kind);
    out.extend(value);
    if matches!(kind, b'Z' | b'H') {
        out.push(0);
    }
}

/// Appends an array whose elements, of type `kind`, are already encoded.
pub fn push_array(out: &mut Vec<u8>, name: &[u8; 2], kind: u8, elements: &[u8]) {
    push(out, name, b'B', &[kind]);
    out.extend(((elements.len() / width(kind).unwrap_or(1)) as u32).to_le_bytes());
    out.extend(elements);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_told_apart_by_type() {
        let tags: Vec<_> = Tags(b"tsA+tss\xfe\xffpiZab\0mvBs\x02\0\0\0\x05\0\x01\0").collect();
        assert_eq!([tags[0].integer(), tags[1].integer()], [None, Some(-2)]);
        assert_eq!(tags[2].text(), Some(&b"ab"[..]));
        assert_eq!(tags[3].array().unwrap().iter().collect::<Vec<_>>(), [5, 1]);
    }
}
