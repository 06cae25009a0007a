//! Attention as its formula reads, with all of its scores stored, beside the kernel that stores none.

use anyhow::{Result, ensure};
use fieldwright::Gpu;
use fieldwright::ops::Random;

const TOKENS: usize = 200;
const DEPTH: usize = 16;

pub fn run(gpu: &Gpu) -> Result<()> {
    let qkv = Random::new(gpu, 0, 0, 0).normal("qkv", &[TOKENS, 3 * DEPTH]);
    let [queries, keys, values] =
        [0, 1, 2].map(|part| qkv.slice(1, part * DEPTH..(part + 1) * DEPTH));
    let weights = (queries.matmul(&keys.permute(&[1, 0])) / (DEPTH as f64).sqrt()).exp();
    let plain = weights.matmul(&values) / weights.sum_to(&[TOKENS, 1]);

    let fused = qkv.reshape(&[1, TOKENS, 3 * DEPTH]).attention(1, None);
    let error = ((fused - &plain).square().sum() / plain.square().sum()).sqrt().item()?;
    println!("without its {} scores, attention differs by {error:.0e}", weights.size());
    ensure!(error < 1e-5);
    Ok(())
}
