//! Turns one BAM record into all that is needed to cut its chunks, without touching signal.

use std::ops::Range;

use noodles_sam::alignment::record::cigar::{Op, op::Kind};
use serde::{Deserialize, Serialize};

use crate::{
    anchor::{Basecall, Matches, Track},
    bam::{
        header::Header,
        record::{Record, count},
    },
    bases::reverse_complement,
    error::Error,
    fate::Fate,
    moves::MoveTable,
    reference::{self, Aligned, Reference},
    sites::{Place, SiteFinder},
    spec::{Anchor, Molecule},
};

/// Five times the longest read on record.
const MAX_BASES: usize = 20_000_000;
/// A read's chunks are made together. At the default window, this is over a million of them.
const MAX_CHUNK_BYTES: u64 = 2 << 30;

#[derive(Deserialize, Serialize)]
pub struct Plan {
    pub ordinal: u64,
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub trimmed: Range<u32>,
    pub track: Track,
    pub sites: Vec<Site>,
}

#[derive(Deserialize, Serialize)]
pub struct Site {
    /// Its index in the track.
    pub base: usize,
    pub place: Place,
    /// Its index in SEQ, counted from the read's 5' end. None where it is deleted.
    pub called_base: Option<u32>,
}

/// Why a record gave no plan: its own fate, or something that stops the job.
pub enum Refusal {
    Fate(Fate),
    Fatal(Error),
}

impl From<Fate> for Refusal {
    fn from(fate: Fate) -> Self {
        Self::Fate(fate)
    }
}

pub struct Planner {
    pub header: Header,
    pub reference: Reference,
    /// With none, every read is planned and none is cut.
    pub sites: Option<SiteFinder>,
    pub anchor: Anchor,
    pub molecule: Molecule,
    /// About how much memory one chunk takes.
    pub chunk_bytes: u64,
}

/// A record's fields, turned to the read's own strand.
struct Oriented {
    bases: Vec<u8>,
    qualities: Vec<u8>,
    cigar: Vec<Op>,
    alignment: Option<Alignment>,
}

struct Alignment {
    reference: usize,
    reverse: bool,
    exons: Vec<Range<u64>>,
    matches: Matches,
}

impl Planner {
    /// `samples` is the length of the read's signal in the POD5.
    pub fn plan(&self, record: &Record, samples: u32) -> Result<Plan, Refusal> {
        let (read, reference_bases) = self.orient(record)?;
        let itself = Matches::identical(read.bases.len());
        let (bases, matches) = match (reference_bases, &read.alignment) {
            (Some(bases), Some(alignment)) => (bases, &alignment.matches),
            _ => (read.bases.clone(), &itself),
        };
        let sites = self.find_sites(record, &read, &bases, matches)?;
        if sites.len() as u64 * self.chunk_bytes > MAX_CHUNK_BYTES {
            return Err(Fate::TooLong.into());
        }

        let is_hard = |kind: &Kind| *kind == Kind::HardClip;
        let clipped_at_start = count(read.cigar.get(..1).unwrap_or_default(), is_hard);
        let all_bases = read.bases.len() + count(&read.cigar, is_hard);
        let moves = MoveTable::read(record, all_bases, samples, self.molecule)?;
        let bounds = &moves.bounds[clipped_at_start..];
        let call = Basecall { bases: &read.bases, qualities: &read.qualities, bounds };
        let track = Track::new(bases, matches, &call);
        if self.anchor == Anchor::Reference && track.is_unrelated() && record.text(b"MD").is_none()
        {
            return Err(Fate::WrongReference.into());
        }
        let name = record.name().to_vec();
        Ok(Plan { ordinal: record.ordinal, name, trimmed: moves.trimmed, track, sites })
    }

