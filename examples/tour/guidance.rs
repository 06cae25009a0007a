//! The same distribution, pulled towards one noisy reading by a gradient through the denoiser.

use anyhow::{Result, ensure};
use fieldwright::{Gpu, Tape};

use crate::diffusion::{denoise, share_of_ones};

const READING: f64 = 0.5;
const NOISE: f64 = 1.0;

pub fn run(gpu: &Gpu) -> Result<()> {
    let share = share_of_ones(gpu, |x, sigma| {
        let tape = Tape::new();
        let watched = tape.watch(x);
        let denoised = denoise(&watched, sigma);
        let misfit = (&denoised - READING).square().sum() / (2.0 * NOISE.powi(2));
        let pull = tape.gradient(&misfit, &watched);
        (x - denoised) / sigma + pull * sigma
    })?;
    // Guidance judges the denoised mean, where Bayes' rule would average over all that x could be.
    let exact = 1.0 / (1.0 + (-2.0 * READING / NOISE.powi(2)).exp());
    println!(
        "{:.0}% of the guided draws are 1, and Bayes' rule gives {:.0}%",
        100.0 * share,
        100.0 * exact
    );
    ensure!((share - exact).abs() < 0.1);
    Ok(())
}
