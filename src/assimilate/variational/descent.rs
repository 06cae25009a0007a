//! A descent of the cost for a batch of runs: its weights, its preconditioner and its steps.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::setup::Setup;
use super::ties::Ties;
use super::{Cost, Targets};
use crate::assimilate::covariance::upload;
use crate::assimilate::lbfgs::Lbfgs;
use crate::assimilate::linear::{normal, stacked};
use crate::assimilate::{Effort, Run};

/// The evaluations that all stages may take.
pub(super) const EVALUATIONS: usize = 700;
/// The solver's tolerance as a share of the noise, and its most.
const TOLERANCE: [f64; 2] = [0.05, 8e-4];
/// The random forcings from which the Hessian's diagonal is estimated.
const PROBES: usize = 6;
/// The most that one step may change a value of the state's control, and of a parameter's. A long step
/// in a logarithm can land where the cost is flat.
const REACH: [f64; 2] = [2.0, 0.3];
const SUBFRAMES: usize = 4;

pub(super) fn repeated(rows: &Array2<f64>, times: usize) -> Array2<f64> {
    stacked(&vec![rows.clone(); times])
}

pub(super) struct Descent<'a> {
    pub setup: &'a Setup,
    pub runs: &'a [Run],
    pub effort: &'a Effort,
    pub ties: Ties,
    pub cost: Cost,
    pub subframes: usize,
    /// v and v_b, as `[run, control]`.
    pub controls: Array2<f64>,
    pub centres: Array2<f64>,
    /// y and R^-1/2, as `[run, reading]`.
    pub values: Array2<f64>,
    pub weights: Array2<f64>,
    /// The diagonal of the readings' Hessian, for a typical run.
    curvature: Array1<f64>,
    pub evaluations: usize,
}

