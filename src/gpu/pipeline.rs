//! Compiles a shader, and reads from it the names that a launch fills in.

use std::rc::Rc;

use naga::{AddressSpace, Handle, StorageAccess, Type, TypeInner, valid::Capabilities};

use super::{Gpu, Shader, Target, queue::PARAMS_BYTES};

pub(super) struct Pipeline {
    pub id: usize,
    pub shader: Shader,
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub workgroup_size: usize,
    pub uses_matrix_units: bool,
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

#[derive(Clone, Debug)]
pub(super) struct ParamSlot {
    pub name: String,
    /// How many numbers it has room for.
    pub count: usize,
    offset: usize,
    scalar: naga::Scalar,
}

impl ParamSlot {
    /// Stores `values` as the member's own type, among the `bytes` of its struct.
    pub fn write(&self, bytes: &mut [u8], values: impl Iterator<Item = f64>) {
        let places = bytes[self.offset..].chunks_exact_mut(self.scalar.width.into());
        for (place, value) in places.zip(values) {
            match self.scalar {
                naga::Scalar::U32 => place.copy_from_slice(&(value as u32).to_ne_bytes()),
                naga::Scalar::I32 => place.copy_from_slice(&(value as i32).to_ne_bytes()),
                naga::Scalar::F16 => {
                    place.copy_from_slice(&half::f16::from_f64(value).to_ne_bytes())
                }
                naga::Scalar::F32 => place.copy_from_slice(&(value as f32).to_ne_bytes()),
                naga::Scalar::F64 => place.copy_from_slice(&value.to_ne_bytes()),
                _ => place.copy_from_slice(&(value as i64).to_ne_bytes()),
            }
        }
    }
}

impl Gpu {
    pub(super) fn pipeline(&self, shader: Shader, is_checked: bool) -> Rc<Pipeline> {
        let mut pipelines = self.0.pipelines.borrow_mut();
        let id = pipelines.len();
        let compile = |(shader, is_checked): &_| self.compile(shader, *is_checked, id).into();
        pipelines.entry((shader, is_checked)).or_insert_with_key(compile).clone()
    }

    /// `shader` with the defines that depend on the device alone.
    fn specialised(&self, shader: &Shader) -> Shader {
        let mut variant = shader.clone();
        variant.defines["paired"] = self.suits_lavapipe().into();
        variant.defines["metal"] = (self.target() == Target::Msl).into();
        variant.defines["fxc"] = (self.target() == Target::Hlsl).into();
        variant
    }

    fn compile(&self, shader: &Shader, is_checked: bool, id: usize) -> Pipeline {
        let shader = self.specialised(shader);
        let source = shader.source();
        let (module, info) =
            shader.parse(&source, Capabilities::all()).unwrap_or_else(|bug| panic!("{bug}"));
        let (buffers, params) = reflect(&module, &info);

        let layout = bind_group_layout(&self.0.raw, &buffers);
        let whole_layout = self.0.raw.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let options = wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        };
        let raw = self.create_pipeline(
            shader.file,
            &source,
            is_checked,
            Some(&whole_layout),
            None,
            options,
        );
        let workgroup_size = module.entry_points[0].workgroup_size.iter().product::<u32>() as usize;
        let uses_matrix_units = uses_matrix_units(&module);
        Pipeline { id, shader, raw, layout, workgroup_size, uses_matrix_units, buffers, params }
    }

    pub(super) fn create_pipeline(
        &self,
        label: &str,
        source: &str,
        is_checked: bool,
        layout: Option<&wgpu::PipelineLayout>,
        entry_point: Option<&str>,
        compilation_options: wgpu::PipelineCompilationOptions<'_>,
    ) -> wgpu::ComputePipeline {
        let (label, source) = (Some(label), wgpu::ShaderSource::Wgsl(source.into()));
        let checks = wgpu::ShaderRuntimeChecks::all(is_checked || self.0.options.checked);
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        // SAFETY: checks are off only for those who called `launch_unchecked` or `without_checks`.
        let module = &unsafe { self.0.raw.create_shader_module_trusted(descriptor, checks) };
        self.0.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout,
            module,
            entry_point,
            compilation_options,
            cache: None,
        })
    }
}

pub(super) fn uses_matrix_units(module: &naga::Module) -> bool {
    module.types.iter().any(|(_, ty)| matches!(ty.inner, TypeInner::CooperativeMatrix { .. }))
}

fn reflect(
    module: &naga::Module,
    info: &naga::valid::ModuleInfo,
) -> (Vec<BufferSlot>, Vec<ParamSlot>) {
    let (mut buffers, mut params) = (Vec::new(), Vec::new());
    for (handle, global) in module.global_variables.iter() {
        let used = !info.get_entry_point(0)[handle].is_empty();
        match (global.space, &global.binding) {
            (AddressSpace::Storage { access }, Some(place)) if used => {
                buffers.push(BufferSlot {
                    name: global.name.clone().unwrap_or_default(),
                    binding: place.binding,
                    read_only: !access.contains(StorageAccess::STORE),
                });
            }
            (AddressSpace::Uniform, _) => params.extend(slots_of(module, "params", global.ty)),
            _ => {}
        }
    }
    (buffers, params)
}

/// The numbers, vectors and arrays of them in a variable called `name`: its members, or itself.
pub(super) fn slots_of(module: &naga::Module, name: &str, ty: Handle<Type>) -> Vec<ParamSlot> {
    let slot = |name: &str, offset: u32, ty: Handle<Type>| {
        let scalar = scalar_of(module, ty)?;
        let count = module.types[ty].inner.size(module.to_ctx()) / u32::from(scalar.width);
        Some(ParamSlot {
            name: name.into(),
            count: count as usize,
            offset: offset as usize,
            scalar,
        })
    };
    match &module.types[ty].inner {
        TypeInner::Struct { members, .. } => {
            members.iter().filter_map(|own| slot(own.name.as_ref()?, own.offset, own.ty)).collect()
        }
        _ => slot(name, 0, ty).into_iter().collect(),
    }
}

fn scalar_of(module: &naga::Module, ty: Handle<Type>) -> Option<naga::Scalar> {
    match module.types[ty].inner {
        TypeInner::Array { base, .. } => scalar_of(module, base),
        ref plain => plain.scalar(),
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
