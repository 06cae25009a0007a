//! The model M: the solver, from standardised first frames to later ones, with its tangent-linear
//! and adjoint models.

use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, ArrayView2, Axis, s};

use crate::data::{Grid, Scaling};
use crate::gpu::Gpu;
use crate::pde::{Directions, Law, Outcome, Solution, SolverSettings, Standardised};
use crate::tensor::{DType, Tensor};

/// The values that one use of the solver returns.
pub(super) const BATCH_VALUES: usize = 1 << 23;
/// The steps allowed from one frame to the next. A stiffer equation is too dear to fit through.
pub(super) const MOST_STEPS: usize = 2000;
/// About the rounding of f32, which no tolerance can go below.
const FINEST: f64 = 1e-6;

/// An equation for the standardised fields on a grid.
#[derive(Clone)]
pub struct Model {
    /// The device.
    pub gpu: Gpu,
    /// The equation, with its fields in the states' order.
    pub law: Law,
    /// The points of space, and the usual time between frames.
    pub grid: Grid,
    /// How the fields are standardised.
    pub scaling: Scaling,
}

impl Model {
    /// A solver that errs by about `tolerance` in a step, and gives up after so many `steps`.
    pub(super) fn dynamics(
        &self,
        tolerance: f64,
        steps: usize,
        deadline: Option<Instant>,
    ) -> Result<Dynamics> {
        // The solver's unit is a field's whole size, with its mean.
        let variation = |&(mean, deviation): &(f64, f64)| deviation / mean.hypot(deviation);
        let least = self.scaling.0.iter().map(variation).fold(1.0, f64::min);
        let settings = SolverSettings {
            rtol: FINEST,
            atol: (2.0 * least * tolerance).max(FINEST),
            max_steps: steps,
            deadline,
            ..Default::default()
        };
        let Self { gpu, law, grid, scaling } = self;
        Ok(Dynamics {
            physics: Standardised::new(gpu, law, grid, scaling, &settings)?,
            frame_shape: [grid.points(), vec![law.fields.len()]].concat(),
        })
    }
}

pub(super) struct Dynamics {
    physics: Standardised,
    frame_shape: Vec<usize>,
}

/// The frames after the first of several trajectories.
pub(super) struct Later {
    /// `[trajectory, frame, ...]` and `[direction, trajectory, frame, ...]`
    states: Vec<f32>,
    tangents: Vec<f32>,
    finished: Vec<bool>,
    /// The steps that a trajectory took on average.
    pub steps: usize,
}

impl Later {
    /// Nothing if the solver failed.
    pub fn states(&self, trajectory: usize) -> Option<&[f32]> {
        let size = self.states.len() / self.finished.len();
        self.finished[trajectory].then(|| &self.states[trajectory * size..][..size])
    }

    /// Along each direction.
    pub fn tangents(&self, trajectory: usize) -> impl Iterator<Item = &[f32]> {
        let size = self.states.len() / self.finished.len();
        self.tangents.chunks(size).skip(trajectory).step_by(self.finished.len())
    }
}

impl Dynamics {
    fn inputs(&self, firsts: &Tensor, times: &[&[f64]]) -> (Tensor, Vec<Vec<f64>>) {
        let Standardised { scale, shift, .. } = &self.physics;
        let states = firsts.reshape(&[&firsts.shape()[..1], &self.frame_shape].concat());
        (states.mul_add(scale, shift), times.iter().map(|own| self.physics.times(own)).collect())
    }

    fn outputs(&self, solution: Solution) -> (Tensor, Vec<bool>) {
        let Standardised { shift, inverse_scale, .. } = &self.physics;
        let finished = solution.outcomes.iter().map(|&own| own == Outcome::Finished).collect();
        ((solution.states - shift) * inverse_scale, finished)
    }

    /// The later frames of each of `firsts`, on the tape, and whether each could be solved. Job j
    /// has `times[j % times.len()]`.
    pub fn solve(&self, firsts: &Tensor, times: &[&[f64]]) -> Result<(Tensor, Vec<bool>)> {
        let (states, times) = self.inputs(firsts, times);
        Ok(self.outputs(self.physics.solver.solve(&states, &times)?))
    }

    /// The same on the host, with the derivatives along any `directions`.
    pub fn advance(
        &self,
        firsts: ArrayView2<'_, f64>,
        times: &[&[f64]],
        directions: Option<&Array2<f64>>,
    ) -> Result<Later> {
        let Standardised { solver, scale, inverse_scale, .. } = &self.physics;
        let upload = |leading: &[usize], values: ArrayView2<'_, f64>| {
            let shape = [leading, &self.frame_shape].concat();
            Tensor::from_f64(scale.gpu(), &shape, DType::F32, &values.iter().copied().collect_vec())
        };
        let (states, times) = self.inputs(&upload(&[firsts.nrows()], firsts), times);
        let (solution, tangents) = match directions.filter(|directions| !directions.is_empty()) {
            None => (solver.solve(&states, &times)?, Vec::new()),
            Some(directions) => {
                let count = directions.nrows();
                let seeds = (upload(&[count, 1], directions.view()) * scale)
                    .broadcast(&[&[count], states.shape()].concat());
                let directions =
                    Directions { states: Some(&seeds), coefficients: None, arguments: &[] };
                let (solution, tangents) =
                    solver.solve_with_tangents(&states, &times, directions)?;
                (solution, (tangents * inverse_scale).read()?)
            }
        };
        let steps = solution.steps / firsts.nrows();
        let (states, finished) = self.outputs(solution);
        Ok(Later { states: states.read()?, tangents, finished, steps })
    }

    /// Takes from the later frames of `trajectories` what the solver makes of their first, and
    /// leaves NaN where it fails. They have each of `times` in turn.
    pub fn departures(
        &self,
        mut trajectories: Array2<f64>,
        times: &[Vec<f64>],
    ) -> Result<Array2<f64>> {
        let size = trajectories.ncols() / times[0].len();
        let (most, mut times) = (BATCH_VALUES.div_ceil(trajectories.ncols()), times.iter().cycle());
        for mut batch in trajectories.axis_chunks_iter_mut(Axis(0), most) {
            let times = times.by_ref().take(batch.nrows()).map(Vec::as_slice).collect_vec();
            let later = self.advance(batch.slice(s![.., ..size]), &times, None)?;
            for (index, mut row) in
                batch.slice_mut(s![.., size..]).rows_mut().into_iter().enumerate()
            {
                match later.states(index) {
                    Some(solved) => {
                        izip!(&mut row, solved).for_each(|(value, &own)| *value -= f64::from(own))
                    }
                    None => row.fill(f64::NAN),
                }
            }
        }
        Ok(trajectories)
    }
}
