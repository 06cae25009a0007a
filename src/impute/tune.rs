//! Chooses guidance strengths by hiding trajectories whose truth is known.

use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{ImputeOptions, impute};
use crate::data::{Dataset, score};
use crate::diffusion::{GuidanceKind, GuidanceSettings, Prior};
use crate::pde::Law;
use crate::progress::Progress;

/// Each move multiplies the strength of the readings, and the equation's share, by these. They
/// are in order of how much they tend to matter, since time may run out.
const MOVES: [[f64; 2]; 6] =
    [[1.0, 0.0], [1.0, 0.3], [1.0, 2.5], [2.0, 1.0], [0.5, 1.0], [1.0, 0.3]];

/// One try at the guidance settings.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trial {
    /// The settings.
    pub settings: GuidanceSettings,
    /// The mean relative L2 error of a single draw.
    pub relative_l2: f64,
    /// The time that a draw of one trajectory took.
    pub seconds_per_draw: f64,
}

/// Improves on `start` for about `seconds`, by imputing `observed` and comparing with `truth`.
/// Returns the best trial.
pub fn tune(
    prior: &Prior,
    law: Option<&Law>,
    [observed, truth]: [&Dataset; 2],
    start: GuidanceSettings,
    seconds: f64,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Trial> {
    let began = Instant::now();
    let attempt = |settings: GuidanceSettings| -> Result<Trial> {
        let (guidance, clock) =
            (law.map_or(GuidanceKind::None, |_| GuidanceKind::Solver), Instant::now());
        let single = GuidanceSettings { draws: 1, ..settings };
        let options = ImputeOptions {
            guidance: Some(guidance),
            settings: Some(single),
            keep_draws: false,
            seed,
        };
        let estimate = impute(prior, law, observed, &options, &())?.estimate;
        progress.update("tuning", (began.elapsed().as_secs_f64() / seconds).min(0.99));
        Ok(Trial {
            settings,
            relative_l2: score(&estimate, truth, None)?.relative_l2,
            seconds_per_draw: clock.elapsed().as_secs_f64() / observed.samples() as f64,
        })
    };
    let mut best = attempt(start).context("cannot sample with the default guidance")?;
    let mut guided = best;
    for [strength, share] in MOVES {
        let trial_seconds = guided.seconds_per_draw * observed.samples() as f64;
        if began.elapsed().as_secs_f64() + trial_seconds > seconds {
            break;
        }
        if law.is_none() && strength == 1.0 {
            continue;
        }
        // The equation's share moves from the best trial that used it, even if none did better.
        let mut settings = if strength == 1.0 { guided.settings } else { best.settings };
        settings.observation_strength *= strength;
        settings.equation_strength *= strength * share;
        let trial = attempt(settings)?;
        if trial.relative_l2 < best.relative_l2 {
            best = trial;
        }
        if settings.equation_strength > 0.0 && trial.relative_l2 < guided.relative_l2 {
            guided = trial;
        }
    }
    progress.update("tuning", 1.0);
    Ok(best)
}
