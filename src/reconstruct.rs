//! The main job: from a history and a few readings to the whole field, within a time budget.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::data::Dataset;
use crate::diffusion::{GuidanceKind, GuidanceSettings, Prior, TrainOptions};
use crate::discover::{DiscoverOptions, discover};
use crate::gpu::Gpu;
use crate::impute::{Imputation, ImputeOptions, Trial, TuneOptions, check_readings, impute, tune};
use crate::nn::Budget;
use crate::pde::{Law, Solver, Units};
use crate::progress::Progress;

/// The share of the time after discovery that tuning gets, and the least and most that sampling
/// does. Training gets the rest.
const TUNING_SHARE: f64 = 0.14;
const SAMPLING_SHARE: [f64; 2] = [0.15, 0.6];
/// The budget is planned to this share, so that it is seldom overrun.
const MARGIN: f64 = 0.95;
const TUNING_SAMPLES: usize = 8;
/// Tuning is sized for this many trials, and takes more if there is time.
const TUNING_TRIALS: f64 = 6.0;
const MOST_TRIALS: usize = 30;
/// Fewer sampling steps than this give poor draws, whatever the time.
const FEWEST_STEPS: usize = 24;
/// About how much longer a step of sampling takes with the solver.
const SOLVER_OVERHEAD: f64 = 1.4;
const MOST_DRAWS: usize = 16;

/// How to reconstruct.
#[derive(Clone, Debug)]
pub struct ReconstructOptions {
    /// The equation, if it is known. By default it is discovered.
    pub law: Option<Law>,
    /// About how long the whole job may take.
    pub minutes: f64,
    /// How many draws are averaged. By default as many as there is time for.
    pub draws: Option<usize>,
    /// How the equation is discovered.
    pub discovery: DiscoverOptions,
    /// How the prior is trained. Its budget is by default a share of `minutes`.
    pub training: TrainOptions,
    /// Seeds tuning and the draws.
    pub seed: u64,
}

impl Default for ReconstructOptions {
    fn default() -> Self {
        let (discovery, training) = Default::default();
        Self { law: None, minutes: 10.0, draws: None, discovery, training, seed: 0 }
    }
}

/// What is learnt from a history. With it, [`impute`] fills in readings under its default options.
pub struct Model {
    /// The equation, unless none explains the history.
    pub law: Option<Law>,
    /// The prior, with the guidance that was chosen for it.
    pub prior: Prior,
    /// How that guidance did on history that was hidden in the pattern of the readings.
    pub validation: Trial,
}

/// Learns the equation and a prior from `history`, and fills in `observed`.
pub fn reconstruct(
    gpu: &Gpu,
    observed: &Dataset,
    history: &Dataset,
    options: &ReconstructOptions,
    progress: &dyn Progress,
) -> Result<(Imputation, Model)> {
    let model = Model::learn(gpu, observed, history, options, progress)?;
    Ok((model.impute(observed, options.seed, progress)?, model))
}

