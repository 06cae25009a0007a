//! The main job: from a history and a few readings to the whole field, within a time budget.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::data::{Dataset, LazyDataset, LazyReadings, Split};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Method, Prior, TrainOptions};
use crate::discover::{DiscoverOptions, discover, sample_of};
use crate::gpu::Gpu;
use crate::impute::{Checked, Imputation, ImputeOptions, Rehearsed, TuneOptions, impute, tune};
use crate::nn::Budget;
use crate::pde::{Law, Solver, Units};
use crate::progress::Progress;

/// The share of the time after discovery that the rehearsal may take.
const REHEARSAL_SHARE: f64 = 0.3;
/// The share of what refinement then leaves that tuning gets, and the most that sampling does.
/// Training gets the rest.
const TUNING_SHARE: f64 = 0.14;
const SAMPLING_SHARE: f64 = 0.4;
/// Where refinement is this many times better than a linear-Gaussian estimate, no draws could match
/// it. They are then only its starts, and get at most this many seconds.
const OUT_OF_REACH: f64 = 100.0;
const STARTS_SECONDS: f64 = 120.0;
/// The budget is planned to this share, so that it is seldom overrun.
const MARGIN: f64 = 0.95;
const TIMING_SAMPLES: usize = 4;
const TUNING_SAMPLES: usize = 8;
/// Tuning is sized for this many trials, and takes more if there is time.
const TUNING_TRIALS: f64 = 6.0;
const MOST_TRIALS: usize = 30;
/// Fewer sampling steps than this give poor draws, whatever the time.
const FEWEST_STEPS: usize = 24;
/// About how much longer a step of sampling takes with the solver.
const SOLVER_OVERHEAD: f64 = 1.4;
/// The most draws that are averaged, and that refinement starts from.
const MOST_DRAWS: [usize; 2] = [16, 3];

/// How to reconstruct.
#[derive(Clone, Debug)]
pub struct ReconstructOptions {
    /// The equation, if it is known. By default it is discovered.
    pub law: Option<Law>,
    /// About how long the whole job may take.
    pub minutes: f64,
    /// How many guided draws are made. By default as many as there is time for.
    pub draws: Option<usize>,
    /// The standard deviation of each field's noise, in the data's units. By default it is estimated.
    pub noise: Option<Vec<f64>>,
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
        Self { law: None, minutes: 10.0, draws: None, noise: None, discovery, training, seed: 0 }
    }
}

/// What is learnt from a history. With it, [`impute`] fills in readings under its default options.
pub struct Model {
    /// The equation, unless none explains the history.
    pub law: Option<Law>,
    /// The prior, with the guidance and the refinement that were chosen for it.
    pub prior: Prior,
}

/// Learns the equation and a prior from `history`, and fills in `observed`:
/// [`Readings`](crate::data::Readings), or a [`Dataset`] that is NaN where nothing was seen.
pub fn reconstruct<'a>(
    gpu: &Gpu,
    observed: impl Into<LazyReadings<'a>>,
    history: impl Into<LazyDataset<'a>>,
    options: &ReconstructOptions,
    progress: &dyn Progress,
) -> Result<(Imputation, Model)> {
    let readings = observed.into();
    let model = Model::learn(gpu, readings.clone(), history, options, progress)?;
    let options = ImputeOptions { seed: options.seed, ..Default::default() };
    Ok((impute(&model.prior, model.law.as_ref(), readings, &options, progress)?, model))
}

impl Model {
    /// Discovers, rehearses, trains and tunes, leaving the time that filling in `readings` will need.
    pub fn learn<'a>(
        gpu: &Gpu,
        readings: impl Into<LazyReadings<'a>>,
        history: impl Into<LazyDataset<'a>>,
        options: &ReconstructOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (began, seed) = (Instant::now(), options.seed);
        let left = || {
            gpu.ranks()
                .agreed((MARGIN * 60.0 * options.minutes - began.elapsed().as_secs_f64()).max(0.0))
        };
        ensure!(options.minutes > 0.0, "the time allowed must be positive");
        let (readings, history) = (&readings.into(), history.into());
        let (split, training) = (Split::of(&history)?, options.training.resumed(progress)?);
        let some = split.past.subset(0..split.past.samples().min(TIMING_SAMPLES)).load()?;
        let recipe = training.recipe_for(gpu, &some, 0.5 * left()?);
        let untrained = Prior::untrained(gpu, &split, &recipe.network, 0)?;
        Checked::match_history(&untrained, readings)?;
        let law = find_law(gpu, &sample_of(&history)?, options, progress)?;
        let checked = Checked::first(&untrained, law.as_ref(), readings)?;
        let windows = (checked.count() / checked.samples() * readings.samples()) as f64;
        let kind = ImputeOptions::default().kind(law.as_ref());
        let mut settings = GuidanceSettings::default_for(kind);
        settings.draws = options.draws.unwrap_or(1);
        settings.check()?;

