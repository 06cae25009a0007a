//! How long to train, and the learning rate at each step.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// These steps compile shaders, so the pace is measured after them.
const COLD_STEPS: usize = 2;
/// A step that takes this long, and this many times the usual, has been slept through.
const SLEEP: [f64; 2] = [60.0, 100.0];

/// How long to train.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Budget {
    /// Exactly this many steps.
    Steps(usize),
    /// As many as fit in about this many seconds. The same number of steps gives the same weights.
    Seconds(f64),
}

/// A learning rate that rises to its peak, holds, and falls along half a cosine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// The highest rate.
    pub peak: f64,
    /// The rate at the end.
    pub last: f64,
    /// The steps of the rise.
    pub warm_up: usize,
    /// The share of the run before the fall begins.
    pub hold: f64,
}

impl Schedule {
    /// The first step whose rate depends on the length of the run.
    fn fall_begins(&self, steps: usize) -> usize {
        ((self.hold * steps as f64) as usize).max(self.warm_up)
    }

    /// The rate at `step` of `steps`, which need not be known before the fall.
    pub fn rate(&self, step: usize, steps: Option<usize>) -> f64 {
        match steps.map(|steps| (self.fall_begins(steps), steps)) {
            Some((begin, steps)) if step >= begin => {
                let angle = std::f64::consts::PI * (step - begin) as f64 / (steps - begin) as f64;
                self.last + (self.peak - self.last) * (1.0 + angle.cos()) / 2.0
            }
            _ => self.peak * ((step + 1) as f64 / self.warm_up.max(1) as f64).min(1.0),
        }
    }
}

/// Turns a budget into a number of steps. A time is turned into one as late as it can be: when
/// the rate must begin to fall.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pace {
    pub budget: Budget,
    pub steps: Option<usize>,
    /// The seconds that training has taken.
    pub spent: f64,
    /// The seconds and the number of the steps that show the pace.
    warm: (f64, usize),
    /// Whether the run has had one budget all along.
    is_unchanged: bool,
    /// When the last step ended, and how many have since the program began.
    #[serde(skip, default = "sitting")]
    sitting: (Instant, usize),
}

fn sitting() -> (Instant, usize) {
    (Instant::now(), 0)
}

impl Pace {
    pub fn new(budget: Budget) -> Self {
        let steps = if let Budget::Steps(steps) = budget { Some(steps) } else { None };
        Self { budget, steps, spent: 0.0, warm: (0.0, 0), is_unchanged: true, sitting: sitting() }
    }

    /// The pace of a run that goes on after `done` steps, with `budget` for the whole of it.
    pub fn resumed(self, budget: Budget, done: usize) -> Result<Self> {
        let steps = Self::new(budget).steps;
        ensure!(
            steps.is_none_or(|steps| steps >= done),
            "the run has taken {done} steps already; ask for no fewer"
        );
        Ok(if budget == self.budget {
            self
        } else {
            Self { budget, steps, is_unchanged: false, ..self }
        })
    }

    /// Notes that `done` steps are complete, and returns the share of the run that they are.
    pub fn advance(&mut self, schedule: &Schedule, done: usize) -> f64 {
        let (since, steps_here) = self.sitting;
        let (taken, usual) = (since.elapsed().as_secs_f64(), self.warm.0 / self.warm.1 as f64);
        let taken = if taken > SLEEP[0] && taken > SLEEP[1] * usual { usual } else { taken };
        (self.spent, self.sitting) = (self.spent + taken, (Instant::now(), steps_here + 1));
        if steps_here >= COLD_STEPS {
            self.warm = (self.warm.0 + taken, self.warm.1 + 1);
        }
        let (Budget::Seconds(seconds), None, 1..) = (self.budget, self.steps, self.warm.1) else {
            return self.steps.map_or(0.0, |steps| done as f64 / steps as f64);
        };
        let mut steps =
            done + ((seconds - self.spent).max(0.0) * self.warm.1 as f64 / self.warm.0) as usize;
        if steps == done {
            self.steps = Some(done);
        } else if schedule.fall_begins(steps) <= done {
            // The steps taken must be those that a run of this length would have taken.
            while self.is_unchanged && schedule.hold > 0.0 && schedule.fall_begins(steps) < done {
                steps += 1;
            }
            self.steps = Some(steps);
        }
        done as f64 / steps as f64
    }
}
