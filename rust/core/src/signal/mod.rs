//! Arithmetic on one read's signal.

pub mod levels;
pub mod normalise;
pub mod refine;
