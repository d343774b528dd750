//! Which bases of a read are sites.

use std::path::PathBuf;

use hashbrown::HashMap;
use serde::Deserialize;

use crate::{
    bam::{header::Header, record::Record},
    bases::iupac_mask,
    control_sites::ControlChoice,
    error::Result,
    intervals::Intervals,
    read_key::read_key,
};

/// A site meets every condition that is given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sites {
    /// IUPAC motifs with their offsets; any one of them will do.
    pub motifs: Vec<(String, usize)>,
    pub bed: Option<PathBuf>,
    /// Read names and positions: on the reference or, under basecall anchoring, in the read.
    pub anchors: Option<(Vec<String>, Vec<u64>)>,
    /// Cuts control sites beside the sites, in their place.
    #[serde(default)]
    pub controls: Option<ControlChoice>,
}

/// Where a base lies.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, serde::Serialize)]
pub struct Place {
    /// None for a base that is not aligned; `position` then counts along the read.
    pub reference: Option<u32>,
    pub position: u64,
    pub reverse: bool,
}

pub struct SiteFinder {
    motifs: Vec<(Vec<u8>, usize)>,
    bed: Option<Intervals>,
    anchors: Option<HashMap<u64, Vec<u64>>>,
    pub controls: Option<ControlChoice>,
}

impl SiteFinder {
    pub fn new(sites: Sites, header: &Header) -> Result<Self> {
        let masks =
            |(motif, offset): (String, _)| (motif.bytes().map(iupac_mask).collect(), offset);
        let by_read = |(names, positions): (Vec<String>, Vec<u64>)| {
            let mut anchors: HashMap<u64, Vec<u64>> = HashMap::new();
            for (name, position) in names.iter().zip(positions) {
                anchors.entry(read_key(name.as_bytes())).or_default().push(position);
            }
            anchors.values_mut().for_each(|positions| positions.sort_unstable());
            anchors
        };
        Ok(Self {
            motifs: sites.motifs.into_iter().map(masks).collect(),
            bed: Intervals::of_sites(sites.bed.as_deref(), header)?,
            anchors: sites.anchors.map(by_read),
            controls: sites.controls,
        })
    }

    pub fn warning(&self) -> Option<String> {
        self.bed.as_ref()?.warning.clone()
    }

    /// The indices, ascending, at which a motif puts a site; all of them if there is no motif.
    pub fn candidates(&self, bases: &[u8]) -> Vec<usize> {
        if self.motifs.is_empty() {
            return (0..bases.len()).collect();
        }
        let mut found = Vec::new();
        let bits: Vec<u8> = bases.iter().map(|&base| 1 << base).collect();
        for (masks, offset) in &self.motifs {
            // One motif letter at a time over the whole read, which compiles to vector code.
            let mut matches = vec![1_u8; (bases.len() + 1).saturating_sub(masks.len())];
            for (shift, mask) in masks.iter().enumerate() {
                for (matched, bit) in matches.iter_mut().zip(bits.iter().skip(shift)) {
                    *matched &= u8::from(bit & mask != 0);
                }
            }
            found.extend(memchr::memchr_iter(1, &matches).map(|start| start + offset));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    pub fn allowed(&self, record: &Record) -> Allowed<'_> {
        let listed = self.anchors.as_ref().map(|anchors| anchors.get(&read_key(record.name())));
        Allowed {
            bed: self.bed.as_ref(),
            anchors: listed.map(|positions| positions.map_or(&[][..], Vec::as_slice)),
        }
    }
}

/// Where the BED file and the anchors allow one read's sites.
pub struct Allowed<'a> {
    bed: Option<&'a Intervals>,
    anchors: Option<&'a [u64]>,
}

impl Allowed<'_> {
    /// `anchor` is the site's position in the anchors' terms.
    pub fn has(&self, place: Place, anchor: u64) -> bool {
        let in_bed = |bed: &Intervals| {
            let span = place.position..place.position + 1;
            place.reference.is_some_and(|id| bed.overlaps(id as usize, place.reverse, span))
        };
        self.bed.is_none_or(in_bed)
            && self.anchors.is_none_or(|listed| listed.binary_search(&anchor).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bases::code;

    #[test]
    fn matches_overlap_and_two_motifs_give_a_shared_site_once() {
        let motifs = vec![("ARA".to_owned(), 1), ("GA".to_owned(), 0)];
        let sites = Sites { motifs, bed: None, anchors: None, controls: None };
        let finder = SiteFinder::new(sites, &Header::default()).unwrap();
        assert_eq!(finder.candidates(&b"AAAGANA".map(code)), [1, 3]);
        assert_eq!(finder.candidates(&[0]), [0; 0]);
    }
}
