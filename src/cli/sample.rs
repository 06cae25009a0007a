//! Commands that fill in a field from readings.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data::LazyDataset;
use fieldwright::diffusion::{
    GuidanceKind, GuidanceSchedule, GuidanceSettings, Preset, Prior, PriorDescription, TrainOptions,
};
use fieldwright::discover::DiscoverOptions;
use fieldwright::impute::{Imputation, ImputeOptions, impute_lazily};
use fieldwright::pde::Law;
use fieldwright::{Dataset, Model, ReconstructOptions};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::Report;
use super::context::{Context, create_folder, is_same_file};
use super::data::wrote;
use super::layout::Reading;
use super::readings::Observations;
use super::values::{count, not_negative, positive};

pub const LAW_FILE: &str = "law.toml";
pub const PRIOR_FILE: &str = "prior.safetensors";

/// What a user should know about a result.
pub fn describe<Estimate>(imputation: &Imputation<Estimate>, fields: &[String]) -> Vec<String> {
    let Imputation { failed_intervals, retried_draws, failed_draws, unlike, .. } = imputation;
    let noise = imputation.noise.as_ref().map(|levels| {
        let levels =
            fields.iter().zip(levels).map(|(name, level)| format!("{level:.1e} in {name}"));
        format!("noise, with what the model misses: {}", levels.format(", "))
    });
    let percent = 100.0 * failed_intervals;
    let lines = [
        imputation.plan.as_ref().map(ToString::to_string),
        noise,
        (percent > 0.0).then(|| format!("{percent:.2}% of the solver's intervals failed, and did not guide their step")),
        (*retried_draws > 0).then(|| format!("{retried_draws} draws were made again with weaker guidance")),
        (*failed_draws > 0).then(|| format!("the solver failed on {failed_draws} refined draws")),
        (!unlike.is_empty()).then(|| format!("warning: the readings of samples {unlike:?} are unlike anything in the history, so the expected error and the spread may not hold")),
    ];
    lines.into_iter().flatten().collect()
}

/// Writes the result, and reports on it with the keys of `json` too.
fn save(
    imputation: &Imputation<LazyDataset<'_>>,
    path: &Path,
    context: &Context,
    mut json: Value,
) -> Result<Report> {
    let Imputation { estimate, plan, .. } = imputation;
    context.on_lead(|| estimate.save(path))?;
    json["method"] = json!(plan.as_ref().map(|plan| plan.method));
    json["expected_relative_l2"] = json!(plan.as_ref().map(|plan| plan.expected));
    json["rehearsal"] = json!(plan.as_ref().map(|plan| {
        json!({ "linear_gaussian": plan.linear_gaussian, "draws": plan.draws, "refined": plan.refined })
    }));
    let noise = imputation.noise.as_ref().map(|levels| estimate.fields.iter().zip(levels));
    json["noise"] = json!(noise.map(IndexMap::<_, _>::from_iter));
    json["unlike_history"] = json!(imputation.unlike);
    json["failed_intervals"] = json!(imputation.failed_intervals);
    json["retried_draws"] = json!(imputation.retried_draws);
    json["failed_draws"] = json!(imputation.failed_draws);
    Ok(Report::new(
        [describe(imputation, &estimate.fields), vec![wrote(path, estimate)]].concat().join("\n"),
        json,
    ))
}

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

#[derive(Args)]
pub struct Impute {
    /// The readings: a CSV, or a dataset with NaN where nothing was seen
    observed: PathBuf,
    /// A prior from train
    #[arg(long)]
    prior: PathBuf,
    /// The result to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// An equation file, or a built-in name such as burgers
    #[arg(long, value_name = "LAW")]
    equation: Option<PathBuf>,
    /// How the equation guides [default: solver, if there is an equation]
    #[arg(long)]
    guidance: Option<GuidanceKind>,
    /// Give the guided diffusion draws alone, as the paper does
    #[arg(long)]
    no_refine: bool,
    #[command(flatten)]
    observations: Observations,
    /// How many draws to make [default: the prior's, or 4]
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
        let law = self.equation.as_ref().map(|path| self.reading.law(path)).transpose()?;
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
            keep_draws: self.save_draws,
            seed: context.seed(),
        };
        let kind = options.kind(law.as_ref());
        let settings = self.settings(context.guidance(&prior, kind, self.schedule)?);
        options.settings = Some(settings);
        context.progress().note(&format!("guidance: {settings}"));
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
