//! The solver as refinement uses it: from normalised first frames to later ones, with tangents.

use anyhow::Result;
use itertools::Itertools;
use ndarray::{Array2, ArrayView2};

use crate::diffusion::Prior;
use crate::impute::physics::Physics;
use crate::pde::{Directions, Law, Outcome, SolverSettings};
use crate::tensor::{DType, Tensor};

/// The steps allowed from one frame to the next. A stiffer equation is too dear to refine with.
const STEPS: usize = 2000;

pub(super) struct Dynamics {
    physics: Physics,
    frame_shape: Vec<usize>,
}

/// The frames after the first of several trajectories.
pub(super) struct Later {
    /// `[trajectory, frame, ...]` and `[direction, trajectory, frame, ...]`
    states: Vec<f32>,
    tangents: Vec<f32>,
    finished: Vec<bool>,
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
    /// For trajectories of up to this many `frames`.
    pub fn new(prior: &Prior, law: &Law, frames: usize) -> Result<Self> {
        let settings = SolverSettings {
            rtol: 1e-6,
            atol: 1e-6,
            max_steps: STEPS * frames,
            ..Default::default()
        };
        let frame_shape = prior.memory.past.frame_shape().to_vec();
        Ok(Self { physics: Physics::new(prior, law, &settings)?, frame_shape })
    }

    /// Advances each of `firsts` over its `times`, and differentiates along any `directions`.
    pub fn advance(
        &self,
        firsts: ArrayView2<'_, f64>,
        times: &[&[f64]],
        directions: Option<&Array2<f64>>,
    ) -> Result<Later> {
        let Physics { solver, scale, shift, inverse_scale, .. } = &self.physics;
        let upload = |leading: &[usize], values: ArrayView2<'_, f64>| {
            let shape = [leading, &self.frame_shape].concat();
            Tensor::from_f64(scale.gpu(), &shape, DType::F32, &values.iter().copied().collect_vec())
        };
        let states = upload(&[firsts.nrows()], firsts).mul_add(scale, shift);
        let times = times.iter().map(|times| self.physics.times(times)).collect_vec();
        let (solution, tangents) = match directions.filter(|directions| !directions.is_empty()) {
            None => (solver.solve(&states, &times)?, Vec::new()),
            Some(directions) => {
                let count = directions.nrows();
                let seeds = (upload(&[count, 1], directions.view()) * scale)
                    .broadcast(&[&[count], states.shape()].concat());
                let directions = Directions { states: Some(&seeds), coefficients: None };
                let (solution, tangents) =
                    solver.solve_with_tangents(&states, &times, directions)?;
                (solution, (tangents * inverse_scale).read()?)
            }
        };
        let finished =
            solution.outcomes.iter().map(|&outcome| outcome == Outcome::Finished).collect();
        Ok(Later {
            states: ((solution.states - shift) * inverse_scale).read()?,
            tangents,
            finished,
        })
    }
}
