//! The command that makes trajectories of a built-in system, or pairs of a built-in problem.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use fieldwright::Dataset;
use fieldwright::data::Pairs;
use fieldwright::pde::{GenerateOptions, Problem, System};
use serde_json::json;

use super::context::Context;
use super::simulate::Solving;
use super::values::{count, positive};
use super::{Report, wrote};

fn names() -> Vec<&'static str> {
    let systems = System::value_variants().iter().map(|system| system.name());
    systems.chain(["darcy", "vorticity"]).collect()
}

#[derive(Args)]
pub struct Generate {
    /// The last two give pairs, and the others datasets
    #[arg(value_parser = names())]
    system: String,
    /// How many trajectories or pairs
    #[arg(long, value_name = "N", value_parser = count)]
    samples: usize,
    /// The file to write
    #[arg(short, long, value_name = "DATA")]
    output: PathBuf,
    /// Points along each axis [default: the system's own]
    #[arg(long, value_name = "N", value_parser = count)]
    grid: Option<usize>,
    /// For pairs, about the most points that the solver uses [default: 421 or 256]
    #[arg(long, value_name = "N", value_parser = count)]
    solver_grid: Option<usize>,
    /// For vorticity [default: 1e-3]
    #[arg(long, value_name = "NU", value_parser = positive)]
    viscosity: Option<f64>,
    /// For vorticity, all frames; the first ten are the input [default: 20]
    #[arg(long, value_name = "T", value_parser = count)]
    frames: Option<usize>,
    #[command(flatten)]
    solving: Solving,
}

impl Generate {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [])?;
        ensure!(
            self.system == "vorticity" || (self.viscosity.is_none() && self.frames.is_none()),
            "--viscosity and --frames are for vorticity"
        );
        // Small enough for any JSON reader to hold exactly.
        let seed = context.given_seed().unwrap_or_else(|| rand::random::<u64>() >> 12);
        let (seed, samples) = (context.ranks.agreed(seed)?, self.samples);
        let mut report = match System::from_str(&self.system, false) {
            Ok(system) => self.trajectories(system, seed, context)?,
            Err(_) => self.pairs(seed, context)?,
        };
        report.text += &format!(", seed {seed}");
        (report.json["seed"], report.json["samples"]) = (seed.into(), samples.into());
        Ok(report)
    }

    fn trajectories(self, system: System, seed: u64, context: &Context) -> Result<Report> {
        ensure!(self.solver_grid.is_none(), "--solver-grid is for darcy and vorticity");
        Dataset::check_name(&self.output, system.fields().len())?;
        let (gpu, dtype) = context.solving_gpu()?;
        let options =
            GenerateOptions { points: self.grid, solver: self.solving.options(dtype), seed };
        let dtype = system.solver_options(&options.solver).dtype_on(gpu);
        let data = system.generate(gpu, self.samples, &options, context.progress())?;
        context.on_lead(|| data.save(&self.output))?;
        Ok(Report::new(wrote(&self.output, &data), json!({ "precision": dtype })))
    }

    fn pairs(self, seed: u64, context: &Context) -> Result<Report> {
        ensure!(
            self.solving.is_plain(),
            "{} has its own solver; leave out --rtol, --atol and --solver",
            self.system
        );
        Pairs::check_name(&self.output)?;
        let mut problem = match self.system.as_str() {
            "darcy" => Problem::darcy(self.grid.unwrap_or(85)),
            _ => Problem::vorticity(self.grid.unwrap_or(64), self.viscosity.unwrap_or(1e-3)),
        };
        if let (Problem::Vorticity { frames, .. }, Some(given)) = (&mut problem, self.frames) {
            *frames = given;
        }
        let problem = self.solver_grid.map_or(problem, |points| problem.solved_on(points));
        let pairs =
            problem.generate_among(context.ranks, self.samples, seed, context.progress())?;
        context.on_lead(|| pairs.save(&self.output))?;
        Ok(Report::new(wrote(&self.output, &pairs), json!({ "problem": problem })))
    }
}
