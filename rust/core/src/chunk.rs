//! Cuts a planned read's chunks out of its signal.

use std::ops::Range;

use fearless_simd::Simd;
use half::{f16, slice::HalfFloatSliceExt};

use crate::{
    bases::UNKNOWN,
    fate::Fate,
    features::{Bases, DWELL_FLANK},
    mapping::{MappedRead, Mapping},
    plan::Plan,
    pod5::index::Read,
    profile::Profile,
    signal::{levels::or_zero, refine::Refiner},
    simd::widest,
    spec::{CONTEXT, ChunkSpec, Justify, KMER_FLANK},
};

const LARGEST_HALF: f32 = f16::MAX.to_f32_const();

/// The tensors of some chunks, one after another.
#[derive(Default)]
pub struct Tensors {
    /// Channel by sample. Half precision, so that predict sees what the corpus stores.
    pub signal: Vec<f16>,
    /// Channel by base.
    pub features: Vec<f32>,
    pub kmer: Vec<u8>,
    /// For each chunk, one more bound than `map_bases`.
    pub map: Vec<u16>,
    /// For each chunk, `map_bases` and the context on both sides.
    pub context: Vec<u8>,
    pub map_bases: Vec<u32>,
    /// The focus base's index in the map, and the focus sample's in the window.
    pub focus: Vec<u32>,
}

pub struct Cutter {
    pub spec: ChunkSpec,
    refiner: Refiner,
    features_only: bool,
}

/// The samples that fill a window: `length` of them from `start`, which may lie outside the read.
struct Window {
    start: isize,
    length: usize,
    focus: usize,
    bases: Range<usize>,
}

impl Cutter {
    pub fn new(spec: ChunkSpec, features_only: bool) -> Self {
        Self { refiner: Refiner::new(spec.refine_band, spec.refine_penalty), spec, features_only }
    }

    /// No chunks yet, with memory for the large tensors of this many.
    pub fn room_for(&self, chunks: usize) -> Tensors {
        let values = if self.features_only { 0 } else { self.spec.signal_values() };
        let signal = Vec::with_capacity(chunks * values);
        let features = Vec::with_capacity(chunks * self.spec.feature_values());
        Tensors { signal, features, ..Tensors::default() }
    }

    /// Appends the read's chunks to `out`; nothing if it fails. `signal` comes from `orient`.
    /// Returns a profile of up to `profile_bases` bases from the read's middle.
    pub fn cut(
        &self,
        plan: &Plan,
        source: &Read,
        signal: &[i16],
        profile_bases: usize,
        out: &mut Tensors,
    ) -> Result<Option<Profile>, Fate> {
        let mapping = Mapping::new(&self.spec, &plan.track, source, signal)?;
        let read = mapping.read();
        if self.spec.needs_refinement() {
            // Each site is refined by itself, so that a chunk does not depend on the other sites.
            let mut refinement = mapping.refinement(&self.refiner)?;
            for site in &plan.sites {
                let refined = refinement.around(self.bases_to_refine(read.bounds, site.base));
                let main = if self.spec.refine { &refined } else { &read };
                self.push_chunk(main, &refined, site.base, out);
            }
        } else {
            plan.sites.iter().for_each(|site| self.push_chunk(&read, &read, site.base, out));
        }
        Ok((profile_bases > 0).then(|| Profile::of(&read, profile_bases)))
    }

    /// Those that get features and, where the window follows the refined map, those in it.
    fn bases_to_refine(&self, bounds: &[usize], base: usize) -> Range<usize> {
        let (before, after) = self.spec.feature_bases;
        let featured = base.saturating_sub(before + DWELL_FLANK)..base + after + DWELL_FLANK + 1;
        if !self.spec.refine {
            return featured;
        }
        let in_window = self.window(bounds, base).bases;
        in_window.start.min(featured.start)..in_window.end.max(featured.end)
    }

    fn window(&self, bounds: &[usize], base: usize) -> Window {
        let focus = match self.spec.justify {
            Justify::Start => bounds[base],
            Justify::Middle => (bounds[base] + bounds[base + 1]) / 2,
            Justify::End => bounds[base + 1],
        };
        let all = bounds.len() - 1;
        if let Some((before, after)) = self.spec.window_bases {
            let bases = base.saturating_sub(before)..(base + after + 1).min(all);
            let (start, end) = (bounds[bases.start], bounds[bases.end]);
            return Window { start: start as isize, length: (end - start).max(1), focus, bases };
        }
        let start = focus as isize - self.spec.window.0 as isize;
        let first = bounds[1..].partition_point(|&end| end as isize <= start);
        let last = bounds[..all].partition_point(|&begin| begin < focus + self.spec.window.1);
        Window { start, length: self.spec.samples(), focus, bases: first..last }
    }

