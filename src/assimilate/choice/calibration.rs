//! Scales the spread, so that the truth is within 1.645 of it at nine points in ten.
//!
//! The twins give the factor, as far as the held-out readings allow it. Those hold noise, so where
//! the error is far below that, they only set an upper bound.

use anyhow::Result;
use itertools::{Itertools, izip};

use super::judge::{Judge, Trial, residuals};
use crate::assimilate::linear::quantile;
use crate::assimilate::{Effort, Observation};

const COVERED: f64 = 0.9;
const DEVIATIONS: f64 = 1.645;
/// An estimate of the noise may be off by this factor.
const NOISE_DOUBT: f64 = 1.2;

pub(super) struct Calibration {
    /// For each field.
    pub factors: Vec<f64>,
    /// The mean relative L2 error of the twins, if they had a say.
    pub error_of_twins: Option<f64>,
}

impl Judge<'_> {
    /// The factor for each field that covers the twins' truth, and their error. They are read as the
    /// runs will be, with nothing held out.
    fn on_whole_twins(&self, trial: &Trial, effort: &Effort) -> Option<(Vec<Option<f64>>, f64)> {
        let ((twins, apart), space) = (self.twins.as_ref()?, &self.knowledge.space);
        let mut runs = twins.noisy(&self.noise, &self.effort);
        runs.iter_mut().for_each(|run| run.readings.append(&mut run.held_out));
        let (ensembles, _) = trial.estimator.analyse(apart, &runs, effort).ok()?;
        let mut ratios = vec![Vec::new(); space.fields];
        for ((_, errors), ensemble) in izip!(twins.errors(&ensembles), &ensembles) {
            for (at, (error, spread)) in izip!(errors, ensemble.spread()).enumerate() {
                if spread > 0.0 && !space.mask[at % space.size()] {
                    ratios[at % space.fields].push(error.abs() / spread / DEVIATIONS);
                }
            }
        }
        // A few twins are weak grounds for a narrower spread.
        let trust = runs.len() as f64 / (runs.len() + 4) as f64;
        let factor = |ratios| quantile(ratios, COVERED).map(|own| own.max(own.powf(trust)));
        let factors = ratios.into_iter().map(factor).collect();
        Some((factors, twins.relative_l2(apart, &ensembles)))
    }

    /// For the estimator of `trial`. It leans on the twins if `has_twins`.
    pub fn calibrate(
        &self,
        trial: &Trial,
        has_twins: bool,
        effort: &Effort,
    ) -> Result<Calibration> {
        let (space, runs, estimator) = (&self.knowledge.space, &self.folds.runs, &trial.estimator);
        let (ensembles, _) = estimator.analyse(self.knowledge, runs, effort)?;
        let spreads = izip!(runs, &ensembles).flat_map(|(run, ensemble)| {
            let [_, spread] = ensemble.read(&Observation::new(space, &run.times, &run.held_out));
            spread
        });
        let checks =
            izip!(residuals(space, runs, &ensembles, |run| &run.held_out), spreads).collect_vec();
        let (of_twins, error_of_twins) =
            has_twins.then(|| self.on_whole_twins(trial, effort)).flatten().unzip();

        let factor = |field: usize| {
            let own = checks
                .iter()
                .filter(|((own, _), spread)| *own == field && *spread > 0.0)
                .collect_vec();
            let count = self.folds.independent * own.len() as f64 / checks.len().max(1) as f64;
            let start = of_twins.as_ref().and_then(|factors| factors[field]);
            let slack = (COVERED * (1.0 - COVERED) / count).sqrt()
                * if start.is_some() { 2.0 } else { 0.5 };
            let bound = |noise: f64, share: f64| {
                let needed = |((_, residual), spread): &&((usize, f64), f64)| {
                    f64::max((residual / DEVIATIONS).powi(2) - noise * noise, 0.0).sqrt() / spread
                };
                quantile(own.iter().map(needed).collect(), share)
                    .filter(|_| (0.0..1.0).contains(&share))
            };
            let noise = estimator.noise[field];
            let least = bound(noise * NOISE_DOUBT, COVERED - slack).unwrap_or(0.0);
            // Readings that look better than their noise allows are no proof of a small error,
            // nor are those of a few runs, whose errors may all be small together.
            let caution = if start.is_some() { 0.3 / (runs.len() as f64).sqrt() } else { 0.0 };
            let most = bound(noise / NOISE_DOUBT, COVERED + slack + caution)
                .map_or(f64::INFINITY, |own| own.max(0.5 * start.unwrap_or(1.0)));
            start.unwrap_or(1.0).min(most).max(least)
        };
        let factors = (0..space.fields).map(factor).collect_vec();
        Ok(Calibration { factors, error_of_twins })
    }
}
