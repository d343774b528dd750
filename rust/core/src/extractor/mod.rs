//! The one path from POD5 and BAM to chunks, for prepare and predict alike.

pub mod batch;
mod cutting;
mod planning;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use self::{
    batch::Batch,
    cutting::{Cutting, Loader},
    planning::{Intake, Planning},
};
use crate::{
    bam::{barcode::BarcodeTable, cram::CramReference, header::Header, source::Source},
    chunk::Cutter,
    error::Result,
    fate::Ledger,
    plan::Planner,
    pod5::{container::Traffic, index::Index},
    reference::{Ambiguities, Reference, fasta::Fasta},
    sites::{SiteFinder, Sites},
    spec::{Anchor, ChunkSpec, Molecule},
    triage::{Filter, Triage},
};

/// A sample's records, and which of them to use.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Records {
    pub bam: Vec<PathBuf>,
    pub moves_bam: Vec<PathBuf>,
    /// The FASTA that decodes any CRAMs.
    pub reference: Option<PathBuf>,
    /// The sample's barcodes as the user named them, or nothing.
    #[serde(default)]
    pub barcode: String,
    /// For each BAM, the barcodes to keep, or none for all. Other records get no fate or ordinal.
    #[serde(default)]
    pub wanted: Vec<Vec<String>>,
    pub barcode_table: Option<BarcodeTable>,
    pub filter: Filter,
    /// A folder for temporary files, which never get a name in it.
    pub scratch: PathBuf,
    pub threads: usize,
}

impl Records {
    pub fn open(&self) -> Result<Source> {
        let reference =
            CramReference { fasta: self.reference.clone(), scratch: self.scratch.clone() };
        let source = Source::open(&self.bam, reference, self.threads)?;
        let source = source.with_moves_from(&self.moves_bam, &self.scratch)?;
        Ok(source.of_barcodes(&self.wanted, self.barcode_table.as_ref()))
    }
}

/// One way to cut the reads. Several share a pass over the files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub spec: ChunkSpec,
    /// With none, every read gives a profile and no chunks.
    pub sites: Option<Sites>,
    pub ambiguities: Ambiguities,
    pub fate_listing: Option<PathBuf>,
    /// Fails the records that have no base qualities.
    #[serde(default)]
    pub needs_qualities: bool,
    /// Measures every aligned base, in place of cutting chunks.
    #[serde(default)]
    pub scans: bool,
    /// The chunks get no signal, map or context.
    pub features_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub records: Records,
    pub reference: Option<PathBuf>,
    pub recipes: Vec<Recipe>,
    /// Reads only this many records.
    pub max_records: Option<u64>,
    /// Plans only about this many reads, the first in POD5 order. Fates are then incomplete.
    pub max_reads: Option<usize>,
    /// Filters out the reads of these runs, by their places in the POD5 index.
    #[serde(default)]
    pub held_out_runs: Vec<u32>,
    /// Profiles the first reads, until they hold this many bases. No read gives over a tenth.
    pub profile_bases: usize,
}

#[derive(Clone, Default, Serialize)]
pub struct Progress {
    pub records: u64,
    pub has_moves: bool,
    pub read_groups: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    /// Records that have a plan, and those of them that have been cut.
    pub planned: u64,
    pub cut: u64,
    pub traffic: Traffic,
    /// For each recipe, the count of each fate so far.
    pub fates: Vec<Vec<u64>>,
}

pub struct Extractor {
    pub header: Header,
    threads: usize,
    is_barcoded: bool,
    /// The first pass, and what the second will need.
    planning: Option<(Planning, Loader)>,
    cutting: Option<Cutting>,
    fasta: Option<Arc<Fasta>>,
    ledgers: Vec<Ledger>,
    progress: Progress,
}

impl Extractor {
    /// With threads to spare, they start on the records at once.
    pub fn new(index: Arc<Index>, request: Request) -> Result<Self> {
        let records = request.records;
        let source = records.open()?;
        let header = source.header.clone();
        let open = |path: PathBuf| Fasta::open(&path, &header, &records.scratch).map(Arc::new);
        let fasta = request.reference.map(open).transpose()?;
        let (mut planners, mut cutters, mut ledgers) = (Vec::new(), Vec::new(), Vec::new());
        for recipe in request.recipes {
            let Recipe { spec, sites, ambiguities, needs_qualities, scans, .. } = recipe;
            let from_md = || Reference::Md { bam: records.bam[0].clone(), ambiguities };
            planners.push(Planner {
                header: header.clone(),
                reference: fasta.clone().map_or_else(from_md, Reference::Fasta),
                sites: sites.map(|sites| SiteFinder::new(sites, &header)).transpose()?,
                anchor: spec.anchor,
                molecule: spec.molecule,
                chunk_bytes: spec.chunk_bytes(),
                needs_qualities,
                misplaces_splits: spec.molecule == Molecule::Dna
                    && header.names_dorado_before([2, 1]),
                shifts_moves: spec.molecule == Molecule::Rna && header.names_dorado_before([1, 4]),
                scans,
            });
            cutters.push(Cutter::new(spec, recipe.features_only));
            ledgers.push(Ledger::new(recipe.fate_listing.as_deref())?);
        }
        let needs_alignment = planners.iter().all(|planner| planner.anchor == Anchor::Reference);
        let triage = Triage::new(records.filter, &header, needs_alignment)?;
        let of_sites = planners.iter().filter_map(|planner| planner.sites.as_ref()?.warning());
        let warnings = of_sites.chain(triage.warning()).collect();
        let intake = Intake::new(index.clone(), source, triage);
        let intake = intake.limited(request.max_records, request.max_reads);
        let intake = intake.without_runs(request.held_out_runs);
        let planning = Planning::start(intake, planners, &records.scratch, records.threads)?;
        Ok(Self {
            header,
            threads: records.threads,
            is_barcoded: !records.barcode.is_empty(),
            planning: Some((planning, Loader::new(index, cutters, request.profile_bases))),
            cutting: None,
            fasta,
            ledgers,
            progress: Progress { warnings, ..Progress::default() },
        })
    }

    /// Plans some more records, so that the caller can show progress. False once all are planned.
    pub fn plan_some(&mut self) -> Result<bool> {
        let Some((mut planning, loader)) = self.planning.take() else { return Ok(false) };
        if planning.step(&mut self.ledgers, &mut self.progress)? {
            self.planning = Some((planning, loader));
        } else {
            let (plans, overlapping) = planning.finish()?;
            let loader = loader.expecting(self.progress.planned, self.is_barcoded);
            self.cutting = Some(Cutting::start(loader.failing(overlapping), plans, self.threads)?);
        }
        Ok(self.planning.is_some())
    }

    /// The next chunks of each recipe, in POD5 order, whatever the number of threads.
    pub fn next_batches(&mut self) -> Result<Option<Vec<Batch>>> {
        while self.plan_some()? {}
        let cutting = self.cutting.as_mut().expect("an error in planning ends the extraction");
        let batches = cutting.step(&mut self.ledgers, &mut self.progress)?;
        if batches.is_none() {
            self.ledgers.iter_mut().try_for_each(Ledger::flush)?;
        }
        Ok(batches)
    }

    pub fn progress(&self) -> Progress {
        let fates = self.ledgers.iter().map(|ledger| ledger.counts.to_vec()).collect();
        Progress { fates, ..self.progress.clone() }
    }

    /// Checks the whole FASTA against the header, and returns its ambiguous bases.
    pub fn ambiguities(&self) -> Result<Option<Ambiguities>> {
        self.fasta.as_ref().map(|fasta| fasta.finish()).transpose()
    }
}
