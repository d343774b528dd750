//! The extractor, handing each batch over as arrays without a copy.

use std::sync::{Mutex, MutexGuard};

use lamprey_core::{
    extractor::{self, Request, batch::Batch},
    profile::Profile,
    signal::levels::LevelTable,
};
use numpy::IntoPyArray;
use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};

use crate::{files::Pod5Index, from_json, scan::MeasuredReads, to_json, to_python};

#[pyclass(frozen)]
pub struct Extractor(Mutex<extractor::Extractor>);

impl Extractor {
    fn inner(&self) -> MutexGuard<'_, extractor::Extractor> {
        self.0.lock().expect("an earlier call panicked")
    }
}

#[pymethods]
impl Extractor {
    /// `levels` holds each recipe's level table, as little-endian floats, and its centre.
    #[new]
    fn new(
        py: Python<'_>,
        index: &Pod5Index,
        request: &str,
        levels: Vec<Option<(Bound<'_, PyBytes>, usize)>>,
    ) -> PyResult<Self> {
        let mut request: Request = from_json(request)?;
        for (recipe, table) in request.recipes.iter_mut().zip(levels) {
            if let Some((values, centre)) = table {
                let values =
                    values.as_bytes().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                recipe.spec.levels = Some(LevelTable { values: values.collect(), centre });
            }
        }
        let inner = py.detach(|| extractor::Extractor::new(index.0.clone(), request));
        Ok(Self(Mutex::new(inner.map_err(to_python)?)))
    }

    fn references(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.inner().header.references.iter().map(|entry| entry.0.clone()).collect())
    }

    fn plan_some(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| self.inner().plan_some()).map_err(to_python)
    }

    fn next_batches<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyDict>>>> {
        let batches = py.detach(|| self.inner().next_batches()).map_err(to_python)?;
        batches.map(|all| all.into_iter().map(|batch| to_arrays(py, batch)).collect()).transpose()
    }

    fn progress(&self, py: Python<'_>) -> String {
        py.detach(|| to_json(&self.inner().progress()))
    }

    fn ambiguities(&self, py: Python<'_>) -> PyResult<String> {
        Ok(to_json(&py.detach(|| self.inner().ambiguities()).map_err(to_python)?))
    }
}

fn to_arrays(py: Python<'_>, batch: Batch) -> PyResult<Bound<'_, PyDict>> {
    let arrays = PyDict::new(py);
    macro_rules! hand_over {
        ($owner:expr; $($field:ident),*) => {
            $(arrays.set_item(stringify!($field), $owner.$field.into_pyarray(py))?;)*
        };
    }
    hand_over!(batch.tensors; signal, features, kmer, map, context, map_bases, focus);
    hand_over!(batch; names, name_lengths, read_key, parent_key, record, run);
    hand_over!(batch; reference, position, reverse, called_base);
    let (mut profiles, mut traces) = (Vec::new(), Vec::new());
    for Profile { bases, levels, is_miscalled, signal, bounds } in batch.profiles {
        profiles.push((bases.into_pyarray(py), levels.into_pyarray(py)));
        traces.push((
            is_miscalled.into_pyarray(py),
            signal.into_pyarray(py),
            bounds.into_pyarray(py),
        ));
    }
    arrays.set_item("profiles", profiles)?;
    arrays.set_item("traces", traces)?;
    arrays.set_item("measured", MeasuredReads(batch.measured))?;
    Ok(arrays)
}
