//! The options that commands share, and the device, files and progress that follow from them.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, ValueEnum};
use fieldwright::data::{Layout, Pairs, Readings, Selection, check_writable, is_table};
use fieldwright::diffusion::{GuidanceKind, GuidanceSchedule, GuidanceSettings, Prior};
use fieldwright::gpu::{self, Options};
use fieldwright::pde::{Boundaries, Boundary, Law};
use fieldwright::{DType, Dataset, Gpu, Progress, Recipe};

use super::progress::Display;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Precision {
    F32,
    F64,
    Mixed,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Print the report as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// Seed all randomness [default: 0, and a fresh one for generate]
    #[arg(long, global = true, value_name = "S")]
    seed: Option<u64>,
    /// Use the adapter whose name contains this
    #[arg(long, global = true, value_name = "NAME")]
    adapter: Option<String>,
    /// The arithmetic: f32, f64 for generate and simulate, or mixed for networks [default: f64 if
    /// the tolerance needs it, and mixed on a GPU with matrix units]
    #[arg(long, global = true)]
    precision: Option<Precision>,
    /// Hyperparameters: a TOML file, or a built-in name such as burgers
    #[arg(long, global = true, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Keep to wgpu's default limits, with every optional feature off
    #[arg(long, global = true)]
    baseline: bool,
    /// List the time that each kernel took; slows the command down
    #[arg(long, global = true)]
    profile: bool,
}

/// Options for data in another layout. They apply to every data file that a command reads.
#[derive(Args)]
#[command(next_help_heading = "Data in another layout")]
pub struct Reading {
    /// Read this array as a field, perhaps under a new name; repeatable
    #[arg(long, value_name = "[NEW=]NAME")]
    field: Vec<String>,
    /// Take an axis's coordinates from an array (t=tt) or from START:STEP (x=0:0.1); repeatable
    #[arg(long, value_name = "AXIS=NAME", value_parser = pair)]
    coord: Vec<(String, String)>,
    /// The order of the fields' axes, from sample, t, x and y
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    axes: Vec<String>,
    /// Keep a range of indices, as in t=0:42 or x=::2; repeatable
    #[arg(long, value_name = "AXIS=RANGE")]
    select: Vec<Selection>,
    /// The boundary, in place of the equation's or one chosen from the data
    #[arg(long)]
    pub boundary: Option<Boundary>,
}

fn pair(text: &str) -> Result<(String, String)> {
    let (left, right) = text.split_once('=').context("write AXIS=NAME")?;
    Ok((left.to_owned(), right.to_owned()))
}

pub fn positive(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value > 0.0)
        .context("expected a number above zero")
}

pub fn not_negative(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .context("expected zero or more")
}

pub fn fraction(text: &str) -> Result<f64> {
    positive(text)
        .ok()
        .filter(|&value| value <= 1.0)
        .context("expected a share above 0 and at most 1, such as 0.05")
}

pub fn count(text: &str) -> Result<usize> {
    text.parse().ok().filter(|&value| value > 0).context("expected a whole number above zero")
}

impl Reading {
    fn layout(&self) -> Layout {
        let renamed = |text: &String| pair(text).unwrap_or((text.clone(), text.clone()));
        Layout {
            fields: self.field.iter().map(renamed).collect(),
            coordinates: self.coord.clone(),
            axes: self.axes.clone(),
            selections: self.select.clone(),
        }
    }

    /// Whether no option says anything about the layout.
    pub fn is_plain(&self) -> bool {
        self.field.is_empty()
            && self.coord.is_empty()
            && self.axes.is_empty()
            && self.select.is_empty()
    }

    /// Whether `path` is to be read as pairs, by what it holds or what the options make of it.
    pub fn is_pairs(&self, path: &Path) -> bool {
        match self.layout().fields.as_slice() {
            [] => {
                self.coord.is_empty()
                    && !self.axes.iter().any(|axis| axis == "t")
                    && Pairs::is_in(path)
            }
            fields => {
                ["input", "output"].iter().all(|name| fields.iter().any(|(new, _)| new == name))
            }
        }
    }

    pub fn pairs(&self, path: &Path, context: &Context) -> Result<Pairs> {
        let pairs = Pairs::open_as(path, &self.layout())?;
        context.progress().note(&format!("{}: {pairs}", path.display()));
        Ok(pairs)
    }

    pub fn open(&self, path: &Path, context: &Context) -> Result<Dataset> {
        let data = Dataset::open_as(path, &self.layout(), context.progress())?;
        context.progress().note(&format!("{}: {data}", path.display()));
        Ok(data)
    }

    pub fn open_some(&self, path: Option<&PathBuf>, context: &Context) -> Result<Option<Dataset>> {
        path.map(|path| self.open(path, context)).transpose()
    }

    /// Readings on the grid of `result`: a dataset, or a table with each at its nearest point.
    pub fn readings(
        &self,
        path: Option<&PathBuf>,
        result: &Dataset,
        context: &Context,
    ) -> Result<Option<Dataset>> {
        let Some(table) = path.filter(|path| is_table(path)) else {
            return self.open_some(path, context);
        };
        let readings = Readings::open(table, &result.grid, &result.fields, &result.labels)?;
        Ok(Some(readings.at_times(result.grid.times.clone())?.snapped()))
    }

