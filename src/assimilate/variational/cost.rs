//! The cost of 4D-Var on the tape, for many runs and members at once:
//!
//! J(v) = (|v - v_b|^2 + |R^-1/2 (H M(x_b + B^1/2 v) - y)|^2) / 2.
//!
//! The solver's adjoint gives its gradient. Job j is of run j modulo their number.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2};

use super::Background;
use crate::assimilate::covariance::upload;
use crate::assimilate::dynamics::{Dynamics, Model};
use crate::assimilate::{Observation, Run, Space};
use crate::ops::SparseMatrix;
use crate::tensor::{Tape, Tensor};

/// What the jobs are pulled towards.
pub struct Targets {
    /// v_b, as `[job, control]`.
    pub controls: Tensor,
    /// y and R^-1/2, as `[job, reading]`. A weight of zero leaves a reading out.
    pub values: Tensor,
    /// See `values`.
    pub weights: Tensor,
}

/// The map from controls to readings, and the cost that follows from it.
pub struct Cost {
    pub(super) background: Background,
    pub(super) dynamics: Dynamics,
    /// Those at which each run is solved.
    times: Vec<Vec<f64>>,
    /// The solution is zero after this many of them, which saves solving what has no weight yet.
    pub(super) window: usize,
    /// From all runs' values to their readings, with the held-out ones after the others.
    observation: SparseMatrix,
    /// The readings of the run that has most.
    pub(super) width: usize,
}

impl Cost {
    /// For `runs` with equally many frames, solved to `tolerance` in at most `steps`, at so many
    /// `subframes` for each frame.
    pub fn new(
        model: &Model,
        (space, background): (&Space, Background),
        runs: &[Run],
        subframes: usize,
        (tolerance, steps): (f64, usize),
    ) -> Result<Self> {
        let times = runs.iter().map(|run| run.finer_times(subframes)).collect_vec();
        let width = runs
            .iter()
            .map(|run| run.readings.len() + run.held_out.len())
            .max()
            .unwrap_or(0)
            .max(1);
        let (values, mut rows) = (times[0].len() * space.size(), Vec::new());
        for (index, (run, times)) in izip!(runs, &times).enumerate() {
            let own = Observation::new(space, times, &[&run.readings[..], &run.held_out].concat());
            let moved = |row: Vec<(usize, f64)>| {
                row.into_iter().map(|(at, w)| (index * values + at, w)).collect()
            };
            rows.extend(own.rows.into_iter().map(moved));
            rows.resize((index + 1) * width, Vec::new());
        }
        Ok(Self {
            background,
            dynamics: model.dynamics(tolerance, steps, None)?,
            window: times[0].len(),
            observation: SparseMatrix::new(&model.gpu, runs.len() * values, &rows),
            times,
            width,
        })
    }

    /// M(x_b + B^1/2 v) as `[job, frame, value]`, and whether each job could be solved.
    pub fn trajectories(&self, controls: &Tensor) -> Result<(Tensor, Vec<bool>)> {
        let (jobs, mut errors) = (controls.shape()[0], self.background.frames(controls));
        let (first, is_weak) = (errors.remove(0), !errors.is_empty());
        let (size, mut solved) = (first.channels(), vec![true; jobs]);
        let mut frames = vec![first.reshape(&[jobs, 1, size])];
        // A strong constraint is one solve. A weak one stops at each frame to add its error.
        let stride = if is_weak { 1 } else { self.window.max(2) - 1 };
        for start in (0..self.window - 1).step_by(stride) {
            let times = self.times.iter().map(|own| &own[start..=start + stride]).collect_vec();
            let (later, finished) = self.dynamics.solve(&frames[frames.len() - 1], &times)?;
            let later = later.reshape(&[jobs, stride, size]);
            frames.push(
                errors
                    .get(start)
                    .map_or(later.clone(), |own| later + own.reshape(&[jobs, 1, size])),
            );
            izip!(&mut solved, finished).for_each(|(all, own)| *all &= own);
        }
        Ok((Tensor::concat(&frames, 1).pad(1, 0, self.times[0].len() - self.window), solved))
    }

    /// H M(x_b + B^1/2 v) as `[job, reading]`.
    pub fn readings(&self, controls: &Tensor) -> Result<(Tensor, Vec<bool>)> {
        let (jobs, (states, solved)) = (controls.shape()[0], self.trajectories(controls)?);
        let members = jobs / self.times.len();
        let seen = self.observation.times(&states.reshape(&[members, states.size() / members, 1]));
        Ok((seen.reshape(&[jobs, self.width]), solved))
    }

    /// J for each row of `controls`, which is infinite where the solver fails, and its gradient.
    pub fn evaluate(
        &self,
        controls: &Array2<f64>,
        targets: &Targets,
    ) -> Result<(Vec<f64>, Array2<f64>)> {
        let tape = Tape::new();
        let v = tape.watch(&upload(targets.values.gpu(), controls));
        let (readings, solved) = self.readings(&v)?;
        let misfit = (readings - &targets.values) * &targets.weights;
        let cost = ((&v - &targets.controls).square().sum_per_sample()
            + misfit.square().sum_per_sample())
            * 0.5;
        let gradient =
            Array2::from_shape_vec(controls.dim(), tape.gradient(&cost, &v).read_f64()?)?;
        let costs = izip!(cost.read_f64()?, solved)
            .map(|(own, solved)| if solved { own } else { f64::INFINITY });
        Ok((costs.collect(), gradient))
    }

    /// The mean square of the gradients that the rows of `forcings` on the readings have at
    /// `controls`. For R^-1/2 times white noise, that is the diagonal of the readings' Hessian.
    pub(super) fn sensitivity(&self, controls: &Tensor, forcings: &Tensor) -> Result<Array1<f64>> {
        let tape = Tape::new();
        let v = tape.watch(controls);
        let (readings, _) = self.readings(&v)?;
        let squares = tape.pull_back(&readings, forcings.clone(), &[v]).remove(0).square();
        let sums = squares.sum_to(&[controls.channels()]).read_f64()?;
        Ok(sums
            .into_iter()
            .map(|own| if own.is_finite() { own / controls.shape()[0] as f64 } else { 0.0 })
            .collect())
    }
}
