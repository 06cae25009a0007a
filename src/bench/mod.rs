//! Times kernels, operations and whole steps, each after checking its result.

mod ceilings;
mod names;
mod operations;
mod solves;
mod standalone;
mod steps;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::gpu::{Gpu, Options, Precision, Tiling};
use crate::ops::gemm_variants;
use crate::progress::Progress;
pub use ceilings::Ceilings;
pub use names::CASE_FORMS;
pub use standalone::{ShaderSetup, ShaderTimes, bench_shader};

/// The first calls compile shaders, fill the pool and record the step.
const WARM_UP: usize = 2;
/// Each case is called at least this often, unless that would take `PATIENCE` times its seconds.
const CALLS: usize = 5;
const PATIENCE: f64 = 20.0;

/// What to time.
#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// Each is a case's name, or part of the names of usual ones. With none, all usual ones run.
    pub filters: Vec<String>,
    /// Whether products are also timed with each tile.
    pub variants: bool,
    /// The least time to spend on a case.
    pub seconds: f64,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self { filters: Vec::new(), variants: false, seconds: 1.0 }
    }
}

/// The time of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The case. A suffix names a variant: `/mixed`, a tiling such as `/workgroup`, or a tile.
    pub name: String,
    /// Whether the case asked for the matrix units and ran in f32 all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fell_back_to_f32: bool,
    /// The median time of one call, including the wait for the device.
    pub seconds: f64,
    /// The distance between the quartiles of that time, as a share of it.
    pub spread: f64,
    /// The median time of a call on the device alone. The rates are for this.
    pub device_seconds: f64,
    /// Billions of floating-point operations per second, where they can be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gflops: Option<f64>,
    /// Billions of bytes per second, counting the least that must be read and written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gbps: Option<f64>,
    /// The greater of the two rates, each as a share of its ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_ceiling: Option<f64>,
    /// For a solve, its relative L2 distance from one with far finer steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relative_error: Option<f64>,
}

/// What [`bench_with`] returns.
#[derive(Clone, Debug, Serialize)]
pub struct Benchmarks {
    /// The device.
    pub adapter: String,
    /// Its limits.
    pub ceilings: Ceilings,
    /// The cases, in the order asked for.
    pub cases: Vec<Timing>,
}

/// Times the part of a call that it is given.
type Stopwatch<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>;

/// A case that has been set up and checked.
struct Workload {
    call: Box<dyn FnMut(Stopwatch<'_>) -> Result<()>>,
    operations: Option<usize>,
    bytes: Option<usize>,
    error: Option<f64>,
}

impl Workload {
    /// The quartiles of the times that `clock` gives the calls.
    fn quartiles(
        &mut self,
        calls: usize,
        seconds: f64,
        clock: impl Fn(&mut dyn FnMut() -> Result<()>) -> Result<f64>,
    ) -> Result<[f64; 3]> {
        let (began, mut times) = (Instant::now(), Vec::new());
        let limit = |done: usize| if done < calls { PATIENCE * seconds } else { seconds };
        while times.is_empty() || began.elapsed().as_secs_f64() < limit(times.len()) {
            (self.call)(&mut |work| clock(work).map(|time| times.push(time)))?;
        }
        times.sort_by(f64::total_cmp);
        Ok([1, 2, 3].map(|quarter| times[times.len() * quarter / 4]))
    }

    fn time(mut self, gpu: &Gpu, name: &str, seconds: f64, ceilings: &Ceilings) -> Result<Timing> {
        let by_wall_clock = |work: &mut dyn FnMut() -> Result<()>| {
            gpu.wait()?;
            let clock = Instant::now();
            work().and_then(|()| gpu.wait()).map(|()| clock.elapsed().as_secs_f64())
        };
        (0..WARM_UP).try_for_each(|_| (self.call)(&mut |work| work()))?;
        let before = gpu.matrix_dispatches();
        // A GPU that has waited for the host needs steady work to raise its clock.
        let began = Instant::now();
        while !gpu.summary().is_cpu && began.elapsed().as_secs_f64() < seconds {
            (self.call)(&mut |work| work())?;
        }
        let [low, median, high] = self.quartiles(CALLS, seconds, by_wall_clock)?;
        let [_, device_seconds, _] =
            self.quartiles(3, seconds / 4.0, |work| gpu.device_seconds(work))?;
        let [gflops, gbps] =
            [self.operations, self.bytes].map(|count| Some(count? as f64 / device_seconds / 1e9));
        let is_mixed = gpu.matrix_dispatches() > before;
        let most_gflops = ceilings.mixed_gflops.filter(|_| is_mixed).unwrap_or(ceilings.gflops);
        let shares = [gflops.map(|rate| rate / most_gflops), gbps.map(|rate| rate / ceilings.gbps)];
        Ok(Timing {
            name: name.to_owned(),
            fell_back_to_f32: gpu.matrix_units().is_some() && !is_mixed,
            seconds: median,
            spread: (high - low) / median,
            device_seconds,
            gflops,
            gbps,
            share_of_ceiling: shares.into_iter().flatten().reduce(f64::max),
            relative_error: self.error,
        })
    }
}

/// The device as it was given, and opened again for each kernel that it would not use itself.
struct Devices<'a> {
    given: &'a Gpu,
    others: HashMap<(Tiling, bool), Gpu>,
}

