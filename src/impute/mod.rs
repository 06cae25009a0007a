//! Fills in a field from scattered readings, by guided draws from a prior and their refinement.

mod draws;
mod filler;
mod guidance;
mod physics;
mod planning;
mod refine;
mod trials;
mod tune;
mod windows;

use anyhow::{Context, Result};

use crate::data::{Dataset, LazyDataset, LazyReadings};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Method, Plan, Prior};
use crate::pde::Law;
use crate::progress::Progress;
use filler::{Filler, Tally};
use guidance::Guide;
use planning::restored_noise;
pub(crate) use planning::{Checked, Rehearsed};
pub use tune::{Trial, TuneOptions, tune};

/// How to impute.
#[derive(Clone, Debug, Default)]
pub struct ImputeOptions {
    /// How the equation guides. By default through the solver, if there is an equation.
    pub guidance: Option<GuidanceKind>,
    /// By default those that the prior has for the kind of guidance.
    pub settings: Option<GuidanceSettings>,
    /// Gives the guided draws alone, as the paper does.
    pub no_refine: bool,
    /// The standard deviation of each field's noise, in the data's units. By default it is estimated.
    pub noise: Option<Vec<f64>>,
    /// Whether the result keeps each draw.
    pub keep_draws: bool,
    /// Seeds the draws.
    pub seed: u64,
}

impl ImputeOptions {
    /// The kind of guidance that applies, given whether there is an equation.
    pub fn kind(&self, law: Option<&Law>) -> GuidanceKind {
        self.guidance.unwrap_or(if law.is_some() {
            GuidanceKind::Solver
        } else {
            GuidanceKind::None
        })
    }
}

/// What [`impute`] returns.
pub struct Imputation<Estimate = Dataset> {
    /// The estimate, with its spread unless it is a single guided draw.
    pub estimate: Estimate,
    /// The share of the solver's intervals that failed, and so did not guide their step.
    pub failed_intervals: f64,
    /// How many draws were not finite at first, and were made again with weaker guidance.
    pub retried_draws: usize,
    /// How many refined draws the solver failed on, which the spread does without.
    pub failed_draws: usize,
    /// How the draws were refined, and the error to expect.
    pub plan: Option<Plan>,
    /// The standard deviation of each field's noise, as refinement saw it. It includes what the model misses.
    pub noise: Option<Vec<f64>>,
    /// The trajectories whose readings are unlike anything in the history.
    pub unlike: Vec<usize>,
}

/// Estimates the whole of each trajectory from its readings: [`Readings`](crate::data::Readings), or
/// a [`Dataset`] that is NaN where nothing was seen.
pub fn impute<'a>(
    prior: &Prior,
    law: Option<&Law>,
    observed: impl Into<LazyReadings<'a>>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation> {
    let Imputation { estimate, failed_intervals, retried_draws, failed_draws, plan, noise, unlike } =
        impute_lazily(prior, law, &observed.into(), options, progress)?;
    let estimate = estimate.load()?;
    Ok(Imputation { estimate, failed_intervals, retried_draws, failed_draws, plan, noise, unlike })
}

/// The same for readings and a result that need not fit in memory.
pub fn impute_lazily(
    prior: &Prior,
    law: Option<&Law>,
    observed: &LazyReadings<'_>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation<LazyDataset<'static>>> {
    let kind = options.kind(law);
    let settings = options.settings.unwrap_or_else(|| prior.guidance(kind));
    settings.check()?;
    let guiding = match kind {
        GuidanceKind::None => None,
        _ => Some(law.context("guidance by an equation needs one; give --equation")?),
    };
    let checked = Checked::first(prior, law, observed)?;
    let plan =
        if options.no_refine { None } else { plan(&checked, prior, law, options, progress)? };
    drop(checked);
    let guide = Guide::new(prior, guiding, kind, settings, options.seed)?;
    let mut filler =
        Filler { prior, law, options, plan: plan.as_ref(), guide, tally: Tally::default() };
    let estimate = LazyDataset::join(observed.parts().map(|part| {
        let (part, before) = (part?, filler.tally.samples as f64);
        let count = part.samples.len() as f64;
        let report = |task: &str, done: f64| {
            progress.update(task, (before + done * count) / observed.samples() as f64);
        };
        filler.fill(Checked::new(prior, law, part)?, &report)
    }))?;

    let Filler { guide, tally: Tally { samples, noise, failed_draws, unlike, .. }, .. } = filler;
    let (failed_intervals, retried_draws) = guide.troubles();
    let levels = vec![noise / samples as f64; prior.description.fields.len()];
    let given = plan
        .as_ref()
        .filter(|plan| plan.method != Method::Draws)
        .and_then(|plan| plan.given_noise.clone());
    Ok(Imputation {
        estimate,
        failed_intervals,
        retried_draws,
        failed_draws,
        noise: given.or_else(|| (noise > 0.0).then(|| restored_noise(prior, &levels))),
        plan,
        unlike,
    })
}

fn plan(
    checked: &Checked,
    prior: &Prior,
    law: Option<&Law>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Option<Plan>> {
    let noise = options.noise.as_deref();
    if let Some(plan) = checked.stored_plan(prior, law, noise) {
        return Ok(Some(plan));
    }
    // With no limit of time, so that the result does not depend on the machine's pace.
    let rehearsed = checked.rehearse(prior, law, noise, (f64::INFINITY, options.seed), progress)?;
    if rehearsed.is_none() {
        progress.note("the history is too small to rehearse on, so the draws are not refined");
    }
    Ok(rehearsed.map(|rehearsed| rehearsed.plan))
}
