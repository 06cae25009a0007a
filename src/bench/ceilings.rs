//! The most arithmetic and memory traffic that a device does, measured on it.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::gpu::{Gpu, MatrixUnits, Shader};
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

/// Billions per second of what `launch` returns, given a count of rounds.
fn best_rate(gpu: &Gpu, launch: impl Fn(usize) -> usize) -> Result<f64> {
    let (mut rounds, mut rates) = (1, Vec::new());
    while rates.len() < TRIALS {
        let mut amount = 0;
        let seconds = gpu.device_seconds(|| {
            amount = launch(rounds);
            Ok(())
        })?;
        match seconds < SECONDS && rounds < 1 << 14 {
            true => rounds *= 2,
            false => rates.push(amount as f64 / seconds / 1e9),
        }
    }
    Ok(rates.into_iter().fold(0.0, f64::max))
}

/// In f32, or on the matrix units if the device was opened for them.
pub(super) fn arithmetic(gpu: &Gpu) -> Result<f64> {
    let groups = if gpu.summary().is_cpu { 256 } else { 16_384 };
    let (chains, repeats) = if gpu.matrix_units().is_some() { (8, 1) } else { (3, 64) };
    let products = match gpu.matrix_units() {
        Some(MatrixUnits { tile, .. }) => 4 * tile.pow(3),
        None => 128 * 4,
    };
    let x = Random::new(gpu, 0, 0, 0).uniform("x", &[1, 1024]);
    let out = x.empty_as(&[groups, 1024]);
    best_rate(gpu, |rounds| {
        let defines = json!({ "units": gpu.matrix_units(), "chains": chains, "repeats": repeats });
        let launch = gpu.launch(Shader::new("ceiling.wgsl", defines));
        launch.bind("x", &x).bind("out", &out).set("rounds", 8 * rounds).groups(groups);
        2 * groups * 8 * rounds * chains * repeats * products
    })
}

pub(super) fn bandwidth(gpu: &Gpu) -> Result<f64> {
    let bytes = COPY_BYTES.min(gpu.max_binding() / 2);
    let x = Random::new(gpu, 0, 0, 0).uniform("x", &[1, bytes / 4]);
    let rate = best_rate(gpu, |rounds| (0..rounds).map(|_| 8 * x.duplicate().size()).sum());
    drop(x);
    gpu.release_idle();
    rate
}
