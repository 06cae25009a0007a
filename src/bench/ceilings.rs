//! The most arithmetic and memory traffic that a device does, measured on it.

use anyhow::Result;
use serde::Serialize;

use crate::gpu::Gpu;
use crate::ops::Random;

/// The work grows until it takes this long, and the best of `TRIALS` then counts.
const SECONDS: f64 = 0.01;
const TRIALS: usize = 5;
/// Far more than a cache holds.
const COPY_BYTES: usize = 512 << 20;

/// What no kernel can exceed by much.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ceilings {
    /// Billions of f32 operations per second.
    pub gflops: f64,
    /// The same on the matrix units, if a case uses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mixed_gflops: Option<f64>,
    /// Billions of bytes per second that a copy reads and writes.
    pub gbps: f64,
}

impl Ceilings {
    /// Of `gpu`, and of the matrix units of the same device opened as `mixed`.
    pub(super) fn of(gpu: &Gpu, mixed: Option<&Gpu>) -> Result<Self> {
        let groups = if gpu.summary().is_cpu { 256 } else { 16_384 };
        let rate = |gpu: &Gpu, units| {
            anyhow::Ok(gpu.arithmetic_rate(units, groups, SECONDS, TRIALS)? / 1e9)
        };
        Ok(Self {
            gflops: rate(gpu, None)?,
            mixed_gflops: mixed.map(|gpu| rate(gpu, gpu.matrix_units())).transpose()?,
            gbps: bandwidth(gpu)?,
        })
    }
}

fn bandwidth(gpu: &Gpu) -> Result<f64> {
    let bytes = COPY_BYTES.min(gpu.max_binding() / 2);
    let x = Random::new(gpu, 0, 0, 0).uniform("x", &[1, bytes / 4]);
    let copy = |rounds| (0..rounds).map(|_| 8 * x.duplicate().size()).sum();
    let rate = gpu.best_rate(SECONDS, TRIALS, copy);
    drop(x);
    gpu.release_idle();
    Ok(rate? / 1e9)
}
