//! Heun's method for the probability-flow equation, from pure noise down to none.

use anyhow::Result;

use crate::tensor::Tensor;

const HIGHEST: f64 = 80.0;
const LOWEST: f64 = 0.002;
const RHO: f64 = 7.0;

/// EDM's noise levels for `steps` steps, at least two, and the zero that ends them.
pub fn noise_levels(steps: usize) -> Vec<f64> {
    let [first, last] = [HIGHEST, LOWEST].map(|sigma| sigma.powf(1.0 / RHO));
    let level = |step| (first + (last - first) * step as f64 / (steps - 1) as f64).powf(RHO);
    (0..steps).map(level).chain([0.0]).collect()
}

/// Integrates dx/dsigma = `slope(x, sigma)` over `levels`, from standard normal `noise`.
pub fn heun(
    levels: &[f64],
    noise: Tensor,
    mut slope: impl FnMut(&Tensor, f64) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut x = noise * levels[0];
    for pair in levels.windows(2) {
        let (sigma, next) = (pair[0], pair[1]);
        let first = slope(&x, sigma)?;
        let euler = &x + &first * (next - sigma);
        // The slope is not defined at zero, so the last step is Euler's.
        x = if next == 0.0 {
            euler
        } else {
            x + (first + slope(&euler, next)?) * ((next - sigma) / 2.0)
        };
    }
    Ok(x)
}
