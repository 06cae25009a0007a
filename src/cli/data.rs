//! Commands that thin, simulate, score and draw data.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data;
use fieldwright::pde::{Outcome, SimulateOptions, Tableau, simulate};
use fieldwright::plot::{Figure, PairFigure};
use fieldwright::{DType, Dataset};
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::{Data, Reading};
use super::values::{fraction, not_negative, positive};

pub fn wrote(path: &Path, data: &impl std::fmt::Display) -> String {
    format!("wrote {}: {data}", path.display())
}

#[derive(Args)]
pub struct Solving {
    /// The error allowed in a step, relative to the state [default: the paper's for generate;
    /// otherwise 5e-7, or 1e-10 in f64]
    #[arg(long, value_name = "R", value_parser = positive)]
    rtol: Option<f64>,
    /// The error allowed besides, in the data's units [default: the paper's for generate;
    /// otherwise rtol times the field's size]
    #[arg(long, value_name = "A", value_parser = not_negative)]
    atol: Option<f64>,
    /// The Runge-Kutta method [default: explicit, unless the equation proves stiff]
    #[arg(long, value_name = "NAME", value_parser = Vec::from_iter(Tableau::names()))]
    solver: Option<String>,
}

impl Solving {
    pub fn is_plain(&self) -> bool {
        self.rtol.is_none() && self.atol.is_none() && self.solver.is_none()
    }

    pub fn options(self, dtype: Option<DType>) -> SimulateOptions {
        SimulateOptions { rtol: self.rtol, atol: self.atol, method: self.solver, dtype }
    }
}

#[derive(Args)]
pub struct Observe {
    data: PathBuf,
    /// The share of space-time points to keep
    #[arg(long, value_name = "F", value_parser = fraction)]
    fraction: f64,
    /// The readings to write: a table, or a dataset with NaN elsewhere
    #[arg(short, long, value_name = "OBSERVED")]
    output: PathBuf,
    /// Gaussian noise, relative to each field's standard deviation
    #[arg(long, value_name = "R", default_value = "0", value_parser = not_negative)]
    noise: f64,
    #[command(flatten)]
    reading: Reading,
}

impl Observe {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.data])?;
        let observed = self.reading.open(&self.data, context)?.observe(
            self.fraction,
            self.noise,
            context.seed(),
        )?;
        observed.save(&self.output)?;
        let readings = observed.flat().iter().filter(|value| !value.is_nan()).count();
        let text = format!("{}, {readings} readings", wrote(&self.output, &observed));
        Ok(Report::new(text, json!({ "readings": readings, "seed": context.seed() })))
    }
}

#[derive(Args)]
pub struct Simulate {
    /// An equation file, or a built-in name such as burgers
    law: PathBuf,
    /// The dataset that gives the first frames, the grid and the times
    #[arg(long, value_name = "DATA")]
    from: PathBuf,
    /// The dataset to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    solving: Solving,
    #[command(flatten)]
    reading: Reading,
}

impl Simulate {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.law, &self.from])?;
        let (law, start) = (self.reading.law(&self.law)?, self.reading.open(&self.from, context)?);
        Dataset::check_name(&self.output, start.fields.len())?;
        let (gpu, dtype) = context.solving_gpu()?;
        let options = self.solving.options(dtype);
        let dtype = options.dtype_on(gpu);
        let cannot =
            || format!("cannot simulate {} from {}", self.law.display(), self.from.display());
        let simulation =
            simulate(gpu, &law, &start, &options, context.progress()).with_context(cannot)?;

        let [blown_up, out_of_steps] =
            [Outcome::BlownUp, Outcome::OutOfSteps].map(|o| simulation.count(o));
        let (failed, causes) = (
            blown_up + out_of_steps,
            format!("{blown_up} blew up and {out_of_steps} ran out of steps"),
        );
        ensure!(
            failed < start.samples(),
            "{}: every trajectory failed ({causes}); check the equation's signs",
            cannot()
        );
        simulation.data.save(&self.output)?;
        let mut text = wrote(&self.output, &simulation.data);
        if failed > 0 {
            text += &format!("\nof these, {causes}; their later frames are NaN");
        }
        let json = json!({ "failed": failed, "blown_up": blown_up, "out_of_steps": out_of_steps, "precision": dtype });
        Ok(Report::new(text, json))
    }
}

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

#[derive(Args)]
pub struct Plot {
    file: PathBuf,
    /// The picture to write (.png, or .gif for fields on a plane)
    #[arg(short, long, value_name = "PICTURE")]
    output: PathBuf,
    /// Add the truth and the error
    #[arg(long, value_name = "DATA")]
    truth: Option<PathBuf>,
    /// Add the readings
    #[arg(long)]
    observed: Option<PathBuf>,
    /// The samples to show, counted from 0 [default: the first few]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    samples: Vec<usize>,
    /// For pairs, the channel of the output to show [default: the last]
    #[arg(long, value_name = "C")]
    channel: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

impl Plot {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(
            &self.output,
            [&self.file].into_iter().chain(&self.truth).chain(&self.observed),
        )?;
        let cannot = || format!("cannot plot {}", self.file.display());
        let samples = &self.samples;
        match self.reading.either(&self.file, context)? {
            Data::Pairs(pairs) => {
                ensure!(self.observed.is_none(), "pairs have no readings; leave out --observed");
                let pairs = &pairs.load()?;
                let truth =
                    self.truth.map(|path| self.reading.pairs(&path, context)).transpose()?;
                let figure =
                    PairFigure { pairs, truth: truth.as_ref(), samples, channel: self.channel };
                figure.save(&self.output).with_context(cannot)?;
            }
            Data::Trajectories(data) => {
                ensure!(
                    self.channel.is_none(),
                    "--channel is for pairs; pick a field with --field"
                );
                let data = &data.load()?;
                let truth = self.reading.open_some(self.truth.as_ref(), context)?;
                let observed = self.reading.readings(self.observed.as_ref(), data, context)?;
                let figure =
                    Figure { data, truth: truth.as_ref(), observed: observed.as_ref(), samples };
                figure.save(&self.output).with_context(cannot)?;
            }
        }
        let name = self.output.display().to_string();
        Ok(Report::new(format!("wrote {name}"), json!({ "picture": name })))
    }
}
