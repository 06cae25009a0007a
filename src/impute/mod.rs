//! Fills in a field from scattered readings, by guided draws from a prior and their refinement.

mod draws;
mod guidance;
mod physics;
mod planning;
mod refine;
mod tune;
mod windows;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::data::{Dataset, Readings};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Method, Plan, Prior, Trust};
use crate::pde::Law;
use crate::progress::Progress;
use guidance::Guide;
pub(crate) use planning::{Checked, Rehearsed};
use planning::{normalised_noise, restored_noise};
use refine::{Job, Refiner};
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
pub struct Imputation {
    /// The estimate, with its spread unless it is a single guided draw.
    pub estimate: Dataset,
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

/// Estimates the whole of each trajectory from its readings: a [`Readings`], or a [`Dataset`] that is
/// NaN where nothing was seen.
pub fn impute(
    prior: &Prior,
    law: Option<&Law>,
    observed: impl Into<Readings>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation> {
    let kind = options.kind(law);
    let settings = options.settings.unwrap_or_else(|| prior.guidance(kind));
    settings.check()?;
    let guiding = match kind {
        GuidanceKind::None => None,
        _ => Some(law.context("guidance by an equation needs one; give --equation")?),
    };
    let checked = Checked::new(prior, law, observed.into())?;
    let plan =
        if options.no_refine { None } else { plan(&checked, prior, law, options, progress)? };
    let Checked { mut windows, mut all } = checked;
    // Only a trajectory's first frame is like the history's first frames, and the solver gives the rest.
    let is_hard = matches!(plan, Some(Plan { method: Method::Fit { trust: Trust::Hard, .. }, .. }));
    if is_hard && prior.description.jitter.is_none() {
        windows = windows.undivided();
        all = windows.all();
    }

    let mut guide = Guide::new(prior, guiding, kind, settings, options.seed)?;
    let needs_draws =
        plan.as_ref().is_none_or(|plan| matches!(plan.method, Method::Draws | Method::Fit { .. }));
    let drawn = match needs_draws {
        true => draws::draws(&mut guide, prior, guiding, &all, settings.draws, progress)?,
        false => Vec::new(),
    };
    let (mut noise, mut failed_draws, mut unlike) = (None, 0, Vec::new());
    let filled = match plan.as_ref().filter(|plan| plan.method != Method::Draws) {
        None => {
            drawn.into_iter().map(|draws| draws::summarise(draws, options.keep_draws)).collect()
        }
        Some(plan) => {
            // A fit estimates the noise again, from all of the readings.
            let is_known =
                plan.given_noise.is_some() || matches!(plan.method, Method::Kriging { .. });
            let least =
                normalised_noise(prior, &plan.noise).into_iter().map(|n| n * f64::from(is_known));
            let job = Job {
                method: plan.method,
                noise: &Vec::from_iter(least),
                starts: &drawn,
                draws: Some((settings.draws * usize::from(options.keep_draws), plan.calibration)),
                seed: options.seed,
            };
            let refiner = Refiner::new(prior, law, all[0].times.len(), false)?;
            let (filled, level, failed) =
                refiner.fill(&all, &job, &|done| progress.update("refining", done))?;
            let estimated = || restored_noise(prior, &vec![level; job.noise.len()]);
            (noise, failed_draws) =
                (plan.given_noise.clone().or_else(|| (level > 0.0).then(estimated)), failed);
            let samples = all.chunks(all.len() / windows.readings.samples.len());
            let known = job.noise.iter().copied().fold(0.0, f64::max);
            unlike =
                samples.positions(|own| own.iter().any(|w| refiner.is_unlike(w, known))).collect();
            filled
        }
    };
    Ok(Imputation {
        estimate: windows.assemble(&all, &filled, prior),
        failed_intervals: guide.failed_share(),
        retried_draws: guide.retried,
        failed_draws,
        plan,
        noise,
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
