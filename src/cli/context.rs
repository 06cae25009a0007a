//! The options that commands share, and the device, checks and progress that follow from them.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, ValueEnum};
use fieldwright::data::{Claim, check_writable};
use fieldwright::diffusion::{GuidanceKind, GuidanceSchedule, GuidanceSettings, Prior};
use fieldwright::gpu::{self, Options};

use fieldwright::{Checkpoints, DType, Gpu, Progress, Ranks, Recipe};

use super::progress::{Display, say};
use super::values::count;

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
    /// Use the adapter with this index in `devices`, or whose name contains this
    #[arg(long, global = true, value_name = "NAME|INDEX")]
    adapter: Option<String>,
    /// The arithmetic: f32, f64 for generate and simulate, or mixed for networks [default: f64 if
    /// the tolerance needs it, and mixed on a GPU with matrix units]
    #[arg(long, global = true)]
    precision: Option<Precision>,
    /// Hyperparameters: a TOML file, or a built-in name such as burgers
    #[arg(long, global = true, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Give a network at most this many samples at once [default: as many as fit]
    #[arg(long, global = true, value_name = "N", value_parser = count)]
    micro_batch: Option<usize>,
    /// Use at most this much device memory [default: all of it]
    #[arg(long, global = true, value_name = "MIB", value_parser = count)]
    memory: Option<usize>,
    /// Keep to wgpu's default limits, with every optional feature off
    #[arg(long, global = true)]
    baseline: bool,
    /// List the time that each kernel took; slows the command down
    #[arg(long, global = true)]
    profile: bool,
}

impl Common {
    pub fn is_mixed(&self) -> bool {
        self.precision == Some(Precision::Mixed)
    }
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| {
        let in_folder = || {
            Some(
                std::path::absolute(path)
                    .ok()?
                    .parent()?
                    .canonicalize()
                    .ok()?
                    .join(path.file_name()?),
            )
        };
        path.canonicalize().ok().or_else(in_folder)
    };
    resolved(a).is_some_and(|a| Some(a) == resolved(b))
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot create the folder {}", path.display()))
}

pub struct Context {
    common: Common,
    pub ranks: Ranks,
    display: Display,
    gpu: OnceCell<Gpu>,
    claims: RefCell<HashMap<PathBuf, Claim>>,
}

impl Context {
    pub fn new(common: Common, ranks: Ranks) -> Self {
        let display = Display::new(ranks.is_lead());
        Self { common, ranks, display, gpu: OnceCell::new(), claims: RefCell::default() }
    }

    pub fn progress(&self) -> &dyn Progress {
        &self.display
    }

    /// Refuses, before any work, an output that cannot be written or that would replace an input.
    pub fn check_output<'a>(
        &'a self,
        output: &Path,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        let mut inputs = inputs.into_iter().chain(&self.common.recipe);
        ensure!(
            !inputs.any(|input| input.exists() && is_same_file(input, output)),
            "{} is also an input; choose another name for the output",
            output.display()
        );
        self.on_lead(|| check_writable(output).and_then(|()| self.claim(output)))
    }

    /// Refuses an output that another process of the same launch is working on.
    pub fn claim(&self, output: &Path) -> Result<()> {
        let mut claims = self.claims.borrow_mut();
        if Ranks::may_have_siblings() && !claims.contains_key(output) {
            let claim = Claim::of(output)?.with_context(|| {
                format!(
                    "another process is writing {} too, and the launcher has not joined them; give \
                     each its own output, or start a build with --features mpi by mpirun or srun --mpi=pmix",
                    output.display()
                )
            })?;
            claims.insert(output.to_owned(), claim);
        }
        Ok(())
    }

    /// Only one rank writes.
    pub fn on_lead(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.ranks.is_lead() { write() } else { Ok(()) }
    }

    /// From now on, Ctrl-C lets training save first.
    pub fn listen_for_interrupt(&self) -> Result<()> {
        self.display.interrupt.listen(self.ranks.is_lead())
    }

    /// Runs a `job` that ends by writing `output`, with checkpoints beside that until it has.
    pub fn resumably<T>(
        &self,
        output: &Path,
        resume: bool,
        job: impl FnOnce(&dyn Progress) -> Result<T>,
    ) -> Result<T> {
        let checkpoints = Checkpoints::beside(output, resume);
        self.on_lead(|| check_writable(&checkpoints.training))?;
        self.listen_for_interrupt()?;
        let outcome = job(&checkpoints.around(&self.display))?;
        self.on_lead(|| checkpoints.remove()).map(|()| outcome)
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
        let Common { adapter, baseline, profile, precision, micro_batch, memory, .. } =
            &self.common;
        Options {
            precision: match precision {
                Some(Precision::Mixed) => gpu::Precision::Mixed,
                None | Some(Precision::F32 | Precision::F64) => gpu::Precision::F32,
            },
            adapter: adapter.clone(),
            baseline: *baseline,
            profile: *profile,
            micro_batch: *micro_batch,
            ranks: self.ranks,
            memory: memory.map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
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
        match self.ranks.count() {
            1 => self.display.note(&format!("device: {}{mixed}", gpu.summary())),
            all => say(&format!("rank {} of {all}: {}{mixed}", self.ranks.own(), gpu.summary())),
        }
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
