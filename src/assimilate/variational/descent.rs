//! Minimises the cost for a batch of runs, and then for their ensembles.
//!
//! The cost has many minima, so the window grows and the assumed noise falls by stages, each starting
//! where the last ended. A member is the same fit with noise added to y and to v_b (an ensemble of
//! data assimilations).

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::{Background, Cost, Targets};
use crate::assimilate::covariance::upload;
use crate::assimilate::dynamics::Model;
use crate::assimilate::lbfgs::Lbfgs;
use crate::assimilate::linear::{normal, quantile, stacked};
use crate::assimilate::{Effort, Ensemble, Estimator, Run, Space};

/// The noise that the first stages assume, the most that it falls by in one, and the least.
const FIRST_NOISE: f64 = 0.08;
const FALL: f64 = 5.0;
const LEAST_NOISE: f64 = 2e-5;
/// The evaluations of a stage, of all stages, and of the members.
const EVALUATIONS: [usize; 3] = [40, 700, 120];
/// The random forcings from which the Hessian's diagonal is estimated.
const PROBES: usize = 6;
/// The updates of the bands' variances, and the degrees of freedom that hold each one back.
const ADAPTATIONS: usize = 3;
const GAIN_PRIOR: f64 = 4.0;
const SUBFRAMES: usize = 4;

pub(super) struct Problem<'a> {
    pub model: &'a Model,
    pub space: &'a Space,
    pub background: &'a Background,
    pub is_weak: bool,
    pub runs: &'a [Run],
    pub most_steps: usize,
    pub most_jobs: usize,
    pub effort: &'a Effort,
}

fn repeated(rows: &Array2<f64>, times: usize) -> Array2<f64> {
    stacked(&vec![rows.clone(); times])
}

fn rows_of<'a>(rows: impl Iterator<Item = &'a Array1<f64>>) -> Array2<f64> {
    ndarray::stack(Axis(0), &rows.map(|row| row.view()).collect_vec()).expect("the rows are alike")
}

/// A descent that is under way.
struct Stages<'a> {
    problem: &'a Problem<'a>,
    cost: Cost,
    subframes: usize,
    /// `[run, control]`, and `[run, reading]` twice.
    controls: Array2<f64>,
    values: Array2<f64>,
    weights: Array2<f64>,
    preconditioner: Array1<f64>,
    evaluations: usize,
}

