//! Fills in a field with a prior: by assimilation, or by the paper's guided diffusion draws alone.

mod draws;
mod guidance;
mod trials;
mod tune;

use anyhow::{Context, Result};

use crate::assimilate::{Analysis, Assimilation, Outputs, Plan, PlanOptions, Rejected, first_part};
use crate::data::{Dataset, LazyDataset, LazyReadings};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Prior};
use crate::pde::{Law, Parameter};
use crate::progress::Progress;
use guidance::Guide;
pub use tune::{Trial, TuneOptions, tune};

/// The members that a result keeps, unless it is asked for another number.
const KEPT_DRAWS: usize = 4;

/// How to impute.
#[derive(Clone, Debug, Default)]
pub struct ImputeOptions {
    /// How the equation guides the draws. By default through the solver, if there is an equation.
    pub guidance: Option<GuidanceKind>,
    /// By default those that the prior has for the kind of guidance.
    pub settings: Option<GuidanceSettings>,
    /// Gives the guided draws alone, as the paper does.
    pub no_refine: bool,
    /// The standard deviation of each field's noise, in the data's units. By default it is estimated.
    pub noise: Option<Vec<f64>>,
    /// The fewest members of the ensemble, or the number of guided draws. One skips the spread.
    pub draws: Option<usize>,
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
    /// The estimate, with its spread unless one draw was asked for.
    pub estimate: Estimate,
    /// The share of the solver's intervals that failed, and so did not guide their step.
    pub failed_intervals: f64,
    /// How many draws were not finite at first, and were made again with weaker guidance.
    pub retried_draws: usize,
    /// How many members of the ensemble the solver failed on, which the spread does without.
    pub failed_draws: usize,
    /// The method that was chosen. Guided draws have none.
    pub plan: Option<Plan>,
    /// The mean relative L2 error to expect of it.
    pub expected: Option<f64>,
    /// The standard deviation of each field's noise, with what the method's model misses.
    pub noise: Option<Vec<f64>>,
    /// The trajectories whose readings are unlike anything in the history.
    pub unlike: Vec<usize>,
    /// The readings that were set aside as gross errors.
    pub rejected: Vec<Rejected>,
    /// The equation's parameters that were estimated, by name, with their standard errors.
    pub parameters: Vec<(String, Parameter)>,
}

impl Imputation<LazyDataset<'_>> {
    /// Reads the estimate into memory.
    pub fn load(self) -> Result<Imputation> {
        let Self {
            estimate,
            failed_intervals,
            retried_draws,
            failed_draws,
            plan,
            expected,
            noise,
            unlike,
            rejected,
            parameters,
        } = self;
        let estimate = estimate.load()?;
        Ok(Imputation {
            estimate,
            failed_intervals,
            retried_draws,
            failed_draws,
            plan,
            expected,
            noise,
            unlike,
            rejected,
            parameters,
        })
    }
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
    impute_lazily(prior, law, &observed.into(), options, progress)?.load()
}

/// The same for readings and a result that need not fit in memory.
pub fn impute_lazily(
    prior: &Prior,
    law: Option<&Law>,
    observed: &LazyReadings<'_>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation<LazyDataset<'static>>> {
    if options.no_refine {
        return guided_draws(prior, law, observed, options, progress);
    }
    let assimilation = Assimilation::new(prior.gpu(), prior.setting(), law, observed)?;
    // With no deadline, so that the result does not depend on the machine's pace.
    let ImputeOptions { noise, draws, seed, .. } = options.clone();
    let wanted = PlanOptions { noise, draws, seed, ..Default::default() };
    let plan = match &prior.description.plan {
        Some(plan) if assimilation.is_planned_by(plan, &wanted) => plan.clone(),
        earlier => assimilation.plan(&wanted, earlier.as_ref(), progress)?,
    };
    carry_out(&assimilation, &plan, options, progress)
}

pub(crate) fn carry_out(
    assimilation: &Assimilation<'_>,
    plan: &Plan,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation<LazyDataset<'static>>> {
    let draws = options.draws.unwrap_or(KEPT_DRAWS.min(plan.choice.members.max(1)));
    let outputs = Outputs {
        has_spread: options.draws != Some(1),
        draws: draws * usize::from(options.keep_draws),
        seed: options.seed,
    };
    let Analysis { estimate, noise, expected, unlike, rejected, failed_members, parameters } =
        assimilation.analyse(plan, outputs, progress)?;
    Ok(Imputation {
        estimate,
        failed_intervals: 0.0,
        retried_draws: 0,
        failed_draws: failed_members,
        plan: Some(plan.clone()),
        expected: Some(expected),
        noise: Some(noise),
        unlike,
        rejected,
        parameters,
    })
}

fn guided_draws(
    prior: &Prior,
    law: Option<&Law>,
    observed: &LazyReadings<'_>,
    options: &ImputeOptions,
    progress: &dyn Progress,
) -> Result<Imputation<LazyDataset<'static>>> {
    let kind = options.kind(law);
    let mut settings = options.settings.unwrap_or_else(|| prior.guidance(kind));
    settings.draws = options.draws.unwrap_or(settings.draws);
    settings.check()?;
    let guiding = match kind {
        GuidanceKind::None => None,
        _ => Some(law.context("guidance by an equation needs one; give --equation")?),
    };
    let (mut guide, mut before) = (Guide::new(prior, guiding, kind, settings, options.seed)?, 0);
    first_part(observed)?;
    let estimate = LazyDataset::join(observed.parts().map(|part| {
        let (part, first) = (part?, before);
        let count = part.samples.len();
        let report = |done: f64| {
            progress.update(
                "sampling",
                (first as f64 + done * count as f64) / observed.samples() as f64,
            )
        };
        before += count;
        draws::fill(&mut guide, part, (first, options.keep_draws), &report)
    }))?;
    let (failed_intervals, retried_draws) = guide.troubles();
    let (failed_draws, plan, expected, noise, unlike, rejected, parameters) = Default::default();
    Ok(Imputation {
        estimate,
        failed_intervals,
        retried_draws,
        failed_draws,
        plan,
        expected,
        noise,
        unlike,
        rejected,
        parameters,
    })
}
