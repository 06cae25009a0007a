//! Opens an adapter.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::abilities::{MATRIX_FEATURES, MatrixUnits, dedicated_memory};
use super::{Device, Gpu, Target, affinity, choice::choose};
use super::{queue::Queue, receipts::Receipts, timing::Stamps, tuning::Tuning};
use crate::ranks::Ranks;

/// What our kernels or a caller's own may use, where the adapter has it.
const OPTIONAL_FEATURES: wgpu::Features = wgpu::Features::TIMESTAMP_QUERY
    .union(wgpu::Features::SHADER_F64)
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SHADER_INT64)
    .union(wgpu::Features::SUBGROUP);

/// Where kernels keep the data that they reuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tiling {
    /// In workgroup memory, shared by many invocations: best on GPUs.
    Workgroup,
    /// In the registers of few invocations: best on CPU adapters.
    Registers,
}

/// The arithmetic of matrix products, convolutions and attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// Everything in f32.
    #[default]
    F32,
    /// Operands scaled and rounded to f16 for the matrix units. Tensors and sums stay in f32.
    Mixed,
    /// Mixed on a GPU that has matrix units, and f32 elsewhere.
    Fastest,
}

/// How to open a device. The default is the fastest adapter, in f32.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// An index among [`adapters`](super::adapters), or part of a name in any letter case.
    pub adapter: Option<String>,
    /// The arithmetic of networks.
    pub precision: Precision,
    /// Overrides the kernel variants that suit the device.
    pub tiling: Option<Tiling>,
    /// Keeps to wgpu's default limits, with every optional feature off.
    pub baseline: bool,
    /// Keeps bounds checks in shaders, fills new buffers with NaN and guards their ends.
    pub checked: bool,
    /// Times each dispatch; see [`Gpu::kernel_times`].
    pub profile: bool,
    /// Lowers the size of a binding, so that small tests reach the code that splits batches.
    pub max_binding: Option<usize>,
    /// Lowers the workgroups per dispatch, so that small tests reach the code that splits them.
    pub max_groups: Option<usize>,
    /// Uses the variants and the checks that the back end with this language needs, so that tests
    /// reach them on any device.
    pub imitating: Option<Target>,
    /// Imitating Metal, drops the submission of this number, as Metal does one that it kills, so that tests
    /// reach the code that notices.
    pub lost_submission: Option<usize>,
    /// Overrides [`Gpu::activation_budget`].
    pub activation_budget: Option<usize>,
    /// The most bytes that tensors may take. Asking for more counts as running out of memory.
    pub memory: Option<usize>,
    /// The most samples that a network is given at once.
    pub micro_batch: Option<usize>,
    /// The processes that share training, tuning, sampling, predicting and generating. Those of one
    /// machine take its fastest adapters in turn. All else needs a device that works alone.
    pub ranks: Ranks,
}

/// An adapter as `fieldwright devices` lists it.
#[derive(Clone, Debug, Serialize)]
pub struct AdapterSummary {
    /// The name that [`Options::adapter`] is matched against.
    pub name: String,
    /// Vulkan, Metal or DX12.
    pub backend: String,
    /// The driver and its version.
    pub driver: String,
    /// Whether shaders run on the host's processor.
    pub is_cpu: bool,
    /// Whether the adapter offers f64.
    pub has_f64: bool,
    /// What it has for [`Precision::Mixed`].
    pub matrix_units: Option<MatrixUnits>,
}

impl AdapterSummary {
    pub(super) fn of(adapter: &wgpu::Adapter) -> Self {
        let info = adapter.get_info();
        Self {
            name: info.name,
            backend: format!("{:?}", info.backend),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            is_cpu: info.device_type == wgpu::DeviceType::Cpu,
            has_f64: adapter.features().contains(wgpu::Features::SHADER_F64),
            matrix_units: MatrixUnits::of(adapter),
        }
    }
}

impl std::fmt::Display for AdapterSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.backend, self.driver)
    }
}

fn nominal_speed(kind: wgpu::DeviceType, ranks: Ranks) -> f64 {
    match kind {
        // A launcher binds each rank to a few cores, which must not change the network that is chosen.
        wgpu::DeviceType::Cpu => 8e9 * affinity::cores(ranks != Ranks::default()) as f64,
        wgpu::DeviceType::DiscreteGpu => 2e12,
        _ => 3e11,
    }
}

