//! The command that does the main job.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data::LazyDataset;
use fieldwright::diffusion::{Preset, TrainOptions};
use fieldwright::discover::DiscoverOptions;
use fieldwright::pde::Law;
use fieldwright::{Dataset, Model, ReconstructOptions, reconstruct_lazily};
use serde_json::json;

use super::Report;
use super::context::{Context, create_folder, is_same_file};
use super::imputation::save;
use super::layout::Reading;
use super::readings::Observations;
use super::values::{count, positive};

const LAW_FILE: &str = "law.toml";
const PRIOR_FILE: &str = "prior.safetensors";

/// Saves the files with which `impute` repeats a reconstruction.
pub fn keep(model: &Model, folder: &Path, equation: Option<&Path>) -> Result<()> {
    model.prior.save(folder.join(PRIOR_FILE))?;
    let path = folder.join(LAW_FILE);
    match &model.law {
        // The user's own file may have comments.
        _ if equation.is_some_and(|own| is_same_file(own, &path)) => Ok(()),
        Some(law) => law.save(path),
        // An earlier run's equation would be taken for this one's.
        None if path.exists() => {
            std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        }
        None => Ok(()),
    }
}

/// The options of a reconstruction that every command passes on alike.
pub fn reconstruct_options(
    context: &Context,
    minutes: f64,
    preset: Preset,
) -> Result<ReconstructOptions> {
    let (recipe, seed) = (context.recipe()?, context.seed());
    Ok(ReconstructOptions {
        minutes,
        discovery: DiscoverOptions { paper: recipe.discover, seed, ..Default::default() },
        training: TrainOptions { preset, recipe: recipe.prior, budget: None, seed },
        seed,
        ..Default::default()
    })
}

#[derive(Args)]
pub struct Reconstruct {
    /// The readings: a CSV, or a dataset with NaN where nothing was seen
    observed: PathBuf,
    /// Past trajectories or a past record of the same system, which may have gaps
    #[arg(long, value_name = "DATA")]
    history: Option<PathBuf>,
    /// The result to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The equation, or none to use none [default: discover it from the history]
    #[arg(long, value_name = "LAW")]
    equation: Option<PathBuf>,
    /// Fields that the readings' file gives everywhere, or maps, which no equation evolves
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    inputs: Vec<String>,
    /// The most that the whole job may take
    #[arg(long, value_name = "M", default_value = "10", value_parser = positive)]
    minutes: f64,
    /// Save law.toml and prior.safetensors here, with which impute gives the same result
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// The fewest members of the ensemble; 1 skips the spread
    #[arg(long, value_name = "K", value_parser = count)]
    draws: Option<usize>,
    /// Keep each draw, as FIELD_draws
    #[arg(long)]
    save_draws: bool,
    #[command(flatten)]
    observations: Observations,
    /// Other than auto, also train a diffusion prior of this size for --keep
    #[arg(long, default_value = "auto")]
    preset: Preset,
    /// Go on from the checkpoint of that prior's training
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Reconstruct {
    pub fn run(self, context: &Context) -> Result<Report> {
        let began = Instant::now();
        let data_files = Vec::from_iter(
            [&self.observed].into_iter().chain(&self.history).chain(self.observations.like()),
        );
        if let Some(folder) = &self.keep {
            create_folder(folder)?;
            for kept in [PRIOR_FILE, LAW_FILE].map(|name| folder.join(name)) {
                context.check_output(&kept, data_files.clone())?;
                ensure!(
                    !is_same_file(&kept, &self.output),
                    "--keep writes {}; choose another name for the output",
                    kept.display()
                );
            }
        }
        context.check_output(&self.output, data_files.into_iter().chain(&self.equation))?;
        let history =
            self.history.as_ref().map(|path| self.reading.lazy(path, context)).transpose()?;
        let (observed, fields) = match &history {
            Some(LazyDataset { grid, fields, labels, .. }) => (
                self.observations.open(
                    &self.observed,
                    (grid, fields, labels),
                    &self.reading,
                    context,
                )?,
                fields.clone(),
            ),
            None => {
                let observed =
                    self.observations.open_alone(&self.observed, &self.reading, context)?;
                let fields = observed.first_part()?.fields;
                (observed, fields)
            }
        };
        Dataset::check_name(&self.output, fields.len())?;
        let mut options = ReconstructOptions {
            law: self.reading.law_or_none(self.equation.as_deref())?,
            no_discovery: self.equation.is_some(),
            inputs: self.inputs.clone(),
            draws: self.draws,
            keep_draws: self.save_draws,
            noise: self.observations.noise(&fields, &observed)?,
            ..reconstruct_options(context, self.minutes, self.preset)?
        };
        options.discovery.boundary = self.reading.boundary;

        let cannot = || {
            let history = self
                .history
                .as_ref()
                .map_or(String::new(), |path| format!(" from {}", path.display()));
            format!("cannot reconstruct {}{history}", self.observed.display())
        };
        context.resumably(&self.output, self.resume, |progress| {
            let gpu = context.gpu()?;
            // Opening the files and the device counts too.
            options.minutes =
                (self.minutes - began.elapsed().as_secs_f64() / 60.0).max(0.1 * self.minutes);
            let (imputation, model) =
                reconstruct_lazily(gpu, &observed, history, &options, progress)
                    .with_context(cannot)?;
            if let Some(folder) = &self.keep {
                context.on_lead(|| keep(&model, folder, self.equation.as_deref()))?;
            }
            let json = json!({
                "terms": model.law.as_ref().map(Law::named_terms),
                "training": model.prior.description.training,
            });
            save(&imputation, &self.output, context, json)
        })
    }
}
