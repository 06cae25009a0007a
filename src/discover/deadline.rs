//! The clock, which stops a discovery and never steers it.
//!
//! What the solver returns after the deadline may be unfinished, so it is never judged. Work stops
//! with the error [`Late`], and whoever holds the best equation so far catches that.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// When to stop, if ever.
#[derive(Clone, Copy)]
pub(super) struct Deadline(pub Option<Instant>);

#[derive(Debug)]
struct Late;

impl std::fmt::Display for Late {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the time ran out")
    }
}

impl Deadline {
    pub fn after(seconds: Option<f64>) -> Self {
        let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        Self(span.and_then(|span| Instant::now().checked_add(span)))
    }

    /// Fails once it has passed.
    pub fn check(self) -> Result<()> {
        ensure!(self.0.is_none_or(|deadline| Instant::now() < deadline), Late);
        Ok(())
    }
}

/// Nothing, if the work was stopped by a deadline.
pub(super) fn in_time<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Late>() => Ok(None),
        outcome => outcome.map(Some),
    }
}
