//! Lays a read's signal along its bases: its scale, its bounds and the levels expected there.

use std::ops::Range;

use crate::{
    anchor::Track,
    fate::Fate,
    pod5::index::Read,
    signal::{
        normalise::{self, Scaling},
        refine::{Refiner, Stretch},
        span::Span,
    },
    simd::widest,
    spec::{ChunkSpec, Molecule, Normalisation},
};

/// A read with its signal, all 5' to 3'.
#[derive(Clone, Copy)]
pub struct MappedRead<'a> {
    pub track: &'a Track,
    pub signal: &'a [i16],
    pub scaling: Scaling,
    pub bounds: &'a [usize],
    /// Empty without a level table.
    pub expected: &'a [f32],
}

impl<'a> MappedRead<'a> {
    #[inline(always)]
    pub fn span(&self, base: usize) -> Span<'a> {
        Span::of(self.signal, self.bounds[base]..self.bounds[base + 1])
    }

    #[inline(always)]
    pub fn dwell(&self, base: usize) -> usize {
        self.bounds[base + 1] - self.bounds[base]
    }

    /// Normalises the mean of a base's samples; NaN if it has none.
    #[inline(always)]
    pub fn level(&self, base: usize, mean: f32) -> f32 {
        if self.dwell(base) == 0 { f32::NAN } else { self.scaling.apply(mean) }
    }
}

/// Holds what a [`MappedRead`] under the basecaller's moves borrows.
pub struct Mapping<'a> {
    track: &'a Track,
    signal: &'a [i16],
    scaling: Scaling,
    /// The scaling that fits the level table, where the spec has a use for it.
    fit: Option<Scaling>,
    bounds: Vec<usize>,
    expected: Vec<f32>,
}

/// Returns `signal`, which is in time order, 5' to 3'. `spare` is memory to use if need be.
pub fn orient<'a>(spec: &ChunkSpec, signal: &'a [i16], spare: &'a mut Vec<i16>) -> &'a [i16] {
    let clips = spec.normalisation == Normalisation::Quantile;
    spare.clear();
    match spec.molecule {
        Molecule::Dna if !clips => return signal,
        Molecule::Dna => spare.extend(signal),
        Molecule::Rna => widest!(_ => spare.extend(signal.iter().rev())),
    }
    if clips {
        normalise::clip_outliers(spare);
    }
    spare
}

impl<'a> Mapping<'a> {
    /// `signal` comes from [`orient`].
    pub fn new(
        spec: &ChunkSpec,
        track: &'a Track,
        source: &Read,
        signal: &'a [i16],
    ) -> Result<Self, Fate> {
        let bounds = track.bounds();
        let expected = spec.levels.as_ref().map_or(Vec::new(), |t| t.expected(&track.bases));
        let needs_fit = spec.needs_refinement() || spec.normalisation == Normalisation::Levels;
        let fit = match &spec.levels {
            Some(table) if spec.like_dorado => {
                normalise::fit_like_dorado(signal, &bounds, &expected, table.centre)
            }
            _ => needs_fit.then(|| normalise::fit_levels(signal, &bounds, &expected)).flatten(),
        };
        let scaling = scaling(spec, signal, source, fit).ok_or(Fate::Unscalable)?;
        Ok(Self { track, signal, scaling, fit, bounds, expected })
    }

    pub fn read(&self) -> MappedRead<'_> {
        let Self { track, signal, scaling, .. } = *self;
        MappedRead { track, signal, scaling, bounds: &self.bounds, expected: &self.expected }
    }

    /// Fails where the read has no fit to the level table, or fewer samples than bases.
    pub fn refinement(&'a self, refiner: &'a Refiner) -> Result<Refinement<'a>, Fate> {
        let (read, fit) = (self.read(), self.fit.ok_or(Fate::Unscalable)?);
        if !has_room(read.bounds, &(0..read.track.bases.len())) {
            return Err(Fate::Unscalable);
        }
        Ok(Refinement { read, fit, refiner, bounds: self.bounds.clone(), moved: 0..0 })
    }
}

fn scaling(
    spec: &ChunkSpec,
    signal: &[i16],
    source: &Read,
    fit: Option<Scaling>,
) -> Option<Scaling> {
    match spec.normalisation {
        Normalisation::Levels => fit,
        Normalisation::MedianMad | Normalisation::Quantile => normalise::median_mad(signal),
        Normalisation::Zscore => normalise::zscore(signal),
        Normalisation::Pa => {
            let in_raw_units = |picoamps| f64::from(picoamps) / f64::from(source.scale);
            let centre = in_raw_units(spec.pa_shift) - f64::from(source.offset);
            Scaling::new(centre, in_raw_units(spec.pa_scale))
        }
    }
}

/// Bases refined beyond those asked for, so that the fixed ends hardly reach them.
const REFINE_MARGIN: usize = 10;

/// Refines one stretch of a read at a time, each from the basecaller's moves.
pub struct Refinement<'a> {
    read: MappedRead<'a>,
    fit: Scaling,
    refiner: &'a Refiner,
    bounds: Vec<usize>,
    /// The bounds that differ from the moves.
    moved: Range<usize>,
}

impl Refinement<'_> {
    /// Returns the read with the bounds of these bases refined, whatever was refined before.
    /// Time and memory grow with the stretch's samples.
    pub fn around(&mut self, bases: Range<usize>) -> MappedRead<'_> {
        let read = self.read;
        self.bounds[self.moved.clone()].copy_from_slice(&read.bounds[self.moved.clone()]);
        let widen = |at: Range<usize>| {
            at.start.saturating_sub(REFINE_MARGIN)
                ..(at.end + REFINE_MARGIN).min(read.expected.len())
        };
        let mut bases = widen(bases);
        while !has_room(read.bounds, &bases) {
            bases = widen(bases);
        }
        self.moved = bases.start..bases.end + 1;
        let (expected, bounds) = (&read.expected[bases], &mut self.bounds[self.moved.clone()]);
        self.refiner.refine(Stretch { signal: read.signal, scaling: self.fit, expected, bounds });
        MappedRead { bounds: &self.bounds, ..read }
    }
}

/// Whether each of these bases can have a sample.
fn has_room(bounds: &[usize], bases: &Range<usize>) -> bool {
    bounds[bases.end] - bounds[bases.start] >= bases.len()
}
