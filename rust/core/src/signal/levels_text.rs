//! Reads a published level table: a k-mer and its level lead each line; other lines are skipped.

use crate::bases::{UNKNOWN, code};

pub const MAX_K: usize = 10;

/// One level for each k-mer, in alphabetical order; or what is wrong with the table.
pub fn parse(text: &str) -> Result<Vec<f64>, String> {
    let (mut levels, mut k) = (Vec::new(), 0);
    for (line, number) in text.lines().zip(1..) {
        let Some((kmer, level)) = entry(line) else { continue };
        if k == 0 && kmer.len() <= MAX_K {
            k = kmer.len();
            levels = vec![f64::NAN; 1 << (2 * k)];
        }
        if kmer.len() != k {
            return Err(format!("line {number}: k-mers must have one length, of at most {MAX_K}"));
        }
        let place = kmer.bytes().fold(0, |place, base| place << 2 | usize::from(code(base)));
        if !std::mem::replace(&mut levels[place], level).is_nan() {
            return Err(format!("line {number}: {kmer} has a level already"));
        }
    }
    if levels.is_empty() {
        return Err("no line holds a k-mer and a number".into());
    }
    if let Some(place) = levels.iter().position(|level| level.is_nan()) {
        let letter = |at: usize| ['A', 'C', 'G', 'T'][place >> (2 * at) & 3];
        let kmer: String = (0..k).rev().map(letter).collect();
        return Err(format!("no line gives {kmer} a number as its level"));
    }
    if levels.iter().all(|&level| level == levels[0]) {
        return Err("all of its levels are equal".into());
    }
    Ok(levels)
}

fn entry(line: &str) -> Option<(&str, f64)> {
    let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\'';
    let line = line.trim_start_matches(is_padding);
    let (kmer, rest) = line.split_at(line.bytes().position(|letter| code(letter) == UNKNOWN)?);
    let after_kmer = rest.trim_start_matches(is_padding);
    let cells = after_kmer.strip_prefix([',', ';', '|']).unwrap_or(after_kmer);
    // A comma is a decimal mark, unless it is the separator and the cell has no quotes.
    let splits_at_commas = after_kmer.starts_with(',') && !cells.trim_start().starts_with('"');
    let ends_cell = |c| is_padding(c) || c == ';' || c == '|' || (c == ',' && splits_at_commas);
    let cell = cells.trim_start_matches(is_padding).split(ends_cell).next()?;
    let as_typed = |_| cell.replace(',', ".").replace('\u{2212}', "-").parse();
    let level: f64 = cell.parse().or_else(as_typed).ok()?;
    (!kmer.is_empty() && cells.len() < rest.len() && level.abs() < 1e30).then_some((kmer, level))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_quotes_and_decimal_commas_are_told_apart() {
        let text = "#k\t1\nkmer,level\nU,4,0.5\n\"a\",\"-1,5\"\n C ; 2,25;9\nG\t3e0\t7\nA table\n";
        assert_eq!(parse(text), Ok(vec![-1.5, 2.25, 3.0, 4.0]));
    }

    #[test]
    fn a_missing_repeated_or_longer_kmer_is_named() {
        let problem = |text| parse(text).unwrap_err();
        assert!(problem("A 1\nC 2\nG nan\nT 4").contains("gives G a number"));
        assert!(problem("A 1\nC 2\nA 3").starts_with("line 3: A"));
        assert!(problem("A 1\nCC 2").starts_with("line 2"));
    }
}
