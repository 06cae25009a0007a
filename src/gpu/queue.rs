//! The list of recorded dispatches, its submission in batches, and transfers in order with it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::pipeline::Pipeline;
use super::pool::{Block, GUARD_BYTES, POISON};
use super::{Buffer, Gpu};

/// Room for one dispatch's parameters, and an offset that every device accepts.
pub(super) const PARAMS_BYTES: usize = 256;
const DISPATCHES_PER_SUBMISSION: usize = 256;
const SUBMISSIONS_IN_FLIGHT: usize = 4;
const CACHED_BIND_GROUPS: usize = 1 << 14;
/// Running out of memory in an upload loses the device, so uploads go in pieces.
const UPLOAD_BYTES: usize = 16 << 20;

/// One dispatch as plain data, which can be encoded any number of times.
pub(super) struct Dispatch {
    pub pipeline: Rc<Pipeline>,
    pub blocks: Vec<Block>,
    pub params: [u8; PARAMS_BYTES],
    pub groups: u32,
}

/// What one kernel has cost on a device opened with [`profile`](super::Options::profile).
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTime {
    /// How often it was dispatched.
    pub dispatches: usize,
    /// Wall time, waits included.
    pub seconds: f64,
}

pub(super) struct Queue {
    raw: wgpu::Queue,
    /// One slot for each dispatch of a submission.
    params: wgpu::Buffer,
    pending: Vec<Dispatch>,
    pending_work: f64,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    bind_groups: HashMap<(usize, Vec<usize>), wgpu::BindGroup>,
    times: BTreeMap<&'static str, KernelTime>,
}

impl Queue {
    pub fn new(device: &wgpu::Device, raw: wgpu::Queue) -> Self {
        let params = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("params"),
            size: (PARAMS_BYTES * DISPATCHES_PER_SUBMISSION) as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self {
            raw,
            params,
            pending: Vec::new(),
            pending_work: 0.0,
            in_flight: VecDeque::new(),
            bind_groups: HashMap::new(),
            times: BTreeMap::new(),
        }
    }

    /// Bind groups keep their buffers alive, so they go when the pool frees any.
    pub fn forget_bind_groups(&mut self) {
        self.bind_groups.clear();
    }

    fn bind_group(&mut self, device: &wgpu::Device, dispatch: &Dispatch) -> &wgpu::BindGroup {
        if self.bind_groups.len() >= CACHED_BIND_GROUPS {
            self.forget_bind_groups();
        }
        let Dispatch { pipeline, blocks, .. } = dispatch;
        let key = (pipeline.id, blocks.iter().map(|block| block.id).collect());
        self.bind_groups.entry(key).or_insert_with(|| {
            let size = wgpu::BufferSize::new(PARAMS_BYTES as u64);
            let params = wgpu::BufferBinding { buffer: &self.params, offset: 0, size };
            let mut entries = vec![wgpu::BindGroupEntry {
                binding: 0,
                resource: wgpu::BindingResource::Buffer(params),
            }];
            entries.extend(pipeline.buffers.iter().zip(blocks).map(|(slot, block)| {
                wgpu::BindGroupEntry {
                    binding: slot.binding,
                    resource: block.raw.as_entire_binding(),
                }
            }));
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(pipeline.shader.file),
                layout: &pipeline.layout,
                entries: &entries,
            })
        })
    }

    fn encode(&mut self, device: &wgpu::Device, dispatches: &[Dispatch]) -> wgpu::CommandBuffer {
        let params: Vec<_> = dispatches.iter().map(|dispatch| dispatch.params).collect();
        self.raw.write_buffer(&self.params, 0, params.as_flattened());
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (slot, dispatch) in dispatches.iter().enumerate() {
            pass.set_pipeline(&dispatch.pipeline.raw);
            let offset = (slot * PARAMS_BYTES) as u32;
            pass.set_bind_group(0, self.bind_group(device, dispatch), &[offset]);
            pass.dispatch_workgroups(dispatch.groups, 1, 1);
        }
        drop(pass);
        encoder.finish()
    }
}

