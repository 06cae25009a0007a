//! An experiment's figures, printed beside the paper's.

use serde::{Deserialize, Serialize};

use super::Experiment;
use crate::pde::System;

/// One model's figures on the test set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The paper's name for the model.
    pub model: String,
    /// The mean relative L2 error of a single draw.
    pub relative_l2: f64,
    /// That over the root of the number of values: our reading of the paper's undefined measure.
    pub rrmse: f64,
    /// The mean relative L2 error of the draws' mean.
    pub relative_l2_of_mean: f64,
    /// The mean standard deviation among the draws.
    pub spread: f64,
    /// The time for one draw of the whole test set.
    pub seconds: f64,
    /// The share of draws that were not finite at the first attempt.
    pub failed_share: f64,
}

/// What [`Experiment::run`] returns. It displays as Markdown.
#[derive(Clone, Debug, Serialize)]
pub struct Table {
    /// What was run.
    pub experiment: Experiment,
    /// The equation that guided D+C+S.
    pub discovered: String,
    /// The models, in the paper's order.
    pub rows: Vec<Row>,
}

/// The means in the paper's Tables 1 and 2 for each model: RRMSE in 1e-4, spread in 1e-3, seconds
/// on an H200, and the percentage of failures.
#[rustfmt::skip]
fn published(system: System) -> [[f64; 4]; 4] {
    match system {
        System::Burgers => [[4.7, 3.9, 130.0, 0.0], [4.6, 4.1, 187.0, 0.0], [2.5, 2.8, 554.0, 0.0], [2.4, 4.5, 496.0, 0.0]],
        System::ShallowWater => [[0.91, 14.0, 333.0, 1.0], [0.56, 7.8, 495.0, 0.0], [0.46, 5.9, 1444.0, 0.3], [0.4, 4.9, 768.0, 0.2]],
        System::NavierStokes => [[0.32, 5.9, 333.0, 0.0], [0.25, 2.6, 454.0, 0.3], [0.18, 3.0, 870.0, 0.2], [0.16, 2.6, 737.0, 0.2]],
        _ => [[f64::NAN; 4]; 4],
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Experiment { system, follows_paper, samples, sampling_steps, draws, .. } =
            self.experiment;
        let scale = if follows_paper { "the paper's" } else { "a small" };
        writeln!(
            f,
            "{} at {scale} scale: {} test trajectories, {draws} draws of {sampling_steps} steps.",
            system.name(),
            samples[2]
        )?;
        writeln!(
            f,
            "The paper's figures, at its own scale and on an H200, are in brackets. It does not define"
        )?;
        writeln!(f, "RRMSE; we read it as relative L2 over the root of the number of values.\n")?;
        writeln!(
            f,
            "| Model | Relative L2, one draw | Mean of draws | RRMSE, 1e-4 | Spread, 1e-3 | Seconds | Failed, % |"
        )?;
        writeln!(f, "|---|--:|--:|--:|--:|--:|--:|")?;
        for (row, paper) in self.rows.iter().zip(published(system)) {
            write!(
                f,
                "| {} | {:.2e} | {:.2e} |",
                row.model, row.relative_l2, row.relative_l2_of_mean
            )?;
            let ours = [1e4 * row.rrmse, 1e3 * row.spread, row.seconds, 100.0 * row.failed_share];
            for (ours, theirs) in ours.into_iter().zip(paper) {
                write!(f, " {ours:.1} ({theirs}) |")?;
            }
            writeln!(f)?;
        }
        write!(f, "\nDiscovered:\n\n    {}", self.discovered.replace('\n', "\n    "))
    }
}
