//! A U-Net's output, gradients and training against PyTorch's. `fixtures/make_unet.py` made those.

mod common;

use std::collections::HashMap;

use fieldwright::diffusion::denoise;
use fieldwright::gpu::{Options, Tiling};
use fieldwright::nn::{Adam, AdamSettings, UNet, UNetShape};
use fieldwright::{Gpu, Tape, Tensor};

#[derive(serde::Deserialize)]
struct Reference {
    network: UNetShape,
    shape: Vec<usize>,
    output: Vec<f64>,
    gradients: HashMap<String, [f64; 2]>,
    losses: Vec<f64>,
}

fn pattern(gpu: &Gpu, name: &str, shape: &[usize]) -> Tensor {
    let phase = f64::from(crc32fast::hash(name.as_bytes()) % 1000);
    let value = |index: usize| (0.37 * index as f64 * index as f64 + phase).sin() as f32;
    Tensor::new(gpu, shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

fn follows(gpu: &Gpu, reference: &Reference) {
    let shape = &reference.shape;
    let network = UNet::new(&reference.network, &shape[1..shape.len() - 1], shape[shape.len() - 1]);
    let start = |(name, shape): (&str, &[usize])| {
        let fan_in: usize = shape[..shape.len() - 1].iter().product();
        pattern(gpu, name, shape) * (0.5 / (fan_in.max(16) as f64).sqrt())
    };
    let weights: Vec<Tensor> = network.parameters().iter().map(start).collect();
    assert_eq!(weights.len(), reference.gradients.len());

    let per_sample = [vec![3], vec![1; shape.len() - 1]].concat();
    let sigma = Tensor::new(gpu, &per_sample, &[0.1, 0.5, 2.0]);
    let clean = pattern(gpu, "clean", shape) * 0.5;
    let noisy = &clean + &sigma * pattern(gpu, "noise", shape);
    let output = denoise(&network, &weights, &noisy, &sigma).read_f64().unwrap();
    for (found, expected) in output.iter().step_by(37).zip(&reference.output) {
        assert!((found - expected).abs() <= 1e-5, "output {found}, expected {expected}");
    }

    let mut adam = Adam::new(&weights, AdamSettings::default());
    for (step, expected) in reference.losses.iter().enumerate() {
        let tape = Tape::new();
        let weights = tape.watch_all(adam.weights());
        let error = denoise(&network, &weights, &noisy, &sigma) - &clean;
        let loss = (error.square() * (sigma.square() + 0.25) / (&sigma * 0.5).square()).mean();
        let gradients = tape.gradients(&loss, &weights);
        for ((name, shape), gradient) in
            network.parameters().iter().zip(&gradients).filter(|_| step == 0)
        {
            let [length, component] = reference.gradients[name];
            let found =
                [gradient.square().sum().sqrt(), (gradient * pattern(gpu, "probe", shape)).sum()];
            for (found, expected) in found.iter().zip([length, component]) {
                let error = (found.item().unwrap() - expected).abs();
                assert!(
                    error <= 1e-4 * length + 1e-9,
                    "the gradient of {name} is off by {error:e} in {length:e}"
                );
            }
        }
        adam.step(&gradients, 2e-3);
        let error = (loss.item().unwrap() / expected - 1.0).abs();
        println!("step {step}: loss {expected:.6}, relative difference {error:.1e}");
        assert!(error <= 1e-4);
    }
}

#[test]
fn ten_adam_steps_follow_pytorch() {
    let text = std::fs::read_to_string(common::fixture("unet.json")).unwrap();
    let references: Vec<Reference> = serde_json::from_str(&text).unwrap();
    // With no room for activations, every stage is checkpointed.
    for (tiling, activation_budget) in [(Tiling::Registers, None), (Tiling::Workgroup, Some(0))] {
        let gpu =
            Gpu::open(Options { tiling: Some(tiling), activation_budget, ..Default::default() })
                .unwrap();
        references.iter().for_each(|reference| follows(&gpu, reference));
    }
}
