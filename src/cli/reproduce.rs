//! The command that reruns the paper's experiments.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use fieldwright::pde::System;
use fieldwright::reproduce::Experiment;
use serde_json::json;

use super::Report;
use super::context::Context;

#[derive(Clone, Copy, ValueEnum)]
enum Scale {
    /// A quarter of an hour or so on two processor cores, with the default methods
    Small,
    /// The paper's sizes and methods, for a large GPU
    Paper,
}

#[derive(Args)]
pub struct Reproduce {
    /// The system whose rows of Tables 1 and 2 to measure
    #[arg(required_unless_present = "list")]
    experiment: Option<System>,
    /// List the experiments
    #[arg(long)]
    list: bool,
    #[arg(long, default_value = "small")]
    scale: Scale,
    /// The folder for each stage's files; a run resumes from it [default: EXPERIMENT-SCALE]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Reproduce {
    pub fn run(self, context: &Context) -> Result<Report> {
        let Some(system) = self.experiment.filter(|_| !self.list) else {
            let names: Vec<&str> =
                System::value_variants().iter().map(|system| system.name()).collect();
            return Ok(Report::new(names.join("\n"), json!({ "experiments": names })));
        };
        let (experiment, scale) = match self.scale {
            Scale::Small => (Experiment::small(system, context.seed()), "small"),
            Scale::Paper => (Experiment::paper(system, context.seed()), "paper"),
        };
        let folder = self.out.unwrap_or_else(|| format!("{}-{scale}", system.name()).into());
        let table = experiment.run(context.gpu()?, &folder, context.progress())?;
        Ok(Report::new(
            format!("{table}\n\nThe pictures are in {}.", folder.display()),
            json!(table),
        ))
    }
}
