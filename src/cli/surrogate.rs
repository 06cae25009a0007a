//! Commands that train a surrogate on pairs, and predict with it.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use fieldwright::data::Pairs;
use fieldwright::diffusion::{Loss, Prediction};
use fieldwright::surrogate::{Changes, Method, PredictOptions, Size, Surrogate, TrainOptions};
use serde_json::json;

use super::context::Context;
use super::layout::Reading;
use super::train::{Length, trained};
use super::values::count;
use super::wrote;
use super::{Report, example};

#[derive(Subcommand)]
pub enum Command {
    /// Train a diffusion transformer on pairs of inputs and solutions
    #[command(after_help = example("surrogate train solved.npz --minutes 30 -o solver.safetensors"))]
    Train(Train),
    /// Predict the solutions of new inputs, with a spread
    #[command(after_help = example("surrogate predict solver.safetensors new.npz -o predicted.npz"))]
    Predict(Predict),
}

#[derive(Args)]
pub struct Train {
    pairs: PathBuf,
    /// The model to write (.safetensors)
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// The network's size
    #[arg(long, default_value = "auto")]
    preset: Size,
    #[arg(long, default_value = "auto")]
    method: Method,
    #[command(flatten)]
    length: Length,
    /// What the network predicts [default: the method's]
    #[arg(long)]
    predict: Option<Prediction>,
    /// The measure of its error [default: both]
    #[arg(long)]
    loss: Option<Loss>,
    /// The layers of training's noise; 1 is plain noise [default: the method's]
    #[arg(long, value_name = "K", value_parser = count)]
    scales: Option<usize>,
    /// Keep the coarse layers of noise at full weight at all times
    #[arg(long)]
    no_annealing: bool,
    /// The points along each axis of a token [default: from the grid and the network]
    #[arg(long, value_name = "P", value_parser = count)]
    patch: Option<usize>,
    /// Also train on the mirror images that the pairs allow [default: with auto, in long runs]
    #[arg(long, value_name = "BOOL")]
    mirrors: Option<bool>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Predict {
    model: PathBuf,
    /// The problems; only the input and any points are read
    pairs: PathBuf,
    /// The pairs to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The draws of each solution [default: the model's]
    #[arg(long, value_name = "K", value_parser = count)]
    ensemble: Option<usize>,
    /// The sampler's steps [default: the model's]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<usize>,
    /// Merge the draws without aligning their scale and shift
    #[arg(long)]
    no_align: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<Report> {
        match self {
            Self::Train(command) => command.run(context),
            Self::Predict(command) => command.run(context),
        }
    }
}

impl Train {
    fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.pairs])?;
        let pairs = self.reading.lazy_pairs(&self.pairs, context)?;
        let Self { predict: prediction, loss, scales, patch, mirrors, .. } = self;
        let options = TrainOptions {
            size: self.preset,
            method: self.method,
            recipe: context.recipe()?.surrogate,
            changes: Changes {
                prediction,
                loss,
                scales,
                annealed: self.no_annealing.then_some(false),
                patch,
                mirrors,
            },
            budget: self.length.budget(),
            seed: context.seed(),
        };
        self.length.train(&self.output, context, |progress| {
            let surrogate = Surrogate::train(context.gpu()?, pairs, &options, progress)
                .with_context(|| format!("cannot train on {}", self.pairs.display()))?;
            context.on_lead(|| surrogate.save(&self.output))?;
            let mut report = trained(&self.output, surrogate.training());
            report.json["recipe"] = json!(surrogate.recipe());
            Ok(report)
        })
    }
}

impl Predict {
    fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.model, &self.pairs])?;
        Pairs::check_name(&self.output)?;
        let problems = self.reading.lazy_pairs(&self.pairs, context)?;
        let surrogate = Surrogate::open(context.gpu()?, &self.model)?;
        let options = PredictOptions {
            draws: self.ensemble,
            steps: self.steps,
            align: self.no_align.then_some(false),
            seed: context.seed(),
        };
        let predicted = (surrogate.predict_lazily(&problems, &options, context.progress()))
            .with_context(|| format!("cannot solve {}", self.pairs.display()))?;
        context.on_lead(|| predicted.save(&self.output))?;
        let ensemble = surrogate.ensemble(&options);
        let text = format!(
            "{}; {} draws of {} steps",
            wrote(&self.output, &predicted),
            ensemble.draws,
            ensemble.steps
        );
        Ok(Report::new(text, json!({ "samples": predicted.samples(), "ensemble": ensemble })))
    }
}