impl Gpu {
    /// Operations per submission: a few tenths of a second on a slow device of each kind, well
    /// under a display driver's two-second watchdog.
    pub(super) fn submission_work(&self) -> f64 {
        if self.summary().is_cpu { 4e9 } else { 2e10 }
    }

    pub(super) fn record(&self, dispatch: Dispatch, work: f64) {
        let file = dispatch.pipeline.shader.file;
        let mut queue = self.0.queue.borrow_mut();
        queue.pending.push(dispatch);
        queue.pending_work += work;
        let full = queue.pending.len() == DISPATCHES_PER_SUBMISSION
            || queue.pending_work >= self.submission_work() / 2.0;
        drop(queue);
        if self.0.options.profile {
            let start = Instant::now();
            self.finish();
            let mut queue = self.0.queue.borrow_mut();
            let time = queue.times.entry(file).or_default();
            time.dispatches += 1;
            time.seconds += start.elapsed().as_secs_f64();
        } else if full {
            self.flush();
        }
    }

    /// Submits what is recorded, and waits only if the device has fallen far behind.
    fn flush(&self) {
        let mut queue = self.0.queue.borrow_mut();
        let dispatches = std::mem::take(&mut queue.pending);
        queue.pending_work = 0.0;
        if dispatches.is_empty() || self.health().is_err() {
            return;
        }
        let commands = queue.encode(&self.0.raw, &dispatches);
        let submission = queue.raw.submit([commands]);
        queue.in_flight.extend(submission);
        if queue.in_flight.len() > SUBMISSIONS_IN_FLIGHT {
            self.block_on(queue.in_flight.pop_front());
        }
    }

    fn block_on(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        if let Err(error) =
            self.0.raw.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        {
            self.fail(error.to_string());
        }
    }

    fn finish(&self) {
        self.flush();
        self.block_on(None);
    }

    /// Runs everything recorded and waits for it.
    pub fn wait(&self) -> Result<()> {
        self.finish();
        self.health()
    }

    /// Overwrites the start of `buffer`, after everything recorded so far.
    pub fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        // wgpu runs a write ahead of the next submission, and pending work may still need the
        // block's earlier contents.
        let id = buffer.block().id;
        let uses_block = |dispatch: &Dispatch| dispatch.blocks.iter().any(|block| block.id == id);
        if self.0.queue.borrow().pending.iter().any(uses_block) {
            self.flush();
        }
        let queue = self.0.queue.borrow().raw.clone();
        for (index, piece) in bytes.chunks(UPLOAD_BYTES).enumerate() {
            if self.health().is_err() {
                return;
            }
            queue.write_buffer(&buffer.block().raw, (index * UPLOAD_BYTES) as u64, piece);
            if piece.len() == UPLOAD_BYTES {
                self.block_on(queue.submit([]));
            }
        }
    }

    /// Runs everything recorded and returns the contents of `buffer`.
    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        self.flush();
        self.health()?;
        let guard = if self.0.options.checked { GUARD_BYTES } else { 0 };
        let size = (buffer.bytes() + guard).clamp(8, buffer.block().capacity) as u64;
        let staging = self.0.raw.create_buffer(&wgpu::BufferDescriptor {
            label: Some("read-back"),
            size,
            usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut encoder = self.0.raw.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&buffer.block().raw, 0, &staging, 0, size);
        self.0.queue.borrow().raw.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        self.wait()?;

        let mapped = staging.get_mapped_range(..).context("cannot read from the device")?;
        let (contents, beyond) = mapped.split_at(buffer.bytes());
        let intact = guard == 0 || beyond.iter().all(|&byte| byte == POISON);
        ensure!(intact, "a kernel wrote past the end of its output");
        Ok(bytemuck::cast_slice(contents).to_vec())
    }

    /// Time per kernel file so far, if the device was opened to profile.
    pub fn kernel_times(&self) -> BTreeMap<&'static str, KernelTime> {
        self.0.queue.borrow().times.clone()
    }
}
