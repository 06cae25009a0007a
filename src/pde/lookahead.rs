//! How badly trajectories fit an equation: through the solver, or by differences in time.

use anyhow::Result;

use super::Solver;
use crate::tensor::Tensor;

/// How trajectories differ from what the solver makes of them.
pub struct LookAhead {
    /// `[sample, interval, space..., field]`, and zero where the solver failed.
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

    /// For each inner frame, the central difference in time less the change that one step of this
    /// solver makes in a frame's time. With one step of Euler's method that is the discrete residual,
    /// times the frame spacing.
    pub fn discrete_residuals(&self, trajectories: &Tensor, times: &[f64]) -> Result<LookAhead> {
        let (samples, inner) = (trajectories.shape()[0], times.len() - 2);
        let as_jobs = [&[samples * inner], &trajectories.shape()[2..]].concat();
        let [before, middle, after] =
            [0, 1, 2].map(|first| trajectories.slice(1, first..first + inner));
        let halves: Vec<Vec<f64>> =
            times.windows(3).map(|t| vec![t[1], t[1] + (t[2] - t[0]) / 2.0]).collect();
        let solution = self.solve(&middle.reshape(&as_jobs), &halves)?;
        let residuals = ((after - before) / 2.0 + &middle).reshape(&as_jobs)
            - solution.states.reshape(&as_jobs);
        Ok(LookAhead {
            residuals: solution.without_failures(&residuals).reshape(middle.shape()),
            failures: solution.failures(),
        })
    }
}
