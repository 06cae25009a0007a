//! Samples a distribution whose ideal denoiser is known, so that there is nothing to train.

use anyhow::{Result, ensure};
use fieldwright::diffusion::{heun, noise_levels};
use fieldwright::ops::Random;
use fieldwright::{Gpu, Tensor};

pub const DRAWS: usize = 1000;

/// Data that is -1 or 1 with equal chance has the mean tanh(x / sigma^2), given x with noise.
pub fn denoise(noisy: &Tensor, sigma: f64) -> Tensor {
    let odds = (noisy * (2.0 / sigma.powi(2))).clamp(-30.0, 30.0).exp();
    (&odds - 1.0) / (odds + 1.0)
}

/// The share of the draws that end at 1, by following `slope` down from pure noise.
pub fn share_of_ones(gpu: &Gpu, slope: impl Fn(&Tensor, f64) -> Tensor) -> Result<f64> {
    let noise = Random::new(gpu, 0, 0, 0).normal("start", &[DRAWS]);
    let drawn = heun(&noise_levels(60), noise, |x, sigma| Ok(slope(x, sigma)))?.read()?;
    ensure!(drawn.iter().all(|x| (x.abs() - 1.0).abs() < 1e-3), "a draw is neither -1 nor 1");
    Ok(drawn.iter().filter(|&&x| x > 0.0).count() as f64 / DRAWS as f64)
}

pub fn run(gpu: &Gpu) -> Result<()> {
    let share = share_of_ones(gpu, |x, sigma| (x - denoise(x, sigma)) / sigma)?;
    println!("every draw is -1 or 1, and {:.0}% are 1", 100.0 * share);
    ensure!((share - 0.5).abs() < 0.05);
    Ok(())
}
