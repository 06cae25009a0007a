//! The look-ahead misfit: each frame against the one before it, advanced by the solver.

use anyhow::Result;

use super::Solver;
use crate::tensor::Tensor;

/// What [`Solver::look_ahead`] returns.
pub struct LookAhead {
    /// `[sample, interval, space..., field]`: forecast less frame, and zero where the solver failed.
    pub residuals: Tensor,
    /// How many intervals failed.
    pub failures: usize,
}

impl Solver {
    /// Forecasts every frame of `[sample, t, space..., field]` from the one before, all at once.
    pub fn look_ahead(&self, trajectories: &Tensor, times: &[f64]) -> Result<LookAhead> {
        let (samples, frames) = (trajectories.shape()[0], trajectories.shape()[1]);
        assert_eq!(frames, times.len(), "one time per frame");
        let as_jobs = [&[samples * (frames - 1)], &trajectories.shape()[2..]].concat();
        let (starts, ends) =
            (trajectories.slice(1, 0..frames - 1), trajectories.slice(1, 1..frames));
        let intervals: Vec<Vec<f64>> = times.windows(2).map(<[f64]>::to_vec).collect();
        let solution = self.solve(&starts.reshape(&as_jobs), &intervals)?;
        let residuals = solution.states.reshape(&as_jobs) - ends.reshape(&as_jobs);
        Ok(LookAhead {
            residuals: solution.without_failures(&residuals).reshape(ends.shape()),
            failures: solution.failures(),
        })
    }
}
