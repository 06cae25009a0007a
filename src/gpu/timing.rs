//! Timing on the device, by its own timestamps where it has them.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;

use super::Gpu;
use super::queue::{DISPATCHES_PER_SUBMISSION, Dispatch};

/// What one kernel has cost on a device opened with [`profile`](super::Options::profile).
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTime {
    /// How often it was dispatched.
    pub dispatches: usize,
    /// Its time on the device.
    pub seconds: f64,
}

#[derive(Default)]
pub(super) struct Times {
    /// How many calls of [`Gpu::device_seconds`] are under way.
    watchers: usize,
    seconds: f64,
    kernels: BTreeMap<String, KernelTime>,
}

/// A timestamp for each end of each pass in a submission.
pub(super) struct Stamps {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
}

impl Stamps {
    pub fn new(device: &wgpu::Device) -> Option<Self> {
        let count = 2 * DISPATCHES_PER_SUBMISSION as u32;
        device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| Self {
            queries: device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            }),
            resolved: device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("timestamps"),
                size: u64::from(count * wgpu::QUERY_SIZE),
                usage: wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC,
                mapped_at_creation: false,
            }),
        })
    }

    pub fn around(&self, pass: usize) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * pass as u32),
            end_of_pass_write_index: Some(2 * pass as u32 + 1),
        }
    }
}

impl Gpu {
    /// The time that the device spends on what `work` launches, without the host's.
    pub fn device_seconds(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.wait()?;
        let before = self.0.times.borrow().seconds;
        self.0.times.borrow_mut().watchers += 1;
        let outcome = work().and_then(|()| self.wait());
        let mut times = self.0.times.borrow_mut();
        times.watchers -= 1;
        outcome.map(|()| times.seconds - before)
    }

    /// Time per kernel so far, if the device was opened to profile.
    pub fn kernel_times(&self) -> BTreeMap<String, KernelTime> {
        self.0.times.borrow().kernels.clone()
    }

    pub(super) fn is_timing(&self) -> bool {
        self.0.options.profile || self.0.times.borrow().watchers > 0
    }

    /// Runs `dispatches`, waits for them and notes their time: each one's, in a profile.
    pub(super) fn submit_timed(&self, dispatches: &[Dispatch]) {
        let profile = self.0.options.profile;
        let passes = Vec::from_iter(dispatches.chunks(if profile { 1 } else { dispatches.len() }));
        let by_wall_clock = |pass: &&[Dispatch]| {
            let clock = Instant::now();
            self.submit(&[pass], None);
            self.block_on(None);
            clock.elapsed().as_secs_f64()
        };
        let seconds = match &self.0.stamps {
            Some(stamps) => self.by_timestamps(&passes, stamps).unwrap_or_default(),
            None => passes.iter().map(by_wall_clock).collect(),
        };
        let mut times = self.0.times.borrow_mut();
        times.seconds += seconds.iter().sum::<f64>();
        for (dispatch, seconds) in dispatches.iter().zip(seconds).filter(|_| profile) {
            let time = times.kernels.entry(dispatch.pipeline.shader.label()).or_default();
            time.dispatches += 1;
            time.seconds += seconds;
        }
    }

    fn by_timestamps(&self, passes: &[&[Dispatch]], stamps: &Stamps) -> Result<Vec<f64>> {
        self.submit(passes, Some(stamps));
        let count = 2 * passes.len();
        let mut encoder = self.0.raw.create_command_encoder(&Default::default());
        encoder.resolve_query_set(&stamps.queries, 0..count as u32, &stamps.resolved, 0);
        let ticks: Vec<u64> = self.download(encoder, &stamps.resolved, 8 * count, |bytes| {
            bytemuck::cast_slice(bytes).to_vec()
        })?;
        let tick = 1e-9 * f64::from(self.0.queue.borrow().raw.get_timestamp_period());
        Ok(ticks.chunks(2).map(|ends| ends[1].saturating_sub(ends[0]) as f64 * tick).collect())
    }
}
