//! Fills in a field from scattered readings, by guided draws from a prior.

mod guidance;
mod tune;
mod windows;

use anyhow::{Context, Result};
use ndarray::{ArrayD, Axis};

use crate::data::Dataset;
use crate::diffusion::{GuidanceKind, GuidanceSettings, Prior};
use crate::pde::Law;
use crate::progress::Progress;
use guidance::Guide;
pub use tune::{Trial, TuneOptions, tune};
use windows::Windows;

/// How to impute.
#[derive(Clone, Debug, Default)]
pub struct ImputeOptions {
    /// How the equation guides. By default through the solver, if there is an equation.
    pub guidance: Option<GuidanceKind>,
    /// By default those that the prior has for the kind of guidance.
    pub settings: Option<GuidanceSettings>,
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
    /// The mean of the draws and, with several, their spread.
    pub estimate: Dataset,
    /// The share of the solver's intervals that failed, and so did not guide their step.
    pub failed_intervals: f64,
    /// How many draws were not finite at first, and were made again with weaker guidance.
    pub retried_draws: usize,
}

/// Fails unless a prior trained on `history` could fill in `observed`, and returns how many
/// trajectories of the history's length that would take.
pub fn check_readings(observed: &Dataset, history: &Dataset) -> Result<usize> {
    Ok(Windows::new(observed, &history.grid, &history.fields)?.count())
}

/// Estimates the whole of each trajectory of `observed`, which is NaN where nothing was seen.
pub fn impute(
    prior: &Prior,
    law: Option<&Law>,
    observed: &Dataset,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation> {
    let kind = options.kind(law);
    let settings = options.settings.unwrap_or_else(|| prior.guidance(kind));
    settings.check()?;
    let law = match kind {
        GuidanceKind::None => None,
        _ => Some(law.context("guidance by an equation needs one; give --equation")?),
    };
    let description = &prior.description;
    let windows = Windows::new(observed, &description.grid, &description.fields)?;
    let mut guide = Guide::new(prior, law, kind, settings, options.seed)?;

    // Draw d of window w is job w * draws + d, whatever the batch that it falls in.
    let jobs = windows.count() * settings.draws;
    let batch = jobs.div_ceil(jobs.div_ceil(prior.micro_batch().min(guidance::MAX_BATCH)));
    let mut drawn: Vec<f64> = Vec::new();
    for first in (0..jobs).step_by(batch) {
        let these = first..jobs.min(first + batch);
        let readings: Vec<f64> =
            these.clone().flat_map(|job| windows.readings(job / settings.draws)).collect();
        let report = |done: f64| {
            progress.update("sampling", (first as f64 + done * these.len() as f64) / jobs as f64);
        };
        drawn.extend(guide.draw(&readings, first, &report)?);
    }

    let draws = windows.join(&drawn, settings.draws);
    let estimate = summarise(draws, observed, &description.fields, options.keep_draws);
    Ok(Imputation {
        estimate,
        failed_intervals: guide.failed_share(),
        retried_draws: guide.retried,
    })
}

fn summarise(draws: ArrayD<f64>, observed: &Dataset, fields: &[String], keep: bool) -> Dataset {
    Dataset {
        grid: observed.grid.clone(),
        fields: fields.to_vec(),
        values: draws.mean_axis(Axis(1)).expect("there is at least one draw"),
        spread: (draws.shape()[1] > 1).then(|| draws.std_axis(Axis(1), 1.0)),
        draws: keep.then_some(draws),
    }
}
