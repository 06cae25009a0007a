//! The command that reruns the papers' experiments.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use fieldwright::pde::System;
use fieldwright::reproduce::{Experiment, Topic};
use serde_json::json;

use super::Report;
use super::context::{Context, create_folder};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scale {
    /// A quarter of an hour or so on two processor cores
    Small,
    /// The paper's sizes and methods, for a large GPU
    Paper,
}

fn names() -> Vec<&'static str> {
    let systems = System::OF_THE_PAPER.map(System::name).into_iter();
    systems.chain(Topic::ALL.map(|(name, _)| name)).collect()
}

#[derive(Args)]
pub struct Reproduce {
    /// A system of the PDE-guidance paper, or a benchmark, ablation or sweep of SimDiffPDE
    #[arg(required_unless_present = "list", value_parser = names())]
    experiment: Option<String>,
    /// List the experiments
    #[arg(long)]
    list: bool,
    #[arg(long, default_value = "small")]
    scale: Scale,
    /// The folder for each stage's files; a run resumes from it [default: EXPERIMENT-SCALE]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The folder of a benchmark's published files [default: generate darcy and vorticity]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Go on from what the folder holds, as it always does
    #[arg(long)]
    resume: bool,
}

impl Reproduce {
    pub fn run(self, context: &Context) -> Result<Report> {
        let Some(name) = self.experiment.filter(|_| !self.list) else {
            return Ok(Report::new(names().join("\n"), json!({ "experiments": names() })));
        };
        let (is_small, seed) = (self.scale == Scale::Small, context.seed());
        let scale = if is_small { "small" } else { "paper" };
        let folder = self.out.unwrap_or_else(|| format!("{name}-{scale}").into());
        create_folder(&folder)?;
        context.claim(&folder.join("stages"))?;
        context.listen_for_interrupt()?;
        let (gpu, progress) = (context.gpu()?, context.progress());
        let (table, json) = match Topic::ALL.into_iter().find(|(own, _)| *own == name) {
            Some((_, topic)) => {
                let study = topic.study(is_small, self.data.as_deref(), seed);
                let findings = study.run(gpu, &folder, progress)?;
                (findings.to_string(), json!(findings))
            }
            None => {
                let system = System::from_str(&name, false).map_err(anyhow::Error::msg)?;
                let experiment = if is_small { Experiment::small } else { Experiment::paper };
                let table = experiment(system, seed).run(gpu, &folder, progress)?;
                (table.to_string(), json!(table))
            }
        };
        Ok(Report::new(format!("{table}\n\nThe pictures are in {}.", folder.display()), json))
    }
}
