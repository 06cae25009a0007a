//! Integrates a law from the first frame of a dataset over its times.

mod attempt;
mod race;
mod resolution;
mod start;

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;

use super::{Law, Outcome};
use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::DType;
use attempt::Simulator;
use start::Start;

/// The tolerance by default, and the least before the error estimate is mostly rounding.
const F32_RTOL: [f64; 2] = [5e-7, 2e-7];
const F64_RTOL: [f64; 2] = [1e-10, 1e-15];

/// How to simulate.
#[derive(Clone, Debug, Default)]
pub struct SimulateOptions {
    /// The error allowed in a step, relative to each field's root mean square.
    pub rtol: Option<f64>,
    /// The error allowed besides, in the data's units. By default there is next to none.
    pub atol: Option<f64>,
    /// The name of a [`Tableau`](super::Tableau). By default the one that suits the equation, which
    /// gives way to others if it needs too many steps.
    pub method: Option<String>,
    /// The arithmetic: by default f32, unless `rtol` needs f64 and the device has it.
    pub dtype: Option<DType>,
}

/// What [`simulate`] returns.
pub struct Simulation {
    /// The trajectories. One that failed is NaN from the first frame that it did not reach.
    pub data: Dataset,
    /// How each ended.
    pub outcomes: Vec<Outcome>,
    /// What is in doubt about the trajectories that were kept, because of the grid.
    pub doubts: Vec<String>,
}

impl Simulation {
    /// How many trajectories ended with `outcome`.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.iter().filter(|&&other| other == outcome).count()
    }
}

impl SimulateOptions {
    /// The arithmetic that these options lead to on `gpu`.
    pub fn dtype_on(&self, gpu: &Gpu) -> DType {
        let needs_f64 = self.rtol.is_some_and(|rtol| rtol < F32_RTOL[1]);
        self.dtype.unwrap_or(if needs_f64 && gpu.has_f64() { DType::F64 } else { DType::F32 })
    }

    /// The same with the arithmetic and a tolerance that it can give.
    fn settled(&self, gpu: &Gpu, progress: &dyn Progress) -> Self {
        let dtype = self.dtype_on(gpu);
        let [usual, floor] = if dtype == DType::F32 { F32_RTOL } else { F64_RTOL };
        if let Some(rtol) = self.rtol.filter(|&own| own < floor) {
            progress.note(&format!("{dtype:?} cannot give rtol {rtol:e}; using {floor:e}"));
        }
        Self {
            rtol: Some(self.rtol.unwrap_or(usual).max(floor)),
            dtype: Some(dtype),
            ..self.clone()
        }
    }
}

/// Advances the first frame of each trajectory of `start` to each of its later times. Those are read
/// only for inputs, for what enters at an open end, and for the first rate of a `u_tt`.
///
/// What the grid does not resolve is solved on a finer one, or with limited fluxes, or else fails.
pub fn simulate(
    gpu: &Gpu,
    law: &Law,
    start: &Dataset,
    options: &SimulateOptions,
    progress: &dyn Progress,
) -> Result<Simulation> {
    simulate_some(gpu, law, start, 0..start.samples(), options, progress)
}

/// Only the trajectories `own`.
pub(super) fn simulate_some(
    gpu: &Gpu,
    law: &Law,
    data: &Dataset,
    own: Range<usize>,
    options: &SimulateOptions,
    progress: &dyn Progress,
) -> Result<Simulation> {
    let start = Start::new(law, data, progress)?;
    let simulator =
        Simulator { gpu, start: &start, options: options.settled(gpu, progress), progress };
    let (runs, doubts) = simulator.resolve(own.clone().collect())?;
    let outcomes = runs.iter().map(|own| own.outcome).collect_vec();
    let values = own.zip(runs).flat_map(|(sample, run)| start.trajectory(sample, run.frames));
    Ok(Simulation { data: data.like(data.grid.clone(), values.collect()), outcomes, doubts })
}
