//! The settings of guided sampling, which a prior's file can carry.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// How an equation guides the draws, besides the readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum GuidanceKind {
    /// Not at all.
    None,
    /// Through central differences in time between frames, against the rates at each.
    Discrete,
    /// Through the solver's forecast of each frame from the one before.
    Solver,
}

/// How the pull of guidance varies with the misfit and the noise level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum GuidanceSchedule {
    /// The gradient of the misfits' root mean squares, rescaled for each draw to a length that the
    /// readings' strength sets. Only the direction depends on the misfits, so no step overshoots far.
    Normalised,
    /// The paper's: the gradient of each squared misfit, over its count and the noise level.
    Paper,
}

impl GuidanceSchedule {
    fn typical_strength(self) -> f64 {
        match self {
            Self::Normalised => 1.0,
            Self::Paper => 10_000.0,
        }
    }
}

/// The settings of guided sampling. They refer to normalised fields, so not to the data's units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuidanceSettings {
    /// What the strengths multiply.
    pub schedule: GuidanceSchedule,
    /// The strength of the readings.
    pub observation_strength: f64,
    /// The strength of the equation.
    pub equation_strength: f64,
    /// The highest and lowest noise levels at which the equation guides.
    pub interval: [f64; 2],
    /// The sampler's steps, each with two passes through the network.
    pub steps: usize,
    /// How many draws are averaged for each trajectory.
    pub draws: usize,
}

impl GuidanceSettings {
    /// The settings for a prior that has not been tuned.
    pub fn default_for(kind: GuidanceKind) -> Self {
        let (observation_strength, equation_strength) = match kind {
            GuidanceKind::None => (0.4, 0.0),
            GuidanceKind::Discrete => (0.4, 0.04),
            GuidanceKind::Solver => (0.8, 2.4),
        };
        Self {
            schedule: GuidanceSchedule::Normalised,
            observation_strength,
            equation_strength,
            interval: [80.0, 0.002],
            steps: 100,
            draws: 4,
        }
    }

    /// The same settings under `schedule`, with strengths of the size that it needs.
    pub fn with_schedule(self, schedule: GuidanceSchedule) -> Self {
        let factor = schedule.typical_strength() / self.schedule.typical_strength();
        Self {
            schedule,
            observation_strength: self.observation_strength * factor,
            equation_strength: self.equation_strength * factor,
            ..self
        }
    }

    /// Fails unless sampling can use these settings.
    pub fn check(&self) -> Result<()> {
        ensure!((2..=1_000_000).contains(&self.steps), "sampling takes 2 to 1,000,000 steps");
        ensure!((1..=100_000).contains(&self.draws), "there are 1 to 100,000 draws");
        ensure!(
            (1e-9..1e15).contains(&self.observation_strength)
                && (0.0..1e15).contains(&self.equation_strength),
            "the readings' strength must be positive, and the equation's not negative"
        );
        ensure!(
            self.interval[0] >= self.interval[1],
            "the guidance interval runs from high to low"
        );
        Ok(())
    }
}

impl std::fmt::Display for GuidanceSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [readings, equation] =
            [self.observation_strength, self.equation_strength].map(|s| s as f32);
        let Self { steps, draws, .. } = self;
        write!(
            f,
            "strength {readings} for the readings and {equation} for the equation, {steps} steps, {draws} draws"
        )?;
        if self.equation_strength > 0.0 {
            let [high, low] = self.interval.map(|level| level as f32);
            write!(f, ", the equation from noise level {high} to {low}")?;
        }
        Ok(())
    }
}
