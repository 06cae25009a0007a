//! Fills in one part of the readings after another: draws, then their refinement as planned.

use anyhow::Result;
use itertools::Itertools;

use super::guidance::Guide;
use super::planning::normalised_noise;
use super::refine::{Job, Refiner};
use super::windows::{Filled, Window};
use super::{Checked, ImputeOptions, draws};
use crate::data::Dataset;
use crate::diffusion::{Method, Plan, Prior, Trust};
use crate::pde::Law;

/// What the parts so far add up to.
#[derive(Default)]
pub(super) struct Tally {
    pub samples: usize,
    windows: usize,
    /// The sum over samples of the normalised noise that refinement saw.
    pub noise: f64,
    pub failed_draws: usize,
    pub unlike: Vec<usize>,
}

pub(super) struct Filler<'a> {
    pub prior: &'a Prior,
    pub law: Option<&'a Law>,
    pub options: &'a ImputeOptions,
    pub plan: Option<&'a Plan>,
    pub guide: Guide<'a>,
    pub tally: Tally,
}

impl Filler<'_> {
    /// The estimate for the next trajectories. `report` hears how far each task has come.
    pub fn fill(&mut self, checked: Checked, report: &dyn Fn(&str, f64)) -> Result<Dataset> {
        let Checked { mut windows, mut all } = checked;
        let method = self.plan.map_or(Method::Draws, |plan| plan.method);
        // Only a trajectory's first frame is like the history's first frames, and the solver gives the rest.
        if matches!(method, Method::Fit { trust: Trust::Hard, .. })
            && self.prior.description.jitter.is_none()
        {
            windows = windows.undivided();
            all = windows.all();
        }
        let mut drawn = Vec::new();
        if matches!(method, Method::Draws | Method::Fit { .. }) {
            drawn = draws::draws(&mut self.guide, &all, self.tally.windows, &|done| {
                report("sampling", done)
            })?;
        }
        let samples = windows.readings.samples.len();
        let filled = match self.plan.filter(|_| method != Method::Draws) {
            Some(plan) => {
                self.refine(plan, &all, samples, &drawn, &|done| report("refining", done))?
            }
            None => drawn
                .into_iter()
                .map(|own| draws::summarise(own, self.options.keep_draws))
                .collect(),
        };
        self.tally.samples += samples;
        self.tally.windows += all.len();
        Ok(windows.assemble(&all, &filled, self.prior))
    }

    fn refine(
        &mut self,
        plan: &Plan,
        all: &[Window],
        samples: usize,
        drawn: &[Vec<Vec<f64>>],
        report: &dyn Fn(f64),
    ) -> Result<Vec<Filled>> {
        // A fit estimates the noise again, from all of the readings.
        let is_known = plan.given_noise.is_some() || matches!(plan.method, Method::Kriging { .. });
        let least =
            normalised_noise(self.prior, &plan.noise).into_iter().map(|n| n * f64::from(is_known));
        let kept = self.guide.settings.draws * usize::from(self.options.keep_draws);
        let job = Job {
            method: plan.method,
            noise: &Vec::from_iter(least),
            starts: drawn,
            draws: Some((kept, plan.calibration)),
            seed: self.options.seed.wrapping_add(self.tally.windows as u64),
            ranks: self.prior.gpu().ranks(),
        };
        let refiner = Refiner::new(self.prior, self.law, all[0].times.len(), false)?;
        let (filled, level, failed) = refiner.fill(all, &job, report)?;
        let known = job.noise.iter().copied().fold(0.0, f64::max);
        let is_unlike = |own: &[Window]| own.iter().any(|window| refiner.is_unlike(window, known));
        let Tally { samples: before, noise, failed_draws, unlike, .. } = &mut self.tally;
        unlike
            .extend(all.chunks(all.len() / samples).positions(is_unlike).map(|own| *before + own));
        *noise += level * samples as f64;
        *failed_draws += failed;
        Ok(filled)
    }
}
