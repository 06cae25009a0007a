//! Chooses the method for some readings. Kriging comes first, and each dearer method that the inputs
//! allow then challenges the best so far, on readings and on history that neither has seen.
//!
//! What is tried, and in what order, depends on the data alone. The clock can only cut it short.

mod calibration;
mod challengers;
mod contest;
mod folds;
mod judge;
mod neighbourhoods;
mod screening;
mod twins;

use std::time::{Duration, Instant};

use anyhow::Result;

use super::knowledge::{History, Knowledge};
use super::{Choice, Effort, Estimator, Method, Run, Scope};
use crate::progress::Progress;
use contest::Contest;
use folds::Folds;
use judge::Judge;
use screening::Screened;
use twins::Twins;

/// There need be no more twins than runs, beyond this many.
const ENOUGH_TWINS: usize = 24;

/// What a choice is made from.
pub(super) struct Chooser<'a> {
    pub knowledge: &'a Knowledge,
    /// Held-out history, and what is known without it.
    pub held_out: Option<(&'a History, &'a Knowledge)>,
    /// Each field's standardised noise, if it was given.
    pub noise: Option<&'a [f64]>,
    /// The draws that were asked for. One means no spread.
    pub draws: Option<usize>,
    /// A network from an earlier choice, and whether a new one may be trained.
    pub network: (Option<&'a Estimator>, bool),
    /// The runs that the method will then be used on, and when that must be over.
    pub count: usize,
    pub deadline: Option<Instant>,
    pub seed: u64,
    pub progress: &'a dyn Progress,
}

impl Chooser<'_> {
    fn left(&self) -> f64 {
        self.deadline.map_or(f64::INFINITY, |own| {
            own.saturating_duration_since(Instant::now()).as_secs_f64()
        })
    }

    fn after(&self, seconds: f64) -> Option<Instant> {
        self.deadline.map(|_| Instant::now() + Duration::from_secs_f64(seconds.max(0.0)))
    }

    /// An effort that stops after this `share` of the time that is left.
    fn effort(&self, share: f64) -> Effort {
        Effort::new(0, self.seed).limited(1.0, self.after(share * self.left()))
    }

    /// For `runs`, which are known to be unlike the history if `are_unlike`.
    pub fn choose(&self, runs: &[Run], are_unlike: bool) -> Result<Choice> {
        let (knowledge, effort) = (self.knowledge, Effort::new(0, self.seed));
        self.progress.update("fitting covariances", 0.0);
        let scopes = match &knowledge.history {
            None => vec![Scope::Frames],
            Some(history) if history.is_record => vec![Scope::Frames, Scope::Trajectories],
            Some(history) if runs.iter().any(|run| run.frames_read() > history.frames()) => {
                vec![Scope::Trajectories, Scope::Frames]
            }
            Some(_) => vec![Scope::Trajectories],
        };
        let count = runs.len();
        let Screened { screen, runs, is_clean } = screening::screen(
            knowledge,
            self.held_out,
            (scopes[0], self.noise),
            runs,
            &self.effort(0.15),
        );
        let folds = Folds::new(&knowledge.space, &runs, &effort);
        let twins = self.held_out.map(|(held_out, apart)| {
            (Twins::new(apart, held_out, &folds.runs, self.count.max(ENOUGH_TWINS)), apart)
        });
        let mut judge = Judge {
            knowledge,
            folds,
            twins,
            noise: screen.blend.noise.clone(),
            is_like_history: false,
            effort,
        };
        let kriging = judge.on_readings(
            Estimator::new(Method::Kriging, &screen.blend),
            self.after(0.12 * self.left()),
        )?;
        let is_unlike =
            are_unlike || (judge.has_enough_twins() && judge.is_harder_than_history(&kriging));
        judge.is_like_history = !is_unlike;

        let mut contest = Contest {
            chooser: self,
            judge,
            champions: Vec::new(),
            scores: Vec::new(),
            beliefs: Vec::new(),
        };
        contest.enter(Ok(kriging))?;
        for &scope in &scopes[1..] {
            let blend = screening::fit(knowledge, scope, &runs, self.noise, &self.effort(0.1));
            contest.challenge(Estimator::new(Method::Kriging, &blend))?;
        }
        if contest.seconds_to_spare() <= 0.0 {
            self.progress
                .note("there is time only for kriging; more --minutes may give a better result");
        }
        contest.try_own_eofs()?;
        // The local fit cannot use such an equation, so it must beat a method that does.
        let is_open = knowledge.model.as_ref().is_some_and(|own| !own.is_closed());
        let known = contest
            .spare()
            .map(|_| knowledge.model_error(&self.effort(0.1)))
            .transpose()?
            .flatten();
        let is_first = is_open || known.is_some_and(|own| own.is_unstable && !own.is_stiff);
        if is_first {
            contest.try_variational()?;
        }
        contest.try_local_fit()?;
        // Through a stiff equation, 4D-Var is the dearer of the last two.
        let is_last = known.is_some_and(|own| own.is_stiff);
        if !is_first && !is_last {
            contest.try_variational()?;
        }
        contest.try_network(&runs)?;
        if is_last {
            contest.try_variational()?;
        }
        contest.conclude((!is_clean || count < self.count).then_some(screen), is_unlike)
    }
}
