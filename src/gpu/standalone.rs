//! A shader that keeps none of the engine's conventions: plain WGSL, with any bindings.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ArraySize, StorageAccess, TypeInner};

use super::pipeline::{ParamSlot, Pipeline, slots_of, uses_matrix_units};
use super::queue::{Dispatch, PARAMS_BYTES};
use super::{Buffer, Gpu, Shader};

/// A buffer that a [`Standalone`] shader uses.
#[derive(Clone, Debug)]
pub struct Binding {
    /// The shader's name for it.
    pub name: String,
    /// Whether the shader may write it.
    pub is_written: bool,
    /// The bytes of its fixed part, which is all of it unless it ends in an array of any length.
    pub fixed_bytes: usize,
    /// The bytes of each element of such an array.
    pub stride: Option<usize>,
    /// The bytes of each of its numbers, if those are floats.
    pub float_bytes: Option<usize>,
    /// The members of it that can be set by name.
    members: Vec<ParamSlot>,
    is_uniform: bool,
    place: naga::ResourceBinding,
}

impl Binding {
    fn of(module: &naga::Module, global: &naga::GlobalVariable) -> Result<Self> {
        let name = global.name.clone().unwrap_or_default();
        let is_buffer =
            matches!(global.space, AddressSpace::Uniform | AddressSpace::Storage { .. });
        let place = global.binding.filter(|_| is_buffer);
        let place = place.with_context(|| format!("{name} is not a uniform or storage buffer"))?;
        let whole = &module.types[global.ty].inner;
        let (offset, mut last) = match whole {
            TypeInner::Struct { members, .. } => {
                members.last().map_or((0, whole), |own| (own.offset, &module.types[own.ty].inner))
            }
            _ => (0, whole),
        };
        let (fixed_bytes, stride) = match *last {
            TypeInner::Array { size: ArraySize::Dynamic, stride, .. } => (offset, Some(stride)),
            _ => (whole.size(module.to_ctx()), None),
        };
        let is_array = matches!(last, TypeInner::Array { .. });
        while let TypeInner::Array { base, .. } = *last {
            last = &module.types[base].inner;
        }
        let float =
            last.scalar().filter(|scalar| is_array && scalar.kind == naga::ScalarKind::Float);
        Ok(Self {
            is_written: global.space.access().contains(StorageAccess::STORE),
            fixed_bytes: fixed_bytes as usize,
            stride: stride.map(|stride| stride as usize),
            float_bytes: float.map(|scalar| scalar.width.into()),
            members: slots_of(module, &name, global.ty),
            is_uniform: global.space == AddressSpace::Uniform,
            name,
            place,
        })
    }

    /// Whether it holds an array of data, and not only parameters.
    pub fn is_data(&self) -> bool {
        !self.is_uniform && (self.stride.is_some() || self.float_bytes.is_some() || self.is_written)
    }
}

/// A compute shader in plain WGSL.
pub struct Standalone {
    source: String,
    entry: String,
    is_checked: bool,
    uses_matrix_units: bool,
    overrides: Vec<String>,
    /// The buffers that it uses, in the order of their bindings.
    pub bindings: Vec<Binding>,
    /// The invocations of a workgroup along each axis, unless an override sets them.
    pub workgroup_size: Option<[usize; 3]>,
}

impl Standalone {
    /// Reads the `source` of the file called `path`. An error shows its line. `entry` may be left
    /// out if there is only one compute entry point, or one called `main`.
    pub fn parse(path: &str, source: &str, entry: Option<&str>) -> Result<Self> {
        let invalid =
            |report: String| anyhow!("{}", report.trim_start_matches("error: ").trim_end());
        let module = naga::front::wgsl::parse_str(source)
            .map_err(|error| invalid(error.emit_to_string_with_path(source, path)))?;
        let info = Validator::new(ValidationFlags::all(), Capabilities::all())
            .validate(&module)
            .map_err(|error| invalid(error.emit_to_string_with_path(source, path)))?;
        let all = module.entry_points.iter().enumerate();
        let all = all.filter(|(_, own)| own.stage == naga::ShaderStage::Compute).collect_vec();
        let wanted = entry.unwrap_or(if let [(_, only)] = all[..] { &only.name } else { "main" });
        ensure!(!all.is_empty(), "it has no @compute function");
        let &(index, chosen) =
            all.iter().find(|(_, own)| own.name == wanted).with_context(|| {
                let names = all.iter().map(|(_, own)| &own.name).join(", ");
                format!("it has no entry point {wanted}; choose one of {names} with --entry")
            })?;
        let used = module.global_variables.iter().filter(|&(handle, global)| {
            let is_own = matches!(global.space, AddressSpace::Private | AddressSpace::WorkGroup);
            !is_own && !info.get_entry_point(index)[handle].is_empty()
        });
        let mut bindings: Vec<_> = used.map(|(_, own)| Binding::of(&module, own)).try_collect()?;
        bindings.sort_by_key(|binding| binding.place);
        ensure!(bindings.iter().any(|binding| binding.is_written), "it writes no buffer");
        let size = chosen.workgroup_size.map(|extent| extent as usize);
        Ok(Self {
            source: source.to_owned(),
            entry: wanted.to_owned(),
            is_checked: true,
            uses_matrix_units: uses_matrix_units(&module),
            overrides: module.overrides.iter().filter_map(|(_, own)| own.name.clone()).collect(),
            bindings,
            workgroup_size: chosen.workgroup_size_overrides.is_none().then_some(size),
        })
    }

