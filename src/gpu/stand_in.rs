//! Devices that run nothing, but are given the shaders that real ones of their kind would get.

use anyhow::{Context, Result};
use wgpu::Features;

use super::abilities::MATRIX_FEATURES;
use super::{AdapterSummary, Gpu, MatrixUnits, Options, Precision, Target};

/// What the choice of shaders depends on.
struct Kind {
    is_cpu: bool,
    subgroup: u32,
    workgroup_kib: u32,
    features: Features,
    /// The side of the matrix units' tiles.
    tile: Option<usize>,
}

fn kinds(target: Target) -> Vec<Kind> {
    let gpu = |workgroup_kib, features, tile| Kind {
        is_cpu: false,
        subgroup: 32,
        workgroup_kib,
        features,
        tile,
    };
    let cpu = |subgroup, features, tile| Kind { is_cpu: true, subgroup, ..gpu(32, features, tile) };
    let (none, wide) = (Features::empty(), Features::SHADER_F64 | Features::SHADER_INT64);
    match target {
        Target::Wgsl => vec![gpu(48, none, None), gpu(16, none, None), cpu(4, none, None)],
        Target::Hlsl => vec![gpu(32, none, None), cpu(4, none, None)],
        Target::Msl => vec![gpu(32, none, None), gpu(32, MATRIX_FEATURES, Some(8))],
        Target::SpirV => vec![
            gpu(48, wide, None),
            gpu(48, wide | MATRIX_FEATURES, Some(16)),
            cpu(8, wide, None),
            cpu(16, wide, None),
            cpu(8, wide | MATRIX_FEATURES, Some(8)),
        ],
    }
}

impl Gpu {
    /// One for each kind of device that takes `target`, with and without its matrix units.
    pub(crate) fn stand_ins(target: Target) -> impl Iterator<Item = Result<Self>> {
        kinds(target).into_iter().map(move |kind| Self::stand_in(target, kind))
    }

    fn stand_in(target: Target, kind: Kind) -> Result<Self> {
        let limits = wgpu::Limits {
            max_compute_workgroup_storage_size: kind.workgroup_kib << 10,
            max_compute_invocations_per_workgroup: if kind.workgroup_kib > 16 { 1024 } else { 256 },
            max_compute_workgroup_size_x: 1024,
            max_storage_buffer_binding_size: if kind.is_cpu { 128 << 20 } else { 1 << 30 },
            max_storage_buffers_per_shader_stage: if kind.features.is_empty() { 8 } else { 31 },
            max_buffer_size: 1 << 30,
            ..Default::default()
        };
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.backend_options.noop = wgpu::NoopBackendOptions {
            limits: Some(limits),
            features: Some(kind.features),
            subgroup_min_size: Some(kind.subgroup),
            ..wgpu::NoopBackendOptions::enabled()
        };
        descriptor.backends = wgpu::Backends::NOOP;
        let found = wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::NOOP);
        let adapter = pollster::block_on(found).pop().context("wgpu has no idle back end")?;
        let units = kind.tile.map(|tile| MatrixUnits { tile, subgroup: kind.subgroup as usize });
        let summary = AdapterSummary {
            is_cpu: kind.is_cpu,
            matrix_units: units,
            ..AdapterSummary::of(&adapter)
        };
        let precision = if units.is_some() { Precision::Mixed } else { Precision::F32 };
        let options = Options { precision, imitating: Some(target), ..Default::default() };
        let device = super::adapter::request(&adapter, &summary, &options)?;
        Self::assemble(&adapter, summary, device, options)
    }

    /// Compiles the kernels that the runtime launches for itself.
    pub(crate) fn launch_runtime_kernels(&self) {
        drop(self.arithmetic_rate(self.matrix_units(), 1, 0.0, 0));
        drop(self.signing());
    }

    /// Every word that is read from a stand-in is one, which tells the solver that its jobs ended.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.0.is_stand_in
    }
}
