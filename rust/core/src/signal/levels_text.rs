//! Reads a published level table: a k-mer and its level lead each line; other lines are skipped.

use crate::{
    bases::{UNKNOWN, code},
    error::quoted,
};

pub const MAX_K: usize = 10;
const QUOTES: [char; 2] = ['"', '\''];

/// One level for each k-mer, in alphabetical order; or what is wrong with the table.
pub fn parse(text: &str) -> Result<Vec<f64>, String> {
    let (mut levels, mut k) = (Vec::new(), 0);
    let mut first = None;
    for (line, number) in text.lines().zip(1..) {
        let Some(Entry { kmer, level, layout }) = entry(line) else { continue };
        let (first_layout, first_number, first_line) = *first.get_or_insert((layout, number, line));
        if layout != first_layout {
            let [one, other] = [first_line, line].map(|line| quoted(line.as_bytes()));
            return Err(format!(
                "a cell is empty in line {first_number}, {one}, or in line {number}, {other}"
            ));
        }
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

/// A line that starts with a k-mer and goes on to a number.
struct Entry<'a> {
    kmer: &'a str,
    level: f64,
    /// Tells lines whose first number stands in the same column: the empty cells before it or,
    /// where only spaces part the cells and an empty one leaves no trace, the numbers after it.
    layout: usize,
}

fn entry(line: &str) -> Option<Entry<'_>> {
    let is_padding = |c: char| (c.is_whitespace() && c != '\t') || QUOTES.contains(&c);
    let line = line.trim_start_matches(|c| is_padding(c) || c == '\t');
    let (kmer, rest) = line.split_at(line.bytes().position(|letter| code(letter) == UNKNOWN)?);
    let after_kmer = rest.trim_start_matches(is_padding);
    let (level, layout) = match after_kmer.chars().next()? {
        separator @ ('\t' | ',' | ';' | '|') => first_number(&after_kmer[1..], separator)?,
        _ if after_kmer.len() < rest.len() => {
            let mut cells = rest
                .split(is_padding)
                .flat_map(|cell| cell.split('\t'))
                .filter(|cell| !cell.is_empty());
            (number(cells.next()?)?, cells.filter_map(number).count())
        }
        _ => return None,
    };
    (!kmer.is_empty()).then_some(Entry { kmer, level, layout })
}

/// The number in the first cell that is not empty, and the count of those before it.
fn first_number(mut cells: &str, separator: char) -> Option<(f64, usize)> {
    for empty in 0.. {
        let start = cells.trim_start_matches(' ');
        // Only a quoted cell can hold the separator, as a decimal comma.
        let quoted = start.strip_prefix(QUOTES).and_then(|inside| inside.find(QUOTES));
        let end = quoted.map_or(0, |length| length + 2);
        let end = start[end..].find(separator).map_or(start.len(), |length| end + length);
        if let Some(word) = start[..end]
            .trim_matches(|c: char| c.is_whitespace() || QUOTES.contains(&c))
            .split_whitespace()
            .next()
        {
            return Some((number(word)?, empty));
        }
        cells = start.get(end + 1..)?;
    }
    None
}

fn number(cell: &str) -> Option<f64> {
    let as_typed = |_| cell.replace(',', ".").replace('\u{2212}', "-").parse();
    cell.parse().or_else(as_typed).ok().filter(|level: &f64| level.abs() < 1e30)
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

    #[test]
    fn an_empty_level_never_takes_the_next_column() {
        for separator in ["\t", ",", ";", "|", " "] {
            for empty in ["", " ", "\"\"", "NA"] {
                for row in 0..4 {
                    let level = |at: usize| if at == row { empty.into() } else { at.to_string() };
                    let line = |at: usize| [&"ACGT"[at..=at], &level(at), "9\n"].join(separator);
                    let text: String = (0..4).map(line).collect();
                    assert!(parse(&text).is_err(), "{text}");
                }
            }
        }
        assert_eq!(parse("A\t\t1\nC\t\t2\nG\t\t3\nT\t\t4\t"), Ok(vec![1.0, 2.0, 3.0, 4.0]));
    }
}
