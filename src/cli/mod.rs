//! The command line. Each command returns a report, which is printed as text or as JSON.

mod bench;
mod bench_shader;
mod context;
mod convert;
mod demo;
mod device;
mod discover;
mod generate;
mod grid;
mod imputation;
mod impute;
mod inspect;
mod interrupt;
mod layout;
mod observe;
mod plot;
mod progress;
mod readings;
mod reconstruct;
mod reproduce;
mod score;
mod shaders;
mod simulate;
mod surrogate;
mod train;
mod tune;
mod values;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use fieldwright::Ranks;
use serde_json::{Value, json};

use context::{Common, Context};
use progress::say;

/// Learns a PDE and a diffusion prior from past trajectories, and reconstructs whole fields from a
/// few scattered readings.
#[derive(Parser)]
#[command(version, after_help = example("demo"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Generate Burgers data, hide 95% of a test set, reconstruct it, score it and draw it
    #[command(after_help = example("demo --out first-look"))]
    Demo(demo::Demo),
    /// Fill in a whole field from scattered readings, with any history and equation
    #[command(after_help = example("reconstruct readings.csv --history past.nc --minutes 10 -o field.nc"))]
    Reconstruct(reconstruct::Reconstruct),
    /// Make trajectories or pairs of a built-in system
    #[command(after_help = example("generate burgers --samples 1000 -o history.npz"))]
    Generate(generate::Generate),
    /// Keep a random share of a dataset's points
    #[command(after_help = example("observe truth.npz --fraction 0.05 -o readings.csv"))]
    Observe(observe::Observe),
    /// Find the equation behind complete trajectories
    #[command(after_help = example("discover history.npz -o law.toml"))]
    Discover(discover::Discover),
    /// Integrate an equation from a dataset's first frame
    #[command(after_help = example("simulate law.toml --from truth.npz -o simulated.npz"))]
    Simulate(simulate::Simulate),
    /// Train a diffusion prior on complete trajectories
    #[command(after_help = example("train history.npz --minutes 30 -o prior.safetensors"))]
    Train(train::Train),
    /// Find the best guidance on validation data, and add it to a prior's file
    #[command(after_help = example("tune prior.safetensors --validation truth.npz --fraction 0.05"))]
    Tune(tune::Tune),
    /// Fill in a field from readings, with a trained prior
    #[command(after_help = example("impute readings.csv --prior prior.safetensors --equation law.toml -o field.npz"))]
    Impute(impute::Impute),
    /// Learn to solve a family of problems from pairs of inputs and solutions
    #[command(subcommand, after_help = example("surrogate train solved.npz -o solver.safetensors"))]
    Surrogate(surrogate::Command),
    /// Say what a data, equation or model file holds, and how it would be read
    #[command(after_help = example("inspect past.nc"))]
    Inspect(inspect::Inspect),
    /// Rewrite data in another format, or pack a public benchmark as pairs
    #[command(after_help = example("convert waves.mat --field u=usol --select t=0:50 -o waves.nc"))]
    Convert(convert::Convert),
    /// Measure a result against the truth
    #[command(after_help = example("score field.npz truth.npz"))]
    Score(score::Score),
    /// Draw a dataset, pairs or a result
    #[command(after_help = example("plot field.npz --truth truth.npz -o field.png"))]
    Plot(plot::Plot),
    /// List the adapters, the default first
    #[command(after_help = example("devices --json"))]
    Devices,
    /// Check every kernel and gradient on this device against the host
    #[command(after_help = example("selftest conv"))]
    Selftest(device::Selftest),
    /// Write every variant of every shader, as a device of some kind would be given it
    #[command(after_help = example("shaders --language hlsl -o hlsl"))]
    Shaders(shaders::Shaders),
    /// Time kernels, operations, whole steps or a shader of your own
    Bench(bench::Bench),
    /// Run an experiment of either paper, and print its figures beside the paper's
    #[command(after_help = example("reproduce burgers --scale small"))]
    Reproduce(reproduce::Reproduce),
    /// Print the script with which a shell completes commands and options
    #[command(after_help = example("completions bash > fieldwright.bash"))]
    Completions { shell: Shell },
}

fn example(line: &str) -> String {
    format!("Example: fieldwright {line}")
}

fn completions(shell: Shell) -> Result<Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "fieldwright", &mut script);
    let script = String::from_utf8(script)?;
    Ok(Report::new(script.trim_end(), json!({ "script": script })))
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

fn wrote(path: &Path, data: &impl std::fmt::Display) -> String {
    format!("wrote {}: {data}", path.display())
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
        Command::Completions { shell } => completions(shell),
        Command::Devices => device::devices(),
        Command::Selftest(command) => command.run(context),
        Command::Shaders(command) => command.run(context),
        Command::Bench(command) => command.run(context),
        Command::Reproduce(command) => command.run(context),
    }
}

impl Command {
    fn gains_from_wide_vectors(&self) -> bool {
        use Command::{Completions, Convert, Inspect, Observe, Plot, Score, Shaders};
        let asks_for_units = matches!(self, Self::Bench(bench) if bench.asks_for_matrix_units());
        !asks_for_units
            && !matches!(
                self,
                Completions { .. }
                    | Convert(_)
                    | Inspect(_)
                    | Observe(_)
                    | Plot(_)
                    | Score(_)
                    | Shaders(_)
            )
    }

    fn is_shared_among_ranks(&self) -> bool {
        use Command::{Generate, Impute, Reconstruct, Surrogate, Train, Tune};
        matches!(self, Generate(_) | Train(_) | Tune(_) | Impute(_) | Reconstruct(_) | Surrogate(_))
    }
}

fn run_as(ranks: Ranks, Arguments { command, common }: Arguments) -> Result<()> {
    // In a task farm each rank has a command of its own.
    let task =
        format!("{:?} {:?}", std::env::current_dir(), Vec::from_iter(std::env::args_os().skip(1)));
    let is_farm = ranks.any(ranks.agreed(task.clone())? != task);
    let ranks = if is_farm { Ranks::default() } else { ranks };
    let (is_shared, json) = (command.is_shared_among_ranks(), common.json);
    if !is_shared && !ranks.is_lead() {
        return Ok(());
    }
    let context = Context::new(common, if is_shared { ranks } else { Ranks::default() });
    let report = run(command, &context).inspect_err(|_| {
        // The lead has usually failed likewise. It says so once, and that ends the job.
        if !ranks.is_lead() {
            std::thread::sleep(Duration::from_secs(5));
        }
    })?;
    context.finish();
    let text = if json { report.json.to_string() } else { report.text };
    context.on_lead(|| Ok(writeln!(std::io::stdout(), "{text}")?))?;
    report.failure.map_or(Ok(()), |cause| Err(anyhow::anyhow!(cause)))
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.command.gains_from_wide_vectors() && !arguments.common.is_mixed() {
        fieldwright::gpu::widen_vectors();
    }
    if Ranks::are_launched() && !cfg!(feature = "mpi") {
        say("this program was built without --features mpi, so each rank works alone");
    }
    match Ranks::join(|ranks| run_as(ranks, arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
