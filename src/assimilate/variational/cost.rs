//! The cost of 4D-Var on the tape, for many runs and members at once:
//!
//! J(v) = (|v - v_b|^2 + |R^-1/2 (H M(x_b + B^1/2 v) - y)|^2) / 2.
//!
//! The solver's adjoint gives its gradient. Job j is of run j modulo their number.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2};

use super::Control;
use super::series::Series;
use crate::assimilate::covariance::upload;
use crate::assimilate::dynamics::{Dynamics, Solved};
use crate::assimilate::{Model, Observation, Run};
use crate::ops::SparseMatrix;
use crate::pde::End;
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
    pub(super) control: Control,
    /// Each job's share of the background's cost of each value. Some values are common to several.
    pub(super) shares: Tensor,
    pub(super) dynamics: Dynamics,
    series: Series,
    /// The solution is zero after this many times, which saves solving what has no weight.
    pub(super) window: usize,
    /// Zero for the values that a Dirichlet end sets, and one for the others, if there are any such.
    free: Option<Tensor>,
    /// From all runs' values to their readings, with the held-out ones after the others.
    observation: SparseMatrix,
    /// The readings of the run that has most.
    pub(super) width: usize,
}

fn free_values(model: &Model) -> Option<Tensor> {
    let mut free = Array1::ones(model.space.size());
    for (field, axis, points) in model.ends(|own| matches!(own, End::Value(_))) {
        let is_free = f64::from(model.law.centred[axis]);
        points.into_iter().for_each(|point| free[point * model.space.fields + field] = is_free);
    }
    free.iter().contains(&0.0).then(|| upload(&model.gpu, &free))
}

impl Cost {
    /// For `runs` of the model's states with equally many frames, solved to `tolerance` in at most
    /// `steps`, at so many `subframes` for each frame.
    pub fn new(
        model: &Model,
        control: Control,
        runs: &[Run],
        subframes: usize,
        (tolerance, steps): (f64, usize),
    ) -> Result<Self> {
        let (series, space) = (Series::new(model, runs, subframes), &model.space);
        let width =
            runs.iter().map(|run| run.readings.len() + run.held_out.len()).fold(1, usize::max);
        let (values, mut rows) = (series.count() * space.size(), Vec::new());
        for (index, (run, times)) in izip!(runs, &series.times).enumerate() {
            let own = Observation::new(space, times, &[&run.readings[..], &run.held_out].concat());
            // The solver leaves masked cells as they are, so a reading must not lean on them.
            let moved = |mut row: Vec<(usize, f64)>| {
                row.retain(|own| !space.mask[own.0 % space.size()]);
                let total: f64 = row.iter().map(|own| own.1).sum();
                row.into_iter().map(|(at, weight)| (index * values + at, weight / total)).collect()
            };
            rows.extend(own.rows.into_iter().map(moved));
            rows.resize((index + 1) * width, Vec::new());
        }
        Ok(Self {
            shares: upload(&model.gpu, &Array1::ones(control.size())),
            control,
            dynamics: model.dynamics(tolerance, steps, None)?,
            window: series.count(),
            free: free_values(model),
            observation: SparseMatrix::new(&model.gpu, runs.len() * values, &rows),
            series,
            width,
        })
    }

    /// Takes the window to the last time.
    pub(super) fn open_window(&mut self) {
        self.window = self.series.count();
    }

