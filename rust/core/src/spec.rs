//! How a chunk is cut. Python validates these values; the names match its `ChunkSpec`.

use serde::Deserialize;

use crate::{features::Feature, signal::levels::LevelTable};

/// Bases of context kept on each side of a chunk's map.
pub const CONTEXT: usize = 4;
/// Bases kept on each side of the focus for `base_onehot`.
pub const KMER_FLANK: usize = 5;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Molecule {
    Dna,
    Rna,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Anchor {
    Reference,
    Basecall,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Justify {
    Start,
    Middle,
    End,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Normalisation {
    Levels,
    MedianMad,
    Zscore,
    Quantile,
    Pa,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChunkSpec {
    pub molecule: Molecule,
    pub anchor: Anchor,
    pub justify: Justify,
    /// Samples before and after the focus sample.
    pub window: (usize, usize),
    /// Bases before and after the focus base, stretched to fill the window.
    pub window_bases: Option<(usize, usize)>,
    /// Bases before and after the focus base that get features.
    pub feature_bases: (usize, usize),
    pub channels: Vec<Feature>,
    pub signal_residual: bool,
    pub normalisation: Normalisation,
    pub pa_shift: f32,
    pub pa_scale: f32,
    pub refine: bool,
    /// Half-width of the refinement band, in bases.
    pub refine_band: usize,
    /// Target, limit and weight of the penalty on short dwells.
    pub refine_penalty: (usize, usize, f32),
    /// Fit the level table, and give bases to the samples beyond the read, as Dorado does.
    pub like_dorado: bool,
    #[serde(skip)]
    pub levels: Option<LevelTable>,
}

impl ChunkSpec {
    pub fn needs_refinement(&self) -> bool {
        self.refine || self.channels.iter().any(|feature| feature.is_refined)
    }

    pub fn samples(&self) -> usize {
        self.window.0 + self.window.1
    }

    pub fn signal_values(&self) -> usize {
        self.samples() * (1 + usize::from(self.signal_residual))
    }

    pub fn feature_values(&self) -> usize {
        self.channels.len() * (self.feature_bases.0 + 1 + self.feature_bases.1)
    }

    /// About how much memory one chunk takes.
    pub fn chunk_bytes(&self) -> u64 {
        (2 * self.signal_values() + 4 * self.feature_values() + 200) as u64
    }
}
