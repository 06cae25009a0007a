//! More starts, for a fit that may be in a false minimum.
//!
//! A guess at a parameter can be so far off that the state makes up for it, so other sizes are always
//! tried. Under an equation whose errors grow, a run can take a wrong turn while its window is short.
//! Its misfit shows that, and it is tried again from perturbed backgrounds.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};

use super::descent::{Descent, EVALUATIONS};
use super::stages::STAGE;
use crate::assimilate::linear::normal;

/// The most rounds, and the fewest starts in one.
const ROUNDS: usize = 4;
const FEWEST: usize = 2;
/// How far a background is moved, in its standard deviations.
const PERTURBATION: f64 = 0.6;
/// Where the guessed parameters start, in their standard deviations. There are no more starts than these.
const OFFSETS: [f64; 6] = [1.3, -1.3, 0.6, -0.6, 2.0, -2.0];
/// A fit is astray if it misses the readings by this share of the noise that it assumes, beyond twice
/// the variance of their own.
const ASTRAY: f64 = 0.5;

impl Descent<'_> {
    /// The cost of each group of runs.
    fn costs(&self) -> Result<Vec<f64>> {
        let (costs, _) = self.cost.evaluate(&self.controls, &self.targets(&self.centres, None))?;
        Ok(costs.chunks(self.ties.group()).map(|own| own.iter().sum()).collect())
    }

    /// The groups whose `costs` are more than readings with this `noise` explain.
    fn astray(&self, costs: &[f64], noise: &[f64]) -> Vec<usize> {
        let of_background = (self.controls.pow2() / self.ties.counts()).sum_axis(Axis(1));
        let allowed =
            izip!(self.runs, self.weights.rows(), of_background).map(|(run, weights, own)| {
                let variances = run.readings.iter().map(|own| 2.0 * noise[own.field].powi(2));
                0.5 * (own
                    + izip!(variances, weights)
                        .map(|(own, weight)| own * weight * weight + ASTRAY * ASTRAY)
                        .sum::<f64>())
            });
        let allowed = allowed.collect_vec();
        izip!(costs, allowed.chunks(self.ties.group()))
            .positions(|(cost, own)| *cost > own.iter().sum())
            .collect()
    }

    /// Grows the window again under these `levels` of noise, and keeps each group's best end. The
    /// readings have about this `noise`.
    pub fn restart(&mut self, [levels, noise]: [&[f64]; 2], gains: &[f64]) -> Result<()> {
        let (control, group) = (&self.setup.control, self.ties.group());
        let guessed =
            control.places().filter(|own| own.0.is_guess).map(|own| own.1.start).collect_vec();
        let is_unstable = self.setup.horizon.is_some();
        if guessed.is_empty() && !is_unstable {
            return Ok(());
        }
        let mut costs = self.costs()?;
        for round in 0..if is_unstable { ROUNDS } else { 1 } {
            let is_search = round == 0 && !guessed.is_empty();
            let chosen =
                if is_search { (0..costs.len()).collect() } else { self.astray(&costs, noise) };
            if chosen.is_empty() || !self.effort.allows(self.evaluations, EVALUATIONS) {
                break;
            }
            let copies =
                (self.setup.most_jobs / (chosen.len() * group)).clamp(FEWEST, OFFSETS.len());
            let tries = chosen.iter().copied().cartesian_product(0..copies).collect_vec();
            let runs = tries
                .iter()
                .flat_map(|own| &self.runs[own.0 * group..][..group])
                .cloned()
                .collect_vec();
            let effort = self.effort.part(2 + round);
            let mut other = Descent::new(self.setup, (&runs, self.ties), gains, &effort)?;
            for (job, mut row) in other.controls.rows_mut().into_iter().enumerate() {
                for (index, &at) in guessed.iter().enumerate() {
                    // Each parameter goes through the offsets at its own pace.
                    row[at] = OFFSETS[(tries[job / group].1 * (1 + 4 * (index % 2)) + index / 2)
                        % OFFSETS.len()];
                }
            }
            if !is_search {
                let own = s![.., ..control.parts()[0]];
                let draws = normal(&mut effort.random(0), runs.len(), control.parts()[0]);
                other.centres.slice_mut(own).assign(&(draws * PERTURBATION));
                other.controls += &other.centres;
            }
            if !other.grow_window(levels)? {
                break;
            }
            other.centres = Array2::zeros(other.centres.dim());
            other.descend(STAGE, 20.0)?;

            let before = costs.clone();
            for (&(own, _), cost, controls) in
                izip!(&tries, other.costs()?, other.controls.axis_chunks_iter(Axis(0), group))
            {
                if cost < costs[own] {
                    costs[own] = cost;
                    self.controls
                        .slice_mut(s![own * group..(own + 1) * group, ..])
                        .assign(&controls);
                }
            }
            // If no start does much better, it is the equation that does not fit.
            if round > 0 && izip!(&costs, before).all(|(now, before)| *now > 0.9 * before) {
                break;
            }
        }
        Ok(())
    }
}
