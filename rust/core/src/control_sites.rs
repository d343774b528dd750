//! Chooses a read's control sites from its sequence and its real sites alone.

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControlChoice {
    /// Fewest bases, along the molecule, from any site and from either end of the alignment.
    pub distance: usize,
    pub most_per_read: usize,
}

impl ControlChoice {
    /// For each site, the nearest base of its kind on either side that is far from every site.
    /// Being the nearest, it is covered by much the same reads. All indices are ascending.
    pub fn beside(&self, sites: &[usize], bases: &[u8]) -> Vec<usize> {
        let is_far = |at: &usize| {
            let next = sites.partition_point(|site| site + self.distance <= *at);
            sites.get(next).is_none_or(|site| *site >= at + self.distance)
        };
        let mut far_by_base: [Vec<usize>; 4] = Default::default();
        for at in (self.distance..bases.len().saturating_sub(self.distance)).filter(is_far) {
            if let Some(far) = far_by_base.get_mut(usize::from(bases[at])) {
                far.push(at);
            }
        }
        let mut chosen = Vec::new();
        for &site in sites {
            let Some(far) = far_by_base.get(usize::from(bases[site])) else { continue };
            let after = far.partition_point(|&at| at < site);
            chosen.extend(far[..after].last().into_iter().chain(far.get(after)));
        }
        chosen.sort_unstable();
        chosen.dedup();
        chosen
    }

    /// Keeps the sites whose positions hash lowest, so that overlapping reads keep the same ones.
    pub fn thin<T>(&self, sites: &mut Vec<T>, position: impl Fn(&T) -> u64) {
        let hash = |site: &T| (position(site) + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut hashes: Vec<u64> = sites.iter().map(hash).collect();
        hashes.sort_unstable();
        if let Some(&first_dropped) = hashes.get(self.most_per_read) {
            sites.retain(|site| hash(site) < first_dropped);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bases::code;

    const CHOICE: ControlChoice = ControlChoice { distance: 3, most_per_read: 2 };

    #[test]
    fn controls_are_the_nearest_like_bases_that_are_far_from_sites_and_ends() {
        let bases = b"TTTTTATTTTAAAATTT".map(code);
        assert_eq!(CHOICE.beside(&[8], &bases), [4]);
        assert_eq!(CHOICE.beside(&[10], &bases), [5, 13]);
        assert_eq!(CHOICE.beside(&[5, 11], &bases), [0; 0]);
    }

    #[test]
    fn a_shorter_read_keeps_the_sites_that_a_longer_one_kept() {
        let mut long: Vec<u64> = (0..50).collect();
        CHOICE.thin(&mut long, |&at| at);
        let mut short: Vec<u64> = (long[0]..=long[1]).collect();
        CHOICE.thin(&mut short, |&at| at);
        assert_eq!((long.len(), &short), (2, &long));
    }
}
