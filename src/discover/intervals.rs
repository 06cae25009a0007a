//! Pairs of consecutive frames, which is what an equation is fitted to and judged on.

use anyhow::Result;
use itertools::{iproduct, izip};
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

use super::deadline::Deadline;
use crate::data::{Dataset, Grid};
use crate::gpu::Gpu;
use crate::pde::{Law, Outcome, Solution, Solver, SolverSettings};
use crate::tensor::{DType, Tensor};

/// Every interval of `data` as its sample and first frame, shuffled.
pub(super) fn shuffled(data: &Dataset, seed: u64) -> Vec<(usize, usize)> {
    let mut all = Vec::from_iter(iproduct!(0..data.samples(), 0..data.grid.times.len() - 1));
    all.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    all
}

/// The data to fit, and the shuffled intervals that are left out of it: the last sixteenth of the
/// trajectories or, if those are few, of the frames. Three frames or fewer must serve for both.
pub(super) fn split(data: &Dataset, seed: u64) -> (Dataset, Vec<(usize, usize)>) {
    let (mut samples, mut frames) = (data.samples(), data.grid.times.len());
    let mut held_out = shuffled(data, seed);
    if samples >= 8 {
        samples -= (samples / 16).max(1);
        held_out.retain(|&(sample, _)| sample >= samples);
    } else if frames > 3 {
        frames -= (frames / 16).max(1);
        held_out.retain(|&(_, frame)| frame + 1 >= frames);
    }
    (data.subset(0..samples).frames(0..frames), held_out)
}

/// Some intervals of a dataset.
pub(super) struct Intervals {
    pub grid: Grid,
    pub fields: usize,
    /// `[interval, space..., field]`, on the host and on the device.
    pub starts: Vec<f64>,
    pub states: Tensor,
    pub ends: Vec<f64>,
    /// When each begins and ends.
    pub times: Vec<Vec<f64>>,
    /// Nothing is solved or judged on them after this.
    pub deadline: Deadline,
}

impl Intervals {
    pub fn new(gpu: &Gpu, data: &Dataset, chosen: &[(usize, usize)], deadline: Deadline) -> Self {
        let frames = |offset: usize| -> Vec<f64> {
            chosen
                .iter()
                .flat_map(|&(sample, frame)| data.frame(sample, frame + offset))
                .copied()
                .collect()
        };
        let (starts, grid) = (frames(0), data.grid.clone());
        let shape = [&[chosen.len()], data.frame_shape()].concat();
        Self {
            states: Tensor::from_f64(gpu, &shape, DType::F32, &starts),
            starts,
            ends: frames(1),
            times: chosen.iter().map(|&(_, frame)| grid.times[frame..frame + 2].to_vec()).collect(),
            fields: data.fields.len(),
            grid,
            deadline,
        }
    }

    /// A solver of `law` on these intervals.
    pub fn solver(&self, law: &Law, max_steps: usize) -> Result<Solver> {
        let Deadline(deadline) = self.deadline;
        let settings = SolverSettings {
            rtol: 1e-6,
            atol: 1e-6,
            max_steps,
            deadline,
            unrolls: false,
            ..Default::default()
        };
        Solver::new(self.states.gpu(), law, &self.grid, &settings)
    }

    pub fn frame_size(&self) -> usize {
        self.starts.len() / self.times.len()
    }

    /// The error of forecasting that nothing changes.
    pub fn no_change_error(&self) -> f64 {
        root_mean_square(izip!(&self.starts, &self.ends).map(|(start, end)| end - start))
    }

    /// The error of forecasting each field's mean everywhere, which is the best for pure noise.
    fn mean_forecast_error(&self) -> f64 {
        let ends = ndarray::ArrayView2::from_shape(
            (self.ends.len() / self.fields, self.fields),
            &self.ends,
        );
        root_mean_square(ends.expect("each point has every field").std_axis(ndarray::Axis(0), 0.0))
    }

    /// Each end less its forecast. A failed interval counts as twice as bad as no change.
    pub fn residuals(&self, solution: &Solution) -> Result<Vec<f64>> {
        self.deadline.check()?;
        let (forecasts, size) = (solution.states.read_f64()?, self.frame_size());
        let residual = |at: usize| match solution.outcomes[at / size] {
            Outcome::Finished => self.ends[at] - forecasts[at],
            _ => 2.0 * (self.ends[at] - self.starts[at]),
        };
        Ok((0..forecasts.len()).map(residual).collect())
    }

    /// The look-ahead error of `law`, however stiff, and the steps that it took.
    pub fn error_of(&self, law: &Law) -> Result<(f64, usize)> {
        if law.terms.is_empty() {
            return Ok((self.no_change_error(), 0));
        }
        let solution = self.solver(law, 100_000)?.solve(&self.states, &self.times)?;
        Ok((root_mean_square(self.residuals(&solution)?), solution.steps))
    }

    /// The share that a look-ahead `error` is of the better trivial forecast's.
    pub fn unexplained(&self, error: f64) -> f64 {
        error / self.no_change_error().min(self.mean_forecast_error())
    }

    /// The look-ahead error of `solver`.
    pub fn error(&self, solver: &Solver) -> Result<f64> {
        Ok(root_mean_square(self.residuals(&solver.solve(&self.states, &self.times)?)?))
    }
}

pub(super) fn root_mean_square(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, n), v| (sum + v * v, n + 1.0));
    (sum / count).sqrt()
}
