//! BAM and SAM files, as raw records: predict must hand every byte back unchanged.

pub mod file;
pub mod header;
mod inflate;
pub mod record;
pub mod source;
pub mod tags;
pub mod writer;
