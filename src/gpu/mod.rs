//! The runtime: adapter, buffer pool, pipelines and batched dispatch. Only this layer names wgpu.
//!
//! Work is recorded, not run: [`Gpu::launch`] appends to a list that is submitted in batches.
//! A failure on the device is kept, and returned by the next [`Gpu::read`] or [`Gpu::wait`].

mod abilities;
mod adapter;
mod affinity;
mod choice;
mod exhaustion;
mod grants;
mod launch;
mod pipeline;
mod pool;
mod queue;
mod receipts;
mod recording;
mod shader;
mod speed;
mod stand_in;
mod standalone;
mod timing;
mod transfer;
mod translate;
mod tuning;
mod vector_width;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

pub use abilities::MatrixUnits;
pub use adapter::{AdapterSummary, Options, Precision, Tiling};
pub use choice::adapters;
pub use grants::Card;
pub use launch::{Launch, Param};
pub use pool::Buffer;
pub(crate) use recording::Recording;
pub use shader::Shader;
pub use standalone::{Binding, Standalone};
pub use timing::KernelTime;
pub use translate::{Target, translate};
pub use vector_width::widen_vectors;

/// An open device. Clones are cheap and share it.
#[derive(Clone)]
pub struct Gpu(Rc<Device>);

struct Device {
    raw: wgpu::Device,
    summary: AdapterSummary,
    options: Options,
    max_binding: usize,
    max_groups: usize,
    subgroup: usize,
    lanes: usize,
    nominal_speed: f64,
    /// Operations per second, once they have been measured.
    speed: Cell<Option<f64>>,
    is_stand_in: bool,
    target: Target,
    workgroup_bytes: usize,
    max_team: usize,
    matrix_units: Option<MatrixUnits>,
    dedicated_memory: Option<usize>,
    /// By variant, and by whether it has run-time checks.
    pipelines: RefCell<HashMap<(Shader, bool), Rc<pipeline::Pipeline>>>,
    pool: RefCell<pool::Pool>,
    queue: RefCell<queue::Queue>,
    recording: RefCell<Option<Recording>>,
    receipts: Option<receipts::Receipts>,
    staging: OnceCell<wgpu::Buffer>,
    stamps: Option<timing::Stamps>,
    times: RefCell<timing::Times>,
    tuning: RefCell<tuning::Tuning>,
    /// The first failure only, since later ones are its consequences.
    failure: Arc<OnceLock<String>>,
    /// Why memory has run out, until the work is tried again with less.
    exhaustion: RefCell<Option<String>>,
    micro_batch: Cell<Option<usize>>,
}

impl Gpu {
    /// What the device is.
    pub fn summary(&self) -> &AdapterSummary {
        &self.0.summary
    }

    /// The options that the device was opened with.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The processes that share its work.
    pub fn ranks(&self) -> crate::ranks::Ranks {
        self.0.options.ranks
    }

    /// The language that its driver is given.
    pub fn target(&self) -> Target {
        self.0.target
    }

    /// The family of kernel variants in use.
    pub fn tiling(&self) -> Tiling {
        let suited = if self.0.summary.is_cpu { Tiling::Registers } else { Tiling::Workgroup };
        self.0.options.tiling.unwrap_or(suited)
    }

    /// Whether kernels may take the forms that pay on lavapipe alone; see `values.wgsl`. No other CPU
    /// adapter has numbers of 64 bits of both kinds.
    pub(crate) fn suits_lavapipe(&self) -> bool {
        let wide = wgpu::Features::SHADER_INT64 | wgpu::Features::SHADER_F64;
        let is_lavapipe = self.0.summary.is_cpu && self.0.raw.features().contains(wide);
        is_lavapipe && self.tiling() == Tiling::Registers
    }

    /// The smallest workgroup that fills a CPU adapter's vectors. No kernel relies on it.
    pub fn lanes(&self) -> usize {
        self.0.lanes
    }

    /// Whether a workgroup of [`lanes`](Self::lanes) is one vector of lavapipe's, and so needs no
    /// barrier. A kernel that has any pays double for each load there.
    pub(crate) fn runs_in_lockstep(&self) -> bool {
        self.suits_lavapipe() && self.0.subgroup >= self.lanes()
    }

