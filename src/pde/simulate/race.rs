//! Finds out whether an equation is stiffer than it looks by racing methods against each other. They
//! take turns under a step limit that grows, and the first to finish goes first from then on.

use anyhow::Result;

use crate::pde::{Outcome, Solution, Solver, SolverSettings, Tableau};
use crate::progress::Progress;

/// The most steps from one frame to the next.
pub(super) const MAX_STEPS: usize = 2_000_000;
/// The rivals, with about how many explicit steps cost as much as a stiff one of theirs.
const RIVALS: [(&str, usize); 3] = [("tsit5", 1), ("rkc2", 6), ("kvaerno5", 200)];

type Build<'a> = dyn Fn(&SolverSettings) -> Result<Solver> + 'a;

pub(super) struct Race<'a> {
    build: Box<Build<'a>>,
    /// Each method with its step limit, the leader first. A method that was asked for runs alone.
    runners: Vec<(SolverSettings, Option<Solver>)>,
}

impl<'a> Race<'a> {
    /// If the choice is open, the first step limit is `steps`.
    pub fn new(
        build: impl Fn(&SolverSettings) -> Result<Solver> + 'a,
        mut settings: SolverSettings,
        steps: usize,
    ) -> Result<Self> {
        let is_open = settings.method == "auto";
        let steps = steps.min(MAX_STEPS);
        settings.max_steps = if is_open { steps } else { MAX_STEPS };
        let leader = build(&settings)?;
        // An exponential method does all that an explicit one can.
        let is_new = |name: &str| {
            Tableau::named(name).is_ok_and(|own| {
                !std::ptr::eq(own, leader.tableau())
                    && (name != "tsit5" || !leader.tableau().stages.is_empty())
            })
        };
        let rival = |(name, cost): (&str, usize)| {
            (
                SolverSettings {
                    method: name.to_owned(),
                    max_steps: steps / cost,
                    ..settings.clone()
                },
                None,
            )
        };
        let mut runners =
            Vec::from_iter(RIVALS.into_iter().filter(|own| is_open && is_new(own.0)).map(rival));
        runners.insert(0, (settings, Some(leader)));
        Ok(Self { build: Box::new(build), runners })
    }

    pub fn leader(&self) -> &Solver {
        self.runners[0].1.as_ref().expect("the leader has run")
    }

    pub fn run(
        &mut self,
        solve: impl Fn(&Solver) -> Result<Solution>,
        progress: &dyn Progress,
    ) -> Result<Solution> {
        let mut best: Option<Solution> = None;
        loop {
            let hopeful = self.runners[0].0.max_steps < MAX_STEPS;
            for place in 0..self.runners.len() {
                let (settings, built) = &mut self.runners[place];
                let solver = match built.take() {
                    Some(own) => own,
                    None => (self.build)(settings)?,
                };
                let solution = solve(built.insert(solver.with_max_steps(settings.max_steps)))?;
                // Blowing up is the equation's doing, and no other method would mend it.
                if !solution.outcomes.contains(&Outcome::OutOfSteps) {
                    if place > 0 && settings.method != "auto" {
                        progress.note(&format!("switching to the solver {}", settings.method));
                    }
                    self.runners.swap(0, place);
                    return Ok(solution);
                }
                settings.max_steps = (4 * settings.max_steps).min(MAX_STEPS);
                best = best.into_iter().chain([solution]).min_by_key(Solution::failures);
            }
            if let Some(solution) = best.take_if(|_| !hopeful) {
                return Ok(solution);
            }
        }
    }
}