    /// M(x_b + B^1/2 v) as `[job, frame, value]`.
    pub(super) fn trajectories(&self, controls: &Tensor) -> Result<Solved> {
        let (jobs, mut errors) = (controls.shape()[0], self.control.frames(controls));
        let (first, is_weak) = (errors.remove(0), !errors.is_empty());
        let parameters = self.control.parameters(controls);
        let dynamics = parameters.fold(self.dynamics.clone(), |dynamics, (own, values)| {
            dynamics.with_parameter(own.variable, &values)
        });
        let series = self.series.arguments(self.control.outside(controls, &first));
        let size = first.channels();
        let (mut frames, mut finished, mut steps) =
            (vec![first.reshape(&[jobs, 1, size])], vec![true; jobs], 0);
        // A strong constraint is one solve. A weak one stops at each frame to add its error.
        let stride = if is_weak { 1 } else { self.window - 1 };
        for start in (0..self.window - 1).step_by(stride) {
            // The first time, given twice, yields the first frame with the values of its ends.
            let again = usize::from(start == 0 && self.free.is_some());
            let kept = |all: &[f64]| [&all[..again], &all[start..=start + stride]].concat();
            let times = self.series.times.iter().map(|own| kept(own)).collect_vec();
            let dynamics = series.iter().fold(dynamics.clone(), |dynamics, (argument, all)| {
                let own = all.slice(1, start..start + stride + 1);
                let own =
                    if again > 0 { Tensor::concat(&[all.slice(1, 0..1), own], 1) } else { own };
                dynamics.with_series(*argument, &own)
            });
            let solved = dynamics.solve(&frames[frames.len() - 1], &times)?;
            let mut later = solved.values.reshape(&[jobs, again + stride, size]);
            if again > 0 {
                (frames[0], later) = (later.slice(1, 0..1), later.slice(1, 1..1 + stride));
            }
            if let Some(error) = errors.get(start) {
                let error = self.free.as_ref().map_or(error.clone(), |free| error * free);
                later = later + error.reshape(&[jobs, 1, size]);
            }
            frames.push(later);
            izip!(&mut finished, solved.finished).for_each(|(all, own)| *all &= own);
            steps += solved.steps;
        }
        let values = Tensor::concat(&frames, 1).pad(1, 0, self.series.count() - self.window);
        Ok(Solved { values, finished, steps })
    }

    /// H M(x_b + B^1/2 v) as `[job, reading]`.
    pub(super) fn readings(&self, controls: &Tensor) -> Result<Solved> {
        let (jobs, solved) = (controls.shape()[0], self.trajectories(controls)?);
        let (members, states) = (jobs / self.series.times.len(), &solved.values);
        let seen = self.observation.times(&states.reshape(&[members, states.size() / members, 1]));
        Ok(Solved { values: seen.reshape(&[jobs, self.width]), ..solved })
    }

    /// J for each row of `controls`, which is infinite where the solver fails, and its gradient.
    pub fn evaluate(
        &self,
        controls: &Array2<f64>,
        targets: &Targets,
    ) -> Result<(Vec<f64>, Array2<f64>)> {
        let tape = Tape::new();
        let v = tape.watch(&upload(targets.values.gpu(), controls));
        let Solved { values, finished, .. } = self.readings(&v)?;
        let misfit = (values - &targets.values) * &targets.weights;
        let cost = (((&v - &targets.controls).square() * &self.shares).sum_per_sample()
            + misfit.square().sum_per_sample())
            * 0.5;
        let gradient =
            Array2::from_shape_vec(controls.dim(), tape.gradient(&cost, &v).read_f64()?)?;
        let costs = izip!(cost.read_f64()?, finished)
            .map(|(own, finished)| if finished { own } else { f64::INFINITY });
        Ok((costs.collect(), gradient))
    }

    /// The gradient `[job, control]` that each row of `forcings` on the readings has at that of
    /// `controls`. It is zero where the solver fails.
    pub(super) fn adjoint(
        &self,
        controls: &Array2<f64>,
        forcings: &Array2<f64>,
    ) -> Result<Array2<f64>> {
        let (tape, gpu) = (Tape::new(), self.shares.gpu());
        let v = tape.watch(&upload(gpu, controls));
        let gradients = tape.pull_back(&self.readings(&v)?.values, upload(gpu, forcings), &[v]);
        let gradients = Array2::from_shape_vec(controls.dim(), gradients[0].read_f64()?)?;
        Ok(gradients.mapv(|own| if own.is_finite() { own } else { 0.0 }))
    }
}
