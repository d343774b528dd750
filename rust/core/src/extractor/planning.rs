//! The first pass: BAM records become fates, or plans sorted by the position of their signal.

use std::{collections::BinaryHeap, path::Path, sync::Arc};

use rayon::prelude::*;

use super::{Progress, cutting::encode};
use crate::{
    bam::{record::Record, source::Source},
    error::Result,
    fate::{Fate, Ledger},
    plan::{Plan, Planner, Refusal},
    pod5::index::Index,
    spec::Anchor,
    spill::{Sorted, Sorter},
    triage::Triage,
};

const STEP_BYTES: usize = 4 << 20;
const SORT_BYTES: usize = 32 << 20;
const MAX_GROUPS: usize = 10_000;

/// A record, with the position of its signal or the reason that it is left out.
type Triaged = (Record, std::result::Result<u32, Fate>);

/// For each recipe, the record's fate if it has no plan; and all of its plans, encoded.
type Planned = (Vec<Option<Fate>>, Option<Vec<u8>>);

pub struct Planning {
    intake: Intake,
    planners: Vec<Planner>,
    sorter: Sorter,
    /// Read during the previous step, while the records before them were planned.
    waiting: Vec<Triaged>,
}

struct Intake {
    index: Arc<Index>,
    source: Source,
    triage: Triage,
    max_records: u64,
    /// A number of reads, and that many of the lowest positions seen.
    lowest: Option<(usize, BinaryHeap<u32>)>,
}

impl Planning {
    pub fn new(
        index: Arc<Index>,
        source: Source,
        triage: Triage,
        planners: Vec<Planner>,
        scratch: &Path,
    ) -> Result<Self> {
        let intake = Intake { index, source, triage, max_records: u64::MAX, lowest: None };
        Ok(Self {
            intake,
            planners,
            sorter: Sorter::new(scratch, SORT_BYTES)?,
            waiting: Vec::new(),
        })
    }

    pub fn limited(mut self, max_records: Option<u64>, max_reads: Option<usize>) -> Self {
        self.intake.max_records = max_records.unwrap_or(u64::MAX);
        self.intake.lowest = max_reads.map(|count| (count, BinaryHeap::new()));
        self
    }

    /// False once every record has been planned.
    pub fn step(&mut self, ledgers: &mut [Ledger], progress: &mut Progress) -> Result<bool> {
        let (current, index) = (std::mem::take(&mut self.waiting), self.intake.index.clone());
        let plan = |triaged| plan_record(triaged, &self.planners, &index);
        let (next, planned): (_, Vec<_>) = rayon::join(
            || self.intake.read_some(progress),
            || current.par_iter().map(plan).collect(),
        );
        for ((record, position), planned) in current.iter().zip(planned) {
            let (fates, plans) = planned?;
            for (ledger, fate) in ledgers.iter_mut().zip(fates) {
                fate.map_or(Ok(()), |fate| ledger.record(record.name(), fate))?;
            }
            if let (Ok(position), Some(plans)) = (position, plans) {
                progress.planned += 1;
                self.sorter.push(*position, plans)?;
            }
        }
        self.waiting = next?;
        Ok(!self.waiting.is_empty())
    }

    pub fn finish(self) -> Result<Sorted> {
        self.sorter.sorted()
    }
}

impl Intake {
    fn read_some(&mut self, progress: &mut Progress) -> Result<Vec<Triaged>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < STEP_BYTES && progress.records < self.max_records {
            let Some(record) = self.source.next_record()? else { break };
            progress.records += 1;
            progress.has_moves = progress.has_moves || record.array(b"mv").is_some();
            let group = String::from_utf8_lossy(record.text(b"RG").unwrap_or_default());
            if !progress.read_groups.contains(&*group) && progress.read_groups.len() < MAX_GROUPS {
                progress.read_groups.insert(group.into_owned());
            }
            bytes += record.bytes().len();
            let position = self.triage.admit(&record, &self.index).and_then(|at| self.if_early(at));
            records.push((record, position));
        }
        Ok(records)
    }

    fn if_early(&mut self, position: u32) -> std::result::Result<u32, Fate> {
        let Some((count, lowest)) = &mut self.lowest else { return Ok(position) };
        lowest.push(position);
        let is_late = lowest.len() > *count && lowest.pop() == Some(position);
        if is_late { Err(Fate::Filtered) } else { Ok(position) }
    }
}

fn plan_record(
    (record, position): &Triaged,
    planners: &[Planner],
    index: &Index,
) -> Result<Planned> {
    let (mut fates, mut plans) = (Vec::new(), Vec::<Option<Plan>>::new());
    for planner in planners {
        let lacks_alignment = planner.anchor == Anchor::Reference && record.placement().is_none();
        let outcome = match *position {
            // Triage let it through for a recipe that needs no alignment.
            Ok(_) | Err(Fate::Filtered | Fate::MissingFromPod5) if lacks_alignment => {
                Err(Fate::Unmapped.into())
            }
            Ok(position) => planner.plan(record, index.reads[position as usize].samples),
            Err(fate) => Err(fate.into()),
        };
        let (plan, fate) = match outcome {
            Ok(plan) => (Some(plan), None),
            Err(Refusal::Fate(fate)) => (None, Some(fate)),
            Err(Refusal::Fatal(error)) => return Err(error),
        };
        plans.push(plan);
        fates.push(fate);
    }
    let encoded = fates.contains(&None).then(|| encode(&plans));
    Ok((fates, encoded))
}
