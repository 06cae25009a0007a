//! The command that fills in a field with a prior.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use fieldwright::Dataset;
use fieldwright::diffusion::{
    GuidanceKind, GuidanceSchedule, GuidanceSettings, Prior, PriorDescription,
};
use fieldwright::impute::{ImputeOptions, impute_lazily};
use serde_json::json;

use super::Report;
use super::context::Context;
use super::imputation::save;
use super::layout::Reading;
use super::readings::Observations;
use super::values::{count, not_negative, positive};

#[derive(Args)]
pub struct Impute {
    /// The readings: a CSV, or a dataset with NaN where nothing was seen
    observed: PathBuf,
    /// A prior from train, or from reconstruct --keep
    #[arg(long)]
    prior: PathBuf,
    /// The result to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// An equation file, a built-in name such as burgers, or none
    #[arg(long, value_name = "LAW")]
    equation: Option<PathBuf>,
    /// How the equation guides [default: solver, if there is an equation]
    #[arg(long)]
    guidance: Option<GuidanceKind>,
    /// Give the guided diffusion draws alone, as the paper does; the options of guidance are for them
    #[arg(long)]
    no_refine: bool,
    #[command(flatten)]
    observations: Observations,
    /// The fewest members of the ensemble, or the number of guided draws; 1 skips the spread
    #[arg(long, value_name = "K", value_parser = count)]
    draws: Option<usize>,
    /// The sampler's steps [default: the prior's, or 100]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<usize>,
    /// Keep each draw, as FIELD_draws
    #[arg(long)]
    save_draws: bool,
    /// How strongly the readings guide
    #[arg(long, value_name = "G", value_parser = positive)]
    observation_strength: Option<f64>,
    /// How strongly the equation guides
    #[arg(long, value_name = "G", value_parser = not_negative)]
    equation_strength: Option<f64>,
    /// The noise levels between which the equation guides
    #[arg(long, num_args = 2, value_names = ["HIGH", "LOW"], value_parser = not_negative)]
    interval: Option<Vec<f64>>,
    /// What the strengths multiply
    #[arg(long)]
    schedule: Option<GuidanceSchedule>,
    #[command(flatten)]
    reading: Reading,
}

impl Impute {
    fn settings(&self, base: GuidanceSettings) -> GuidanceSettings {
        GuidanceSettings {
            observation_strength: self.observation_strength.unwrap_or(base.observation_strength),
            equation_strength: self.equation_strength.unwrap_or(base.equation_strength),
            interval: self.interval.as_ref().map_or(base.interval, |ends| [ends[0], ends[1]]),
            steps: self.steps.unwrap_or(base.steps),
            draws: self.draws.unwrap_or(base.draws),
            ..base
        }
    }

    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(
            &self.output,
            [&self.observed, &self.prior].into_iter().chain(&self.equation),
        )?;
        let law = self.reading.law_or_none(self.equation.as_deref())?;
        let prior = Prior::open(context.gpu()?, &self.prior)?;
        let PriorDescription { grid, fields, labels, .. } = &prior.description;
        let observed = self.observations.open(
            &self.observed,
            (grid, fields, labels),
            &self.reading,
            context,
        )?;
        Dataset::check_name(&self.output, fields.len())?;

        let mut options = ImputeOptions {
            guidance: self.guidance,
            settings: None,
            no_refine: self.no_refine,
            noise: self.observations.noise(fields, &observed)?,
            draws: self.draws,
            keep_draws: self.save_draws,
            seed: context.seed(),
        };
        let kind = options.kind(law.as_ref());
        let settings = self.settings(context.guidance(&prior, kind, self.schedule)?);
        options.settings = Some(settings);
        if self.no_refine {
            context.progress().note(&format!("guidance: {settings}"));
        }
        let imputation =
            impute_lazily(&prior, law.as_ref(), &observed, &options, context.progress())
                .with_context(|| {
                    format!(
                        "cannot impute {} with {}",
                        self.observed.display(),
                        self.prior.display()
                    )
                })?;
        save(&imputation, &self.output, context, json!({ "kind": kind, "guidance": settings }))
    }
}
