//! Sums what the reads show at each position of the reference, so that samples can be compared.
//!
//! All sums are integers, so they are the same in any order: for any threads or shards.

pub mod measure;
pub mod merge;
pub mod page;
pub mod tally;
