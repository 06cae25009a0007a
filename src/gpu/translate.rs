//! Translates shaders as wgpu's back ends do, on any machine.

use anyhow::Result;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo};
use naga::{AddressSpace, Module, ResourceBinding, StorageAccess};

use super::Shader;

/// A shading language that a driver is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    /// WebGPU's, with no extension.
    Wgsl,
    /// DX12's, as FXC takes it: without matrix units.
    Hlsl,
    /// Metal's.
    Msl,
    /// Vulkan's, the only one with f64.
    #[value(name = "spirv")]
    SpirV,
}

/// Validates `shader` against what `target` can do, and returns the translation. The options are
/// those that wgpu 31 has for a shader without run-time checks.
pub fn translate(shader: &Shader, target: Target) -> Result<Vec<u8>> {
    let matrices =
        Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP;
    let capabilities = match target {
        Target::SpirV => Capabilities::FLOAT64 | Capabilities::SHADER_INT64 | matrices,
        Target::Msl => matrices,
        Target::Wgsl | Target::Hlsl => Capabilities::empty(),
    };
    let source = shader.source();
    let (module, info) = shader.parse(&source, capabilities)?;
    let main = Some((naga::ShaderStage::Compute, module.entry_points[0].name.as_str()));
    let (module, info) = naga::back::pipeline_constants::process_overrides(
        &module,
        &info,
        main,
        &Default::default(),
    )?;
    Ok(match target {
        Target::Wgsl => source.into_bytes(),
        Target::Hlsl => to_hlsl(&module, &info)?.into_bytes(),
        Target::Msl => to_msl(&module, &info)?.into_bytes(),
        Target::SpirV => bytemuck::cast_slice(&to_spirv(&module, &info)?).to_vec(),
    })
}

/// Each buffer's binding and address space, in the order of the bindings.
fn buffers(module: &Module) -> Vec<(ResourceBinding, AddressSpace)> {
    let globals = module.global_variables.iter();
    let mut buffers =
        Vec::from_iter(globals.filter_map(|(_, own)| Some((own.binding?, own.space))));
    buffers.sort_by_key(|&(binding, _)| binding);
    buffers
}

fn is_writable(space: AddressSpace) -> bool {
    space.access().contains(StorageAccess::STORE)
}

fn to_hlsl(module: &Module, info: &ModuleInfo) -> Result<String> {
    // Uniform, read-only and writable buffers each have registers of their own.
    let mut next = [0.., 0.., 0..];
    let mut bind = |(binding, space)| {
        let kind = if space == AddressSpace::Uniform { 2 } else { usize::from(is_writable(space)) };
        let register = next[kind].next().unwrap_or_default();
        (binding, hlsl::BindTarget { register, ..Default::default() })
    };
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V5_1,
        binding_map: buffers(module).into_iter().map(&mut bind).collect(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut text = String::new();
    let written =
        hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None)?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text)
}

fn to_msl(module: &Module, info: &ModuleInfo) -> Result<String> {
    let bind = |((binding, space), slot)| {
        let mutable = is_writable(space);
        (binding, msl::BindTarget { buffer: Some(slot), mutable, ..Default::default() })
    };
    let buffers = buffers(module);
    let resources = msl::EntryPointResources {
        sizes_buffer: Some(buffers.len() as u8),
        resources: buffers.into_iter().zip(0..).map(bind).collect(),
        ..Default::default()
    };
    let options = msl::Options {
        lang_version: (3, 0),
        per_entry_point_map: [(module.entry_points[0].name.clone(), resources)].into(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let (text, written) = msl::write_string(module, info, &options, &Default::default())?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text)
}

fn to_spirv(module: &Module, info: &ModuleInfo) -> Result<Vec<u32>> {
    let options = spv::Options {
        lang_version: (1, 5),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    Ok(spv::write_vec(module, info, &options, None)?)
}