    /// Whether it may end an invocation's loops after 65,535 iterations in all, as old Mesa does.
    pub(crate) fn limits_loops(&self) -> bool {
        let version = self
            .0
            .summary
            .driver
            .split_once("Mesa ")
            .and_then(|own| own.1.split('.').next()?.parse().ok());
        version.is_none_or(|own: u32| own < 26)
    }

    /// The most storage buffers that a kernel can use.
    pub(crate) fn max_buffers(&self) -> usize {
        self.0.raw.limits().max_storage_buffers_per_shader_stage as usize
    }

    /// How many invocations should share `items` pieces of work that end in one sum.
    pub fn team_size(&self, items: usize) -> usize {
        // Mesa 22 ends an invocation's loops after 65,535 iterations in all.
        let fewest = items.div_ceil(16_384).next_power_of_two();
        match self.tiling() {
            Tiling::Registers => self.lanes().max(fewest).min(256),
            Tiling::Workgroup => items.div_ceil(4).next_power_of_two().clamp(32, 256),
        }
    }

    /// The invocations of a workgroup that streams through `items`, and the items that each takes.
    /// With more than one each, it prefetches them, which is only for items that are four f32.
    pub(crate) fn streaming_team(&self, items: usize, is_wide: bool) -> [usize; 2] {
        let outgrows_cache = is_wide && items >= 1 << 15 && self.suits_lavapipe();
        if outgrows_cache { [self.lanes(), 64 / self.lanes()] } else { [256, 1] }
    }

    /// The operations per second to expect of a network on this kind of device. It is a rule of
    /// thumb and not a measurement, so that what is chosen from it repeats.
    pub fn nominal_speed(&self) -> f64 {
        self.0.nominal_speed
    }

    /// Whether kernels can compute in f64.
    pub fn has_f64(&self) -> bool {
        self.0.raw.features().contains(wgpu::Features::SHADER_F64)
    }

    /// The matrix units, if [`Options::precision`] asks for them and the device has any.
    pub fn matrix_units(&self) -> Option<MatrixUnits> {
        self.0.matrix_units
    }

    /// The memory that a workgroup may share.
    pub fn workgroup_bytes(&self) -> usize {
        self.0.workgroup_bytes
    }

    /// The most invocations in a workgroup.
    pub fn max_team(&self) -> usize {
        self.0.max_team
    }

    /// The largest tensor that a kernel can use, in bytes. Callers split batches to fit.
    pub fn max_binding(&self) -> usize {
        self.0.max_binding
    }

    /// The bytes of activations that a tape should keep at once: a quarter of a GPU's own memory,
    /// and at least what nearly all devices of its kind can spare.
    pub fn activation_budget(&self) -> usize {
        let least = if self.0.summary.is_cpu { 1 << 30 } else { 2 << 30 };
        let share = self.0.dedicated_memory.unwrap_or(0) / 4;
        self.0.options.activation_budget.unwrap_or(share.max(least))
    }

    /// Every shader variant compiled so far, with what this device adds to its defines.
    pub fn compiled(&self) -> Vec<Shader> {
        self.0.pipelines.borrow().values().map(|pipeline| pipeline.shader.clone()).collect()
    }

    /// How many dispatches have used the matrix units. Where those cannot be used, f32 is.
    pub fn matrix_dispatches(&self) -> usize {
        self.0.queue.borrow().matrix_dispatches
    }

    fn fail(&self, cause: String) {
        self.0.failure.get_or_init(|| cause);
    }

    /// Whether work must not be sent to the device.
    fn is_halted(&self) -> bool {
        self.is_stand_in() || self.health().is_err()
    }

    pub(crate) fn health(&self) -> anyhow::Result<()> {
        let name = &self.0.summary.name;
        match (self.0.failure.get(), &*self.0.exhaustion.borrow()) {
            (Some(cause), _) => anyhow::bail!("the device ({name}) failed: {cause}"),
            (_, Some(cause)) => anyhow::bail!(
                "the device ({name}) ran out of memory: {cause}; use a smaller network or grid"
            ),
            _ => Ok(()),
        }
    }
}