impl Model {
    /// Discovers, trains and tunes, leaving the time that filling in `observed` will need.
    pub fn learn(
        gpu: &Gpu,
        observed: &Dataset,
        history: &Dataset,
        options: &ReconstructOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let began = Instant::now();
        let left = || (MARGIN * 60.0 * options.minutes - began.elapsed().as_secs_f64()).max(0.0);
        ensure!(options.minutes > 0.0, "the time allowed must be positive");
        history.check_complete()?;
        let windows = check_readings(observed, history)?;
        let law = find_law(gpu, history, options, progress)?;
        let kind = ImputeOptions::default().kind(law.as_ref());
        let mut settings = GuidanceSettings::default_for(kind);
        settings.draws = options.draws.unwrap_or(1);
        settings.check()?;

        let recipe = options.training.recipe_for(gpu, history, 0.7 * left());
        let [hidden, _] = rehearsal(history, observed, windows.min(TUNING_SAMPLES));
        let per_step =
            seconds_per_step(&Prior::untrained(gpu, history, &recipe.network, 0)?, &hidden)?
                * if law.is_some() { SOLVER_OVERHEAD } else { 1.0 };
        let seconds = left();
        let all_draws = (windows * settings.draws) as f64;
        let affordable = SAMPLING_SHARE[1] * seconds / (all_draws * per_step);
        settings.steps = (affordable as usize).clamp(FEWEST_STEPS, settings.steps);
        let per_draw = settings.steps as f64 * per_step;
        let sampling = (all_draws * per_draw / seconds).clamp(SAMPLING_SHARE[0], SAMPLING_SHARE[1]);

        let budget = options
            .training
            .budget
            .or(Some(Budget::Seconds((1.0 - sampling - TUNING_SHARE) * seconds)));
        let training = TrainOptions { recipe: Some(recipe), budget, ..options.training.clone() };
        let mut prior = Prior::train(gpu, history, &training, progress)?;

        let samples = (TUNING_SHARE * seconds / (TUNING_TRIALS * per_draw)) as usize;
        let [hidden, truth] = rehearsal(history, observed, samples.clamp(1, TUNING_SAMPLES));
        let tuning = TuneOptions {
            kind,
            start: settings,
            trials: MOST_TRIALS,
            seconds: TUNING_SHARE * seconds,
            seed: options.seed,
        };
        let validation = tune(&prior, law.as_ref(), &hidden, &truth, &tuning, progress)?;
        let time_for = (left() / (windows as f64 * validation.seconds_per_draw)) as usize;
        let draws = options.draws.unwrap_or(time_for.clamp(1, MOST_DRAWS));
        let chosen = GuidanceSettings { draws, ..validation.settings };
        progress.note(&format!(
            "guidance: {chosen}; one draw on hidden history had relative L2 error {:.2e}",
            validation.relative_l2
        ));
        prior.description.tuned.insert(kind, chosen);
        Ok(Self { law, prior, validation })
    }

    /// Fills in `observed`.
    pub fn impute(
        &self,
        observed: &Dataset,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Imputation> {
        let options = ImputeOptions { seed, ..Default::default() };
        impute(&self.prior, self.law.as_ref(), observed, &options, progress)
    }
}

fn find_law(
    gpu: &Gpu,
    history: &Dataset,
    options: &ReconstructOptions,
    progress: &dyn Progress,
) -> Result<Option<Law>> {
    if let Some(law) = &options.law {
        // Whatever would stop the solver later should stop the job before it trains.
        let (law, units) = (law.for_fields(&history.fields)?, Units::of(history));
        Solver::new(gpu, &units.law(&law), &units.grid(&history.grid), &Default::default())?;
        return Ok(Some(law));
    }
    let discovery = discover(gpu, history, &options.discovery, progress)?;
    if !discovery.explains_the_data() {
        progress.note("no equation explains the history, so only the readings will guide");
        return Ok(None);
    }
    progress.note(&discovery.to_string());
    Ok(Some(discovery.law))
}

/// What one step of one draw takes on this device, measured once the shaders are compiled.
fn seconds_per_step(prior: &Prior, observed: &Dataset) -> Result<f64> {
    let settings = GuidanceSettings { steps: 2, draws: 1, ..prior.guidance(GuidanceKind::None) };
    let options = ImputeOptions { settings: Some(settings), ..Default::default() };
    impute(prior, None, observed, &options, &())?;
    let clock = Instant::now();
    impute(prior, None, observed, &options, &())?;
    // The last step of a draw is only half of one.
    Ok(clock.elapsed().as_secs_f64() / (1.5 * observed.samples() as f64))
}

/// The last `samples` trajectories of the history, which training holds out if it can spare any:
/// hidden where the readings are, and whole.
fn rehearsal(history: &Dataset, observed: &Dataset, samples: usize) -> [Dataset; 2] {
    let samples = samples.min(Prior::held_out(history).len().max(1));
    let truth = history.subset(history.samples() - samples..history.samples());
    let observed = observed.in_field_order(&history.fields).expect("the readings were checked");
    let size = truth.trajectory(0).len();
    let patterns =
        (0..observed.samples()).flat_map(|sample| observed.trajectory(sample).chunks(size));
    let patterns = patterns.filter(|pattern| pattern.iter().any(|value| !value.is_nan()));
    let hide = |(values, pattern): (&[f64], &[f64])| {
        let seen = |at: usize| pattern.get(at).is_some_and(|value| !value.is_nan());
        (0..size).map(|at| if seen(at) { values[at] } else { f64::NAN }).collect::<Vec<_>>()
    };
    let hidden = truth.flat().chunks(size).zip(patterns.cycle()).flat_map(hide).collect();
    [Dataset::new(truth.grid.clone(), truth.fields.clone(), hidden), truth]
}