impl Stages<'_> {
    /// Gives the readings of the first `frames` this `noise`, and the others no weight.
    fn weigh(&mut self, frames: usize, noise: &[f64]) -> Result<()> {
        let Problem { model, runs, most_steps, most_jobs, effort, .. } = self.problem;
        for (mut weights, run) in izip!(self.weights.rows_mut(), *runs) {
            let end = if frames < run.times.len() { run.times[frames - 1] } else { f64::INFINITY };
            for (weight, reading) in izip!(&mut weights, &run.readings) {
                *weight = f64::from(reading.time <= end) / noise[reading.field];
            }
        }
        // Interpolation in time looks two frames ahead.
        let ahead = if runs.iter().any(Run::has_readings_between_frames) { 2 } else { 0 };
        self.cost.window = ((frames - 1) * self.subframes + ahead)
            .min((runs[0].times.len() - 1) * self.subframes)
            + 1;
        self.cost.dynamics = model.dynamics(
            0.05 * noise.iter().copied().fold(FIRST_NOISE / FALL, f64::min),
            *most_steps,
            None,
        )?;

        let copies = PROBES.min(*most_jobs).div_ceil(runs.len());
        let weights = repeated(&self.weights, copies);
        let forcings =
            normal(&mut effort.random(self.evaluations), weights.nrows(), weights.ncols())
                * weights;
        let [controls, forcings] =
            [&repeated(&self.controls, copies), &forcings].map(|own| upload(&model.gpu, own));
        let mut diagonal = self.cost.sensitivity(&controls, &forcings)?;
        self.cost.background.smooth(&mut diagonal);
        self.preconditioner = (diagonal + 1.0).recip();
        Ok(())
    }

    /// Descends from `starts` while `goes_on`, and says whether all have settled.
    fn minimise(
        &self,
        starts: &Array2<f64>,
        targets: &Targets,
        slack: f64,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<(Array2<f64>, bool)> {
        let start = |row: ndarray::ArrayView1<'_, f64>| {
            Lbfgs::new(row.to_owned(), self.preconditioner.clone(), 2.0)
        };
        let mut descents = starts.rows().into_iter().map(start).collect_vec();
        let tolerance = slack * (0.03 + 2e-4 * self.cost.width as f64);
        let has_settled =
            |descents: &[Lbfgs]| descents.iter().all(|own| own.has_settled(tolerance));
        while !has_settled(&descents) && goes_on() {
            let (costs, gradients) =
                self.cost.evaluate(&rows_of(descents.iter().map(|own| &own.trial)), targets)?;
            descents
                .par_iter_mut()
                .enumerate()
                .for_each(|(job, own)| own.tell(costs[job], gradients.row(job).to_owned()));
        }
        Ok((rows_of(descents.iter().map(|own| &own.best)), has_settled(&descents)))
    }

    /// One stage, of at most so many evaluations.
    fn descend(&mut self, most: usize, slack: f64) -> Result<bool> {
        let Problem { model, effort, .. } = self.problem;
        let [controls, values, weights] =
            [&Array2::zeros(self.controls.dim()), &self.values, &self.weights]
                .map(|own| upload(&model.gpu, own));
        let (mut done, end) = (self.evaluations, self.evaluations + most);
        let goes_on = || {
            done += 1;
            done <= end && effort.allows(done - 1, EVALUATIONS[1])
        };
        let (controls, has_settled) =
            self.minimise(&self.controls, &Targets { controls, values, weights }, slack, goes_on)?;
        (self.controls, self.evaluations) = (controls, done);
        Ok(has_settled)
    }

    /// Each field's noise, where the held-out readings show it. A fit with p degrees of freedom in m
    /// readings shrinks its own residuals by 1 - p / m, and swells others' by as much.
    fn estimated_noise(&self) -> Result<Vec<Option<f64>>> {
        let (seen, _) = self.cost.readings(&upload(&self.problem.model.gpu, &self.controls))?;
        let residuals = Array2::from_shape_vec(self.values.dim(), seen.read_f64()?)? - &self.values;
        let mut sizes = vec![[Vec::new(), Vec::new()]; self.problem.space.fields];
        for (run, residuals) in izip!(self.problem.runs, residuals.rows()) {
            for (index, (reading, residual)) in
                izip!(run.readings.iter().chain(&run.held_out), residuals).enumerate()
            {
                sizes[reading.field][usize::from(index >= run.readings.len())].push(residual.abs());
            }
        }
        // Four in five normal numbers are within 1.28 deviations.
        let level = |[fitted, held_out]: [Vec<f64>; 2]| {
            Some((quantile(fitted, 0.8)? * quantile(held_out, 0.8)?).sqrt() / 1.28)
        };
        Ok(sizes.into_iter().map(level).collect())
    }

    /// The trajectories of `controls` at the runs' own frames, unless the solver fails on them.
    fn trajectories(&self, controls: &Array2<f64>) -> Result<Vec<Option<Vec<f64>>>> {
        let (states, solved) =
            self.cost.trajectories(&upload(&self.problem.model.gpu, controls))?;
        let values = states.read_f64()?;
        let frames = |own: &[f64]| {
            own.chunks(self.problem.space.size())
                .step_by(self.subframes)
                .flatten()
                .copied()
                .collect()
        };
        Ok(izip!(values.chunks(values.len() / solved.len()), solved)
            .map(|(own, solved)| solved.then(|| frames(own)))
            .collect())
    }

    /// So many members of every run, as `[member, run]`: their v_b, and their controls.
    fn members(&self, count: usize, stream: usize, slack: f64) -> Result<[Array2<f64>; 2]> {
        let Problem { model, effort, .. } = self.problem;
        let (mut random, weights) = (effort.part(1).random(stream), repeated(&self.weights, count));
        let priors = normal(&mut random, weights.nrows(), self.controls.ncols());
        let errors = normal(&mut random, weights.nrows(), weights.ncols())
            * weights.mapv(|own| if own > 0.0 { own.recip() } else { 0.0 });
        let starts = repeated(&self.controls, count) + &priors * &self.preconditioner;
        let [controls, values, weights] =
            [&priors, &(repeated(&self.values, count) + errors), &weights]
                .map(|own| upload(&model.gpu, own));
        let mut done = 0..;
        let goes_on = || {
            done.next().is_some_and(|done| {
                done < EVALUATIONS[2] && effort.allows(done, EVALUATIONS[1] / 2)
            })
        };
        Ok([
            priors,
            self.minimise(&starts, &Targets { controls, values, weights }, slack, goes_on)?.0,
        ])
    }

    /// MacKay's update of each band's variance: by the square of the analysis in it, over what that
    /// should be. A member shows the latter, as v_b + v_a - v is an analysis of readings drawn from B.
    fn adapt(&mut self, gains: &mut [f64]) -> Result<()> {
        let ([priors, members], bands) = (self.members(1, 0, 40.0)?, self.cost.background.bands());
        let squares = [&self.controls, &(priors + &self.controls - members)]
            .map(|own| own.pow2().sum_axis(Axis(0)));
        let mut sums = vec![[GAIN_PRIOR; 2]; gains.len()];
        for (&band, found, due) in izip!(&bands, &squares[0], &squares[1]) {
            sums[band] = [sums[band][0] + found, sums[band][1] + due];
        }
        let changes =
            sums.into_iter().map(|[found, due]| (found / due).clamp(0.1, 10.0)).collect_vec();
        izip!(&mut *gains, &changes).for_each(|(gain, change)| *gain *= change);
        self.controls /= &Array1::from_iter(bands.into_iter().map(|band| changes[band].sqrt()));
        self.cost.background = self.problem.background.with_gains(gains);
        Ok(())
    }
}

