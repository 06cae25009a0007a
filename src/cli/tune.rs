//! The command that tunes a prior's guidance.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use fieldwright::diffusion::{GuidanceKind, GuidanceSchedule, Prior};
use fieldwright::impute::{ImputeOptions, TuneOptions, tune};
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::Reading;
use super::values::{count, fraction, positive};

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
    /// Go on after the trials of a run that was cut short
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Tune {
    pub fn run(self, context: &Context) -> Result<Report> {
        let inputs = [&self.validation].into_iter().chain(&self.equation);
        context.check_output(&self.prior, inputs)?;
        let truth = self.reading.lazy(&self.validation, context)?;
        let truth = truth.subset(0..truth.samples().min(self.samples)).load()?;
        let cannot =
            || format!("cannot tune {} on {}", self.prior.display(), self.validation.display());
        truth.check_complete().with_context(cannot)?;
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
        // The ending keeps these apart from the checkpoints of a training for the same file.
        let best =
            context.resumably(&self.prior.with_extension("tuning"), self.resume, |progress| {
                let best = tune(&prior, law.as_ref(), &observed, &truth, &options, progress)
                    .with_context(cannot)?;
                prior.description.tuned.insert(kind, best.settings);
                context.on_lead(|| prior.save(&self.prior)).map(|()| best)
            })?;
        let text = format!(
            "guidance: {}\nrelative L2 error of one draw: {:.3e}\nadded to {}",
            best.settings,
            best.relative_l2,
            self.prior.display()
        );
        Ok(Report::new(text, json!(best)))
    }
}
