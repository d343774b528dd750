//! The current that each k-mer is expected to give.

use crate::bases::UNKNOWN;

#[derive(Debug)]
pub struct LevelTable {
    /// One level for each k-mer, in alphabetical order.
    pub values: Vec<f32>,
    /// The position within its k-mer of the base that a level belongs to.
    pub centre: usize,
}

impl LevelTable {
    /// Each base's level; NaN where its k-mer is incomplete or holds an unknown base.
    pub fn expected(&self, bases: &[u8]) -> Vec<f32> {
        let k = self.values.len().ilog2() as usize / 2;
        let (mut kmer, mask) = (0, self.values.len() - 1);
        let mut add = |&base: &u8| {
            kmer = kmer << 2 | usize::from(base & 3);
            self.values[kmer & mask]
        };
        let mut levels = vec![f32::NAN; bases.len()];
        let (first, rest) = bases.split_at((k - 1).min(bases.len()));
        first.iter().for_each(|base| _ = add(base));
        levels.iter_mut().skip(self.centre).zip(rest).for_each(|(level, base)| *level = add(base));
        for unknown in memchr::memchr_iter(UNKNOWN, bases) {
            let end = unknown + self.centre + 1;
            levels[end.saturating_sub(k)..end.min(bases.len())].fill(f32::NAN);
        }
        levels
    }
}

/// A level, or 0 where there is none.
pub fn or_zero(level: f32) -> f32 {
    if level.is_nan() { 0.0 } else { level }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_belongs_to_the_centre_of_its_kmer() {
        let table = LevelTable { values: (0..16_u8).map(f32::from).collect(), centre: 1 };
        let levels = table.expected(&[0, 1, 3, UNKNOWN, 2, 2]).into_iter().map(or_zero);
        assert_eq!(levels.collect::<Vec<_>>(), [0.0, 1.0, 7.0, 0.0, 0.0, 10.0]);
    }
}
