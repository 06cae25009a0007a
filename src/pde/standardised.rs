//! An equation made ready for standardised fields.

use anyhow::Result;

use super::{Law, Solver, SolverSettings, Units};
use crate::data::{Grid, Scaling};
use crate::gpu::Gpu;
use crate::tensor::{DType, Tensor};

/// The solver, and the way between standardised fields and its units.
pub(crate) struct Standardised {
    pub solver: Solver,
    pub scale: Tensor,
    pub shift: Tensor,
    /// One over the scale, or zero for a field that never varied.
    pub inverse_scale: Tensor,
    units: Units,
}

impl Standardised {
    pub fn new(
        gpu: &Gpu,
        law: &Law,
        grid: &Grid,
        scaling: &Scaling,
        settings: &SolverSettings,
    ) -> Result<Self> {
        let units = Units::for_law(law, grid, &scaling.0);
        let (scale, shift): (Vec<f64>, Vec<f64>) = scaling.factors().unzip();
        let (scale, shift) = (
            Vec::from_iter(scale.iter().zip(&units.fields).map(|(own, unit)| own / unit)),
            units.values(&shift),
        );
        let inverse = Vec::from_iter(scale.iter().map(|&s| if s > 0.0 { s.recip() } else { 0.0 }));
        let upload = |values: &[f64]| Tensor::from_f64(gpu, &[values.len()], DType::F32, values);
        Ok(Self {
            solver: Solver::new(gpu, &units.law(law), &units.grid(grid), settings)?,
            scale: upload(&scale),
            shift: upload(&shift),
            inverse_scale: upload(&inverse),
            units,
        })
    }

    /// The data's `times` in the solver's units.
    pub fn times(&self, times: &[f64]) -> Vec<f64> {
        self.units.times(times)
    }
}
