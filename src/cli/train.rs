//! The command that trains a prior, and the options that every training has.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::diffusion::{Preset, Prior, TrainOptions};
use fieldwright::nn::{Budget, TrainingReport};
use fieldwright::{Checkpoints, Progress};
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::Reading;
use super::values::{count, positive};

#[derive(Args)]
pub struct Length {
    /// Train for about this long [default: the recipe's epochs, or else 5 for a prior and 10 for a
    /// surrogate]
    #[arg(long, value_name = "M", value_parser = positive)]
    minutes: Option<f64>,
    /// Train for exactly this many steps
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "minutes")]
    steps: Option<usize>,
    /// Go on from the checkpoint of a run that was cut short
    #[arg(long)]
    resume: bool,
}

impl Length {
    pub fn budget(&self) -> Option<Budget> {
        self.steps
            .map(Budget::Steps)
            .or(self.minutes.map(|minutes| Budget::Seconds(60.0 * minutes)))
    }

    /// Runs a `job` that trains, and then writes the model `output`.
    pub fn train(
        &self,
        output: &Path,
        context: &Context,
        job: impl FnOnce(&dyn Progress) -> Result<Report>,
    ) -> Result<Report> {
        let is_finished = output.exists() && !Checkpoints::beside(output, true).training.exists();
        ensure!(
            !(self.resume && is_finished && self.budget().is_none()),
            "{} is finished, and has no checkpoint to resume; to replace it, leave out --resume",
            output.display()
        );
        context.resumably(output, self.resume, job)
    }
}

pub fn trained(path: &Path, report: &TrainingReport) -> Report {
    let TrainingReport { steps, seconds, loss, .. } = report;
    let text = format!("wrote {}: {steps} steps in {seconds:.0} s, loss {loss:.4}", path.display());
    Report::new(text, json!(report))
}

#[derive(Args)]
pub struct Train {
    data: PathBuf,
    /// The prior to write (.safetensors)
    #[arg(short, long, value_name = "PRIOR")]
    output: PathBuf,
    /// The network's size and schedule
    #[arg(long, default_value = "auto")]
    preset: Preset,
    #[command(flatten)]
    length: Length,
    #[command(flatten)]
    reading: Reading,
}

impl Train {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.data])?;
        let history = self.reading.lazy(&self.data, context)?;
        let options = TrainOptions {
            preset: self.preset,
            recipe: context.recipe()?.prior,
            budget: self.length.budget(),
            seed: context.seed(),
        };
        self.length.train(&self.output, context, |progress| {
            let prior = Prior::train(context.gpu()?, history, &options, progress)
                .with_context(|| format!("cannot train on {}", self.data.display()))?;
            context.on_lead(|| prior.save(&self.output))?;
            Ok(trained(
                &self.output,
                &prior.description.training.context("the prior was not trained")?,
            ))
        })
    }
}