    /// The read and, under reference anchoring, the reference bases under it.
    fn orient(&self, record: &Record) -> Result<(Oriented, Option<Vec<u8>>), Refusal> {
        let (mut bases, mut qualities) = (record.sequence(), record.qualities().to_vec());
        qualities.resize(bases.len(), 0);
        let mut cigar = record.cigar().ok_or(Fate::BadAlignment)?;
        if bases.len() + count(&cigar, |kind| *kind == Kind::Deletion) > MAX_BASES {
            return Err(Fate::TooLong.into());
        }
        if record.omits_matching_bases() {
            return Err(Fate::BadAlignment.into());
        }
        let placed = self.exons(record, &cigar, &bases)?;
        let mut reference_bases = None;
        if let (Anchor::Reference, Some((reference, exons))) = (self.anchor, &placed) {
            let (reference, sequence) = (*reference, &bases[..]);
            let read = Aligned { record, reference, cigar: &cigar, sequence, exons };
            let found = self.reference.bases(&read, &self.header).map_err(Refusal::Fatal)?;
            reference_bases = Some(found.ok_or(Fate::BadAlignment)?);
        }
        let reverse = record.is_reverse();
        if reverse {
            reverse_complement(&mut bases);
            qualities.reverse();
            cigar.reverse();
            reference_bases.as_deref_mut().map(reverse_complement);
        }
        let alignment = placed.map(|(reference, exons)| Alignment {
            reference,
            reverse,
            exons,
            matches: Matches::of(&cigar),
        });
        Ok((Oriented { bases, qualities, cigar, alignment }, reference_bases))
    }

    /// The reference and exons of a mapped record, whose CIGAR must fit SEQ and the reference.
    fn exons(&self, record: &Record, cigar: &[Op], bases: &[u8]) -> Result<Option<Placed>, Fate> {
        let Some((reference, start)) = record.placement() else {
            return if bases.is_empty() { Err(Fate::NoSite) } else { Ok(None) };
        };
        let end = start + count(cigar, Kind::consumes_reference) as u64;
        let fits = count(cigar, Kind::consumes_read) == bases.len()
            && count(cigar, |kind| kind.consumes_read() && kind.consumes_reference()) > 0
            && end <= u64::from(self.header.references[reference].1);
        if fits {
            Ok(Some((reference, reference::exons(start, cigar))))
        } else {
            Err(Fate::BadAlignment)
        }
    }

    fn find_sites(
        &self,
        record: &Record,
        read: &Oriented,
        bases: &[u8],
        matches: &Matches,
    ) -> Result<Vec<Site>, Fate> {
        let Some(finder) = &self.sites else { return Ok(Vec::new()) };
        let allowed = finder.allowed(record);
        let site = |base: usize| {
            let in_read = Place { reference: None, position: base as u64, reverse: false };
            let on_reference = |at| Some(read.alignment.as_ref()?.place(at));
            let (place, anchor) = match self.anchor {
                Anchor::Reference => on_reference(base).map(|place| (place, place.position))?,
                Anchor::Basecall => {
                    let aligned = read.alignment.as_ref().and_then(|a| a.matches.anchoring(base));
                    (aligned.and_then(on_reference).unwrap_or(in_read), base as u64)
                }
            };
            let site =
                || Site { base, place, called_base: matches.called(base).map(|at| at as u32) };
            allowed.has(place, anchor).then(site)
        };
        let sites: Vec<Site> = finder.candidates(bases).into_iter().filter_map(site).collect();
        if sites.is_empty() { Err(Fate::NoSite) } else { Ok(sites) }
    }
}

type Placed = (usize, Vec<Range<u64>>);

impl Alignment {
    /// Where the aligned reference base with this index, along the read, lies.
    fn place(&self, index: usize) -> Place {
        let mut offset = if self.reverse { self.matches.length - 1 - index } else { index } as u64;
        let mut position = 0;
        for exon in &self.exons {
            position = exon.start + offset;
            if position < exon.end {
                break;
            }
            offset -= exon.end - exon.start;
        }
        Place { reference: Some(self.reference as u32), position, reverse: self.reverse }
    }
}