    /// `refined` serves the refined channels, and `read` all the rest.
    fn push_chunk(&self, read: &MappedRead, refined: &MappedRead, base: usize, out: &mut Tensors) {
        widest!(simd => self.push_features(simd, [read, refined], base, &mut out.features));
        push_bases(&read.track.bases, base..base + 1, KMER_FLANK, &mut out.kmer);
        if self.features_only {
            out.focus.extend([0, 0]);
        } else {
            self.push_window(read, base, out);
        }
    }

    fn push_window(&self, read: &MappedRead, base: usize, out: &mut Tensors) {
        let (window, width) = (self.window(read.bounds, base), self.spec.samples());
        let column = |sample: usize| {
            let offset = (sample as isize - window.start).clamp(0, window.length as isize) as usize;
            if window.length == width { offset } else { offset * width / window.length }
        };
        let first_bound = out.map.len();
        let bounds = &read.bounds[window.bases.start..=window.bases.end];
        out.map.extend(bounds.iter().map(|&bound| column(bound) as u16));
        if self.spec.like_dorado {
            // Samples beyond the read belong to its nearest base.
            out.map[first_bound] = 0;
            out.map[first_bound + window.bases.len()] = width as u16;
        }
        out.map_bases.push(window.bases.len() as u32);
        out.focus.extend([(base - window.bases.start) as u32, column(window.focus) as u32]);
        push_bases(&read.track.bases, window.bases.clone(), CONTEXT, &mut out.context);

        let mut values = window_samples(read, &window, width);
        push_halves(&values, &mut out.signal);
        if self.spec.signal_residual {
            subtract_levels(&mut values, &out.map[first_bound..], &read.expected[window.bases]);
            push_halves(&values, &mut out.signal);
        }
    }

    /// Bases beyond the read's ends keep 0 in every channel.
    #[inline(always)]
    fn push_features<S: Simd>(
        &self,
        simd: S,
        [read, refined]: [&MappedRead; 2],
        focus: usize,
        out: &mut Vec<f32>,
    ) {
        let (before, after) = self.spec.feature_bases;
        let (start, span) = (out.len(), before + 1 + after);
        out.resize(start + self.spec.channels.len() * span, 0.0);
        let inside = focus.saturating_sub(before)..(focus + after + 1).min(read.track.bases.len());
        let (first, mut maps) = (inside.start + before - focus, [None, None]);
        for (feature, row) in self.spec.channels.iter().zip(out[start..].chunks_mut(span)) {
            let bases = match &mut maps[usize::from(feature.is_refined)] {
                Some(bases) => bases,
                none => {
                    let map = if feature.is_refined { refined } else { read };
                    none.insert(Bases::new(simd, map, inside.clone()))
                }
            };
            bases.measure(simd, feature.channel, &mut row[first..]);
        }
    }
}

/// Normalised samples, 0 beyond the read, resampled linearly where the window must be fitted.
fn window_samples(read: &MappedRead, window: &Window, width: usize) -> Vec<f32> {
    let mut values = vec![0.0; window.length];
    let inside = read.signal.get(window.start.max(0) as usize..).unwrap_or_default();
    let (filled, scaling) = (&mut values[(-window.start).max(0) as usize..], read.scaling);
    widest!(_ => {
        for (value, &raw) in filled.iter_mut().zip(inside) {
            *value = scaling.apply(raw.into()).clamp(-LARGEST_HALF, LARGEST_HALF);
        }
    });
    if window.length == width {
        return values;
    }
    let (step, last) = (window.length as f64 / width as f64, (window.length - 1) as f64);
    let interpolate = |column: usize| {
        let at = ((column as f64 + 0.5) * step - 0.5).clamp(0.0, last);
        let (low, high) = (values[at as usize], values[at.ceil() as usize]);
        low + (high - low) * at.fract() as f32
    };
    (0..width).map(interpolate).collect()
}

/// Leaves 0 where a sample has no base, or its base no level.
fn subtract_levels(values: &mut [f32], map: &[u16], expected: &[f32]) {
    values[..usize::from(map[0])].fill(0.0);
    values[usize::from(map[expected.len()])..].fill(0.0);
    for (ends, level) in map.windows(2).zip(expected) {
        for value in &mut values[usize::from(ends[0])..usize::from(ends[1])] {
            *value = or_zero(*value - level);
        }
    }
}

fn push_halves(values: &[f32], out: &mut Vec<f16>) {
    let start = out.len();
    out.resize(start + values.len(), f16::ZERO);
    widest!(_ => out[start..].convert_from_f32_slice(values));
}

fn push_bases(bases: &[u8], span: Range<usize>, flank: usize, out: &mut Vec<u8>) {
    let inside = span.start.saturating_sub(flank)..(span.end + flank).min(bases.len());
    let end = out.len() + span.len() + 2 * flank;
    out.resize(out.len() + flank.saturating_sub(span.start), UNKNOWN);
    out.extend(&bases[inside]);
    out.resize(end, UNKNOWN);
}
