//! One step of learning a level table.

use lamprey_core::{profile, signal::refine::Refiner};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

/// Takes the signal and bounds of one of the extractor's traces.
#[pyfunction]
pub fn refined_levels<'py>(
    signal: PyReadonlyArray1<'py, i16>,
    bounds: PyReadonlyArray1<'py, usize>,
    expected: PyReadonlyArray1<'py, f32>,
    band: usize,
    penalty: (usize, usize, f32),
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let levels = profile::refined_levels(
        &Refiner::new(band, penalty),
        signal.as_slice()?,
        bounds.as_slice()?,
        expected.as_slice()?,
    );
    Ok(PyArray1::from_vec(signal.py(), levels))
}
