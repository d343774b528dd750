//! The first pass: BAM records become fates, or plans sorted by the position of their signal.

use std::{
    collections::{BTreeSet, BinaryHeap},
    path::Path,
    sync::Arc,
};

use hashbrown::HashSet;

use super::{Progress, cutting::encode};
use crate::{
    bam::{record::Record, source::Source},
    error::{Error, Result},
    fate::{Fate, Ledger},
    plan::{Plan, Planner, Refusal},
    pod5::index::Index,
    relay::{Relay, Task},
    siblings::{self, Part},
    spec::Anchor,
    spill::{Entries, Sorted, Sorter},
    triage::Triage,
};

/// Bytes of records: in a thread's piece, in a step, and planned but not yet taken in.
const PIECE_BYTES: usize = 1 << 19;
const STEP_BYTES: usize = 16 << 20;
const AHEAD_BYTES: usize = 64 << 20;
const SORT_BYTES: usize = 32 << 20;
const MAX_GROUPS: usize = 10_000;

/// A record, with the position of its signal or the reason that it is left out.
type Triaged = (Record, std::result::Result<u32, Fate>);

pub struct Planning {
    pieces: Relay<Planned, Error>,
    sorter: Sorter,
    split_parts: Vec<Part>,
}

/// Reads the records, and makes the decisions that depend on those before.
pub struct Intake {
    index: Arc<Index>,
    source: Source,
    triage: Triage,
    records_left: u64,
    /// A number of reads, and that many of the lowest positions seen.
    lowest: Option<(usize, BinaryHeap<u32>)>,
    held_out_runs: Vec<u32>,
}

/// What became of some records.
#[derive(Default)]
struct Planned {
    records: u64,
    has_moves: bool,
    read_groups: BTreeSet<String>,
    /// The recipe, the read's name and its fate, wherever a recipe has no plan for a record.
    refused: Vec<(usize, Vec<u8>, Fate)>,
    /// Each record's encoded plans, by the position of its signal.
    plans: Entries,
    split_parts: Vec<Part>,
}

impl Planning {
    pub fn start(
        mut intake: Intake,
        planners: Vec<Planner>,
        scratch: &Path,
        threads: usize,
    ) -> Result<Self> {
        let planners = Arc::new(planners);
        let input = move || {
            let (records, bytes) = intake.read_piece()?;
            let (planners, index) = (planners.clone(), intake.index.clone());
            let is_piece = !records.is_empty();
            // Each recipe's plan is about as large as the record.
            let planned_bytes = bytes * planners.len();
            let work = move || Planned::of(records, &planners, &index);
            Ok(is_piece.then(|| Task::new(planned_bytes, work)))
        };
        let sorter = Sorter::new(scratch, SORT_BYTES)?;
        let pieces = Relay::start(threads, AHEAD_BYTES, input)?;
        Ok(Self { pieces, sorter, split_parts: Vec::new() })
    }

    /// False once every record has been planned.
    pub fn step(&mut self, ledgers: &mut [Ledger], progress: &mut Progress) -> Result<bool> {
        for _ in 0..STEP_BYTES / PIECE_BYTES {
            let Some(piece) = self.pieces.receive()? else { return Ok(false) };
            for (recipe, name, fate) in &piece.refused {
                ledgers[*recipe].record(name, *fate)?;
            }
            piece.plans.iter().try_for_each(|(at, plans)| self.sorter.push(at, plans))?;
            self.split_parts.extend(piece.split_parts);
            progress.records += piece.records;
            progress.planned += piece.plans.iter().len() as u64;
            progress.has_moves |= piece.has_moves;
            if progress.read_groups.len() < MAX_GROUPS {
                progress.read_groups.extend(piece.read_groups);
            }
        }
        Ok(true)
    }

    /// The plans, and the keys of the split reads that overlap a sibling.
    pub fn finish(self) -> Result<(Sorted, HashSet<u64>)> {
        Ok((self.sorter.sorted()?, siblings::overlapping(self.split_parts)))
    }
}

impl Intake {
    pub fn new(index: Arc<Index>, source: Source, triage: Triage) -> Self {
        Self {
            index,
            source,
            triage,
            records_left: u64::MAX,
            lowest: None,
            held_out_runs: Vec::new(),
        }
    }

    pub fn limited(self, max_records: Option<u64>, max_reads: Option<usize>) -> Self {
        let lowest = max_reads.map(|count| (count, BinaryHeap::new()));
        Self { records_left: max_records.unwrap_or(u64::MAX), lowest, ..self }
    }

    pub fn without_runs(self, held_out_runs: Vec<u32>) -> Self {
        Self { held_out_runs, ..self }
    }

    fn read_piece(&mut self) -> Result<(Vec<Triaged>, usize)> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES && self.records_left > 0 {
            let Some(record) = self.source.next_record()? else { break };
            self.records_left -= 1;
            bytes += record.bytes().len();
            let position =
                self.triage.admit(&record, &self.index).and_then(|at| self.if_sampled(at));
            records.push((record, position));
        }
        Ok((records, bytes))
    }

    fn if_sampled(&mut self, position: u32) -> std::result::Result<u32, Fate> {
        if self.held_out_runs.contains(&self.index.reads[position as usize].run) {
            return Err(Fate::Filtered);
        }
        let Some((count, lowest)) = &mut self.lowest else { return Ok(position) };
        lowest.push(position);
        let is_late = lowest.len() > *count && lowest.pop() == Some(position);
        if is_late { Err(Fate::Filtered) } else { Ok(position) }
    }
}

impl Planned {
    fn of(records: Vec<Triaged>, planners: &[Planner], index: &Index) -> Result<Self> {
        let mut planned = Self { plans: Entries::with_capacity(PIECE_BYTES), ..Self::default() };
        for triaged in records {
            planned.note(&triaged.0);
            planned.plan(&triaged, planners, index)?;
        }
        Ok(planned)
    }

    fn note(&mut self, record: &Record) {
        self.records += 1;
        self.split_parts.extend(Part::of(record));
        self.has_moves = self.has_moves || record.array(b"mv").is_some();
        let group = String::from_utf8_lossy(record.text(b"RG").unwrap_or_default());
        if !self.read_groups.contains(&*group) {
            self.read_groups.insert(group.into_owned());
        }
    }

    fn plan(&mut self, triaged: &Triaged, planners: &[Planner], index: &Index) -> Result<()> {
        let (record, position) = triaged;
        let mut plans = Vec::with_capacity(planners.len());
        for (recipe, planner) in planners.iter().enumerate() {
            plans.push(match plan_record(triaged, planner, index) {
                Ok(plan) => Some(plan),
                Err(Refusal::Fate(fate)) => {
                    self.refused.push((recipe, record.name().to_vec(), fate));
                    None
                }
                Err(Refusal::Fatal(error)) => return Err(error),
            });
        }
        if let (Ok(position), true) = (position, plans.iter().any(Option::is_some)) {
            self.plans.push(*position, |encoded| encode(&plans, encoded));
        }
        Ok(())
    }
}

fn plan_record(
    (record, position): &Triaged,
    planner: &Planner,
    index: &Index,
) -> std::result::Result<Plan, Refusal> {
    let lacks_alignment = planner.anchor == Anchor::Reference && record.placement().is_none();
    match *position {
        // Triage let it through for a recipe that needs no alignment.
        Ok(_) | Err(Fate::Filtered | Fate::MissingFromPod5) if lacks_alignment => {
            Err(Fate::Unmapped.into())
        }
        Ok(position) => planner.plan(record, index.reads[position as usize].samples),
        Err(fate) => Err(fate.into()),
    }
}
