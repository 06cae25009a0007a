//! Bayesian optimisation of the guidance, on trajectories whose truth is known.

use std::time::Instant;

use anyhow::{Context, Result};
use rand::{SeedableRng, rngs::ChaCha8Rng};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::trials::Trials;
use super::{ImputeOptions, impute};
use crate::data::{Dataset, score};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Prior, noise_levels};
use crate::pde::Law;
use crate::progress::Progress;

/// The search is over four numbers, all powers of ten and all zero at the start: the factor on the
/// readings' strength, that on the equation's share, and how far each end of the interval moves.
const RANGES: [(f64, f64); 4] = [(-1.2, 1.2), (-2.5, 1.0), (-2.0, 0.5), (-0.5, 2.0)];
/// The optimiser needs a few trials before it can model anything, and there may be time for no
/// more. Each of these moves from the best so far, in order of how much it tends to matter.
const OPENING: [[f64; 2]; 5] = [[0.0, -0.6], [0.0, -1.5], [0.0, 0.4], [0.3, 0.0], [-0.3, 0.0]];

type Point = [f64; 4];

/// How to tune.
#[derive(Clone, Copy, Debug)]
pub struct TuneOptions {
    /// How the equation guides.
    pub kind: GuidanceKind,
    /// The first trial. Its schedule, steps and draws are kept.
    pub start: GuidanceSettings,
    /// The most trials.
    pub trials: usize,
    /// No trial but the first begins unless it can end within this time.
    pub seconds: f64,
    /// Seeds the search, and the draws, which are the same in every trial.
    pub seed: u64,
}

/// One try at the guidance settings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The settings.
    pub settings: GuidanceSettings,
    /// The mean relative L2 error of a single draw.
    pub relative_l2: f64,
    /// The time that a draw of one trajectory took.
    pub seconds_per_draw: f64,
}

fn settings_at(start: GuidanceSettings, point: Point) -> GuidanceSettings {
    let [strength, share, high, low] = point.map(|power| 10f64.powf(power));
    let levels = noise_levels(2);
    let high = (start.interval[0] * high).clamp(levels[1], levels[0]);
    GuidanceSettings {
        observation_strength: start.observation_strength * strength,
        equation_strength: start.equation_strength * strength * share,
        interval: [high, (start.interval[1] * low).clamp(levels[1], high)],
        ..start
    }
}

/// Imputes `observed` under various settings, and returns the trial that came closest to `truth`.
///
/// It keeps its trials, and resumes after them, as [`Progress::checkpoints`] says.
pub fn tune(
    prior: &Prior,
    law: Option<&Law>,
    observed: &Dataset,
    truth: &Dataset,
    options: &TuneOptions,
    progress: &dyn Progress,
) -> Result<Trial> {
    prior.check_has_network()?;
    let TuneOptions { kind, start, trials, seconds, seed } = *options;
    let values = [observed, truth].map(|data| crc32fast::hash(bytemuck::cast_slice(data.flat())));
    let request =
        json!([kind, start, seed, values, law.map(Law::to_string), prior.description.training]);
    let mut kept = Trials::open(request, prior.gpu().ranks(), progress)?;
    let attempt = |point: Point| -> Result<Trial> {
        let (settings, clock) = (settings_at(start, point), Instant::now());
        let single = Some(GuidanceSettings { draws: 1, ..settings });
        let options = ImputeOptions {
            guidance: Some(kind),
            settings: single,
            no_refine: true,
            seed,
            ..Default::default()
        };
        let relative_l2 = match impute(prior, law, observed, &options, &()) {
            Ok(imputation) => score(&imputation.estimate, truth, None)?.relative_l2,
            // The first trial shows what is wrong with the inputs. Later ones have bad settings.
            Err(_) if point != Point::default() && prior.gpu().wait().is_ok() => f64::MAX,
            Err(error) => return Err(error),
        };
        let seconds_per_draw = clock.elapsed().as_secs_f64() / observed.samples() as f64;
        prior.gpu().ranks().agreed(Trial { settings, relative_l2, seconds_per_draw })
    };

    // Without an equation only the first number matters.
    let searched = if kind == GuidanceKind::None { 1 } else { RANGES.len() };
    let mut optimisers = Vec::new();
    for &(low, high) in &RANGES[..searched] {
        optimisers.push(tpe::TpeOptimizer::new(tpe::parzen_estimator(), tpe::range(low, high)?));
    }
    let mut opening = OPENING.into_iter().filter(|step| searched > 1 || step[1] == 0.0);
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (mut point, mut tried) = (Point::default(), Vec::<(Point, Trial)>::new());
    loop {
        let trial = kept.trial(tried.len(), || attempt(point))?;
        for (optimiser, value) in optimisers.iter_mut().zip(point) {
            optimiser.tell(value, trial.relative_l2)?;
        }
        tried.push((point, trial));
        let best = tried.iter().min_by(|a, b| a.1.relative_l2.total_cmp(&b.1.relative_l2));
        let &(best_point, best) = best.context("there has been a trial")?;

        let elapsed = tried.iter().map(|(_, own)| own.seconds_per_draw).sum::<f64>()
            * observed.samples() as f64;
        progress
            .update("tuning", (elapsed / seconds).max(tried.len() as f64 / trials as f64).min(1.0));
        if tried.len() >= trials
            || elapsed + trial.seconds_per_draw * observed.samples() as f64 > seconds
        {
            return Ok(best);
        }
        if let Some(step) = opening.next() {
            point = best_point;
            for (axis, (low, high)) in RANGES.into_iter().enumerate().take(step.len()) {
                point[axis] = (point[axis] + step[axis]).clamp(low, high - 1e-6);
            }
        } else {
            for (value, optimiser) in point.iter_mut().zip(&mut optimisers) {
                *value = optimiser.ask(&mut random)?;
            }
        }
    }
}
