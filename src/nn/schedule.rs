//! How long to train, and the learning rate at each step.

use std::time::Instant;

use serde::{Deserialize, Serialize};

/// These steps compile shaders, so the pace is measured after them.
const COLD_STEPS: usize = 2;

/// How long to train.
#[derive(Clone, Copy, Debug, PartialEq)]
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
pub(super) struct Pace {
    schedule: Schedule,
    pub steps: Option<usize>,
    seconds: f64,
    began: Instant,
    warm_since: Instant,
}

impl Pace {
    pub fn new(schedule: Schedule, budget: Budget) -> Self {
        let (steps, seconds) = match budget {
            Budget::Steps(steps) => (Some(steps), 0.0),
            Budget::Seconds(seconds) => (None, seconds),
        };
        Self { schedule, steps, seconds, began: Instant::now(), warm_since: Instant::now() }
    }

    /// Notes that `done` steps are complete, and returns the share of the run that they are.
    pub fn advance(&mut self, done: usize) -> f64 {
        if let Some(steps) = self.steps {
            return done as f64 / steps as f64;
        }
        if done <= COLD_STEPS {
            self.warm_since = Instant::now();
            return 0.0;
        }
        let per_step = self.warm_since.elapsed().as_secs_f64() / (done - COLD_STEPS) as f64;
        let left = (self.seconds - self.began.elapsed().as_secs_f64()).max(0.0);
        let mut steps = done + (left / per_step) as usize;
        if steps == done {
            self.steps = Some(done);
        } else if self.schedule.fall_begins(steps) <= done {
            // The steps taken must be those that a run of this length would have taken.
            while self.schedule.hold > 0.0 && self.schedule.fall_begins(steps) < done {
                steps += 1;
            }
            self.steps = Some(steps);
        }
        done as f64 / steps as f64
    }
}