pub(super) fn request(
    adapter: &wgpu::Adapter,
    summary: &AdapterSummary,
    options: &Options,
) -> Result<(wgpu::Device, wgpu::Queue)> {
    let mut descriptor = wgpu::DeviceDescriptor::default();
    let has_units = summary.matrix_units.is_some() && !options.baseline;
    ensure!(
        has_units || options.precision != Precision::Mixed,
        "{summary} has no matrix units, which mixed precision needs; use f32, or on lavapipe set \
         LP_NATIVE_VECTOR_WIDTH=256"
    );
    if !options.baseline {
        descriptor.required_limits = adapter.limits();
        let mut wanted = OPTIONAL_FEATURES;
        let gains = options.precision == Precision::Fastest && !summary.is_cpu;
        if has_units && (gains || options.precision == Precision::Mixed) {
            wanted |= MATRIX_FEATURES;
            // SAFETY: each kernel that uses the matrix units is first checked against the plain one.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        descriptor.required_features = adapter.features() & wanted;
    }
    pollster::block_on(adapter.request_device(&descriptor))
        .with_context(|| format!("cannot open {summary}; try another with --adapter"))
}

impl Gpu {
    /// Opens the fastest adapter, after [`widen_vectors`](super::widen_vectors).
    pub fn new() -> Result<Self> {
        super::widen_vectors();
        Self::open(Options::default())
    }

    /// Opens an adapter as `options` say.
    pub fn open(options: Options) -> Result<Self> {
        let (opened, thread_name) = affinity::marking_threads(|| {
            let adapter = choose(&options)?;
            let summary = AdapterSummary::of(&adapter);
            request(&adapter, &summary, &options).map(|device| (adapter, summary, device))
        });
        let (adapter, summary, device) = opened?;
        if summary.is_cpu {
            affinity::spread_threads(&thread_name);
        }
        Self::assemble(&adapter, summary, device, options)
    }

    pub(super) fn assemble(
        adapter: &wgpu::Adapter,
        summary: AdapterSummary,
        (raw, queue): (wgpu::Device, wgpu::Queue),
        options: Options,
    ) -> Result<Self> {
        let info = adapter.get_info();
        let is_stand_in = info.backend == wgpu::Backend::Noop;
        let target = options.imitating.unwrap_or(match info.backend {
            wgpu::Backend::Metal => Target::Msl,
            wgpu::Backend::Dx12 => Target::Hlsl,
            _ => Target::SpirV,
        });
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        raw.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string());
        }));
        raw.set_device_lost_callback(move |_, cause| {
            on_loss.get_or_init(|| format!("it was lost ({cause})"));
        });

        let limits = raw.limits();
        // Kernels index with i32, and buffer sizes are multiples of 256.
        let max_binding =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) & !255;
        let lowered = |limit: usize, to: Option<usize>| to.map_or(limit, |to| to.min(limit));
        Ok(Self(Rc::new(Device {
            max_binding: lowered(max_binding as usize, options.max_binding),
            max_groups: lowered(
                limits.max_compute_workgroups_per_dimension as usize,
                options.max_groups,
            ),
            subgroup: info.subgroup_min_size as usize,
            lanes: info.subgroup_min_size.clamp(8, 16) as usize,
            nominal_speed: options.ranks.agreed(nominal_speed(info.device_type, options.ranks))?,
            // A stand-in does nothing, in no time.
            speed: is_stand_in.then_some(f64::INFINITY).into(),
            is_stand_in,
            target,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            max_team: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x) as usize,
            matrix_units: summary.matrix_units.filter(|_| raw.features().contains(MATRIX_FEATURES)),
            dedicated_memory: dedicated_memory(adapter),
            queue: Queue::new(&raw, queue).into(),
            recording: Default::default(),
            receipts: (target == Target::Msl && !is_stand_in).then(|| Receipts::new(&raw)),
            staging: Default::default(),
            stamps: Stamps::new(&raw),
            times: Default::default(),
            tuning: if is_stand_in { Tuning::default() } else { Tuning::open(&summary) }.into(),
            pipelines: Default::default(),
            pool: Default::default(),
            exhaustion: Default::default(),
            micro_batch: options.micro_batch.into(),
            raw,
            summary,
            options,
            failure,
        })))
    }
}