impl<'a> Descent<'a> {
    /// At the background, under these `gains`.
    pub fn new(
        setup: &'a Setup,
        (runs, ties): (&'a [Run], Ties),
        gains: &[f64],
        effort: &'a Effort,
    ) -> Result<Self> {
        let Setup { model, control, is_weak, most_steps, .. } = setup;
        let is_finer = !is_weak && runs.iter().any(Run::has_readings_between_frames);
        let subframes = if is_finer { SUBFRAMES } else { 1 };
        let mut cost = Cost::new(
            model,
            control.with_gains(gains),
            runs,
            subframes,
            (TOLERANCE[1], *most_steps),
        )?;
        cost.shares = upload(&model.gpu, &ties.counts().recip());
        let value = |(run, index): (usize, usize)| {
            let Run { readings, held_out, .. } = &runs[run];
            readings
                .get(index)
                .or_else(|| held_out.get(index - readings.len()))
                .map_or(0.0, |own| own.value)
        };
        Ok(Self {
            setup,
            runs,
            effort,
            ties,
            subframes,
            controls: Array2::zeros((runs.len(), control.size())),
            centres: Array2::zeros((runs.len(), control.size())),
            values: Array2::from_shape_fn((runs.len(), cost.width), value),
            weights: Array2::zeros((runs.len(), cost.width)),
            curvature: Array1::zeros(0),
            evaluations: 0,
            cost,
        })
    }

    /// The frames that it takes to reach every reading, held out or not.
    pub fn frames_read(&self) -> usize {
        let frames = |run: &Run| run.frames_to(run.readings.iter().chain(&run.held_out));
        self.runs.iter().map(frames).fold(2, usize::max)
    }

    /// Gives the readings of the first `frames` each field's `noise`, and the others no weight.
    pub fn weigh(&mut self, frames: usize, noise: &[f64]) -> Result<()> {
        let (Setup { model, most_steps, most_jobs, .. }, runs) = (self.setup, self.runs);
        let mut least = f64::INFINITY;
        for (mut weights, run) in izip!(self.weights.rows_mut(), runs) {
            let end = if frames < run.times.len() { run.times[frames - 1] } else { f64::INFINITY };
            for (weight, reading) in izip!(&mut weights, &run.readings) {
                *weight = f64::from(reading.time <= end) / noise[reading.field];
                least = least.min(noise[reading.field]);
            }
        }
        // Interpolation in time looks two frames ahead.
        let ahead = if runs.iter().any(Run::has_readings_between_frames) { 2 } else { 0 };
        self.cost.window = ((frames - 1) * self.subframes + ahead)
            .min((runs[0].times.len() - 1) * self.subframes)
            + 1;
        self.cost.dynamics =
            model.dynamics((TOLERANCE[0] * least).min(TOLERANCE[1]), *most_steps, None)?;

        // The mean square of the gradients of R^-1/2 times white noise is the Hessian's diagonal.
        let copies = PROBES.min(*most_jobs).div_ceil(runs.len());
        let weights = repeated(&self.weights, copies);
        let mut random = self.effort.random(self.evaluations);
        let forcings = normal(&mut random, weights.nrows(), weights.ncols()) * weights;
        let gradients = self.cost.adjoint(&repeated(&self.controls, copies), &forcings)?;
        self.curvature = gradients.pow2().mean_axis(Axis(0)).expect("there are probes");
        self.cost.control.smooth(&mut self.curvature);
        Ok(())
    }

    /// Keeps the parameters as they are, until the readings are weighed again.
    pub fn hold_parameters(&mut self) {
        self.curvature.slice_mut(s![self.cost.control.parts()[0]..]).fill(f64::INFINITY);
    }

    /// About the inverse of the diagonal of one job's Hessian.
    pub fn preconditioner(&self) -> Array1<f64> {
        (&self.curvature + self.ties.counts().recip()).recip()
    }

    /// Descends from `starts` while `goes_on`, and says whether all have settled.
    pub fn minimise(
        &self,
        (starts, ties): (&Array2<f64>, Ties),
        targets: &Targets,
        slack: f64,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<(Array2<f64>, bool)> {
        let (group, size) = (ties.group(), starts.ncols());
        let preconditioner = Array1::from(self.preconditioner().to_vec().repeat(group));
        let own = self.cost.control.parts()[0];
        let reach = Array1::from_shape_fn(group * size, |at| REACH[usize::from(at % size >= own)]);
        let flat = |rows: &Array2<f64>| {
            rows.axis_chunks_iter(Axis(0), group)
                .map(|own| own.iter().copied().collect::<Array1<_>>())
                .collect_vec()
        };
        let rows = |points: Vec<&Array1<f64>>| {
            let values = points.into_iter().flatten().copied().collect();
            Array2::from_shape_vec((starts.nrows(), size), values).expect("the rows are whole")
        };
        let start = |own: Array1<f64>| Lbfgs::new(own, preconditioner.clone(), reach.clone());
        let mut descents = flat(starts).into_iter().map(start).collect_vec();
        // A right fit costs half of its readings. One that costs far more is not worth refining.
        let tolerance = |own: &Lbfgs| {
            slack * (0.03 + 2e-4 * own.cost().unwrap_or(0.0).max((group * self.cost.width) as f64))
        };
        let has_settled =
            |descents: &[Lbfgs]| descents.iter().all(|own| own.has_settled(tolerance(own)));
        while !has_settled(&descents) && goes_on() {
            let trials = rows(descents.iter().map(|own| &own.trial).collect());
            let (costs, gradients) = self.cost.evaluate(&trials, targets)?;
            let outcomes = costs.par_chunks(group).zip(flat(&ties.mean(gradients)));
            descents
                .par_iter_mut()
                .zip(outcomes)
                .for_each(|(own, (costs, gradient))| own.tell(costs.iter().sum(), gradient));
        }
        Ok((rows(descents.iter().map(|own| &own.best).collect()), has_settled(&descents)))
    }

    /// The readings, with a background at `centres` `[job, control]` and any `errors` added.
    pub fn targets(&self, centres: &Array2<f64>, errors: Option<&Array2<f64>>) -> Targets {
        let copies = centres.nrows() / self.runs.len();
        let values = errors.into_iter().fold(repeated(&self.values, copies), |sum, own| sum + own);
        let [controls, values, weights] = [centres, &values, &repeated(&self.weights, copies)]
            .map(|own| upload(&self.setup.model.gpu, own));
        Targets { controls, values, weights }
    }

    /// One stage, of at most so many evaluations.
    pub fn descend(&mut self, most: usize, slack: f64) -> Result<bool> {
        let targets = self.targets(&self.centres, None);
        let (mut done, end) = (self.evaluations, self.evaluations + most);
        let goes_on = || {
            done += 1;
            done <= end && self.effort.allows(done - 1, EVALUATIONS)
        };
        let (controls, has_settled) =
            self.minimise((&self.controls, self.ties), &targets, slack, goes_on)?;
        (self.controls, self.evaluations) = (controls, done);
        Ok(has_settled)
    }

    /// The values `[job, value]` of each unknown for `controls`.
    pub fn parameters(&self, controls: &Array2<f64>) -> Result<Vec<Array2<f64>>> {
        let (jobs, controls) = (controls.nrows(), upload(&self.setup.model.gpu, controls));
        let read = |(_, values): (_, crate::tensor::Tensor)| {
            Ok(Array2::from_shape_vec((jobs, values.size() / jobs), values.read_f64()?)?)
        };
        self.cost.control.parameters(&controls).map(read).collect()
    }
}
