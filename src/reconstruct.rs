//! The main job: from readings, with any history and equation, to the whole field within a time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::assimilate::{Assimilation, PlanOptions, first_part, with_parameters};
use crate::data::{Dataset, LazyDataset, LazyReadings, Split};
use crate::diffusion::{Preset, Prior, TrainOptions};
use crate::discover::{DiscoverOptions, discover, sample_of};
use crate::gpu::Gpu;
use crate::impute::{Imputation, ImputeOptions, carry_out};
use crate::nn::Budget;
use crate::pde::{Law, Parameter};
use crate::progress::Progress;

/// The most of the time that discovery may take, and of the rest that a diffusion prior gets if one
/// is asked for.
const DISCOVERY_SHARE: f64 = 0.35;
const TRAINING_SHARE: f64 = 0.5;
/// The work is planned to this share of the time, so that it ends within it.
const MARGIN: f64 = 0.92;
/// A longer time than this, in seconds, is no limit.
const FOR_EVER: f64 = 1e9;

/// How to reconstruct.
#[derive(Clone, Debug)]
pub struct ReconstructOptions {
    /// The equation, if it is known. By default it is discovered from the history.
    pub law: Option<Law>,
    /// Whether no equation is sought.
    pub no_discovery: bool,
    /// The fields that the readings give everywhere, and that no equation evolves.
    pub inputs: Vec<String>,
    /// The most that the whole job may take. It ends sooner if nothing more is gained.
    pub minutes: f64,
    /// The fewest members of the ensemble. One skips the spread.
    pub draws: Option<usize>,
    /// Whether the result keeps the members.
    pub keep_draws: bool,
    /// The standard deviation of each field's noise, in the data's units. By default it is estimated.
    pub noise: Option<Vec<f64>>,
    /// How the equation is discovered.
    pub discovery: DiscoverOptions,
    /// With a preset, a recipe or a budget, the model also gets a diffusion prior, for guided draws.
    pub training: TrainOptions,
    /// Seeds the cross-validation and the ensemble.
    pub seed: u64,
}

impl Default for ReconstructOptions {
    fn default() -> Self {
        let (law, no_discovery, draws, keep_draws, noise, discovery, training, seed) =
            Default::default();
        Self {
            law,
            no_discovery,
            inputs: Vec::new(),
            minutes: 10.0,
            draws,
            keep_draws,
            noise,
            discovery,
            training,
            seed,
        }
    }
}

/// What is learnt for some readings. With it, [`impute`](crate::impute::impute) gives the same result.
pub struct Model {
    /// The equation, unless there is none, with any estimates of its parameters.
    pub law: Option<Law>,
    /// What is remembered of the history, with the plan that was chosen.
    pub prior: Prior,
}

/// Fills in `observed`: [`Readings`](crate::data::Readings), or a [`Dataset`] that is NaN where nothing
/// was seen. The `history` may have gaps, or be `None`.
pub fn reconstruct<'a>(
    gpu: &Gpu,
    observed: impl Into<LazyReadings<'a>>,
    history: impl Into<Option<LazyDataset<'a>>>,
    options: &ReconstructOptions,
    progress: &dyn Progress,
) -> Result<(Imputation, Model)> {
    let (imputation, model) =
        reconstruct_lazily(gpu, &observed.into(), history.into(), options, progress)?;
    Ok((imputation.load()?, model))
}

/// The same for readings and a result that need not fit in memory.
pub fn reconstruct_lazily(
    gpu: &Gpu,
    readings: &LazyReadings<'_>,
    history: Option<LazyDataset<'_>>,
    options: &ReconstructOptions,
    progress: &dyn Progress,
) -> Result<(Imputation<LazyDataset<'static>>, Model)> {
    let &ReconstructOptions { draws, keep_draws, seed, .. } = options;
    let (imputation, mut model) =
        Model::learn_and(gpu, readings, history, options, progress, |assimilation, plan| {
            carry_out(
                assimilation,
                plan,
                &ImputeOptions { draws, keep_draws, seed, ..Default::default() },
                progress,
            )
        })?;
    let estimate = |name: &str, guess: &Parameter| {
        imputation.parameters.iter().find(|own| own.0 == name).map_or(guess, |own| &own.1).clone()
    };
    model.law = model.law.map(|law| with_parameters(law, estimate));
    Ok((imputation, model))
}

