//! Cross-validation: tries estimators on the folds and on the twins, and says which of two is better.

use std::cell::OnceCell;
use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, izip};

use super::folds::Folds;
use super::twins::Twins;
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::{quantile, root_mean_square};
use crate::assimilate::{
    Belief, Effort, Ensemble, Estimator, Method, Observation, Run, Space, variational,
};
use crate::data::Reading;

/// The readings decide between two methods if their errors differ by this many standard errors, and
/// by this factor.
const SIGNIFICANT: f64 = 2.5;
const CLEAR: f64 = 1.25;
/// Readings that are predicted this many times worse than their twins are unlike the history.
const UNLIKE: f64 = 1.8;

/// A reading's field, and its prediction less its value.
pub(super) type Residual = (usize, f64);

pub(super) fn residuals(
    space: &Space,
    runs: &[Run],
    ensembles: &[Ensemble],
    which: fn(&Run) -> &[Reading],
) -> Vec<Residual> {
    let of_run = |(run, ensemble): (&Run, &Ensemble)| {
        let seen = Observation::new(space, &run.times, which(run)).read(&ensemble.estimate, 0);
        izip!(which(run), seen).map(|(own, seen)| (own.field, seen - own.value)).collect_vec()
    };
    izip!(runs, ensembles).flat_map(of_run).collect()
}

/// The deviation of a field's `residuals`, which a few wild ones cannot sway.
pub(super) fn typical(residuals: &[Residual], field: usize) -> Option<f64> {
    let sizes = residuals.iter().filter(|own| own.0 == field).map(|own| own.1.abs());
    // Four in five normal numbers are within 1.28 deviations.
    Some(quantile(sizes.collect(), 0.8)? / 1.28)
}

/// How an estimator did on the twins.
pub(super) struct TwinScore {
    /// The mean relative L2 error.
    pub relative_l2: f64,
    /// What methods are ranked by: a mean of the standardised errors that one twin cannot sway.
    pub typical: f64,
    pub noise: Vec<f64>,
    residuals: Vec<Residual>,
}

/// How an estimator did on the folds.
pub(super) struct Trial {
    /// With the noise that it found.
    pub estimator: Estimator,
    pub held_out: Vec<Residual>,
    pub fitted: Vec<Residual>,
    /// The root mean square of its estimates, in the data's units.
    pub size: f64,
    /// What one run will take, at the share of its usual iterations that was `spent`.
    pub seconds: f64,
    pub spent: f64,
    pub was_cut: bool,
    pub on_twins: OnceCell<Option<TwinScore>>,
}

impl Trial {
    /// About what so many `members` cost beside the analysis of a run with so many `readings`.
    /// Kriging's share all but its iterations.
    pub fn ensemble_cost(&self, readings: usize, members: usize) -> f64 {
        match self.estimator.method {
            Method::Local { .. } => 0.02 * members as f64,
            Method::Variational { .. } => variational::ensemble_cost(readings, members),
            _ => (0.06 + 1.6 * self.spent).min(0.3) * members as f64,
        }
    }

    pub fn misfit(&self) -> f64 {
        root_mean_square(self.held_out.iter().map(|own| &own.1))
    }

    /// How its held-out errors compare with `other`'s: as a ratio, and as a difference in standard
    /// errors. Each field counts by its own size of error.
    pub fn against(&self, other: &Trial, independent: f64) -> (f64, f64) {
        let pairs = izip!(&self.held_out, &other.held_out)
            .map(|(a, b)| (a.0, [a.1.abs(), b.1.abs()]))
            .into_group_map();
        let scaled = pairs.into_iter().sorted_by_key(|own| own.0).flat_map(|(_, own)| {
            let size = own.iter().flatten().sum::<f64>() / own.len() as f64 + 1e-5;
            own.into_iter().map(move |pair| pair.map(|error| error / size))
        });
        let (ours, theirs): (Vec<f64>, Vec<f64>) = scaled.map(<(f64, f64)>::from).unzip();
        let gaps = ndarray::Array1::from_iter(izip!(&ours, &theirs).map(|(a, b)| a - b));
        let Some(mean) = gaps.mean() else { return (1.0, 0.0) };
        let ratio = (ours.iter().sum::<f64>() + 1e-12) / (theirs.iter().sum::<f64>() + 1e-12);
        (ratio, mean / (gaps.std(0.0) / independent.sqrt() + 1e-12))
    }
}

pub(super) struct Judge<'a> {
    pub knowledge: &'a Knowledge,
    pub folds: Folds,
    /// With what is known apart from them.
    pub twins: Option<(Twins, &'a Knowledge)>,
    /// The noise that the twins are read with.
    pub noise: Vec<f64>,
    /// Whether the twins stand for the readings.
    pub is_like_history: bool,
    pub effort: Effort,
}

