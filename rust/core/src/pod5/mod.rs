//! POD5 files of schema 3 and later.

pub mod container;
pub mod index;
mod rewrite;
mod single_rows;
pub mod sweep;
pub mod table;
pub mod vbz;
pub mod writer;
