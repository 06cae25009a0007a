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
#[derive(Clone)]
pub struct Launch {
    gpu: Gpu,
    pipeline: Rc<Pipeline>,
    params: [u8; PARAMS_BYTES],
    buffers: Vec<Option<Buffer>>,
    work: f64,
    most_groups: usize,
}

impl Gpu {
    /// Starts a call of `shader`, compiling it on first use. It runs with bounds checks.
    pub fn launch(&self, shader: Shader) -> Launch {
        self.launch_of(self.pipeline(shader, true))
    }

    /// The same without bounds checks or bounds on loops, which can be twice as fast.
    ///
    /// # Safety
    /// With the buffers and parameters that the call is given, every index must be in bounds and
    /// every loop must end.
    pub unsafe fn launch_unchecked(&self, shader: Shader) -> Launch {
        self.launch_of(self.pipeline(shader, false))
    }

    /// For the engine's operations, which check their operands' shapes and types first.
    pub(crate) fn launch_own(&self, shader: Shader) -> Launch {
        // SAFETY: our templates keep within the sizes that they are told, and `selftest` runs each
        // on poisoned buffers with guards at their ends.
        unsafe { self.launch_unchecked(shader) }
    }

    fn launch_of(&self, pipeline: Rc<Pipeline>) -> Launch {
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
        slot.write(&mut self.params, value.components());
        self
    }

    /// Binds a storage buffer, unless this variant has no use for it.
    pub fn bind(mut self, name: &str, buffer: &impl AsRef<Buffer>) -> Self {
        if let Some(index) = self.pipeline.buffers.iter().position(|slot| slot.name == name) {
            let is_here = Rc::ptr_eq(&buffer.as_ref().gpu().0, &self.gpu.0);
            assert!(is_here, "the buffer {name} is on another device");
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
        let work = self.work + 10.0 * bytes as f64;
        gpu.expect(work + gpu.pending_work());
        let is_watched = !gpu.summary().is_cpu;
        if is_watched && count > 0 && gpu.is_too_long(self.work / count as f64) {
            let file = self.pipeline.shader.file;
            return gpu.fail(format!(
                "one workgroup of {file} would outlast the system's watchdog; use a smaller grid, \
                 a faster device, or a software adapter"
            ));
        }
        let work_per_group = work / count as f64;
        let affordable = (gpu.submission_work() / work_per_group) as usize;
        // Without a watchdog, cutting finer would only leave processors idle.
        let most = affordable.max(if is_watched { 1 } else { 256 }).min(self.most_groups);
        for first in (0..count).step_by(most) {
            self = self.set("first_group", first);
            let groups = most.min(count - first);
            let dispatch = self.dispatch(blocks.clone(), groups, work_per_group * groups as f64);
            gpu.add_to_recording(&dispatch, &self.buffers);
            gpu.enqueue(dispatch);
        }
    }

    pub(super) fn dispatch(&self, blocks: Rc<[Block]>, groups: usize, work: f64) -> Dispatch {
        let (pipeline, groups) = (self.pipeline.clone(), [groups as u32, 1, 1]);
        Dispatch { pipeline, blocks, params: self.params, bind_groups: None, groups, work }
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
