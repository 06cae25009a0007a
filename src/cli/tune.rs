//! The command that tunes a prior's guidance.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use fieldwright::diffusion::{GuidanceKind, GuidanceSchedule, Prior};
use fieldwright::impute::{ImputeOptions, TuneOptions, tune};
use serde_json::json;

use super::Report;
use super::context::{Context, Reading, check_output, count, fraction, positive};

#[derive(Args)]
pub struct Tune {
    /// A prior from train; its file is replaced by one that also holds the result
    prior: PathBuf,
    /// Complete trajectories that the prior was not trained on
    #[arg(long, value_name = "DATA")]
    validation: PathBuf,
    /// The share of their points to observe
    #[arg(long, value_name = "F", value_parser = fraction)]
    fraction: f64,
    /// An equation file, or a built-in name such as burgers
    #[arg(long, value_name = "LAW")]
    equation: Option<PathBuf>,
    /// How the equation guides [default: solver, if there is an equation]
    #[arg(long)]
    guidance: Option<GuidanceKind>,
    /// The most trials
    #[arg(long, value_name = "N", default_value = "30", value_parser = count)]
    trials: usize,
    /// Stop before this time is up
    #[arg(long, value_name = "M", default_value = "10", value_parser = positive)]
    minutes: f64,
    /// The most validation trajectories in each trial
    #[arg(long, value_name = "N", default_value = "16", value_parser = count)]
    samples: usize,
    /// The sampler's steps [default: the prior's, or 100]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<usize>,
    /// What the strengths multiply
    #[arg(long)]
    schedule: Option<GuidanceSchedule>,
    #[command(flatten)]
    reading: Reading,
}

impl Tune {
    pub fn run(self, context: &Context) -> Result<Report> {
        check_output(&self.prior, [&self.validation])?;
        let truth = self.reading.history(&self.validation, context)?;
        let truth = truth.subset(0..truth.samples().min(self.samples));
        let observed = truth.observe(self.fraction, 0.0, context.seed())?;
        let law = self.equation.as_ref().map(|path| self.reading.law(path)).transpose()?;
        let mut prior = Prior::open(context.gpu()?, &self.prior)?;

        let kind =
            ImputeOptions { guidance: self.guidance, ..Default::default() }.kind(law.as_ref());
        let mut start = context.guidance(&prior, kind, self.schedule)?;
        start.steps = self.steps.unwrap_or(start.steps);
        let options = TuneOptions {
            kind,
            start,
            trials: self.trials,
            seconds: 60.0 * self.minutes,
            seed: context.seed(),
        };
        let best = tune(&prior, law.as_ref(), &observed, &truth, &options, context.progress())
            .with_context(|| {
                format!("cannot tune {} on {}", self.prior.display(), self.validation.display())
            })?;
        prior.description.tuned.insert(kind, best.settings);
        prior.save(&self.prior)?;
        let text = format!(
            "guidance: {}\nrelative L2 error of one draw: {:.3e}\nadded to {}",
            best.settings,
            best.relative_l2,
            self.prior.display()
        );
        Ok(Report::new(text, json!(best)))
    }
}
