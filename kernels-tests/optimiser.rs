//! The optimiser against Adam written out on the host.

use anyhow::{Context, Result, ensure};

use crate::gpu::Gpu;
use crate::nn::{Adam, AdamSettings};
use crate::selftest::Case;
use crate::selftest::compare::{Array, download, ensure_close, random_array, upload};
use crate::tensor::DType;

const RATE: f64 = 0.01;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("adam", |gpu| follows_reference(gpu, &[1, 37, 9001], 40)),
        Case::new("adam, prefetched", |gpu| follows_reference(gpu, &[4 * 33_001], 2)),
        Case::new("adam", |gpu| follows_reference(gpu, &[65 * 65_540], 2)).large(),
    ]
}

fn norm(array: &Array) -> f64 {
    array.pow2().sum().sqrt()
}

fn follows_reference(gpu: &Gpu, sizes: &[usize], steps: i32) -> Result<()> {
    let settings = AdamSettings { average_decay: 0.7, ..Default::default() };
    let AdamSettings { betas: [first, second], epsilon, clip, average_decay } = settings;
    let on_device =
        |arrays: &[Array]| Vec::from_iter(arrays.iter().map(|x| upload(gpu, x, DType::F32)));
    let mut weights: Vec<Array> = sizes.iter().map(|&size| random_array(&[size], 0)).collect();
    let mut adam = Adam::new(&on_device(&weights), settings);
    let mut averages = weights.clone();
    let mut means: Vec<Array> = weights.iter().map(|w| w * 0.0).collect();
    let mut variances = means.clone();

    for step in 1..=steps {
        // Every other step is large enough to be clipped.
        let size = if step % 2 == 0 { 4.0 } else { 0.0625 };
        let gradients =
            Vec::from_iter(sizes.iter().map(|&n| random_array(&[n], step as u64) * size));
        if step == 2 {
            let mut broken = gradients.clone();
            broken[sizes.len() - 1][0] = f64::NAN;
            adam.step(&on_device(&broken), RATE);
        }
        adam.step(&on_device(&gradients), RATE);
        for (i, gradient) in gradients.iter().enumerate() {
            let gradient =
                gradient * (clip * norm(&weights[i]).max(1e-3) / norm(gradient)).min(1.0);
            means[i] = &means[i] * first + &gradient * (1.0 - first);
            variances[i] = &variances[i] * second + gradient.pow2() * (1.0 - second);
            let spread = (&variances[i] / (1.0 - second.powi(step))).sqrt() + epsilon;
            weights[i] = &weights[i] - &means[i] / (1.0 - first.powi(step)) / spread * RATE;
            let decay = average_decay.min(f64::from(step - 1) / f64::from(step + 9));
            averages[i] = &averages[i] * decay + &weights[i] * (1.0 - decay);
        }
    }
    ensure!(adam.skipped()? == 1, "the step with a NaN was not counted as skipped");
    for i in 0..sizes.len() {
        ensure_close(&download(&adam.weights()[i])?, &weights[i], 1e-5).context("the weights")?;
        ensure_close(&download(&adam.averages()[i])?, &averages[i], 1e-5).context("the average")?;
    }
    Ok(())
}
