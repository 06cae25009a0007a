//! The list of recorded dispatches, and its submission in batches.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use anyhow::Result;

use super::Gpu;
use super::pipeline::Pipeline;
use super::pool::Block;
use super::receipts::RECEIPT_BYTES;
use super::timing::Stamps;

/// Room for one dispatch's parameters, and an offset that every device accepts.
pub(super) const PARAMS_BYTES: usize = 256;
/// Few enough that the device starts early, while the host prepares the next.
pub(super) const DISPATCHES_PER_SUBMISSION: usize = 96;
const SUBMISSIONS_IN_FLIGHT: usize = 8;
const CACHED_BIND_GROUPS: usize = 1 << 14;

/// One dispatch as plain data, which can be encoded any number of times.
#[derive(Clone)]
pub(super) struct Dispatch {
    pub pipeline: Rc<Pipeline>,
    pub blocks: Rc<[Block]>,
    pub params: [u8; PARAMS_BYTES],
    /// A standalone shader has its own, in place of one that is made from the two above.
    pub bind_groups: Option<Rc<[wgpu::BindGroup]>>,
    pub groups: [u32; 3],
    /// Its estimated operations.
    pub work: f64,
}

pub(super) struct Queue {
    pub raw: wgpu::Queue,
    /// One slot for each dispatch of a submission, and for its receipt.
    pub params: wgpu::Buffer,
    pub matrix_dispatches: usize,
    pending: Vec<Dispatch>,
    pending_work: f64,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    bind_groups: HashMap<(usize, Vec<usize>), wgpu::BindGroup>,
}

impl Queue {
    pub fn new(device: &wgpu::Device, raw: wgpu::Queue) -> Self {
        let params = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("params"),
            size: (PARAMS_BYTES * (DISPATCHES_PER_SUBMISSION + 1)) as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self {
            raw,
            params,
            matrix_dispatches: 0,
            pending: Vec::new(),
            pending_work: 0.0,
            in_flight: VecDeque::new(),
            bind_groups: HashMap::new(),
        }
    }

    /// Whether a dispatch that has not been submitted uses `block`.
    pub fn needs(&self, block: &Block) -> bool {
        self.pending.iter().any(|dispatch| dispatch.blocks.iter().any(|own| own.id == block.id))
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
            entries.extend(pipeline.buffers.iter().zip(blocks.iter()).map(|(slot, block)| {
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
}

impl Gpu {
    pub(super) fn pending_work(&self) -> f64 {
        self.0.queue.borrow().pending_work
    }

    pub(super) fn enqueue(&self, dispatch: Dispatch) {
        let mut queue = self.0.queue.borrow_mut();
        queue.matrix_dispatches += usize::from(dispatch.pipeline.uses_matrix_units);
        queue.pending_work += dispatch.work;
        queue.pending.push(dispatch);
        let full = queue.pending.len() == DISPATCHES_PER_SUBMISSION
            || queue.pending_work >= self.submission_work() / 2.0;
        drop(queue);
        if full {
            self.flush();
        }
    }

    /// Submits what is recorded.
    pub(super) fn flush(&self) {
        let mut queue = self.0.queue.borrow_mut();
        let dispatches = std::mem::take(&mut queue.pending);
        queue.pending_work = 0.0;
        drop(queue);
        if dispatches.is_empty() || self.is_halted() {
            return;
        }
        match self.is_timing() {
            true => self.submit_timed(&dispatches),
            false => self.submit(&[&dispatches], None),
        }
    }

    /// Submits `passes` of dispatches, and waits only if the device has fallen far behind.
    pub(super) fn submit(&self, passes: &[&[Dispatch]], stamps: Option<&Stamps>) {
        let receipt = self.next_receipt();
        if self.is_to_be_lost() {
            return;
        }
        let (device, mut queue) = (&self.0.raw, self.0.queue.borrow_mut());
        let all = passes.iter().copied().flatten().chain(&receipt);
        let params = Vec::from_iter(all.map(|each| each.params));
        queue.raw.write_buffer(&queue.params, 0, params.as_flattened());
        let mut offsets = (0..).step_by(PARAMS_BYTES);
        let mut encoder = device.create_command_encoder(&Default::default());
        for (number, dispatches) in passes.iter().enumerate() {
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                label: None,
                timestamp_writes: stamps.map(|stamps| stamps.around(number)),
            });
            // Within one pass, it cannot run before the others.
            let receipt = receipt.iter().filter(|_| number + 1 == passes.len());
            for (dispatch, offset) in dispatches.iter().chain(receipt).zip(&mut offsets) {
                pass.set_pipeline(&dispatch.pipeline.raw);
                match &dispatch.bind_groups {
                    None => pass.set_bind_group(0, queue.bind_group(device, dispatch), &[offset]),
                    Some(own) => (0..).zip(own.iter()).for_each(|(index, group)| {
                        pass.set_bind_group(index, group, &[]);
                    }),
                }
                let [x, y, z] = dispatch.groups;
                pass.dispatch_workgroups(x, y, z);
            }
        }
        let submission = queue.raw.submit([encoder.finish()]);
        queue.in_flight.extend(submission);
        if queue.in_flight.len() > SUBMISSIONS_IN_FLIGHT {
            self.block_on(queue.in_flight.pop_front());
        }
    }

    /// Waits for one submission, or for all.
    pub(super) fn block_on(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        if let Err(error) =
            self.0.raw.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        {
            self.fail(error.to_string());
        }
    }

    /// Runs everything recorded and waits for it.
    pub fn wait(&self) -> Result<()> {
        self.flush();
        if let Some(receipts) = self.0.receipts.as_ref().filter(|_| self.health().is_ok()) {
            let encoder = self.0.raw.create_command_encoder(&Default::default());
            return self.download(encoder, &receipts.signed.raw, RECEIPT_BYTES, |_| ());
        }
        self.block_on(None);
        self.health()
    }
}
