//! Integrates a law from the first frame of a dataset over its times.

use anyhow::{Result, ensure};

use super::{Law, Outcome, Solver, SolverSettings, Units};
use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::{DType, Tensor};

/// The values of the trajectories that are solved at once.
const BATCH_VALUES: usize = 1 << 21;

/// How to simulate. Whatever is left out is chosen from the arithmetic.
#[derive(Clone, Debug, Default)]
pub struct SimulateOptions {
    /// The error allowed in a step, relative to the state.
    pub rtol: Option<f64>,
    /// The error allowed besides, in the data's units.
    pub atol: Option<f64>,
    /// The name of a [`Tableau`](super::Tableau).
    pub method: Option<String>,
    /// The arithmetic.
    pub dtype: DType,
}

/// What [`simulate`] returns.
pub struct Simulation {
    /// The trajectories. One that failed is NaN from the first frame that it did not reach.
    pub data: Dataset,
    /// How each ended.
    pub outcomes: Vec<Outcome>,
}

impl Simulation {
    /// How many trajectories ended with `outcome`.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.iter().filter(|&&other| other == outcome).count()
    }
}

impl SimulateOptions {
    fn settings(&self, units: &Units, progress: &dyn Progress) -> SolverSettings {
        // Below the floor, the error estimate is mostly rounding.
        let (usual, floor) = match self.dtype {
            DType::F32 => (5e-7, 2e-7),
            DType::F64 => (1e-10, 1e-15),
        };
        let largest = units.fields.iter().copied().fold(0.0, f64::max);
        let rtol = self.rtol.unwrap_or(usual);
        let atol = self.atol.map_or(rtol, |atol| atol / largest);
        if rtol < floor {
            let dtype = self.dtype;
            progress.note(&format!("{dtype:?} cannot give rtol {rtol:e}; using {floor:e}"));
        }
        let defaults = SolverSettings::default();
        SolverSettings {
            method: self.method.clone().unwrap_or(defaults.method),
            rtol: rtol.max(floor),
            atol: atol.max(floor / 10.0),
            max_steps: 2_000_000,
            dtype: self.dtype,
            ..defaults
        }
    }
}

/// Advances the first frame of each trajectory of `start` to each of its later times.
pub fn simulate(
    gpu: &Gpu,
    law: &Law,
    start: &Dataset,
    options: &SimulateOptions,
    progress: &dyn Progress,
) -> Result<Simulation> {
    let law = law.for_fields(&start.fields)?;
    let (samples, frames) = (start.samples(), start.grid.times.len());
    ensure!(frames > 1, "the data has only one time, so there is none to advance to");
    let firsts: Vec<f64> =
        (0..samples).flat_map(|sample| start.frame(sample, 0)).copied().collect();
    ensure!(firsts.iter().all(|value| value.is_finite()), "the data's first frame is incomplete");

    // Later frames may be placeholders, so they have no say in the units.
    let first_grid = crate::data::Grid { times: vec![0.0], ..start.grid.clone() };
    let firsts = Dataset::new(first_grid, start.fields.clone(), firsts);
    let units = Units::new(&start.grid, &firsts.moments());
    let grid = units.grid(&start.grid);
    let solver = Solver::new(gpu, &units.law(&law), &grid, &options.settings(&units, progress))?;

    let frame_size = start.frame(0, 0).len();
    let affordable = BATCH_VALUES.min(gpu.max_binding() / options.dtype.bytes());
    let batch = (affordable / frame_size).max(1);
    let mut values = vec![f64::NAN; start.values.len()];
    let mut outcomes = vec![Outcome::Finished; samples];
    for first in (0..samples).step_by(batch) {
        let mut alive: Vec<usize> = (first..samples.min(first + batch)).collect();
        let place = |sample: usize, frame: usize| {
            (sample * frames + frame) * frame_size..(sample * frames + frame + 1) * frame_size
        };
        for &sample in &alive {
            values[place(sample, 0)].copy_from_slice(start.frame(sample, 0));
        }
        // A frame at a time, so that progress shows and the step limit holds for each interval.
        for frame in 1..frames {
            let states: Vec<f64> = alive
                .iter()
                .flat_map(|&sample| units.values(&values[place(sample, frame - 1)]))
                .collect();
            let shape = [&[alive.len()], start.frame_shape()].concat();
            let states = Tensor::from_f64(gpu, &shape, options.dtype, &states);
            let solution = solver.solve(&states, &[grid.times[frame - 1..=frame].to_vec()])?;
            let reached = units.inverse().values(&solution.states.read_f64()?);
            for (&sample, state, &outcome) in
                itertools::izip!(&alive, reached.chunks(frame_size), &solution.outcomes)
            {
                outcomes[sample] = outcome;
                if outcome == Outcome::Finished {
                    values[place(sample, frame)].copy_from_slice(state);
                }
            }
            alive.retain(|&sample| outcomes[sample] == Outcome::Finished);
            let done = first as f64
                + batch.min(samples - first) as f64 * frame as f64 / (frames - 1) as f64;
            progress.update("simulating", done / samples as f64);
            if alive.is_empty() {
                break;
            }
        }
    }
    Ok(Simulation {
        data: Dataset::new(start.grid.clone(), start.fields.clone(), values),
        outcomes,
    })
}
