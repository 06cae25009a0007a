//! The command line. Each command returns a report, which is printed as text or as JSON.

mod bench;
mod context;
mod convert;
mod data;
mod demo;
mod device;
mod generate;
mod inspect;
mod interrupt;
mod layout;
mod learn;
mod progress;
mod readings;
mod reproduce;
mod sample;
mod surrogate;
mod tune;
mod values;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::Value;

use context::{Common, Context};

/// Learns a PDE and a diffusion prior from past trajectories, and reconstructs whole fields from a
/// few scattered readings.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Generate Burgers data, hide 95% of a test set, reconstruct it, score it and draw it
    Demo(demo::Demo),
    /// Discover, train, tune and impute in one go
    Reconstruct(sample::Reconstruct),
    /// Make trajectories or pairs of a built-in system
    Generate(generate::Generate),
    /// Keep a random share of a dataset's points
    Observe(data::Observe),
    /// Find the equation behind complete trajectories
    Discover(learn::Discover),
    /// Integrate an equation from a dataset's first frame
    Simulate(data::Simulate),
    /// Train a diffusion prior on complete trajectories
    Train(learn::Train),
    /// Find the best guidance on validation data, and add it to a prior's file
    Tune(tune::Tune),
    /// Fill in a field from readings, with a trained prior
    Impute(sample::Impute),
    /// Learn to solve a family of problems from pairs of inputs and solutions
    #[command(subcommand)]
    Surrogate(surrogate::Command),
    /// Say what a data, equation or model file holds, and how it would be read
    Inspect(inspect::Inspect),
    /// Rewrite data in another format, or pack a public benchmark as pairs
    Convert(convert::Convert),
    /// Measure a result against the truth
    Score(data::Score),
    /// Draw a dataset, pairs or a result
    Plot(data::Plot),
    /// List the adapters, the default first
    Devices,
    /// Check every kernel and gradient on this device against the host
    Selftest(device::Selftest),
    /// Time kernels, operations and whole steps
    Bench(bench::Bench),
    /// Run an experiment of either paper, and print its figures beside the paper's
    Reproduce(reproduce::Reproduce),
}

/// What a command has to say, for a person and for a script.
struct Report {
    text: String,
    json: Value,
    /// Why the command fails although it has a report.
    failure: Option<String>,
}

impl Report {
    fn new(text: impl Into<String>, json: Value) -> Self {
        Self { text: text.into(), json, failure: None }
    }
}

fn run(command: Command, context: &Context) -> Result<Report> {
    match command {
        Command::Demo(command) => command.run(context),
        Command::Reconstruct(command) => command.run(context),
        Command::Generate(command) => command.run(context),
        Command::Observe(command) => command.run(context),
        Command::Discover(command) => command.run(context),
        Command::Simulate(command) => command.run(context),
        Command::Train(command) => command.run(context),
        Command::Tune(command) => command.run(context),
        Command::Impute(command) => command.run(context),
        Command::Surrogate(command) => command.run(context),
        Command::Inspect(command) => command.run(context),
        Command::Convert(command) => command.run(context),
        Command::Score(command) => command.run(context),
        Command::Plot(command) => command.run(context),
        Command::Devices => device::devices(),
        Command::Selftest(command) => command.run(context),
        Command::Bench(command) => command.run(context),
        Command::Reproduce(command) => command.run(context),
    }
}

pub fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let json = common.json;
    let context = Context::new(common);
    let outcome = run(command, &context).and_then(|report| {
        context.finish();
        let text = if json { report.json.to_string() } else { report.text };
        writeln!(std::io::stdout(), "{text}")?;
        report.failure.map_or(Ok(()), |cause| Err(anyhow::anyhow!(cause)))
    });
    drop(context);
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(std::io::stderr(), "error: {error:#}").ok();
            ExitCode::FAILURE
        }
    }
}