impl Judge<'_> {
    pub fn on_readings(&self, estimator: Estimator, deadline: Option<Instant>) -> Result<Trial> {
        let (clock, effort) = (Instant::now(), self.effort.part(0).limited(1.0, deadline));
        let (Knowledge { space, scaling, .. }, runs) = (self.knowledge, &self.folds.runs);
        let (ensembles, estimator) = estimator.analyse(self.knowledge, runs, &effort)?;
        let held_out = residuals(space, runs, &ensembles, |run| &run.held_out);
        anyhow::ensure!(
            ensembles.iter().flat_map(|own| &own.estimate).all(|own| own.is_finite()),
            "its estimate is not finite"
        );
        let values = ensembles
            .iter()
            .flat_map(|own| izip!(scaling.restore(&own.estimate), space.mask.iter().cycle()));
        let (spent, was_cut) = effort.spent();
        // 4D-Var also had its noise to find.
        let share = if matches!(estimator.method, Method::Variational { .. }) && !was_cut {
            0.5
        } else {
            1.0
        };
        let trial = Trial {
            estimator,
            held_out,
            fitted: residuals(space, runs, &ensembles, |run| &run.readings),
            size: root_mean_square(&values.filter(|own| !own.1).map(|own| own.0).collect_vec()),
            seconds: share * clock.elapsed().as_secs_f64() / runs.len() as f64,
            spent,
            was_cut,
            on_twins: OnceCell::new(),
        };
        Ok(trial)
    }

    /// With the twins read under `noise`. Nothing if there are none, or the method fails on them.
    pub fn on_twins(
        &self,
        estimator: &Estimator,
        noise: &[f64],
        effort: &Effort,
    ) -> Option<TwinScore> {
        let (twins, knowledge) = self.twins.as_ref()?;
        let runs = twins.noisy(noise, &self.effort);
        let (ensembles, Estimator { noise, .. }) =
            estimator.analyse(knowledge, &runs, effort).ok()?;
        let open = |errors: Vec<f64>| {
            izip!(errors, self.knowledge.space.mask.iter().cycle())
                .filter(|own| !own.1)
                .map(|own| own.0)
                .collect_vec()
        };
        let roots =
            twins.errors(&ensembles).map(|(_, errors)| root_mean_square(&open(errors)).sqrt());
        let score = TwinScore {
            relative_l2: twins.relative_l2(knowledge, &ensembles),
            typical: (roots.sum::<f64>() / runs.len() as f64).powi(2),
            noise,
            residuals: residuals(&self.knowledge.space, &runs, &ensembles, |run| &run.held_out),
        };
        score.typical.is_finite().then_some(score)
    }

    pub fn twin_score<'t>(&self, trial: &'t Trial) -> Option<&'t TwinScore> {
        let effort =
            self.effort.part(1).limited(if trial.was_cut { trial.spent } else { 1.0 }, None);
        trial
            .on_twins
            .get_or_init(|| self.on_twins(&trial.estimator, &self.noise, &effort))
            .as_ref()
    }

    /// Whether the readings are much harder for a method to predict than their twins are.
    pub fn is_harder_than_history(&self, trial: &Trial) -> bool {
        let Some(score) = self.twin_score(trial) else { return false };
        // Where errors are rare and large, either measure alone is too chancy.
        let plain = |all: &[Residual], field: usize| {
            root_mean_square(all.iter().filter(|own| own.0 == field).map(|own| &own.1))
        };
        let ratio = |field: usize| {
            let [ours, theirs] = [&trial.held_out, &score.residuals]
                .map(|own| Some([typical(own, field)?, plain(own, field)]));
            izip!(ours?, theirs?)
                .map(|(ours, theirs)| (ours + 1e-5) / (theirs + 1e-5))
                .reduce(f64::min)
        };
        let limit = UNLIKE * (1.0 + 1.0 / self.folds.independent.max(1.0).sqrt());
        (0..self.knowledge.space.fields).filter_map(ratio).any(|ratio| ratio > limit)
    }

    pub fn has_enough_twins(&self) -> bool {
        self.twins.as_ref().is_some_and(|(twins, _)| twins.are_enough)
    }

    pub fn trusts_twins(&self) -> bool {
        self.is_like_history && self.has_enough_twins()
    }

    /// Whether `challenger` is better. Held-out readings are few and noisy, so close cases go to
    /// the twins.
    pub fn prefers(&self, challenger: &Trial, champion: &Trial) -> bool {
        let (ratio, score) = challenger.against(champion, self.folds.independent);
        if score.abs() > SIGNIFICANT && ratio.ln().abs() > CLEAR.ln() {
            return ratio < 1.0;
        }
        let [ours, theirs] = [challenger, champion].map(|own| own.estimator.method.uses_equation());
        // Nothing else gives the parameters that the readings must show.
        if ours && !theirs && !challenger.estimator.beliefs.iter().all(Belief::is_settled) {
            return true;
        }
        // Only an equation carries readings beyond one window, which no twin can show.
        let is_long = self
            .twins
            .as_ref()
            .is_some_and(|(twins, _)| twins.runs[0].times.len() < self.folds.runs[0].times.len());
        let scores = (self.trusts_twins() && !(is_long && ours != theirs))
            .then(|| self.twin_score(challenger).zip(self.twin_score(champion)));
        match scores.flatten() {
            Some((ours, theirs)) if score < SIGNIFICANT => ours.typical < 0.98 * theirs.typical,
            _ if ours && !theirs => score < 1.0 || ratio < 1.02,
            _ => score < -1.0,
        }
    }
}