impl Model {
    /// Does all but fill in `readings`, and leaves the time that that will need.
    pub fn learn<'a>(
        gpu: &Gpu,
        readings: impl Into<LazyReadings<'a>>,
        history: impl Into<Option<LazyDataset<'a>>>,
        options: &ReconstructOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Ok(Self::learn_and(
            gpu,
            &readings.into(),
            history.into(),
            options,
            progress,
            |_, _| Ok(()),
        )?
        .1)
    }

    fn learn_and<T>(
        gpu: &Gpu,
        readings: &LazyReadings<'_>,
        history: Option<LazyDataset<'_>>,
        options: &ReconstructOptions,
        progress: &dyn Progress,
        then: impl FnOnce(&Assimilation<'_>, &crate::assimilate::Plan) -> Result<T>,
    ) -> Result<(T, Self)> {
        ensure!(options.minutes > 0.0, "the time allowed must be positive");
        let deadline = Instant::now()
            + Duration::from_secs_f64((MARGIN * 60.0 * options.minutes).min(FOR_EVER));
        let left = || deadline.saturating_duration_since(Instant::now()).as_secs_f64();
        let split = history.as_ref().map(Split::with_gaps).transpose()?;
        let mut prior = match &split {
            Some(split) => Prior::of_history(gpu, split)?,
            None => Prior::of_readings(gpu, &first_part(readings)?),
        };
        // Readings that do not suit the history are refused before any long work.
        let (part, fields) = (first_part(readings)?, &prior.description.fields);
        for name in &options.inputs {
            let is_map = [&part.labels, &prior.description.labels]
                .iter()
                .any(|own| own.maps.contains_key(name));
            ensure!(
                is_map || fields.contains(name),
                "--inputs names {name}, which is neither a map nor one of the fields {}",
                fields.join(", ")
            );
        }
        let inputs = fields.iter().positions(|own| options.inputs.contains(own)).collect_vec();
        prior.description.inputs.clone_from(&inputs);
        let setting = prior.setting();
        let maps = setting.framed(part)?.outline.labels.maps;
        let TrainOptions { preset, recipe, budget, .. } = &options.training;
        let wants_network = *preset != Preset::Auto || recipe.is_some() || budget.is_some();
        if wants_network && split.is_some() {
            Prior::check_trainable(setting.grid)?;
        }

        let law = match (&options.law, &history) {
            (None, Some(history)) if !options.no_discovery => {
                let discovery = DiscoverOptions {
                    seconds: Some(DISCOVERY_SHARE * left()),
                    ..options.discovery.clone()
                };
                find_law(gpu, &prior, history, &discovery, progress)?
            }
            (law, _) => law.clone(),
        };
        // Each rank's search may have been cut short elsewhere. All take the lead's, as its file
        // would give it.
        let text = gpu.ranks().agreed(law.as_ref().map(Law::to_toml))?;
        let law = text.map(|text| prior.setting().suited(&text.parse()?, &maps)).transpose()?;
        if let Some(split) = split.filter(|_| wants_network) {
            let training = options.training.resumed(progress)?;
            let budget = training
                .budget
                .or(Some(Budget::Seconds(gpu.ranks().agreed(TRAINING_SHARE * left())?)));
            prior = Prior::train_on(gpu, &split, &TrainOptions { budget, ..training }, progress)?;
            prior.description.inputs = inputs;
        }

        let assimilation = Assimilation::new(gpu, prior.setting(), law.as_ref(), readings)?;
        let ReconstructOptions { noise, draws, seed, .. } = options.clone();
        let plan = assimilation.plan(
            &PlanOptions { noise, draws, deadline: Some(deadline), may_train: true, seed },
            None,
            progress,
        )?;
        let outcome = then(&assimilation, &plan)?;
        drop(assimilation);
        prior.description.plan = Some(plan);
        Ok((outcome, Self { law, prior }))
    }
}

fn find_law(
    gpu: &Gpu,
    prior: &Prior,
    history: &LazyDataset<'_>,
    options: &DiscoverOptions,
    progress: &dyn Progress,
) -> Result<Option<Law>> {
    if prior.memory.masked.contains(&true) {
        progress.note("the history has masked cells, so no equation is sought");
        return Ok(None);
    }
    let history: Dataset = prior.setting().completed(sample_of(history)?);
    Ok(match discover(gpu, &history, options, progress) {
        Ok(discovery) if discovery.explains_the_data() => {
            progress.note(&discovery.to_string());
            Some(discovery.law)
        }
        outcome => {
            gpu.health()?;
            let cause = outcome.err().map_or(String::new(), |cause| format!(" ({cause:#})"));
            progress.note(&format!(
                "no equation was found that explains the history{cause}, so none is used"
            ));
            None
        }
    })
}
