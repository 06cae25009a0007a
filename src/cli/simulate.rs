//! The command that integrates an equation, and the options of the solver.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::pde::{Outcome, SimulateOptions, Tableau, simulate};
use fieldwright::{DType, Dataset};
use serde_json::json;

use super::context::Context;
use super::layout::Reading;
use super::values::{not_negative, positive};
use super::{Report, wrote};

#[derive(Args)]
pub struct Solving {
    /// The error allowed in a step, relative to each field's size [default: the paper's to generate its systems;
    /// otherwise 5e-7, or 1e-10 in f64]
    #[arg(long, value_name = "R", value_parser = positive)]
    rtol: Option<f64>,
    /// The error allowed besides, in the data's units [default: the paper's to generate its systems;
    /// otherwise next to none]
    #[arg(long, value_name = "A", value_parser = not_negative)]
    atol: Option<f64>,
    /// The method of stepping [default: the one that suits the equation]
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

        let [blown_up, out_of_steps, unresolved] =
            [Outcome::BlownUp, Outcome::OutOfSteps, Outcome::Unresolved]
                .map(|o| simulation.count(o));
        let (failed, causes) = (
            blown_up + out_of_steps + unresolved,
            format!(
                "{blown_up} blew up, {out_of_steps} ran out of steps and {unresolved} are finer than any grid that was tried"
            ),
        );
        ensure!(
            failed < start.samples(),
            "{}: every trajectory failed ({causes}); check the equation's signs and units, or use a finer grid",
            cannot()
        );
        simulation.data.save(&self.output)?;
        let mut text = wrote(&self.output, &simulation.data);
        if failed > 0 {
            text += &format!("\nof these, {causes}; their later frames are NaN");
        }
        simulation.doubts.iter().for_each(|own| text += &format!("\nwarning: {own}"));
        let json = json!({ "doubts": simulation.doubts, "unresolved": unresolved, "failed": failed, "blown_up": blown_up, "out_of_steps": out_of_steps, "precision": dtype });
        Ok(Report::new(text, json))
    }
}