impl Problem<'_> {
    /// The ensembles, after which `estimator` is settled. Errors grow severalfold within any `horizon`.
    pub fn analyse(
        &self,
        estimator: &mut Estimator,
        horizon: Option<usize>,
    ) -> Result<Vec<Ensemble>> {
        let Estimator { noise, is_noise_known, gains, .. } = estimator;
        let is_known = std::mem::replace(is_noise_known, true);
        let Self { model, space, background, runs, effort, .. } = *self;
        let is_finer = !self.is_weak && runs.iter().any(Run::has_readings_between_frames);
        let subframes = if is_finer { SUBFRAMES } else { 1 };
        let cost = Cost::new(
            model,
            (space, background.with_gains(gains)),
            runs,
            subframes,
            (0.0, self.most_steps),
        )?;
        let value = |(run, index): (usize, usize)| {
            let Run { readings, held_out, .. } = &runs[run];
            readings
                .get(index)
                .or_else(|| held_out.get(index - readings.len()))
                .map_or(0.0, |own| own.value)
        };
        let mut stages = Stages {
            problem: self,
            subframes,
            controls: Array2::zeros((runs.len(), background.size())),
            values: Array2::from_shape_fn((runs.len(), cost.width), value),
            weights: Array2::zeros((runs.len(), cost.width)),
            preconditioner: Array1::zeros(0),
            evaluations: 0,
            cost,
        };

        let (frames, mut levels) =
            (runs[0].times.len(), noise.iter().map(|own| own.max(FIRST_NOISE)).collect_vec());
        let (first, step) =
            horizon.map_or((frames.div_ceil(2), frames), |own| ((own / 2).max(2), own.div_ceil(4)));
        let windows = (first..frames).step_by(step).chain([frames]).collect_vec();
        // With little patience, half of it is kept for the whole window.
        let each = (effort.limit(EVALUATIONS[1]) / (2 * windows.len())).clamp(2, EVALUATIONS[0]);
        for window in windows {
            ensure!(!effort.is_late(), "4D-Var needs more --minutes");
            stages.weigh(window, &levels)?;
            stages.descend(each, if horizon.is_some() { 10.0 } else { 100.0 })?;
        }
        let mut adaptations = if is_known || gains.is_empty() { 0 } else { ADAPTATIONS };
        loop {
            let found =
                if is_known { vec![None; noise.len()] } else { stages.estimated_noise()? };
            let goals = izip!(found, &*noise)
                .map(|(found, given)| found.unwrap_or(0.0).max(*given).max(LEAST_NOISE))
                .collect_vec();
            let next =
                izip!(&goals, &levels).map(|(goal, level)| goal.max(level / FALL)).collect_vec();
            let is_steady =
                izip!(&next, &levels).all(|(next, level)| (next / level).ln().abs() < 0.15);
            let is_last = next == goals && (is_known || is_steady) && adaptations == 0;
            // Under more noise than there is, every band would seem too strong.
            if adaptations > 0
                && !effort.is_late()
                && izip!(&goals, &levels).all(|(goal, level)| *level < 2.0 * goal)
            {
                stages.adapt(gains)?;
                adaptations -= 1;
            }
            levels = next;
            stages.weigh(frames, &levels)?;
            let has_settled = match is_last {
                true => stages.descend(
                    if is_known { EVALUATIONS[1] } else { 3 * EVALUATIONS[0] },
                    if is_known { 2.0 } else { 8.0 },
                )?,
                false => stages.descend(EVALUATIONS[0], 20.0)?,
            };
            if (is_last && has_settled) || !effort.allows(stages.evaluations, EVALUATIONS[1]) {
                break;
            }
        }

        let estimates: Option<Vec<_>> =
            stages.trajectories(&stages.controls)?.into_iter().collect();
        ensure!(
            estimates.is_some(),
            "the equation blows up on these readings; try --equation none"
        );
        let mut ensembles = estimates
            .into_iter()
            .flatten()
            .map(|estimate| Ensemble { estimate, deviations: Vec::new() })
            .collect_vec();
        let mut done = 0;
        while done < effort.members {
            let left = effort.members - done;
            let even = left.div_ceil(left.div_ceil((self.most_jobs / runs.len()).max(1)));
            let members = model.gpu.within_memory(even, |count| {
                stages.trajectories(&stages.members(count, done, 15.0)?[1])
            })?;
            done += members.len() / runs.len();
            for (job, member) in members.into_iter().enumerate() {
                let Ensemble { estimate, deviations } = &mut ensembles[job % runs.len()];
                deviations.extend(
                    member.map(|own| izip!(own, &*estimate).map(|(a, b)| (a - b) as f32).collect()),
                );
            }
        }
        *noise = levels;
        Ok(ensembles)
    }
}
