//! Finds adapters and opens one.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Device, Gpu, affinity, queue::Queue};

const NO_ADAPTER: &str = "no Vulkan, Metal or DX12 adapter was found. Install your GPU's driver, \
    or on Linux without a GPU Mesa's lavapipe: `apt install mesa-vulkan-drivers libvulkan1`, \
    `dnf install mesa-vulkan-drivers`, or `scripts/demo` in a checkout, which does it for you";

/// Where kernels keep the data that they reuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tiling {
    /// In workgroup memory, shared by many invocations: best on GPUs.
    Workgroup,
    /// In the registers of few invocations: best on CPU adapters.
    Registers,
}

/// How to open a device. The default is the fastest adapter at full speed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Part of an adapter's name, in any letter case.
    pub adapter: Option<String>,
    /// Overrides the kernel variants that suit the device.
    pub tiling: Option<Tiling>,
    /// Keeps to wgpu's default limits, with every optional feature off.
    pub baseline: bool,
    /// Keeps bounds checks in shaders, fills new buffers with NaN and guards their ends.
    pub checked: bool,
    /// Runs each dispatch alone and times it; see [`Gpu::kernel_times`].
    pub profile: bool,
    /// Lowers the size of a binding, so that small tests reach the code that splits batches.
    pub max_binding: Option<usize>,
    /// Lowers the workgroups per dispatch, so that small tests reach the code that splits them.
    pub max_groups: Option<usize>,
    /// Overrides [`Gpu::activation_budget`].
    pub activation_budget: Option<usize>,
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
}

impl AdapterSummary {
    fn of(adapter: &wgpu::Adapter) -> Self {
        let info = adapter.get_info();
        Self {
            name: info.name,
            backend: format!("{:?}", info.backend),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            is_cpu: info.device_type == wgpu::DeviceType::Cpu,
            has_f64: adapter.features().contains(wgpu::Features::SHADER_F64),
        }
    }
}

impl std::fmt::Display for AdapterSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.backend, self.driver)
    }
}

/// The machine's adapters, the default first. Having none is an error that says how to get one.
pub fn adapters() -> Result<Vec<AdapterSummary>> {
    Ok(fastest_first()?.iter().map(AdapterSummary::of).collect())
}

fn fastest_first() -> Result<Vec<wgpu::Adapter>> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    ensure!(!found.is_empty(), NO_ADAPTER);
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
        wgpu::DeviceType::Cpu => 3,
    });
    Ok(found)
}

fn nominal_speed(kind: wgpu::DeviceType) -> f64 {
    match kind {
        wgpu::DeviceType::Cpu => {
            8e9 * std::thread::available_parallelism().map_or(1, usize::from) as f64
        }
        wgpu::DeviceType::DiscreteGpu => 2e12,
        _ => 3e11,
    }
}

fn request(options: &Options) -> Result<(wgpu::Adapter, wgpu::Device, wgpu::Queue)> {
    let wanted = options.adapter.clone().unwrap_or_default();
    let adapter = fastest_first()?
        .into_iter()
        .find(|adapter| adapter.get_info().name.to_lowercase().contains(&wanted.to_lowercase()))
        .with_context(|| {
            format!("no adapter's name contains '{wanted}'; `fieldwright devices` lists them")
        })?;
    let summary = AdapterSummary::of(&adapter);
    let mut descriptor = wgpu::DeviceDescriptor::default();
    if !options.baseline {
        descriptor.required_limits = adapter.limits();
        let mut wanted = wgpu::Features::SHADER_F64;
        let is_lavapipe = summary.is_cpu && adapter.get_info().backend == wgpu::Backend::Vulkan;
        wanted.set(wgpu::Features::SHADER_INT64, is_lavapipe);
        descriptor.required_features = adapter.features() & wanted;
    }
    let (raw, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .with_context(|| format!("cannot open {summary}; try another with --adapter"))?;
    Ok((adapter, raw, queue))
}

impl Gpu {
    /// Opens the fastest adapter.
    pub fn new() -> Result<Self> {
        Self::open(Options::default())
    }

    /// Opens an adapter as `options` say.
    pub fn open(options: Options) -> Result<Self> {
        let (opened, thread_name) = affinity::marking_threads(|| request(&options));
        let (adapter, raw, queue) = opened?;
        let summary = AdapterSummary::of(&adapter);
        if summary.is_cpu {
            affinity::spread_threads(&thread_name);
        }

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
            lanes: adapter.get_info().subgroup_min_size.clamp(8, 16) as usize,
            nominal_speed: nominal_speed(adapter.get_info().device_type),
            queue: Queue::new(&raw, queue).into(),
            pipelines: Default::default(),
            pool: Default::default(),
            raw,
            summary,
            options,
            failure,
        })))
    }
}
