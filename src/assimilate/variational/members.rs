//! The ensembles about a fit, and the standard errors of its parameters.
//!
//! With few readings the members are draws of the linearised posterior. Otherwise each is the same
//! fit with noise added to y and to v_b (an ensemble of data assimilations).

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};

use super::descent::{Descent, EVALUATIONS, repeated};
use super::laplace::{Laplace, MOST_READINGS};
use crate::assimilate::covariance::upload;
use crate::assimilate::linear::{normal, stacked};
use crate::assimilate::{Ensemble, Estimate};

/// The evaluations of a member's descent.
const MEMBER_EVALUATIONS: usize = 120;
/// The fewest members that give a parameter's standard error: by their own descents, or linearised.
const PARAMETER_MEMBERS: [usize; 2] = [15, 400];
/// With up to so many readings, the Jacobian costs no more than a member's descent.
const FEW_READINGS: usize = MEMBER_EVALUATIONS;
/// A linearised draw goes through the solver at this share of its size, where that is still linear.
const LINEAR: f64 = 0.25;

/// About what so many `members` cost beside the fit of a run with so many `readings`.
pub(in crate::assimilate) fn ensemble_cost(readings: usize, members: usize) -> f64 {
    match readings <= MOST_READINGS[0] && members > 0 {
        true => (readings + members) as f64 / 250.0,
        false => 0.3 * members as f64,
    }
}

