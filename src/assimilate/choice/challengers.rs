//! The methods that may challenge kriging, and when each is worth a try.

use anyhow::Result;
use itertools::izip;

use super::contest::{Contest, TRIAL_SHARE};
use super::folds::Gaps;
use super::judge::Trial;
use super::{screening, twins};
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::root_mean_square;
use crate::assimilate::method::{free_length, own_statistics};
use crate::assimilate::windows::Windows;
use crate::assimilate::{
    Blend, Effort, Estimator, Method, Model, Run, Scope, network, variational,
};
use crate::pde::Per;

/// A record's own EOFs need this many frames, and this share of their points.
const OWN_EOFS: (usize, f64) = (16, 0.1);
/// A network needs this many values of history to learn from.
const NETWORK_VALUES: usize = 20_000;
/// And the best error so far must be at least this share of the kriging's that it would correct: the
/// second if that is an equation's or another kriging's.
const WITHIN_REACH: [f64; 2] = [0.4, 0.7];
/// A fit that finds less than this many times kriging's noise has no error of the equation to explain.
const NOISE_ALONE: f64 = 1.3;

impl Contest<'_> {
    pub fn try_own_eofs(&mut self) -> Result<()> {
        let (Knowledge { space, history, .. }, run) =
            (self.judge.knowledge, &self.judge.folds.runs[0]);
        let windows = Windows::new(run.times.len(), free_length(space)).cut(run);
        let window =
            windows.into_iter().max_by_key(|own| own.readings.len()).expect("there is a window");
        let is_full = window.readings.len() as f64
            >= OWN_EOFS.1 * (window.times.len() * space.open_points()) as f64;
        if history.is_some()
            || window.times.len() < OWN_EOFS.0
            || !is_full
            || self.judge.folds.gaps == Gaps::Stations
            || self.spare().is_none()
        {
            return Ok(());
        }
        let statistics = own_statistics(space, &window);
        let blend = Blend::fit(
            &statistics,
            Scope::Frames,
            &[window],
            self.chooser.noise,
            &self.chooser.effort(0.1),
        );
        self.challenge(Estimator::new(Method::OwnEofs, &blend))
    }

    pub fn try_local_fit(&mut self) -> Result<()> {
        let Some(((held_out, _), spare)) =
            self.chooser.held_out.zip(self.spare()).filter(|_| self.judge.is_like_history)
        else {
            return Ok(());
        };
        let (champion, before) =
            (self.champions.last().expect("kriging has been tried"), self.judge.noise.clone());
        let trial = self.judge.local_fit(
            held_out,
            champion,
            self.chooser.noise,
            self.chooser.after(TRIAL_SHARE * spare),
        );
        if self.judge.noise != before {
            self.champions.iter_mut().for_each(|own| drop(own.on_twins.take()));
        }
        trial.transpose().map_or(Ok(()), |trial| self.enter(trial))
    }

    fn learn_parameters(&mut self, blend: &Blend) -> Result<()> {
        let knowledge = self.judge.knowledge;
        let model = knowledge.past_model.as_ref().or(knowledge.model.as_ref());
        let is_like = self.judge.is_like_history;
        let is_taught =
            |own: &&Model| own.law.parameters().any(|own| is_like || own.1.per != Per::Sample);
        let (Some(model), Some(_), Some(spare)) =
            (model.filter(is_taught), &knowledge.history, self.spare())
        else {
            return Ok(());
        };
        self.chooser.progress.update("learning parameters", 0.0);
        let effort =
            Effort::new(0, self.chooser.seed).limited(1.0, self.chooser.after(TRIAL_SHARE * spare));
        match variational::learn(knowledge, model, (blend, is_like), &effort) {
            Ok(beliefs) => self.beliefs = beliefs,
            Err(cause) => self
                .chooser
                .progress
                .note(&format!("the history shows nothing of the parameters: {cause:#}")),
        }
        knowledge.gpu.health()
    }

    pub fn try_variational(&mut self) -> Result<()> {
        let (knowledge, blend) = (self.judge.knowledge, self.champions[0].estimator.blend.clone());
        if knowledge.model.is_none() || self.spare().is_none() {
            return Ok(());
        }
        let given = self.chooser.noise.map_or(vec![0.0; blend.noise.len()], <[f64]>::to_vec);
        let trusts_history = self.judge.trusts_twins();
        let blend = match self.judge.is_like_history
            && knowledge.history.as_ref().is_some_and(|own| !own.is_record)
        {
            true => knowledge.statistics.for_first_frames(&blend),
            false => blend,
        };
        self.learn_parameters(&blend)?;
        let beliefs = self.beliefs.clone();
        let known = knowledge
            .model_error(&self.chooser.effort(0.1))?
            .filter(|_| self.judge.is_like_history);
        // On an attractor, small scales follow from the large ones, which no Gaussian knows.
        let is_on_attractor =
            known.is_some_and(|own| own.is_unstable) && trusts_history && knowledge.is_steady();
        let with = |model_error: f64| Estimator {
            noise: given.clone(),
            gains: if trusts_history && model_error == 0.0 { Vec::new() } else { vec![1.0] },
            spin_up: if is_on_attractor && model_error == 0.0 { usize::MAX } else { 0 },
            beliefs: beliefs.clone(),
            ..Estimator::new(Method::Variational { model_error }, &blend)
        };
        let before = self.champion().misfit();
        // A strong constraint cannot do better than the equation does on the history.
        let mut is_noise_alone = false;
        if let Some(trial) =
            known.is_none_or(|own| own.overall < before).then(|| self.trial(with(0.0))).flatten()
        {
            is_noise_alone = trial.as_ref().is_ok_and(|trial| {
                izip!(&trial.estimator.noise, &blend.noise)
                    .all(|(ours, theirs)| *ours < NOISE_ALONE * theirs)
            });
            self.enter(trial)?;
        }
        // Where the strong constraint predicts readings about as well as the noise lets it, it is
        // enough.
        let (champion, frames) = (self.champion(), self.judge.folds.runs[0].times.len() as f64);
        let is_strong = champion.estimator.method == Method::Variational { model_error: 0.0 };
        let error = match known {
            Some(own) if own.overall < 0.3 * champion.misfit() => return Ok(()),
            Some(own) => 1.5 * root_mean_square(&own.steps),
            None if is_noise_alone || (is_strong && champion.misfit() < 0.25 * before) => {
                return Ok(());
            }
            None => champion.misfit() / frames.sqrt(),
        };
        self.challenge(with(error))
    }

    pub fn try_network(&mut self, runs: &[Run]) -> Result<()> {
        if !network::Network::suits(&self.judge.knowledge.space) {
            return Ok(());
        }
        let (earlier, may_train) = self.chooser.network;
        if let Some(estimator) = earlier {
            return self.challenge(estimator.clone());
        }
        let Some((held_out, apart)) = self.chooser.held_out.filter(|_| may_train) else {
            return Ok(());
        };
        let (history, champion) = (apart.history(), self.champion());
        let values =
            history.trajectories.len() / if history.is_record { history.frames() } else { 1 };
        // It starts from kriging, so it will not catch up with a method that is far ahead of that.
        let ratio = |a: &Trial, b: &Trial| a.against(b, self.judge.folds.independent).0;
        let reach = WITHIN_REACH[usize::from(champion.estimator.method.uses_equation())];
        let is_promising = self.judge.is_like_history
            && ratio(champion, &self.champions[0]) > reach
            && values >= NETWORK_VALUES
            && self.spare().is_some();
        let blend = is_promising.then(|| {
            screening::fit(
                apart,
                Scope::Stationary,
                runs,
                self.chooser.noise,
                &self.chooser.effort(0.1),
            )
        });
        let start =
            |blend: &Blend| self.judge.on_readings(Estimator::new(Method::Kriging, blend), None);
        let blend = blend.filter(|blend| {
            blend.is_windowed()
                && start(blend)
                    .is_ok_and(|trial| ratio(&self.champions[0], &trial) > WITHIN_REACH[1])
        });
        // All ranks train together.
        let Some(blend) = apart.gpu.ranks().agreed(blend)? else { return Ok(()) };
        let reserve = 1.5 * self.seconds(&self.champions[0], self.members(Method::Network)) + 2.0;
        let seconds = self.spare().unwrap_or(0.0).min(self.chooser.left() - reserve);
        let effort = Effort::new(0, self.chooser.seed).limited(1.0, self.chooser.after(seconds));
        let patterns = twins::patterns(runs, history.frames());
        let Some(network) = network::train(
            apart,
            &blend,
            (&patterns, &held_out.trajectories),
            &effort,
            self.chooser.progress,
        )?
        else {
            return Ok(());
        };
        self.enter(
            self.judge.on_readings(
                Estimator { network, ..Estimator::new(Method::Network, &blend) },
                None,
            ),
        )
    }
}
