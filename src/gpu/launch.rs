//! Launching a kernel: parameters and buffers go by the names that the shader gives them.

use std::rc::Rc;

use super::pipeline::Pipeline;
use super::pool::Block;
use super::queue::{Dispatch, PARAMS_BYTES};
use super::{Buffer, Gpu, Shader};

/// A number, or an array of them, for a member of a shader's `Params`. The member's own type
/// decides how it is stored.
pub trait Param {
    /// The value's components in order.
    fn components(self) -> impl Iterator<Item = f64>;
}

macro_rules! scalar_params {
    ($($scalar:ty),*) => {$(
        impl Param for $scalar {
            fn components(self) -> impl Iterator<Item = f64> {
                std::iter::once(self as f64)
            }
        }
    )*};
}
scalar_params!(usize, isize, u32, f64);

impl<T: Param, const N: usize> Param for [T; N] {
    fn components(self) -> impl Iterator<Item = f64> {
        self.into_iter().flat_map(T::components)
    }
}

/// A kernel call being put together. It ends with [`groups`](Self::groups) or
/// [`invocations`](Self::invocations).
#[must_use]
pub struct Launch {
    gpu: Gpu,
    pipeline: Rc<Pipeline>,
    params: [u8; PARAMS_BYTES],
    buffers: Vec<Option<Buffer>>,
    work: f64,
    most_groups: usize,
}

impl Gpu {
    /// Starts a call of `shader`, compiling it on first use.
    pub fn launch(&self, shader: Shader) -> Launch {
        let pipeline = self.pipeline(shader);
        let buffers = vec![None; pipeline.buffers.len()];
        Launch {
            gpu: self.clone(),
            pipeline,
            params: [0; PARAMS_BYTES],
            buffers,
            work: 0.0,
            most_groups: self.0.max_groups,
        }
    }
}

impl Launch {
    /// Sets a member of the shader's `Params`. Those left unset are zero.
    pub fn set(mut self, name: &str, value: impl Param) -> Self {
        let Some(slot) = self.pipeline.params.iter().find(|slot| slot.name == name) else {
            panic!("{} has no parameter {name}", self.pipeline.shader.file)
        };
        let places = self.params[slot.offset..].chunks_exact_mut(slot.scalar.width.into());
        for (place, value) in places.zip(value.components()) {
            match slot.scalar {
                naga::Scalar::U32 => place.copy_from_slice(&(value as u32).to_ne_bytes()),
                naga::Scalar::I32 => place.copy_from_slice(&(value as i32).to_ne_bytes()),
                naga::Scalar::F32 => place.copy_from_slice(&(value as f32).to_ne_bytes()),
                _ => place.copy_from_slice(&value.to_ne_bytes()),
            }
        }
        self
    }

    /// Binds a storage buffer, unless this variant has no use for it.
    pub fn bind(mut self, name: &str, buffer: &impl AsRef<Buffer>) -> Self {
        if let Some(index) = self.pipeline.buffers.iter().position(|slot| slot.name == name) {
            self.buffers[index] = Some(buffer.as_ref().clone());
        }
        self
    }

    /// Binds a storage buffer if there is one.
    pub fn bind_some(self, name: &str, buffer: Option<&impl AsRef<Buffer>>) -> Self {
        match buffer {
            Some(buffer) => self.bind(name, buffer),
            None => self,
        }
    }

    /// Estimates the call's floating-point operations. Its memory traffic is counted anyway.
    pub fn work(self, operations: usize) -> Self {
        Self { work: operations as f64, ..self }
    }

    /// Limits each dispatch to `groups` workgroups. Dispatches run one after another, so a kernel
    /// can share out that much scratch memory by workgroup id.
    pub fn at_most(self, groups: usize) -> Self {
        Self { most_groups: self.most_groups.min(groups), ..self }
    }

    /// Records the call over at least `count` invocations.
    pub fn invocations(self, count: usize) {
        let size = self.pipeline.workgroup_size;
        self.groups(count.div_ceil(size));
    }

    /// Records the call over `count` workgroups, in as many dispatches as the device's limit and
    /// its watchdog need. Shaders add `params.first_group` to their workgroup id.
    pub fn groups(mut self, count: usize) {
        let gpu = self.gpu.clone();
        if gpu.health().is_err() {
            return;
        }
        let blocks = self.blocks();
        let bytes: usize = self.buffers.iter().flatten().map(Buffer::bytes).sum();
        // Moving a byte takes about as long as ten operations.
        let work_per_group = (self.work + 10.0 * bytes as f64) / count as f64;
        // Fewer workgroups than this would leave processors idle.
        let enough = if gpu.summary().is_cpu { 64 } else { 1024 };
        let affordable = (gpu.submission_work() / work_per_group) as usize;
        let most = affordable.max(enough).min(self.most_groups);
        for first in (0..count).step_by(most) {
            self = self.set("first_group", first);
            let groups = most.min(count - first);
            let dispatch = Dispatch {
                pipeline: self.pipeline.clone(),
                blocks: blocks.clone(),
                params: self.params,
                groups: groups as u32,
                work: work_per_group * groups as f64,
            };
            gpu.add_to_recording(&dispatch, &self.buffers);
            gpu.enqueue(dispatch);
        }
    }

    fn blocks(&self) -> Rc<[Block]> {
        let slots = self.buffers.iter().zip(&self.pipeline.buffers);
        slots
            .map(|(buffer, slot)| match buffer {
                Some(buffer) => buffer.block().clone(),
                None => panic!("{} needs the buffer {}", self.pipeline.shader.file, slot.name),
            })
            .collect()
    }
}
