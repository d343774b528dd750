//! The augmentations' one pass over a batch.

use lamprey_core::warp::{self as core, Noise, Warp};
use numpy::{
    PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods,
};
use pyo3::prelude::*;

/// Each row of `edits` is origin, step, noise start, first and end of the blank, and shift.
#[pyfunction]
pub fn warp<'py>(
    values: PyReadonlyArray3<'py, f32>,
    edits: PyReadonlyArray2<'py, i64>,
    gains: PyReadonlyArray1<'py, f32>,
    draws: PyReadonlyArray1<'py, f32>,
    deviations: PyReadonlyArray1<'py, f32>,
    channel_stride: usize,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let warps: Vec<Warp> = (edits.as_slice()?.chunks_exact(6).zip(gains.as_slice()?))
        .map(|(row, &gain)| Warp {
            origin: row[0],
            step: row[1],
            gain,
            noise_start: row[2] as usize,
            blank: (row[3], row[4]),
            shift: row[5],
        })
        .collect();
    let noise =
        Noise { draws: draws.as_slice()?, deviations: deviations.as_slice()?, channel_stride };
    let warped = core::warp(values.as_slice()?, values.shape()[2], &warps, &noise);
    Ok(PyArray1::from_vec(values.py(), warped))
}