    /// Drops its bounds checks and the bounds on its loops, as the engine's own kernels do.
    ///
    /// # Safety
    /// With the buffers and values that it is given, every index must be in bounds and every loop
    /// must end.
    pub unsafe fn without_checks(self) -> Self {
        Self { is_checked: false, ..self }
    }

    /// The names that can be given values: overrides, and the members of buffers of parameters.
    pub fn settable(&self) -> impl Iterator<Item = &str> {
        let members =
            self.bindings.iter().filter(|own| !own.is_data()).flat_map(|own| &own.members);
        self.overrides.iter().chain(members.map(|member| &member.name)).map(String::as_str)
    }

    /// Compiles it for a dispatch of `workgroups` on `data`, which has a buffer for each binding that
    /// [`is_data`](Binding::is_data). Members that `values` do not name are zero. Each call of the
    /// result records that dispatch.
    pub fn bound(
        &self,
        gpu: &Gpu,
        data: &[Buffer],
        values: &[(String, Vec<f64>)],
        workgroups: [usize; 3],
    ) -> Result<impl Fn() + use<>> {
        if let Some((name, _)) = values.iter().find(|(name, _)| !self.settable().contains(&&**name))
        {
            bail!("it has nothing called {name} to set; it has [{}]", self.settable().join(", "));
        }
        let most = gpu.0.raw.limits().max_compute_workgroups_per_dimension as usize;
        ensure!(
            workgroups.iter().all(|count| (1..=most).contains(count)),
            "a dispatch has 1 to {most} workgroups along each axis, not {workgroups:?}"
        );
        gpu.health()?;
        let scopes = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal]
            .map(|filter| gpu.0.raw.push_error_scope(filter));
        let constants = values.iter().filter(|(name, _)| self.overrides.contains(name));
        let constants = constants.map(|(name, value)| (name.as_str(), value[0])).collect_vec();
        let options =
            wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() };
        let entry = Some(self.entry.as_str());
        let raw =
            gpu.create_pipeline("shader", &self.source, self.is_checked, None, entry, options);
        let groups = self.bind_groups(gpu, &raw, data, values);
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
        if let Some(error) = errors.collect_vec().pop() {
            bail!("{} refuses it: {}", gpu.summary().name, error.to_string().trim_end());
        }
        let pipeline = Pipeline {
            id: usize::MAX,
            shader: Shader::custom("your shader", "", serde_json::json!({})),
            layout: raw.get_bind_group_layout(0),
            raw,
            workgroup_size: 0,
            uses_matrix_units: self.uses_matrix_units,
            buffers: Vec::new(),
            params: Vec::new(),
        };
        let dispatch = Dispatch {
            pipeline: Rc::new(pipeline),
            blocks: data.iter().map(|buffer| buffer.block().clone()).collect(),
            params: [0; PARAMS_BYTES],
            bind_groups: Some(groups?),
            groups: workgroups.map(|count| count as u32),
            // Its work is unknown, so it has a submission to itself.
            work: f64::MAX,
        };
        let (gpu, data) = (gpu.clone(), data.to_vec());
        Ok(move || {
            let _on_loan = &data;
            gpu.forbid_replay();
            gpu.enqueue(dispatch.clone());
        })
    }

    fn bind_groups(
        &self,
        gpu: &Gpu,
        pipeline: &wgpu::ComputePipeline,
        data: &[Buffer],
        values: &[(String, Vec<f64>)],
    ) -> Result<Rc<[wgpu::BindGroup]>> {
        use wgpu::util::{BufferInitDescriptor, DeviceExt};

        let mut data = data.iter();
        let mut buffer_for = |binding: &Binding| {
            if binding.is_data() {
                let buffer =
                    data.next().with_context(|| format!("{} has no buffer", binding.name))?;
                return Ok((buffer.block().raw.clone(), buffer.bytes()));
            }
            let mut contents = vec![0; binding.fixed_bytes];
            for (member, (name, value)) in binding.members.iter().cartesian_product(values) {
                if member.name == *name {
                    ensure!(value.len() <= member.count, "{name} holds {} values", member.count);
                    member.write(&mut contents, value.iter().copied());
                }
            }
            let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::STORAGE;
            let descriptor = BufferInitDescriptor { label: None, contents: &contents, usage };
            Ok((gpu.0.raw.create_buffer_init(&descriptor), contents.len()))
        };
        let buffers: Vec<_> = self.bindings.iter().map(&mut buffer_for).try_collect()?;
        let bind_group = |group: u32| {
            let own =
                self.bindings.iter().zip(&buffers).filter(|(own, _)| own.place.group == group);
            let entries = own.map(|(binding, (buffer, bytes))| wgpu::BindGroupEntry {
                binding: binding.place.binding,
                // The pool's buffers are larger than was asked for, which `arrayLength` must not see.
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer,
                    offset: 0,
                    size: wgpu::BufferSize::new(*bytes as u64),
                }),
            });
            gpu.0.raw.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(group),
                entries: &entries.collect_vec(),
            })
        };
        let last = self.bindings.last().map_or(0, |binding| binding.place.group);
        ensure!(last < gpu.0.raw.limits().max_bind_groups, "the device has no @group({last})");
        Ok((0..=last).map(bind_group).collect())
    }
}