    /// A dataset that must be complete.
    pub fn history(&self, path: &Path, context: &Context) -> Result<Dataset> {
        let history = self.open(path, context)?;
        history
            .check_complete()
            .with_context(|| format!("cannot learn from {}", path.display()))?;
        Ok(history)
    }

    pub fn law(&self, path: &Path) -> Result<Law> {
        let law = Law::open(path)?;
        Ok(Law { boundary: self.boundary.map_or(law.boundary, Boundaries::All), ..law })
    }
}

/// Refuses, before any work, an output that cannot be written or that would replace an input.
pub fn check_output<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    if let Ok(target) = output.canonicalize() {
        let replaces =
            inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target));
        ensure!(
            !replaces,
            "{} is also an input; choose another name for the output",
            output.display()
        );
    }
    check_writable(output)
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot create the folder {}", path.display()))
}

pub struct Context {
    common: Common,
    display: Display,
    gpu: OnceCell<Gpu>,
}

impl Context {
    pub fn new(common: Common) -> Self {
        Self { common, display: Display::default(), gpu: OnceCell::new() }
    }

    pub fn progress(&self) -> &dyn Progress {
        &self.display
    }

    pub fn given_seed(&self) -> Option<u64> {
        self.common.seed
    }

    pub fn seed(&self) -> u64 {
        self.common.seed.unwrap_or(0)
    }

    pub fn recipe(&self) -> Result<Recipe> {
        self.common.recipe.as_ref().map_or(Ok(Recipe::default()), Recipe::open)
    }

    /// The guidance to start from: the recipe's, or else the prior's, under `schedule` if given.
    pub fn guidance(
        &self,
        prior: &Prior,
        kind: GuidanceKind,
        schedule: Option<GuidanceSchedule>,
    ) -> Result<GuidanceSettings> {
        let settings = self.recipe()?.guidance.remove(&kind).unwrap_or(prior.guidance(kind));
        Ok(schedule.map_or(settings, |schedule| settings.with_schedule(schedule)))
    }

    pub fn device_options(&self) -> Options {
        let Common { adapter, baseline, profile, precision, .. } = &self.common;
        Options {
            precision: match precision {
                Some(Precision::Mixed) => gpu::Precision::Mixed,
                None | Some(Precision::F32 | Precision::F64) => gpu::Precision::F32,
            },
            adapter: adapter.clone(),
            baseline: *baseline,
            profile: *profile,
            ..Default::default()
        }
    }

    fn open_device(&self, usual: gpu::Precision) -> Result<&Gpu> {
        let mut options = self.device_options();
        if self.common.precision.is_none() {
            options.precision = usual;
        }
        let gpu = Gpu::open(options)?;
        let mixed = if gpu.matrix_units().is_some() { ", networks in mixed precision" } else { "" };
        self.display.note(&format!("device: {}{mixed}", gpu.summary()));
        Ok(self.gpu.get_or_init(|| gpu))
    }

    fn network_device(&self, usual: gpu::Precision) -> Result<&Gpu> {
        ensure!(
            self.common.precision != Some(Precision::F64),
            "only generate and simulate can run in f64"
        );
        self.open_device(usual)
    }

    /// The device, for work that is never in f64.
    pub fn gpu(&self) -> Result<&Gpu> {
        self.network_device(gpu::Precision::Fastest)
    }

    /// The same, in f32 unless mixed precision is asked for.
    pub fn plain_gpu(&self) -> Result<&Gpu> {
        self.network_device(gpu::Precision::F32)
    }

    /// The device and the arithmetic, for work that is the solver's alone.
    pub fn solving_gpu(&self) -> Result<(&Gpu, Option<DType>)> {
        let dtype = |precision| if precision == Precision::F64 { DType::F64 } else { DType::F32 };
        Ok((self.open_device(gpu::Precision::F32)?, self.common.precision.map(dtype)))
    }

    /// Clears the progress bar, and lists the kernels' times if they were taken.
    pub fn finish(&self) {
        self.display.clear();
        let Some(gpu) = self.gpu.get().filter(|_| self.common.profile) else { return };
        let mut kernels = Vec::from_iter(gpu.kernel_times());
        kernels.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        let total = gpu::KernelTime {
            dispatches: kernels.iter().map(|(_, time)| time.dispatches).sum(),
            seconds: kernels.iter().map(|(_, time)| time.seconds).sum(),
        };
        for (name, time) in kernels.into_iter().chain([("all kernels".to_owned(), total)]) {
            let (milliseconds, share) =
                (1e3 * time.seconds, 100.0 * time.seconds / total.seconds.max(1e-12));
            self.display.note(&format!(
                "{name:52}{milliseconds:11.2} ms{share:6.1}%{:9} dispatches",
                time.dispatches
            ));
        }
        self.display.note(&format!("peak device memory: {} MiB", gpu.peak_bytes() >> 20));
    }
}
