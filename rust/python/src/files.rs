//! Whole-file operations on POD5 and BAM.

use std::{path::PathBuf, sync::Arc};

use lamprey_core::{
    bam::source::Source,
    extractor::batch::read_key,
    pod5::index::{self, Index},
    subset,
};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::{from_json, to_json, to_python};

#[pyclass(frozen)]
pub struct Pod5Index(pub Arc<Index>);

#[pymethods]
impl Pod5Index {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>, skip_bad_files: bool) -> PyResult<Self> {
        let index = py.detach(|| Index::build(&paths, skip_bad_files)).map_err(to_python)?;
        Ok(Self(Arc::new(index)))
    }

    fn runs(&self) -> String {
        to_json(&self.0.runs)
    }

    fn read_count(&self) -> usize {
        self.0.reads.len()
    }

    fn repeated_ids(&self) -> u64 {
        self.0.repeated_ids
    }

    fn skipped(&self) -> Vec<String> {
        self.0.skipped.iter().map(ToString::to_string).collect()
    }

    fn filter_pod5(
        &self,
        py: Python<'_>,
        records: &str,
        out: PathBuf,
    ) -> PyResult<(usize, Vec<u64>)> {
        let records = from_json(records)?;
        py.detach(|| subset::filter_pod5(&self.0, records, &out)).map_err(to_python)
    }

    fn shard_bam(&self, py: Python<'_>, records: &str, outs: Vec<PathBuf>) -> PyResult<Vec<u64>> {
        let records = from_json(records)?;
        py.detach(|| subset::shard_bam(&self.0, &records, &outs)).map_err(to_python)
    }
}

#[pyfunction]
pub fn is_legacy_pod5(path: PathBuf) -> bool {
    index::is_legacy(&path)
}

/// The header's text, and the read group of the first record.
#[pyfunction]
pub fn peek_bam(path: PathBuf) -> PyResult<(String, String)> {
    let mut source = Source::open(&[path], 1).map_err(to_python)?;
    let first = source.next_record().map_err(to_python)?;
    let group = first.as_ref().and_then(|record| record.text(b"RG")).unwrap_or_default();
    Ok((source.header.text, String::from_utf8_lossy(group).into_owned()))
}

#[pyfunction]
pub fn read_keys(py: Python<'_>, names: Vec<String>) -> Bound<'_, PyArray1<u64>> {
    PyArray1::from_iter(py, names.iter().map(|name| read_key(name.as_bytes())))
}
