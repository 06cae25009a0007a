//! Keeps the best method so far, and the time that it will need.

use anyhow::Result;
use itertools::Itertools;

use super::Chooser;
use super::judge::{self, Judge, Trial};
use super::neighbourhoods::SETTLED;
use crate::assimilate::linear::root_mean_square;
use crate::assimilate::{Belief, Choice, Effort, Estimator, Method, Run, Screen};

/// The fewest and most members, and the values in all of them that set how many.
const MEMBERS: [usize; 2] = [3, 31];
const MEMBER_VALUES: usize = 1 << 23;
/// The share of its limit of iterations with which kriging still gives a fair answer.
const FEW_ITERATIONS: f64 = 0.15;
/// The most of the spare time that one method's trial may take.
pub(super) const TRIAL_SHARE: f64 = 0.45;

pub(super) struct Contest<'a> {
    pub chooser: &'a Chooser<'a>,
    pub judge: Judge<'a>,
    /// Each champion in turn.
    pub champions: Vec<Trial>,
    /// Each method's error at the held-out readings.
    pub scores: Vec<(String, f64)>,
    /// What the history has shown of the equation's parameters, if anything.
    pub beliefs: Vec<Belief>,
}

impl Contest<'_> {
    pub fn champion(&self) -> &Trial {
        self.champions.last().expect("kriging has been tried")
    }

    /// Those of one run.
    fn values(&self) -> usize {
        self.judge.folds.runs[0].times.len() * self.judge.knowledge.space.size()
    }

    pub fn members(&self, method: Method) -> usize {
        let cost = if matches!(method, Method::Variational { .. }) { 32 } else { 1 };
        let usual = (MEMBER_VALUES / (cost * self.values()))
            .clamp(if cost > 1 { 15 } else { 7 }, MEMBERS[1])
            | 1;
        self.chooser.draws.map_or(usual, |draws| if draws == 1 { 0 } else { draws.max(usual) })
    }

    /// The time that calibrating and then using the method of `trial` will take, with so many
    /// `members`.
    pub fn seconds(&self, trial: &Trial, members: usize) -> f64 {
        let twins = self
            .judge
            .twins
            .as_ref()
            .filter(|_| self.judge.trusts_twins())
            .map_or(0, |own| own.0.runs.len());
        let checks = if members > 0 { self.judge.folds.runs.len() + twins } else { 0 };
        let share = self.chooser.count.div_ceil(self.judge.knowledge.gpu.ranks().count());
        let Run { readings, held_out, .. } = &self.judge.folds.runs[0];
        let each = 1.0 + trial.ensemble_cost(readings.len() + held_out.len(), members);
        let ensembles = (checks + share.max(1)) as f64 * each;
        trial.seconds * (ensembles + (twins * usize::from(members > 0)) as f64)
    }

    /// The same for the champion, with the fewest members: a better method is worth more than they are.
    fn least_seconds(&self) -> f64 {
        self.seconds(
            self.champion(),
            self.members(self.champion().estimator.method).min(MEMBERS[0]),
        )
    }

    /// The time that the champion leaves for trying others.
    pub fn seconds_to_spare(&self) -> f64 {
        // One that iterates for long can be cut short instead.
        let share = (FEW_ITERATIONS / self.champion().spent).clamp(0.2, 1.0);
        let is_kriging = self.champion().estimator.method == Method::Kriging;
        self.chooser.left() - self.least_seconds() * if is_kriging { share } else { 1.0 }
    }

    /// The same if there is any, and the champion's error is not down to rounding.
    pub fn spare(&self) -> Option<f64> {
        let trial = self.champion();
        let at_readings = judge::typical(&trial.held_out, trial.held_out.first()?.0)?;
        let on_twins =
            trial.on_twins.get().and_then(Option::as_ref).filter(|_| self.judge.is_like_history);
        let is_settled =
            on_twins.is_some_and(|score| score.typical.max(0.3 * at_readings) <= 3.0 * SETTLED);
        Some(self.seconds_to_spare()).filter(|&spare| spare > 0.0 && !is_settled)
    }

    /// Makes a `trial` the champion if it is better. A method that failed is merely not chosen.
    pub fn enter(&mut self, trial: Result<Trial>) -> Result<()> {
        self.judge.knowledge.gpu.health()?;
        let trial = match trial {
            Ok(trial) => trial,
            Err(cause) => {
                self.chooser.progress.note(&format!("a method was left out: {cause:#}"));
                return Ok(());
            }
        };
        let scale =
            |&(field, error): &(usize, f64)| error * self.judge.knowledge.scaling.scale(field);
        let error = root_mean_square(&trial.held_out.iter().map(scale).collect_vec());
        self.scores.push((trial.estimator.method.to_string(), error));
        self.chooser
            .progress
            .update("cross-validating", 1.0 - 0.7f64.powi(self.scores.len() as i32));
        if self.champions.last().is_none_or(|champion| self.judge.prefers(&trial, champion)) {
            self.champions.push(trial);
        }
        Ok(())
    }

    /// That of `estimator`, if there is time and room for a better method.
    pub fn trial(&self, estimator: Estimator) -> Option<Result<Trial>> {
        Some(self.judge.on_readings(estimator, self.chooser.after(TRIAL_SHARE * self.spare()?)))
    }

    pub fn challenge(&mut self, estimator: Estimator) -> Result<()> {
        self.trial(estimator).map_or(Ok(()), |trial| self.enter(trial))
    }

    pub fn conclude(mut self, screen: Option<Screen>, is_unlike: bool) -> Result<Choice> {
        while self.champions.len() > 1 && self.least_seconds() > 3.0 * self.chooser.left() {
            let method = self.champions.remove(self.champions.len() - 1).estimator.method;
            self.chooser.progress.note(&format!("{method} did better, but needs more --minutes"));
        }
        let (judge, trial, left) = (&self.judge, self.champion(), self.chooser.left());
        let usual = self.members(trial.estimator.method);
        let least = usual.min(self.chooser.draws.unwrap_or(0).max(MEMBERS[0]));
        let fits = |&members: &usize| {
            self.seconds(trial, members) * if trial.was_cut { 2.0 } else { 1.0 } <= left
        };
        let members = (least..=usual).rev().step_by(2).find(fits).unwrap_or(least);
        let room = left / self.seconds(trial, members);
        let patience =
            if room >= 1.0 && !trial.was_cut { 1.0 } else { (trial.spent * room).min(1.0) };

        self.chooser.progress.update("calibrating", 0.0);
        let effort = Effort::new(members, self.chooser.seed).limited(patience, None);
        let has_twins = judge.trusts_twins()
            && (members > 0 || trial.on_twins.get().is_some())
            && !judge.is_harder_than_history(trial);
        let calibration =
            (members > 0).then(|| judge.calibrate(trial, has_twins, &effort)).transpose()?;
        let on_history = match &calibration {
            Some(own) => own.error_of_twins,
            None => has_twins.then(|| judge.twin_score(trial)).flatten().map(|own| own.relative_l2),
        };
        let mut estimator = trial.estimator.clone();
        if estimator.beliefs.is_empty() {
            estimator.beliefs.clone_from(&self.beliefs);
        }
        Ok(Choice {
            estimator,
            screen,
            members,
            patience,
            calibration: calibration.map_or(Vec::new(), |own| own.factors),
            on_history,
            on_readings: self.error_at_readings(trial),
            scores: self.scores.clone(),
            is_unlike,
        })
    }

    /// The relative L2 error that the held-out readings show beyond their noise.
    fn error_at_readings(&self, trial: &Trial) -> f64 {
        let scaling = &self.judge.knowledge.scaling;
        let [total, noise] = [|residual: f64, _| residual, |_, noise: f64| noise].map(|part| {
            let scaled = trial.held_out.iter().map(|&(field, own)| {
                part(own, trial.estimator.noise[field]) * scaling.scale(field)
            });
            root_mean_square(&scaled.collect_vec())
        });
        (total * total - noise * noise).max(0.1 * total * total).sqrt() / trial.size.max(1e-300)
    }
}