impl Descent<'_> {
    /// So many fits to perturbed readings of every run, as rows `[member, run]`: their v_b, and their
    /// controls.
    fn perturbed_fits(&self, count: usize, stream: usize, slack: f64) -> Result<[Array2<f64>; 2]> {
        let (mut random, weights) =
            (self.effort.part(1).random(stream), repeated(&self.weights, count));
        let priors = self.ties.draws(normal(&mut random, weights.nrows(), self.controls.ncols()));
        let errors = normal(&mut random, weights.nrows(), weights.ncols())
            * weights.mapv(|own| if own > 0.0 { own.recip() } else { 0.0 });
        let starts = repeated(&self.controls, count)
            + &priors * &(self.preconditioner() / self.ties.counts());
        let mut done = 0..;
        let goes_on = || {
            done.next().is_some_and(|done| {
                done < MEMBER_EVALUATIONS && self.effort.allows(done, EVALUATIONS / 2)
            })
        };
        let targets = self.targets(&priors, Some(&errors));
        let (members, _) = self.minimise((&starts, self.ties), &targets, slack, goes_on)?;
        Ok([priors, members])
    }

    /// Analyses of readings that are drawn from B, as rows `[member, run]`. A member shows one, as
    /// v_b + v_a - v. Few readings leave long valleys, which no member's descent gets to the end of.
    pub fn analyses_of_draws(&mut self, stream: usize) -> Result<Array2<f64>> {
        if let Some(laplace) =
            (self.cost.width <= FEW_READINGS).then(|| Laplace::new(self)).transpose()?.flatten()
        {
            laplace.finish(self)?;
            let [priors, draws] = laplace.draws(PARAMETER_MEMBERS[0], &self.effort.part(1));
            return Ok(priors - draws);
        }
        let [priors, members] = self.perturbed_fits(1, stream, 40.0)?;
        Ok(priors + &self.controls - members)
    }

    /// Has `work` make rows `[member, run]` for so many members, in batches that fit the device.
    fn in_batches<T>(
        &self,
        members: usize,
        work: impl Fn(usize, usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (most, mut done, mut all) =
            ((self.setup.most_jobs / self.runs.len()).max(1), 0, Vec::new());
        while done < members {
            let even = (members - done).div_ceil((members - done).div_ceil(most));
            let (own, count) = self
                .setup
                .model
                .gpu
                .within_memory(even, |count| Ok((work(done, count)?, count)))?;
            all.push(own);
            done += count;
        }
        Ok(all)
    }

    /// How the controls of at least the effort's members differ from the fit's, as rows `[member, run]`,
    /// and the share of that which keeps the solver near enough to the readings.
    fn changes(&mut self, has_parameters: bool) -> Result<(Array2<f64>, f64)> {
        let members = self.effort.members;
        let count = |fewest: usize| members.max(fewest * usize::from(has_parameters));
        if count(1) == 0 {
            return Ok((Array2::zeros((0, self.controls.ncols())), 1.0));
        }
        if let Some(laplace) = Laplace::new(self)? {
            laplace.finish(self)?;
            let fewest =
                PARAMETER_MEMBERS[1].min((1 << 23) / self.controls.len()).max(PARAMETER_MEMBERS[0]);
            let [_, draws] = laplace.draws(count(fewest), &self.effort.part(1));
            return Ok((draws, LINEAR));
        }
        let fits = self.in_batches(count(PARAMETER_MEMBERS[0]), |done, count| {
            let [_, members] = self.perturbed_fits(count, done, 15.0)?;
            Ok(members - repeated(&self.controls, count))
        })?;
        Ok((stacked(&fits), 1.0))
    }

    /// The trajectories of `controls` at the runs' own frames, unless the solver fails on them.
    fn trajectories(&self, controls: &Array2<f64>) -> Result<Vec<Option<Vec<f64>>>> {
        let model = &self.setup.model;
        let solved = self.cost.trajectories(&upload(&model.gpu, controls))?;
        let values = solved.values.read_f64()?;
        let frames = |own: &[f64]| {
            own.chunks(model.space.size())
                .step_by(self.subframes)
                .skip(self.setup.spin_up)
                .flatten()
                .copied()
                .collect()
        };
        let each = izip!(values.chunks(values.len() / controls.nrows()), solved.finished);
        Ok(each.map(|(own, finished)| finished.then(|| frames(own))).collect())
    }

    /// Each run's estimate of each of the law's parameters. It is empty for one that is not unknown.
    fn estimates(&self, changes: &Array2<f64>, share: f64) -> Result<Vec<Vec<Estimate>>> {
        let (runs, counts) = (self.runs.len(), self.ties.counts());
        let members = repeated(&self.controls, changes.nrows() / runs) + changes * share;
        let mut all =
            vec![vec![Estimate::default(); self.setup.model.law.parameters().count()]; runs];
        let values = izip!(self.parameters(&self.controls)?, self.parameters(&members)?);
        for ((unknown, place), (centres, members)) in izip!(self.cost.control.places(), values) {
            for (run, (own, centre)) in izip!(&mut all, centres.rows()).enumerate() {
                let squares = (&members.slice(s![run..;runs, ..]) - &centre).pow2();
                let variances = squares.mean_axis(Axis(0)).expect("there are members").to_vec();
                own[unknown.index] = Estimate { values: centre.to_vec(), variances }
                    .widened(counts[place.start] / (share * share));
            }
        }
        Ok(all)
    }

    /// That of each run's states, with its estimates of the parameters if it `reports` them.
    pub fn ensembles(mut self, reports: bool) -> Result<Vec<Ensemble>> {
        let (runs, has_parameters) =
            (self.runs.len(), reports && !self.cost.control.unknowns.is_empty());
        let (changes, share) = self.changes(has_parameters)?;
        self.cost.open_window();
        let estimates: Option<Vec<_>> = self.trajectories(&self.controls)?.into_iter().collect();
        let estimates =
            estimates.context("the equation blows up on these readings; try --equation none")?;
        let deviations = self.in_batches(self.effort.members, |done, count| {
            let changes = &changes.slice(s![done * runs..(done + count) * runs, ..]) * share;
            let members = self.trajectories(&(repeated(&self.controls, count) + changes))?;
            let deviation = |(member, estimate): (Option<Vec<f64>>, &Vec<f64>)| {
                Some(izip!(member?, estimate).map(|(a, b)| ((a - b) / share) as f32).collect_vec())
            };
            Ok(izip!(members, estimates.iter().cycle()).map(deviation).collect_vec())
        })?;

        let mut ensembles = estimates
            .into_iter()
            .map(|estimate| Ensemble { estimate, ..Default::default() })
            .collect_vec();
        for (job, deviation) in deviations.into_iter().flatten().enumerate() {
            ensembles[job % runs].deviations.extend(deviation);
        }
        if has_parameters {
            izip!(&mut ensembles, self.estimates(&changes, share)?)
                .for_each(|(own, found)| own.parameters = found);
        }
        Ok(ensembles)
    }
}
