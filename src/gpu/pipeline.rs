//! Compiles a shader, and reads from it the names that a launch fills in.

use std::rc::Rc;

use naga::{AddressSpace, StorageAccess, TypeInner, valid::Capabilities};

use super::{Gpu, Shader, Tiling, queue::PARAMS_BYTES};

pub(super) struct Pipeline {
    pub id: usize,
    pub shader: Shader,
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub workgroup_size: usize,
    /// The storage buffers that this variant uses.
    pub buffers: Vec<BufferSlot>,
    /// The members of its `Params` struct.
    pub params: Vec<ParamSlot>,
}

pub(super) struct BufferSlot {
    pub name: String,
    pub binding: u32,
    read_only: bool,
}

pub(super) struct ParamSlot {
    pub name: String,
    pub offset: usize,
    pub scalar: naga::Scalar,
}

impl Gpu {
    pub(super) fn pipeline(&self, shader: Shader) -> Rc<Pipeline> {
        let mut pipelines = self.0.pipelines.borrow_mut();
        let id = pipelines.len();
        pipelines.entry(shader).or_insert_with_key(|shader| self.compile(shader, id).into()).clone()
    }

    fn compile(&self, shader: &Shader, id: usize) -> Pipeline {
        // See `values.wgsl`.
        let paired = self.tiling() == Tiling::Registers
            && self.0.raw.features().contains(wgpu::Features::SHADER_INT64);
        let mut variant = shader.clone();
        variant.defines["paired"] = paired.into();
        let source = variant.source();

        let (module, info) =
            shader.parse(&source, Capabilities::all()).unwrap_or_else(|bug| panic!("{bug}"));
        let (buffers, params) = reflect(&module, &info);

        let device = &self.0.raw;
        let label = Some(shader.file);
        let layout = bind_group_layout(device, &buffers);
        let checks = if self.0.options.checked || shader.text.is_some() {
            wgpu::ShaderRuntimeChecks::checked()
        } else {
            wgpu::ShaderRuntimeChecks::unchecked()
        };
        let descriptor =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        // SAFETY: only our own templates go unchecked. They clamp their indices and bound their
        // loops, and `selftest` runs each of them with the checks on.
        let compiled = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            })),
            module: &compiled,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        let workgroup_size = module.entry_points[0].workgroup_size.iter().product::<u32>() as usize;
        Pipeline { id, shader: shader.clone(), raw, layout, workgroup_size, buffers, params }
    }
}

fn reflect(
    module: &naga::Module,
    info: &naga::valid::ModuleInfo,
) -> (Vec<BufferSlot>, Vec<ParamSlot>) {
    let (mut buffers, mut params) = (Vec::new(), Vec::new());
    for (handle, global) in module.global_variables.iter() {
        let used = !info.get_entry_point(0)[handle].is_empty();
        match (global.space, &module.types[global.ty].inner, &global.binding) {
            (AddressSpace::Storage { access }, _, Some(place)) if used => {
                buffers.push(BufferSlot {
                    name: global.name.clone().unwrap_or_default(),
                    binding: place.binding,
                    read_only: !access.contains(StorageAccess::STORE),
                });
            }
            (AddressSpace::Uniform, TypeInner::Struct { members, .. }, _) => {
                params.extend(members.iter().map(|member| ParamSlot {
                    name: member.name.clone().unwrap_or_default(),
                    offset: member.offset as usize,
                    scalar: scalar_of(module, member.ty),
                }));
            }
            _ => {}
        }
    }
    (buffers, params)
}

fn scalar_of(module: &naga::Module, ty: naga::Handle<naga::Type>) -> naga::Scalar {
    match module.types[ty].inner {
        TypeInner::Array { base, .. } => scalar_of(module, base),
        ref plain => plain.scalar().expect("parameters are scalars, vectors or arrays of them"),
    }
}

fn bind_group_layout(device: &wgpu::Device, buffers: &[BufferSlot]) -> wgpu::BindGroupLayout {
    let entry = |binding, ty, size: u64| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == wgpu::BufferBindingType::Uniform,
            min_binding_size: wgpu::BufferSize::new(size),
        },
        count: None,
    };
    let mut entries = vec![entry(0, wgpu::BufferBindingType::Uniform, PARAMS_BYTES as u64)];
    entries.extend(buffers.iter().map(|slot| {
        entry(slot.binding, wgpu::BufferBindingType::Storage { read_only: slot.read_only }, 0)
    }));
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}
