//! The second pass: plans and their signal become chunks.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Progress, batch::Batch};
use crate::{
    chunk::Cutter,
    error::{Error, Result},
    fate::{Fate, Ledger},
    plan::Plan,
    pod5::{
        index::Index,
        sweep::{self, SignalRow, Sweep},
    },
    spill::Sorted,
};

/// The POD5 data read, and the chunk data made, in one step.
const STEP_BYTES: u64 = 16 << 20;
/// Pieces that a step is cut into for each thread, so that they finish together.
const PIECES_PER_THREAD: usize = 16;
/// One long read of junk must not decide whether a sample's signal and bases belong together.
const FEWEST_PROFILES: usize = 10;

/// A record's encoded plans, with its signal.
struct Loaded {
    position: u32,
    sites: usize,
    plans: Vec<u8>,
    rows: Vec<SignalRow>,
    profile_bases: usize,
}

/// The chunks, and each read's name and fate, for one recipe.
type Outcome = (Batch, Vec<(Vec<u8>, Fate)>);

pub struct Cutting {
    index: Arc<Index>,
    cutters: Vec<Cutter>,
    loader: Loader,
    /// Loaded during the previous step, while the reads before them were cut.
    waiting: Vec<Loaded>,
}

struct Loader {
    plans: Option<Sorted>,
    sweep: Sweep,
    /// The size of the largest recipe's chunk, which limits the sites in a step.
    chunk_bytes: u64,
    /// Bases still to profile, and the most that one read may give.
    profile_bases: (usize, usize),
}

impl Cutting {
    pub fn new(index: Arc<Index>, cutters: Vec<Cutter>, profile_bases: usize) -> Self {
        let chunk_bytes = cutters.iter().map(|cutter| cutter.spec.chunk_bytes()).max().unwrap_or(0);
        let profile_bases = (profile_bases, profile_bases.div_ceil(FEWEST_PROFILES));
        let loader =
            Loader { plans: None, sweep: Sweep::new(index.clone()), chunk_bytes, profile_bases };
        Self { index, cutters, loader, waiting: Vec::new() }
    }

    pub fn start(&mut self, plans: Sorted) {
        self.loader.plans = Some(plans);
    }

    pub fn step(
        &mut self,
        ledgers: &mut [Ledger],
        progress: &mut Progress,
    ) -> Result<Option<Vec<Batch>>> {
        let mut current = std::mem::take(&mut self.waiting);
        if current.is_empty() {
            current = self.loader.load_some()?;
        }
        if current.is_empty() {
            return Ok(None);
        }
        let size = current.len().div_ceil(PIECES_PER_THREAD * rayon::current_num_threads());
        let cut = |piece| cut_piece(piece, &self.cutters, &self.index);
        let (next, pieces): (_, Vec<_>) = rayon::join(
            || self.loader.load_some(),
            || current.par_chunks(size).with_max_len(1).map(cut).collect(),
        );
        let mut parts: Vec<Vec<Batch>> = self.cutters.iter().map(|_| Vec::new()).collect();
        for piece in pieces {
            for (recipe, (batch, fates)) in piece?.into_iter().enumerate() {
                fates.iter().try_for_each(|(name, fate)| ledgers[recipe].record(name, *fate))?;
                parts[recipe].push(batch);
            }
        }
        self.waiting = next?;
        progress.cut += current.len() as u64;
        progress.traffic = self.loader.sweep.traffic();
        Ok(Some(parts.into_iter().map(Batch::concat).collect()))
    }
}

impl Loader {
    fn load_some(&mut self) -> Result<Vec<Loaded>> {
        let Some(plans) = &mut self.plans else { return Ok(Vec::new()) };
        let (mut loaded, mut made) = (Vec::new(), 0);
        let limit = self.sweep.traffic().bytes + STEP_BYTES;
        while self.sweep.traffic().bytes < limit && made < STEP_BYTES {
            let Some((position, plans)) = plans.pop()? else { break };
            let size = Size::of(&plans);
            made += size.sites * self.chunk_bytes + plans.len() as u64;
            let (left, most) = &mut self.profile_bases;
            let profile_bases = if *left > 0 { size.bases.min(*most) } else { 0 };
            *left = left.saturating_sub(profile_bases);
            let rows = self.sweep.rows(position)?;
            loaded.push(Loaded {
                position,
                sites: size.sites as usize,
                rows,
                plans,
                profile_bases,
            });
        }
        Ok(loaded)
    }
}

/// Leads a record's encoded plans, so that a step can be sized without decoding them.
#[derive(serde::Deserialize, serde::Serialize)]
pub struct Size {
    sites: u64,
    bases: usize,
}

impl Size {
    fn of(encoded: &[u8]) -> Self {
        postcard::from_bytes(encoded).expect("`encode` wrote it")
    }
}

pub fn encode(plans: &[Option<Plan>]) -> Vec<u8> {
    let size = Size {
        sites: plans.iter().flatten().map(|plan| plan.sites.len() as u64).sum(),
        bases: plans.iter().flatten().map(|plan| plan.track.bases.len()).max().unwrap_or(0),
    };
    let capacity = 5 * size.bases + 16 * size.sites as usize + 64;
    postcard::to_extend(&(size, plans), Vec::with_capacity(capacity)).expect("plans are plain data")
}

fn cut_piece(piece: &[Loaded], cutters: &[Cutter], index: &Index) -> Result<Vec<Outcome>> {
    let sites = piece.iter().map(|loaded| loaded.sites).sum();
    let start = |cutter: &Cutter| Batch { tensors: cutter.room_for(sites), ..Batch::default() };
    let mut outcomes: Vec<Outcome> = cutters.iter().map(|c| (start(c), Vec::new())).collect();
    let mut decoded = Vec::new();
    for loaded in piece {
        let (_, plans): (Size, Vec<Option<Plan>>) =
            postcard::from_bytes(&loaded.plans).expect("`encode` wrote it");
        let read = &index.reads[loaded.position as usize];
        let damaged = || Error::damaged(&index.paths[read.file as usize], "its signal is corrupt");
        // Recipes differ in how they cut a read, but not in which samples it has.
        let trimmed = plans.iter().flatten().next().map_or(0..0, |plan| plan.trimmed.clone());
        let wanted = trimmed.start as usize..trimmed.end as usize;
        let signal = sweep::decode(&loaded.rows, wanted, &mut decoded).ok_or_else(damaged)?;
        for ((plan, cutter), (batch, fates)) in plans.into_iter().zip(cutters).zip(&mut outcomes) {
            let Some(plan) = plan else { continue };
            let cut = cutter.cut(&plan, read, signal, loaded.profile_bases, &mut batch.tensors);
            let fate = cut.map(|profile| batch.describe(&plan, read, profile)).err();
            fates.push((plan.name, fate.unwrap_or(Fate::Extracted)));
        }
    }
    Ok(outcomes)
}
