//! Arithmetic on one read's signal.

pub mod levels;
pub mod levels_text;
mod minima;
pub mod normalise;
pub mod order;
pub mod refine;
mod selection;
pub mod span;