impl Devices<'_> {
    fn for_variant(&mut self, variant: &str) -> Result<Gpu> {
        let own = (self.given.tiling(), self.given.matrix_units().is_some());
        let wanted = match variant.split('-').next() {
            Some("f32") => (own.0, false),
            Some("registers") => (Tiling::Registers, false),
            Some("workgroup") => (Tiling::Workgroup, false),
            Some("mixed" | "cooperative") => (own.0, true),
            _ => own,
        };
        let options = Options {
            tiling: Some(wanted.0),
            precision: if wanted.1 { Precision::Mixed } else { Precision::F32 },
            ..self.given.options().clone()
        };
        let gpu = match self.others.entry(wanted) {
            _ if wanted == own => self.given.clone(),
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => unknown.insert(Gpu::open(options)?).clone(),
        };
        let known =
            [vec!["", "f32", "mixed", "registers", "workgroup"], gemm_variants(&gpu)].concat();
        ensure!(
            known.contains(&variant),
            "there is no variant '{variant}'; there are {}",
            known[1..].join(", ")
        );
        Ok(gpu)
    }

    /// The usual cases, with products and attention on each kernel that the device can run.
    fn usual_names(&self) -> Vec<String> {
        let other =
            if self.given.tiling() == Tiling::Registers { "/workgroup" } else { "/registers" };
        let has_units =
            self.given.summary().matrix_units.is_some() && !self.given.options().baseline;
        let with_variants = |name: &&'static str| {
            let has_variants = names::is_product(name) || name.starts_with("attention");
            let suffixes = [
                Some(""),
                has_variants.then_some(other),
                (has_variants && has_units).then_some("/mixed"),
            ];
            let name = *name;
            suffixes.into_iter().flatten().map(move |suffix| format!("{name}{suffix}"))
        };
        names::USUAL.iter().flat_map(with_variants).collect()
    }
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, ""))
}

/// Launches the kernels of the case called `name` on a stand-in, where its check means nothing.
pub(crate) fn launch_case(stand_in: &Gpu, name: &str) {
    drop(names::parse(name).expect("the case exists")(stand_in));
}

/// Times the usual cases whose name contains `filter` on `gpu`, or the one case that it names.
pub fn bench(gpu: &Gpu, filter: &str, progress: &dyn Progress) -> Result<Vec<Timing>> {
    let options = BenchOptions { filters: vec![filter.to_owned()], ..Default::default() };
    Ok(bench_with(gpu, &options, progress)?.cases)
}

/// Measures the ceilings of `gpu`, and times the cases that `options` select.
pub fn bench_with(
    gpu: &Gpu,
    options: &BenchOptions,
    progress: &dyn Progress,
) -> Result<Benchmarks> {
    let mut devices = Devices { given: gpu, others: HashMap::new() };
    let usual = devices.usual_names();
    let selected = options.filters.iter().map(|filter| names::select(filter, &usual));
    let selected = selected.collect::<Result<Vec<_>>>()?.concat();
    let mut runs = Vec::new();
    for name in if selected.is_empty() { usual } else { selected } {
        let (case, device) = (split(&name).0.to_owned(), devices.for_variant(split(&name).1)?);
        let has_tiles = options.variants && names::is_product(&case);
        let tiles = gemm_variants(&device).into_iter().filter(|_| has_tiles);
        let all = std::iter::once(name).chain(tiles.map(|tile| format!("{case}/{tile}")));
        runs.extend(all.map(|name| (name, device.clone())));
    }

    let plain = devices.for_variant("f32")?;
    let mixed = runs.iter().map(|(_, gpu)| gpu).find(|gpu| gpu.matrix_units().is_some());
    let ceilings = Ceilings::of(&plain, mixed)?;
    let mut cases = Vec::new();
    for (name, gpu) in &runs {
        let (case, variant) = split(name);
        let prepare = names::parse(case).expect("only cases are selected");
        let timing =
            gpu.with_variant(variant, || prepare(gpu)?.time(gpu, name, options.seconds, &ceilings));
        cases.push(timing.with_context(|| format!("cannot time {name}"))?);
        gpu.release_idle();
        progress.update("timing", cases.len() as f64 / runs.len() as f64);
    }
    Ok(Benchmarks { adapter: gpu.summary().to_string(), ceilings, cases })
}
