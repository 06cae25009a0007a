//! The model M: the solver, from standardised first frames to later ones, with its tangent-linear
//! and adjoint models.

use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::{Model, with_parameters};
use crate::pde::{
    Argument, Directions, Outcome, Parameter, Per, Refinement, Scheme, Solution, SolverSettings,
    Standardised,
};
use crate::tensor::{DType, Tensor};

/// The values that one use of the solver returns.
pub(super) const BATCH_VALUES: usize = 1 << 23;
/// The steps allowed from one frame to the next. A stiffer equation is too dear to fit through.
pub(super) const MOST_STEPS: usize = 2000;
/// A fit on a line of fewer points is over before unrolled differences would repay their compilation.
const UNROLLED: usize = 65;
/// About the rounding of f32, which no tolerance can go below.
const FINEST: f64 = 1e-6;

impl Model {
    /// A solver that errs by about `tolerance` in a step, and gives up after so many `steps`.
    pub(super) fn dynamics(
        &self,
        tolerance: f64,
        steps: usize,
        deadline: Option<Instant>,
    ) -> Result<Dynamics> {
        // Unrolled transforms take many seconds to compile, which only a long search repays.
        let has_transforms = self.space.periodic[0] && self.law.scheme != Scheme::Central;
        let settings = SolverSettings {
            rtol: FINEST,
            atol: tolerance,
            max_steps: steps,
            deadline,
            unrolls: self.is_unstable || (self.points() >= UNROLLED && !has_transforms),
            ..Default::default()
        };
        let Self { gpu, law, grid, scaling, space, refinement, .. } = self;
        let masked = space.mask.iter().step_by(space.fields).copied().collect_vec();
        let masked = if masked.contains(&true) { &masked[..] } else { &[] };
        let finer = |map: &[f64]| match refinement {
            Some(own) if map.len() > 1 => own.values_up(map, 1),
            _ => map.to_vec(),
        };
        let maps = self.maps.iter().map(|(variable, own)| (*variable, finer(own))).collect_vec();
        let law = with_parameters(law.clone(), |_, own| Parameter {
            values: if own.per == Per::Point { finer(&own.values) } else { vec![own.typical()] },
            ..own.clone()
        });
        let domain = (refinement.as_ref().map_or(grid, |own| &own.grid), masked);
        Ok(Dynamics {
            physics: Standardised::new(gpu, &law, domain, (scaling, &maps), &settings)?,
            refinement: refinement.clone(),
            frame_shape: [grid.points(), vec![law.fields.len()]].concat(),
            mask: space.mask[..].into(),
        })
    }
}

#[derive(Clone)]
pub(super) struct Dynamics {
    physics: Standardised,
    refinement: Option<Rc<Refinement>>,
    frame_shape: Vec<usize>,
    mask: Rc<[bool]>,
}

/// What some jobs give, on the tape.
pub(super) struct Solved {
    pub values: Tensor,
    /// Whether each could be solved.
    pub finished: Vec<bool>,
    /// The steps that a job took on average.
    pub steps: usize,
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
    /// Takes `values` that end in the points and so many `channels` to the solver's grid.
    fn up(&self, values: Tensor, channels: usize) -> Tensor {
        let Some(refinement) = &self.refinement else { return values };
        let shape = [&self.frame_shape[..self.frame_shape.len() - 1], &[channels]].concat();
        refinement.up(&values
            .reshape(&[vec![values.size() / shape.iter().product::<usize>()], shape].concat()))
    }

    /// Takes states `[..., space..., field]` back from it.
    fn down(&self, states: Tensor) -> Tensor {
        let Some(refinement) = &self.refinement else { return states };
        let (leading, frame) =
            states.shape().split_at(states.shape().len() - self.frame_shape.len());
        let frames = states.reshape(&[&[leading.iter().product()], frame].concat());
        refinement.down(&frames).reshape(&[leading, &self.frame_shape].concat())
    }

    /// Takes an argument `[..., point]` to it.
    fn argument_up(&self, values: &Tensor) -> Tensor {
        let (leading, finer) =
            (&values.shape()[..values.shape().len() - 1], self.up(values.clone(), 1));
        finer.reshape(&[leading, &[finer.size() / leading.iter().product::<usize>()]].concat())
    }

    fn inputs(&self, firsts: &Tensor, times: &[impl AsRef<[f64]>]) -> (Tensor, Vec<Vec<f64>>) {
        let Standardised { scale, shift, .. } = &self.physics;
        let states = firsts.reshape(&[&firsts.shape()[..1], &self.frame_shape].concat());
        let states = self.up(states, scale.size());
        (
            states.mul_add(scale, shift),
            times.iter().map(|own| self.physics.times(own.as_ref())).collect(),
        )
    }

    fn outputs(&self, solution: Solution) -> Solved {
        let (Standardised { shift, inverse_scale, .. }, outcomes) =
            (&self.physics, solution.outcomes);
        Solved {
            values: self.down((solution.states - shift) * inverse_scale),
            finished: outcomes.iter().map(|&own| own == Outcome::Finished).collect(),
            steps: solution.steps / outcomes.len(),
        }
    }

    /// The same with the `values` of a parameter, in the data's units.
    pub fn with_parameter(self, variable: usize, values: &Tensor) -> Self {
        let values =
            if values.shape().len() > 1 { self.argument_up(values) } else { values.clone() };
        Self { physics: self.physics.with_values(variable, &values), ..self }
    }

    /// The same with an input or an inflow. See [`Standardised::with_series`].
    pub fn with_series(self, argument: Argument, series: &Tensor) -> Self {
        let series = self.argument_up(series);
        Self { physics: self.physics.with_series(argument, &series), ..self }
    }

    /// The later frames of each of `firsts`. Job j has `times[j % times.len()]`.
    pub fn solve(&self, firsts: &Tensor, times: &[Vec<f64>]) -> Result<Solved> {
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
                let seeds = (self.up(upload(&[count], directions.view()), scale.size()) * scale)
                    .reshape(&[&[count, 1], &states.shape()[1..]].concat())
                    .broadcast(&[&[count], states.shape()].concat());
                let directions = Directions { states: Some(&seeds), ..Default::default() };
                let (solution, tangents) =
                    solver.solve_with_tangents(&states, &times, directions)?;
                (solution, self.down(tangents * inverse_scale).read()?)
            }
        };
        let Solved { values, finished, steps } = self.outputs(solution);
        Ok(Later { states: values.read()?, tangents, finished, steps })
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
                        for (value, &own, masked) in
                            izip!(&mut row, solved, self.mask.iter().cycle())
                        {
                            *value = if *masked { 0.0 } else { *value - f64::from(own) };
                        }
                    }
                    None => row.fill(f64::NAN),
                }
            }
        }
        Ok(trajectories)
    }
}
