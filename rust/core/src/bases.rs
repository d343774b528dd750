//! Base codes: A, C, G and T/U are 0 to 3, and anything else is [`UNKNOWN`].

pub const UNKNOWN: u8 = 4;
pub const LETTERS: &[u8; 5] = b"ACGTN";

const CODES: [u8; 256] = {
    let mut codes = [UNKNOWN; 256];
    let (letters, mut i) = (b"ACGTUacgtu", 0);
    while i < letters.len() {
        codes[letters[i] as usize] = [0, 1, 2, 3, 3][i % 5];
        i += 1;
    }
    codes
};

pub fn code(letter: u8) -> u8 {
    CODES[usize::from(letter)]
}

pub fn reverse_complement(codes: &mut [u8]) {
    codes.reverse();
    for code in codes {
        *code = if *code < UNKNOWN { 3 - *code } else { UNKNOWN };
    }
}

/// The codes that an IUPAC letter matches, one bit each. Only N matches an unknown base.
pub fn iupac_mask(letter: u8) -> u8 {
    let letter = if letter == b'U' { b'T' } else { letter };
    match b"-ACMGRSVTWYHKDBN".iter().position(|&known| known == letter) {
        Some(15) => 0b11111,
        mask => mask.unwrap_or(0) as u8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn u_and_lower_case_are_bases() {
        assert_eq!(b"AcgUtNR".map(code), [0, 1, 2, 3, 3, 4, 4]);
    }

    #[test]
    fn iupac_letters_cover_their_bases() {
        assert_eq!(b"ADRUN".map(iupac_mask), [0b1, 0b1101, 0b101, 0b1000, 0b11111]);
    }
}
