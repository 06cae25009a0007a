//! EDM's preconditioning and loss. Noise levels are tensors `[sample, 1, ...]`.

use crate::nn::UNet;
use crate::ops::Random;
use crate::tensor::Tensor;

/// The standard deviation that each field is normalised to.
const SIGMA_DATA: f64 = crate::data::STANDARD_DEVIATION;
/// The mean and standard deviation of the logarithm of training's noise level.
const LOG_SIGMA: (f64, f64) = (-1.2, 1.2);

/// The estimate of clean trajectories from `noisy` ones: c_skip x + c_out F(c_in x, c_noise).
pub fn denoise(network: &UNet, weights: &[Tensor], noisy: &Tensor, sigma: &Tensor) -> Tensor {
    let variance = sigma.square() + SIGMA_DATA.powi(2);
    let deviation = variance.sqrt();
    let output = network.forward(weights, &(noisy / &deviation), &(sigma.ln() / 4.0));
    let skipped = noisy / (variance / SIGMA_DATA.powi(2));
    output.mul_add(&(sigma * SIGMA_DATA / deviation), &skipped)
}

/// The sum over samples of the mean squared error of [`denoise`], weighted to be about one at
/// every noise level for a network that outputs nothing.
pub fn denoising_loss(
    network: &UNet,
    weights: &[Tensor],
    clean: &Tensor,
    random: &Random,
) -> Tensor {
    let samples = clean.shape()[0];
    let mut per_sample = vec![1; clean.shape().len()];
    per_sample[0] = samples;
    let sigma = random.normal("noise level", &per_sample).affine(LOG_SIGMA.1, LOG_SIGMA.0).exp();
    let noisy = random.normal("noise", clean.shape()).mul_add(&sigma, clean);
    let error = (denoise(network, weights, &noisy, &sigma) - clean).square().sum_per_sample();
    let weight = (sigma.square() + SIGMA_DATA.powi(2)) / (sigma * SIGMA_DATA).square();
    (error * weight).sum() / (clean.size() / samples) as f64
}
