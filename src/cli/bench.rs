//! The `bench` command: its table, and the comparison with a saved run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::bench::{BenchOptions, Benchmarks, CASE_FORMS, Timing, bench_with};
use serde::Deserialize;

use super::Report;
use super::bench_shader::{ShaderOptions, described};
use super::context::Context;
use super::values::positive;

#[derive(Args)]
#[command(after_help = format!("Cases: {CASE_FORMS}.\n\nExample: fieldwright bench conv2d-4x96x50x50 --variants"))]
pub struct Bench {
    /// A case with its sizes and perhaps a /VARIANT, or part of the names of the usual cases.
    /// Or a shader of your own, and perhaps the case that it must match
    #[arg(value_name = "FILTER | FILE.wgsl")]
    filters: Vec<String>,
    /// Also time products with each tile
    #[arg(long)]
    variants: bool,
    /// Spend at least this long on each case
    #[arg(long, default_value = "1", value_parser = positive)]
    seconds: f64,
    /// Compare with a run that was saved from --json
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Run FILE.wgsl without bounds checks, as our kernels run. A stray index can then corrupt memory
    #[arg(long = "unsafe")]
    unchecked: bool,
    #[command(flatten)]
    shader: ShaderOptions,
}

fn saved_seconds(path: &Path) -> Result<HashMap<String, f64>> {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        seconds: f64,
    }
    #[derive(Deserialize)]
    struct Run {
        cases: Vec<Case>,
    }
    let run: Run = serde_json::from_slice(&std::fs::read(path)?)
        .context("it is not the output of bench --json")?;
    Ok(run.cases.into_iter().map(|case| (case.name, case.seconds)).collect())
}

fn table(run: &Benchmarks, speedups: &[Option<f64>]) -> String {
    let width = run.cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    let mixed =
        run.ceilings.mixed_gflops.map_or(String::new(), |rate| format!(", {rate:.0} mixed"));
    let compared = if speedups.iter().any(Option::is_some) { "  speed-up" } else { "" };
    let mut lines = vec![
        format!(
            "ceilings: {:.0} GFLOP/s in f32{mixed}; {:.0} GB/s",
            run.ceilings.gflops, run.ceilings.gbps
        ),
        format!(
            "{:width$}         ms  spread  device ms   GFLOP/s     GB/s  of ceiling{compared}",
            "case"
        ),
    ];
    for (case, speedup) in run.cases.iter().zip(speedups) {
        let Timing {
            name, seconds, spread, device_seconds, gflops, gbps, share_of_ceiling, ..
        } = case;
        let [gflops, gbps] =
            [gflops, gbps].map(|rate| rate.map_or(String::new(), |rate| format!("{rate:.1}")));
        let share =
            share_of_ceiling.map_or(String::new(), |share| format!("{:.0}%", 100.0 * share));
        let speedup = speedup.map_or(String::new(), |ratio| format!("{ratio:.2}"));
        let (wall, device, spread) = (1e3 * seconds, 1e3 * device_seconds, 100.0 * spread);
        let line = format!(
            "{name:width$}{wall:11.3}{spread:7.0}%{device:11.3}{gflops:>10}{gbps:>9}{share:>12}{speedup:>10}"
        );
        let remark = match case.relative_error {
            _ if case.fell_back_to_f32 => "  (fell back to f32)".to_owned(),
            Some(error) => format!("  (relative error {error:.1e})"),
            None => String::new(),
        };
        lines.push(format!("{}{remark}", line.trim_end()));
    }
    lines.join("\n")
}

impl Bench {
    pub fn asks_for_matrix_units(&self) -> bool {
        self.filters.iter().any(|name| name.contains("mixed") || name.contains("/cooperative"))
    }

    /// The times, and lines to go under their table.
    fn time(&self, context: &Context) -> Result<(Benchmarks, String)> {
        let (files, filters): (Vec<String>, Vec<String>) =
            self.filters.iter().cloned().partition(|own| own.to_lowercase().ends_with(".wgsl"));
        let Some(file) = files.first() else {
            let is_plain = self.shader == ShaderOptions::default() && !self.unchecked;
            ensure!(is_plain, "the options for a shader need its FILE.wgsl");
            let options = BenchOptions { filters, variants: self.variants, seconds: self.seconds };
            return Ok((
                bench_with(context.plain_gpu()?, &options, context.progress())?,
                String::new(),
            ));
        };
        ensure!(files.len() == 1 && filters.len() <= 1, "name one shader, and at most one case");
        let gpu = context.plain_gpu()?;
        let times =
            self.shader.time(gpu, file.as_ref(), filters.first(), self.unchecked, self.seconds);
        let times = times.with_context(|| format!("cannot time {file}"))?;
        let checks = if self.unchecked { "without" } else { "with" };
        let mut remarks =
            format!("\n{file} ran {checks} bounds checks: {}", described(&times.setup));
        if let [theirs, ours] = &times.run.cases[..] {
            let ratio = theirs.device_seconds / ours.device_seconds;
            remarks +=
                &format!("\nits result is right, and it takes {ratio:.2} times as long as ours");
        }
        Ok((times.run, remarks))
    }

    pub fn run(self, context: &Context) -> Result<Report> {
        let open = |path: &PathBuf| {
            saved_seconds(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let saved = self.compare.as_ref().map(open).transpose()?.unwrap_or_default();
        let (run, remarks) = self.time(context)?;
        let speedups = Vec::from_iter(
            run.cases.iter().map(|case| Some(saved.get(&case.name)? / case.seconds)),
        );
        let mut json = serde_json::to_value(&run)?;
        for (case, speedup) in speedups.iter().enumerate().filter(|(_, speedup)| speedup.is_some())
        {
            json["cases"][case]["speedup"] = (*speedup).into();
        }
        Ok(Report::new(table(&run, &speedups) + &remarks, json))
    }
}