        let limit = (REHEARSAL_SHARE * left()?, seed);
        let rehearsed = checked.rehearse(
            &untrained,
            law.as_ref(),
            options.noise.as_deref(),
            limit,
            progress,
        )?;
        let refining = rehearsed.as_ref().map_or(0.0, |own| 1.5 * own.seconds * windows);
        let is_out_of_reach =
            |own: &Rehearsed| OUT_OF_REACH * own.plan.refined < own.plan.linear_gaussian;
        let most = if rehearsed.as_ref().is_some_and(is_out_of_reach) {
            STARTS_SECONDS
        } else {
            f64::INFINITY
        };

        let per_step = seconds_per_step(&untrained, &some)?
            * if law.is_some() { SOLVER_OVERHEAD } else { 1.0 };
        let seconds = (left()? - refining).max(0.2 * left()?).min(most);
        let all_draws = windows * settings.draws as f64;
        let affordable = SAMPLING_SHARE * seconds / (all_draws * per_step);
        settings.steps = (affordable as usize).clamp(FEWEST_STEPS, settings.steps);
        let per_draw = settings.steps as f64 * per_step;
        let sampling = (all_draws * per_draw).clamp(0.1 * seconds, SAMPLING_SHARE * seconds);

        let budget = Budget::Seconds((1.0 - TUNING_SHARE) * seconds - sampling);
        let budget = training.budget.or(Some(budget));
        let training = TrainOptions { recipe: Some(recipe), budget, ..training };
        let mut prior = Prior::train_on(gpu, &split, &training, progress)?;

        if let Some(Rehearsed { mut plan, hidden, truth, .. }) = rehearsed {
            let samples = (TUNING_SHARE * seconds / (TUNING_TRIALS * per_draw)) as usize;
            let [hidden, truth] = [hidden, truth]
                .map(|all| all.subset(0..samples.clamp(1, TUNING_SAMPLES).min(all.samples())));
            let tuning = TuneOptions {
                kind,
                start: settings,
                trials: MOST_TRIALS,
                seconds: TUNING_SHARE * seconds,
                seed,
            };
            let best = tune(&prior, law.as_ref(), &hidden, &truth, &tuning, progress)?;
            (settings, plan.draws) = (best.settings, Some(best.relative_l2));
            // The draws were tuned on a few windows only, so they must win clearly.
            if best.relative_l2 < 0.7 * plan.refined {
                (plan.method, plan.expected) = (Method::Draws, best.relative_l2);
            }
            let time_for = (sampling / (windows * best.seconds_per_draw)) as usize;
            let most = MOST_DRAWS[usize::from(plan.method != Method::Draws)];
            settings.draws = options.draws.unwrap_or(time_for.clamp(1, most));
            prior.description.plan = Some(plan);
        }
        progress.note(&format!("guidance: {settings}"));
        prior.description.tuned.insert(kind, settings);
        Ok(Self { law, prior })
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
        let (law, units) = (law.for_data(history)?, Units::of(history));
        Solver::new(gpu, &units.law(&law), &units.grid(&history.grid), &Default::default())?;
        return Ok(Some(law));
    }
    if history.mask().contains(&true) {
        progress.note("the history has masked cells, so no equation is used");
        return Ok(None);
    }
    let discovery = discover(gpu, history, &options.discovery, progress)?;
    if !discovery.explains_the_data() {
        progress.note("no equation explains the history, so none is used");
        return Ok(None);
    }
    progress.note(&discovery.to_string());
    Ok(Some(discovery.law))
}

/// What one step of one draw takes on this device, measured once the shaders are compiled.
fn seconds_per_step(prior: &Prior, history: &Dataset) -> Result<f64> {
    let observed = history.subset(0..history.samples().min(prior.micro_batch()));
    let observed = observed.observe(0.01, 0.0, 0)?;
    let settings = GuidanceSettings { steps: 2, draws: 1, ..prior.guidance(GuidanceKind::None) };
    let options = ImputeOptions { settings: Some(settings), no_refine: true, ..Default::default() };
    impute(prior, None, &observed, &options, &())?;
    let clock = Instant::now();
    impute(prior, None, &observed, &options, &())?;
    // The last step of a draw is only half of one.
    prior.gpu().ranks().agreed(clock.elapsed().as_secs_f64() / (1.5 * observed.samples() as f64))
}
