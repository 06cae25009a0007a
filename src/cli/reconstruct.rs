//! The command that does the main job.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::diffusion::{Preset, TrainOptions};
use fieldwright::discover::DiscoverOptions;
use fieldwright::impute::{ImputeOptions, impute_lazily};
use fieldwright::pde::Law;
use fieldwright::{Dataset, Model, ReconstructOptions};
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
    // The user's own file may have comments.
    let law = model.law.as_ref().filter(|_| equation.is_none_or(|own| !is_same_file(own, &path)));
    law.map_or(Ok(()), |law| law.save(path))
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
    /// Complete past trajectories of the same system
    #[arg(long, value_name = "DATA")]
    history: PathBuf,
    /// The result to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The equation, if it is known [default: discover it]
    #[arg(long, value_name = "LAW")]
    equation: Option<PathBuf>,
    /// About how long the whole job may take
    #[arg(long, value_name = "M", default_value = "10", value_parser = positive)]
    minutes: f64,
    /// Save law.toml and prior.safetensors here, with which impute gives the same result
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// How many guided draws to make [default: as many as are useful in the time]
    #[arg(long, value_name = "K", value_parser = count)]
    draws: Option<usize>,
    /// Keep each draw, as FIELD_draws
    #[arg(long)]
    save_draws: bool,
    #[command(flatten)]
    observations: Observations,
    /// The prior's size and schedule
    #[arg(long, default_value = "auto")]
    preset: Preset,
    /// Go on from the checkpoint of a run that was cut short
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Reconstruct {
    pub fn run(self, context: &Context) -> Result<Report> {
        let data_files = [&self.observed, &self.history];
        if let Some(folder) = &self.keep {
            create_folder(folder)?;
            for kept in [PRIOR_FILE, LAW_FILE].map(|name| folder.join(name)) {
                context.check_output(&kept, data_files)?;
                ensure!(
                    !is_same_file(&kept, &self.output),
                    "--keep writes {}; choose another name for the output",
                    kept.display()
                );
            }
        }
        context.check_output(&self.output, data_files.into_iter().chain(&self.equation))?;
        let history = self.reading.lazy(&self.history, context)?;
        let like = (&history.grid, &history.fields[..], &history.labels);
        let observed = self.observations.open(&self.observed, like, &self.reading, context)?;
        Dataset::check_name(&self.output, history.fields.len())?;
        let mut options = reconstruct_options(context, self.minutes, self.preset)?;
        options.law = self.equation.as_ref().map(|path| self.reading.law(path)).transpose()?;
        options.draws = self.draws;
        options.noise = self.observations.noise(&history.fields, &observed)?;
        options.discovery.boundary = self.reading.boundary;

        let cannot = || {
            format!(
                "cannot reconstruct {} from {}",
                self.observed.display(),
                self.history.display()
            )
        };
        context.resumably(&self.output, self.resume, |progress| {
            let model =
                Model::learn(context.gpu()?, observed.clone(), &history, &options, progress)
                    .with_context(cannot)?;
            let Model { law, prior } = &model;
            let options = ImputeOptions {
                keep_draws: self.save_draws,
                seed: options.seed,
                ..Default::default()
            };
            let imputation = impute_lazily(prior, law.as_ref(), &observed, &options, progress)
                .with_context(cannot)?;
            if let Some(folder) = &self.keep {
                context.on_lead(|| keep(&model, folder, self.equation.as_deref()))?;
            }
            let json = json!({
                "terms": law.as_ref().map(Law::named_terms),
                "training": prior.description.training,
                "guidance": prior.description.tuned.values().next(),
            });
            save(&imputation, &self.output, context, json)
        })
    }
}
