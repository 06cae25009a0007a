//! The command that measures a result against the truth.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data;
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::{Data, Reading};

#[derive(Args)]
pub struct Score {
    result: PathBuf,
    truth: PathBuf,
    /// The readings, so that the RMSE is taken at the hidden points only
    #[arg(long)]
    observed: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn describe_score(score: &data::Score) -> String {
    let data::Score { relative_l2, median_relative_l2, .. } = score;
    let mut lines =
        vec![format!("relative L2 error: mean {relative_l2:.3e}, median {median_relative_l2:.3e}")];
    lines.extend(score.rmse.iter().map(|(field, rmse)| format!("RMSE of {field}: {rmse:.3e}")));
    lines.extend(
        score
            .relative_l2_per_draw
            .map(|error| format!("relative L2 error of one draw: {error:.3e}")),
    );
    lines.extend(score.spread.map(|spread| format!("spread of the draws: {spread:.3e}")));
    lines.extend(
        score
            .coverage
            .map(|share| format!("truth within 1.645 spreads: {:.1}% of points", 100.0 * share)),
    );
    lines.join("\n")
}

impl Score {
    pub fn run(self, context: &Context) -> Result<Report> {
        let cannot =
            || format!("cannot score {} against {}", self.result.display(), self.truth.display());
        let result = match self.reading.either(&self.result, context)? {
            Data::Trajectories(result) => result.load()?,
            Data::Pairs(result) => {
                ensure!(self.observed.is_none(), "pairs have no readings; leave out --observed");
                let truth = self.reading.pairs(&self.truth, context)?;
                let errors = data::score_pairs(&result.load()?, &truth).with_context(cannot)?;
                let mut text = describe_score(&errors.score);
                if let Some((high, low)) = errors.high_frequency.zip(errors.low_frequency) {
                    text += &format!(
                        "\nrelative L2 error at high frequencies {high:.3e}, at low {low:.3e}"
                    );
                }
                return Ok(Report::new(text, json!(errors)));
            }
        };
        let truth = self.reading.open(&self.truth, context)?;
        let observed = self.reading.readings(self.observed.as_ref(), &result, context)?;
        let score = data::score(&result, &truth, observed.as_ref()).with_context(cannot)?;
        Ok(Report::new(describe_score(&score), json!(score)))
    }
}
