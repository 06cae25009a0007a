//! Commands that learn from a history: its equation, and a prior.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, ValueEnum};
use fieldwright::diffusion::{Preset, Prior, TrainOptions};
use fieldwright::discover::{DiscoverOptions, discover, sample_of};
use fieldwright::nn::{Budget, TrainingReport};
use fieldwright::pde::Law;
use fieldwright::{Checkpoints, Progress, Recipe};
use indexmap::IndexMap;
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::Reading;
use super::values::{count, positive};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    /// The weak form, and a search through the solver where that does not settle it
    Auto,
    /// Adam with an L1 penalty and thresholding, as --recipe says
    Paper,
}

#[derive(Args)]
pub struct Discover {
    data: PathBuf,
    /// The equation file to write (.toml)
    #[arg(short, long, value_name = "LAW")]
    output: PathBuf,
    /// [default: auto, or paper with a --recipe that has a discover table]
    #[arg(long)]
    method: Option<Method>,
    /// The most factors in a term [default: 3]
    #[arg(long, value_name = "D")]
    degree: Option<usize>,
    /// The highest derivative [default: 4, or 2 on a plane]
    #[arg(long, value_name = "K")]
    derivatives: Option<usize>,
    /// More terms to consider, as in "sin(u),x*u_x,u^4"
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    terms: Vec<String>,
    /// Consider only the --terms
    #[arg(long, requires = "terms", conflicts_with_all = ["degree", "derivatives"])]
    only: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Discover {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.data])?;
        let data = sample_of(&self.reading.history(&self.data, context)?)?;
        let paper = match (self.method, context.recipe()?.discover) {
            (Some(Method::Auto), _) => None,
            (Some(Method::Paper), None) => Some(Recipe::paper_discovery(&data)),
            (_, recipe) => recipe,
        };
        let Self { degree, derivatives, terms, .. } = self;
        let options = DiscoverOptions {
            degree,
            derivatives,
            terms,
            only_terms: self.only,
            boundary: self.reading.boundary,
            paper,
            seed: context.seed(),
        };
        let discovery = discover(context.gpu()?, &data, &options, context.progress())
            .with_context(|| format!("cannot learn from {}", self.data.display()))?;
        ensure!(
            discovery.explains_the_data(),
            "no equation explains this data: none that was tried accounts for most of how {} \
             changes. Try other --terms, or frames closer in time",
            self.data.display()
        );
        let law = &discovery.law;
        law.save(&self.output)?;
        let json = json!({
            "terms": law.named_terms(),
            "boundary": law.boundary,
            "accuracy": law.accuracy,
            "repeated_end": law.repeated_end,
            "errors": Law { coefficients: discovery.errors.clone(), ..law.clone() }.named_terms(),
            "noise": IndexMap::<_, _>::from_iter(law.fields.iter().zip(&discovery.noise)),
            "relative_error": discovery.relative_error,
            "unexplained": discovery.unexplained,
            "rivals": discovery.rivals,
        });
        Ok(Report::new(format!("{discovery}\nwrote {}", self.output.display()), json))
    }
}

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
