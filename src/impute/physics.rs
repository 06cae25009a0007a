//! An equation made ready for a prior's normalised fields.

use anyhow::Result;

use crate::data::Grid;
use crate::diffusion::Prior;
use crate::pde::{Law, Solver, SolverSettings, Units};
use crate::tensor::{DType, Tensor};

/// The solver, and the way between normalised fields and its units.
pub(super) struct Physics {
    pub solver: Solver,
    pub scale: Tensor,
    pub shift: Tensor,
    /// One over the scale, or zero for a field that never varied.
    pub inverse_scale: Tensor,
    units: Units,
}

impl Physics {
    pub fn new(prior: &Prior, law: &Law, settings: &SolverSettings) -> Result<Self> {
        let description = &prior.description;
        let units = Units::new(&description.grid, &description.moments);
        let (law, grid) =
            (units.law(&law.for_data(&prior.memory.past)?), units.grid(&description.grid));
        let (scale, shift): (Vec<f64>, Vec<f64>) = description.normalisation().unzip();
        let (scale, shift) = (units.values(&scale), units.values(&shift));
        let inverse = Vec::from_iter(scale.iter().map(|&s| if s > 0.0 { s.recip() } else { 0.0 }));
        let upload =
            |values: &[f64]| Tensor::from_f64(prior.gpu(), &[values.len()], DType::F32, values);
        Ok(Self {
            solver: Solver::new(prior.gpu(), &law, &grid, settings)?,
            scale: upload(&scale),
            shift: upload(&shift),
            inverse_scale: upload(&inverse),
            units,
        })
    }

    /// The data's `times` in the solver's units.
    pub fn times(&self, times: &[f64]) -> Vec<f64> {
        self.units.grid(&Grid { times: times.to_vec(), space: Vec::new() }).times
    }
}
